"""A pod's state, and the API object that shows it."""

from dataclasses import dataclass, field

from corewarden.demo.sim.manifest import GRACE_SECONDS, Json, Manifest, Member
from corewarden.demo.sim.runtime import SimContainer
from corewarden.model.pods import Role


@dataclass(eq=False)
class PodState:
    manifest: Manifest  # This is what kubelet has accepted.
    desired: Manifest  # It differs while a resize is pending.
    uid: str  # kubelet and the runtime key the pod by this. For a static pod it is the config hash.
    api_uid: str
    created_at: str
    deleted_at: str = ""  # As in deletionTimestamp, this is when its grace period ends.
    phase: str = "Pending"
    reason: str = ""  # It is "Unschedulable" or "UnexpectedAdmissionError".
    message: str = ""
    initialized: bool = False  # It stays true while init containers run again.
    containers: dict[str, SimContainer] = field(default_factory=dict)  # It has the newest of each name.

    @property
    def finished(self) -> bool:
        return self.phase in ("Succeeded", "Failed")

    @property
    def annotations(self) -> dict[str, str]:
        """The annotations of kubelet's own copy of the pod, which the sandbox gets too."""
        if self.manifest.static:
            source = {"kubernetes.io/config.source": "file", "kubernetes.io/config.hash": self.uid}
            return {**self.manifest.annotations, **source}
        return {**self.manifest.annotations, "kubernetes.io/config.source": "api"}


def pod_object(pod: PodState, node_name: str, runtime: str) -> Json:
    manifest = pod.manifest
    meta: Json = {
        "name": manifest.name,
        "namespace": manifest.namespace,
        "uid": pod.api_uid,
        "creationTimestamp": pod.created_at,
        "annotations": dict(manifest.annotations),
    }
    spec = pod.desired.spec()
    status: Json = {"phase": pod.phase, "qosClass": manifest.qos}
    if manifest.static:
        meta["annotations"] = {**pod.annotations, "kubernetes.io/config.mirror": pod.uid}
    elif pod.deleted_at:
        meta.update(deletionTimestamp=pod.deleted_at, deletionGracePeriodSeconds=GRACE_SECONDS)
    if pod.reason != "Unschedulable":
        spec["nodeName"] = node_name
    if pod.message:
        status.update(message=pod.message, startTime=pod.created_at)
    if manifest.deployment:
        labels, owner = manifest.ownership()
        meta.update(labels=labels, ownerReferences=[owner])
    if pod.reason:
        status["reason"] = pod.reason
    elif pod.containers:
        status["conditions"] = [{"type": "Initialized", "status": str(pod.initialized)}]
        for member in manifest.members:
            key = "containerStatuses" if member.role is Role.APP else "initContainerStatuses"
            status.setdefault(key, []).append(_container_status(pod, member, runtime))
    return {"kind": "Pod", "apiVersion": "v1", "metadata": meta, "spec": spec, "status": status}


def _container_status(pod: PodState, member: Member, runtime: str) -> Json:
    container = pod.containers.get(member.name)
    if container is None:
        return {"name": member.name, "state": {"waiting": {"reason": "PodInitializing"}}}
    resources = pod.manifest.resources(member)
    return {
        "name": member.name,
        "containerID": f"{runtime}://{container.id}",
        "restartCount": container.attempt,
        "state": {"running": {}} if container.active else {"terminated": {"exitCode": container.exit_code}},
        "resources": resources,
        "allocatedResources": resources.get("requests", {}),
    }
