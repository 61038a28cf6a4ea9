"""What the apiserver tells of a rejected workload: which pods are of its revision, and whether any wait."""

import json
import re
from dataclasses import dataclass
from typing import Self

from corewarden.formats.podjson import parse_pod
from corewarden.kube.api import Api, ApiError, Json
from corewarden.kube.pages import list_all
from corewarden.model.errors import InputError, quoted
from corewarden.model.fences import FENCEABLE
from corewarden.model.pods import Pod

TIMEOUT = 5.0
_JOB_ENDS = "Complete", "Failed", "FailureTarget"
# Wide enough for every valid name and label, and without any character that a path or a selector reads.
_NAME = re.compile(r"[a-z0-9][a-z0-9.-]*")
_LABEL = re.compile(r"[A-Za-z0-9./_-]*")


@dataclass(frozen=True, slots=True)
class Selector:
    labels: tuple[tuple[str, str], ...]
    without: tuple[str, ...] = ()  # A pod must lack these labels.

    def __post_init__(self) -> None:
        if not self.labels:
            raise InputError("its pods have no label to tell them from others")
        for text in (*self.without, *(part for label in self.labels for part in label)):
            if not _LABEL.fullmatch(text):
                raise InputError(f"{quoted(text)} cannot be part of a label")

    def __str__(self) -> str:
        return ",".join((*(f"{key}={value}" for key, value in self.labels), *(f"!{k}" for k in self.without)))

    def as_json(self) -> Json:
        selector: Json = {"matchLabels": dict(self.labels)}
        if self.without:
            selector["matchExpressions"] = [{"key": key, "operator": "DoesNotExist"} for key in self.without]
        return selector

    @classmethod
    def from_json(cls, selector: Json) -> Self:
        without = tuple(each["key"] for each in selector.get("matchExpressions") or ())
        return cls(tuple(selector["matchLabels"].items()), without)


@dataclass(frozen=True, slots=True)
class Target:
    """The pods that one fence keeps out."""

    namespace: str
    selector: Selector
    workload_uid: str = ""
    template: str = ""  # It is kept only where the pods' labels do not change with it.


def present_target(api: Api, pod: Pod) -> Target | None:
    """The revision that a rejected pod is of, or None if its controller will not send such a pod again."""
    controller = pod.controller
    assert controller, "only a controller's pods are fenced"
    revision = ((controller.revision_label, controller.revision),)
    path = f"/apis/{controller.group}/v1/namespaces/{_name(pod.namespace)}/{controller.kind.lower()}s"
    try:
        found = api.request("GET", f"{path}/{_name(controller.name)}", read_timeout=TIMEOUT)
    except ApiError as error:
        if error.status == 404 and error.answer.get("details", {}).get("name"):
            return None
        if not controller.revision:
            raise
        return Target(pod.namespace, Selector(revision))  # The label is enough to end the loop.

    metadata, template = found["metadata"], found["spec"]["template"]
    if metadata["uid"] != controller.uid or metadata.get("deletionTimestamp") or _has_ended(found):
        return None
    if template["spec"].get("nodeName"):
        raise InputError("its template names the node, so its pods bypass the scheduler")
    if controller.kind == "StatefulSet" and not _makes_revision(found, pod):
        return None
    owners = [each["uid"] for each in metadata.get("ownerReferences") or () if each.get("controller")]
    is_workload = pod.workload is not None and pod.workload.kind == controller.kind
    uid = controller.uid if is_workload else next(iter(owners), "")
    if controller.revision:
        return Target(pod.namespace, Selector(revision), uid)
    # Another workload's pods may have all of these labels, but then also the label of their own revision.
    labels = template["metadata"].get("labels") or {}
    others = tuple(key for keys in FENCEABLE.values() for key in keys if key not in labels)
    selector = Selector(tuple(sorted(labels.items())), others)
    return Target(pod.namespace, selector, uid, json.dumps(template, sort_keys=True))


def _has_ended(controller: Json) -> bool:
    """True for a Job that will make no more pods."""
    conditions = (controller.get("status") or {}).get("conditions") or ()
    return any(each["type"] in _JOB_ENDS and each["status"] == "True" for each in conditions)


def _makes_revision(stateful_set: Json, pod: Pod) -> bool:
    """True if the StatefulSet would make this pod again as it was, as it does below a partition."""
    assert pod.controller
    spec, status = stateful_set["spec"], stateful_set.get("status") or {}
    strategy = spec.get("updateStrategy", {})
    partition = (strategy.get("rollingUpdate") or {}).get("partition", 0)
    # Where only the type is written out, nothing is defaulted, and the controller goes by this count.
    if strategy.get("type") == "RollingUpdate" and not strategy.get("rollingUpdate"):
        partition = status.get("currentReplicas", 0)
    first = (spec.get("ordinals") or {}).get("start", 0)
    ordinal = pod.name.rpartition("-")[2]
    kept_back = ordinal.isdecimal() and int(ordinal) < first + partition
    return bool(pod.controller.revision == status.get("currentRevision" if kept_back else "updateRevision"))


def waiting_pod(api: Api, target: Target) -> Pod | None:
    """One of the target's pods that no node has been found for."""
    query = {"labelSelector": str(target.selector), "fieldSelector": "spec.nodeName=", "limit": "1"}
    items = api.request("GET", _pods(target), query=query, read_timeout=TIMEOUT).get("items")
    return parse_pod(items[0]) if items else None


def last_rejection(api: Api, target: Target) -> float:
    """When any node last rejected one of the target's pods, in seconds since 1970, or 0."""
    failed = list_all(
        api, _pods(target), labelSelector=str(target.selector), fieldSelector="status.phase=Failed"
    )
    return max((pod.changed_at for pod in map(parse_pod, failed) if pod.rejection), default=0.0)


def _pods(target: Target) -> str:
    return f"/api/v1/namespaces/{_name(target.namespace)}/pods"


def _name(text: str) -> str:
    if not _NAME.fullmatch(text):
        raise InputError(f"{quoted(text)} cannot be the name of an object")
    return text
