"""Finds the agents' pods, by the chart's label and by the name of its port."""

import re
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from corewarden.formats.documents import part
from corewarden.kube.api import MALFORMED, Api, Json
from corewarden.kube.pages import list_all
from corewarden.kube.portforward import pod_path
from corewarden.model.errors import SourceError, first_of
from corewarden.model.fences import NAME_LABEL
from corewarden.settings import Mode

NAMESPACE = "corewarden"
_NAME, _PORT = "corewarden", 9770
_SELECTOR = f"{NAME_LABEL}={_NAME}"


class _Rank(NamedTuple):
    """Of several agents on one node, the one with the highest rank speaks for it."""

    of_daemon_set: bool
    staying: bool
    managing: bool
    running: bool


@dataclass(frozen=True, slots=True)
class AgentPod:
    node: str
    namespace: str
    name: str
    port: int
    not_running: str  # It gives the reason, and is empty if the agent runs.
    rank: _Rank


def find_agents(api: Api, namespace: str, node: str = "") -> dict[str, AgentPod]:
    """The agent of each node, or of the one given, by the node's name.

    Anyone can give a pod the label, so only one namespace is believed.
    """
    on_node = f"spec.nodeName={node}" if node else ""
    listed = list_all(api, pod_path(namespace), labelSelector=_SELECTOR, fieldSelector=on_node)
    pods = filter(None, map(_agent_pod, listed))
    return {pod.node: pod for pod in sorted(pods, key=lambda pod: pod.rank)}


def agents_elsewhere(api: Api, namespace: str) -> str | None:
    """A note that names the other namespaces in which pods look like agents, if there are any."""
    counts: Counter[str] = Counter()
    others = f"metadata.namespace!={namespace}"
    # The note is a courtesy, and a user may have the right to list pods in only one namespace.
    with suppress(SourceError, *MALFORMED):
        for raw in list_all(api, "/api/v1/pods", labelSelector=_SELECTOR, fieldSelector=others):
            if pod := _agent_pod(raw):
                counts[pod.namespace] += 1
    if not counts:
        return None
    names = [name for name, _ in counts.most_common()]
    flag = f"--namespace {names[0] if len(names) == 1 else 'NAME'}"
    return (
        f"Only agents in namespace {namespace} are believed. Pods in {first_of(names, 8)} also have the "
        f"agent's label, and were not asked. If you installed them yourself, add {flag}."
    )


def _agent_pod(raw: Json) -> AgentPod | None:
    meta, spec = raw["metadata"], raw["spec"]
    if not _has_label(raw) or not spec.get("nodeName"):
        return None
    # The agent's own container goes first, because an injected sidecar can have a port of the same name.
    containers = sorted(spec["containers"], key=lambda container: container.get("name") != "agent")
    number = _port(containers, part(meta, "annotations"))
    of_daemon_set = any(owner.get("kind") == "DaemonSet" for owner in meta.get("ownerReferences") or ())
    if not (number or of_daemon_set):  # A Job that runs `cluster` can have the label too.
        return None
    not_running = _why_not_running(part(raw, "status"), containers[0]["name"])
    rank = _Rank(
        of_daemon_set=of_daemon_set,
        staying="deletionTimestamp" not in meta,
        managing=agent_mode(raw) is Mode.MANAGE,
        running=not not_running,
    )
    return AgentPod(spec["nodeName"], meta["namespace"], meta["name"], number or _PORT, not_running, rank)


def _port(containers: list[Json], annotations: Json) -> int | None:
    for container in containers:
        for port in container.get("ports") or ():
            if port.get("name") == "metrics":
                return int(port["containerPort"])
    # On the host's network a declared port would keep a second agent off the node during a hand-over.
    annotated = annotations.get("corewarden/port", "")
    return int(annotated) if re.fullmatch("[0-9]{1,5}", annotated) else None


def _has_label(raw: Json) -> bool:
    return part(raw, "metadata", "labels").get(NAME_LABEL) == _NAME


def _why_not_running(status: Json, container: str) -> str:
    for each in status.get("containerStatuses") or ():
        if each["name"] == container and (reason := part(each, "state", "waiting").get("reason")):
            return str(reason)
    phase: str = status.get("phase", "Pending")
    return "" if phase == "Running" else phase


def agent_mode(raw: Json) -> Mode | None:
    """The mode in which a pod runs the agent, or None if it shows no sign of one.

    An agent whose mode comes from a ConfigMap is taken to manage.
    """
    if part(raw, "status").get("phase") in ("Succeeded", "Failed"):
        return None
    modes = {_mode(container, _has_label(raw)) for container in raw["spec"]["containers"]}
    return next((mode for mode in (Mode.MANAGE, Mode.AUDIT) if mode in modes), None)


def _mode(container: Json, labelled: bool) -> Mode | None:
    words = " ".join((*(container.get("command") or ()), *(container.get("args") or ()))).replace("=", " ")
    values = [each.get("value") for each in container.get("env") or () if each["name"] == "COREWARDEN_MODE"]
    if not (labelled or values or _NAME in f"{container.get('image')} {words}"):
        return None
    if "--mode manage" in words:
        return Mode.MANAGE
    if values:
        return Mode.AUDIT if values[-1] in ("audit", "") else Mode.MANAGE
    if container.get("envFrom"):
        return Mode.MANAGE
    return Mode.AUDIT if "run" in words.split() else None
