"""The agents' pods, known by the chart's label and by its port's name."""

from dataclasses import dataclass

from corewarden.kube.api import Api, Json
from corewarden.kube.pages import list_all
from corewarden.kube.portforward import pod_path

_LABEL, _NAME, _PORT = "app.kubernetes.io/name", "corewarden", 9770


@dataclass(frozen=True, slots=True)
class AgentPod:
    node: str
    namespace: str
    name: str
    port: int
    manages: bool  # or may: its mode can come from a ConfigMap
    idle: str  # why it does not run, if it does not
    rank: tuple[bool, ...]  # among several on one node, the lowest speaks for it


def find_agents(api: Api, namespace: str | None) -> dict[str, AgentPod]:
    """By node."""
    path = pod_path(namespace) if namespace else "/api/v1/pods"
    pods = filter(None, map(agent_pod, list_all(api, path, labelSelector=f"{_LABEL}={_NAME}")))
    return {pod.node: pod for pod in sorted(pods, key=lambda pod: pod.rank, reverse=True)}


def agent_pod(raw: Json) -> AgentPod | None:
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
    manages = any(map(_manages, containers))
    rank = not by_daemon_set, "deletionTimestamp" in meta, not manages, bool(idle)
    return AgentPod(spec["nodeName"], meta["namespace"], meta["name"], port or _PORT, manages, idle, rank)


def _manages(container: Json) -> bool:
    words = " ".join((*(container.get("command") or ()), *(container.get("args") or ())))
    modes = [each.get("value") for each in container.get("env") or () if each["name"] == "COREWARDEN_MODE"]
    if "--mode manage" in words.replace("=", " "):
        return True
    return modes[-1] not in ("audit", "") if modes else bool(container.get("envFrom"))
