"""The agents' pods, known by the chart's label and by its port's name."""

from dataclasses import dataclass

from corewarden.kube.api import Api, Json
from corewarden.kube.pages import list_all
from corewarden.kube.portforward import pod_path
from corewarden.settings import Mode

_LABEL, _NAME, _PORT = "app.kubernetes.io/name", "corewarden", 9770


@dataclass(frozen=True, slots=True)
class AgentPod:
    node: str
    namespace: str
    name: str
    port: int
    idle: str  # why it does not run, if it does not
    rank: tuple[bool, ...]  # among several on one node, the lowest speaks for it


def find_agents(api: Api, namespace: str | None) -> dict[str, AgentPod]:
    """By node."""
    path = pod_path(namespace) if namespace else "/api/v1/pods"
    pods = filter(None, map(_agent_pod, list_all(api, path, labelSelector=f"{_LABEL}={_NAME}")))
    return {pod.node: pod for pod in sorted(pods, key=lambda pod: pod.rank, reverse=True)}


def _agent_pod(raw: Json) -> AgentPod | None:
    meta, spec, status = raw["metadata"], raw["spec"], raw.get("status") or {}
    if (meta.get("labels") or {}).get(_LABEL) != _NAME or not spec.get("nodeName"):
        return None
    # The agent's own container first: an injected sidecar can have a port of the same name.
    containers = sorted(spec["containers"], key=lambda c: c.get("name") != "agent")
    ports = (
        p["containerPort"] for c in containers for p in c.get("ports") or () if p.get("name") == "metrics"
    )
    port = next(ports, None)
    by_daemon_set = any(owner.get("kind") == "DaemonSet" for owner in meta.get("ownerReferences") or ())
    if not (port or by_daemon_set):  # such as a Job that runs `cluster`
        return None
    own = [each for each in status.get("containerStatuses") or () if each["name"] == containers[0]["name"]]
    waiting = (own[0].get("state", {}).get("waiting") or {}).get("reason", "") if own else ""
    idle = waiting or ("" if status.get("phase") == "Running" else status.get("phase", "Pending"))
    rank = not by_daemon_set, "deletionTimestamp" in meta, agent_mode(raw) is not Mode.MANAGE, bool(idle)
    return AgentPod(spec["nodeName"], meta["namespace"], meta["name"], port or _PORT, idle, rank)


def agent_mode(raw: Json) -> Mode | None:
    """None unless the pod has any sign of an agent. One whose mode comes from a ConfigMap may manage."""
    if (raw.get("status") or {}).get("phase") in ("Succeeded", "Failed"):
        return None
    labelled = (raw["metadata"].get("labels") or {}).get(_LABEL) == _NAME
    modes = {_mode(container, labelled) for container in raw["spec"]["containers"]}
    return next((mode for mode in (Mode.MANAGE, Mode.AUDIT) if mode in modes), None)


def _mode(container: Json, labelled: bool) -> Mode | None:
    words = " ".join((*(container.get("command") or ()), *(container.get("args") or ()))).replace("=", " ")
    values = [each.get("value") for each in container.get("env") or () if each["name"] == "COREWARDEN_MODE"]
    if not (labelled or values or _NAME in f"{container.get('image')} {words}"):
        return None
    if "--mode manage" in words or (values[-1] not in ("audit", "") if values else container.get("envFrom")):
        return Mode.MANAGE
    return Mode.AUDIT if values or "run" in words.split() else None
