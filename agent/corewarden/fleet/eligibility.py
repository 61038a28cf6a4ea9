"""Which nodes a pod may go to: its node name, node selector, required node affinity and tolerations."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum
from typing import Any, Literal

import msgspec

from corewarden.formats.documents import part
from corewarden.model.errors import InputError
from corewarden.model.pods import NodeInfo, Taint

_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_INTEGER = re.compile(r"[+-]?[0-9]{1,18}")


class Exclusion(StrEnum):
    """Why a pod may not go to a node. Each is a `cause` in the JSON of `fit`."""

    NODE_NAME = "node_name"
    NODE_SELECTOR = "node_selector"
    NODE_AFFINITY = "node_affinity"
    TAINT = "taint"


@dataclass(frozen=True, slots=True)
class Excluded:
    cause: Exclusion
    # kubelet would give this reason to a pod bound here anyway. It is empty if kubelet does not check.
    reason: str
    summary: str


class _Requirement(msgspec.Struct):
    key: str
    operator: Literal["In", "NotIn", "Exists", "DoesNotExist", "Gt", "Lt"]
    values: list[str] | None = None

    def holds(self, labels: Mapping[str, str]) -> bool:
        value, values = labels.get(self.key), self.values or []
        if self.operator in ("In", "NotIn"):
            return (value in values) == (self.operator == "In")
        if self.operator in ("Exists", "DoesNotExist"):
            return (value is not None) == (self.operator == "Exists")
        if value is None or len(values) != 1 or not all(map(_INTEGER.fullmatch, (value, *values))):
            return False
        return int(value) > int(values[0]) if self.operator == "Gt" else int(value) < int(values[0])


class _Term(msgspec.Struct, rename="camel"):
    match_expressions: list[_Requirement] | None = None
    match_fields: list[_Requirement] | None = None

    def matches(self, node: NodeInfo) -> bool:
        """True if the node meets every requirement. A term with no requirement matches no node."""
        results = [each.holds(node.labels) for each in self.match_expressions or ()]
        results += (each.holds({"metadata.name": node.name}) for each in self.match_fields or ())
        return bool(results) and all(results)


class _NodeSelector(msgspec.Struct, rename="camel"):
    node_selector_terms: list[_Term]


class _NodeAffinity(msgspec.Struct):
    required: _NodeSelector | None = msgspec.field(default=None, name=_REQUIRED)


class _Affinity(msgspec.Struct, rename="camel"):
    node_affinity: _NodeAffinity | None = None


class _Toleration(msgspec.Struct):
    key: str | None = None
    operator: Literal["", "Equal", "Exists"] | None = None
    value: str | None = None
    effect: Literal["", "NoSchedule", "PreferNoSchedule", "NoExecute"] | None = None

    def tolerates(self, taint: Taint) -> bool:
        if self.effect and self.effect != taint.effect:
            return False
        if self.key and self.key != taint.key:
            return False
        return self.operator == "Exists" or (self.value or "") == taint.value


def _tolerations(effect: Literal["NoSchedule", "NoExecute"], *conditions: str) -> list[_Toleration]:
    return [_Toleration(f"node.kubernetes.io/{name}", "Exists", effect=effect) for name in conditions]


# The apiserver gives every pod the first of these, and the DaemonSet controller gives its pods the others.
_OF_EVERY_POD = _tolerations("NoExecute", "not-ready", "unreachable")
_OF_DAEMONS = _tolerations("NoSchedule", "disk-pressure", "memory-pressure", "pid-pressure", "unschedulable")
_OF_DAEMONS_ON_HOST_NETWORK = _tolerations("NoSchedule", "network-unavailable")


class Constraints(msgspec.Struct, rename="camel"):
    """The part of a pod's spec that chooses among nodes."""

    node_name: str | None = None
    node_selector: dict[str, str | None] | None = None
    affinity: _Affinity | None = None
    tolerations: list[_Toleration] | None = None
    host_network: bool | None = None

    def excludes(self, node: NodeInfo) -> Excluded | None:
        if self.node_name and self.node_name != node.name:
            return Excluded(Exclusion.NODE_NAME, "", f"The pod is bound to node {self.node_name}.")
        for key, value in (self.node_selector or {}).items():
            if node.labels.get(key) != (value or ""):
                summary = f"It lacks the label {key}={value or ''} of the pod's node selector."
                return Excluded(Exclusion.NODE_SELECTOR, "NodeAffinity", summary)
        required = self.affinity and self.affinity.node_affinity and self.affinity.node_affinity.required
        if required and not any(term.matches(node) for term in required.node_selector_terms):
            summary = "It does not match the pod's required node affinity."
            return Excluded(Exclusion.NODE_AFFINITY, "NodeAffinity", summary)
        # A pod that names its node passes the scheduler by, and kubelet heeds only NoExecute.
        effects = ("NoExecute",) if self.node_name else ("NoExecute", "NoSchedule")
        for taint in sorted(node.taints, key=lambda taint: taint.effect):
            if taint.effect in effects and not any(each.tolerates(taint) for each in self.tolerations or ()):
                reason = "TaintToleration" if taint.effect == "NoExecute" else ""
                return Excluded(Exclusion.TAINT, reason, f"The pod does not tolerate its taint {taint}.")
        return None


def parse_constraints(spec: Mapping[str, Any], *, daemon: bool) -> Constraints:
    """The spec's constraints, with the tolerations that the control plane adds to the pod."""
    try:
        constraints = msgspec.convert(spec, Constraints)
    except msgspec.ValidationError as error:
        raise InputError(f"its pod's spec is malformed: {str(error)[:300]}") from None
    tolerations = [*(constraints.tolerations or ()), *_OF_EVERY_POD]
    if daemon:
        tolerations += _OF_DAEMONS
    if daemon and constraints.host_network:
        tolerations += _OF_DAEMONS_ON_HOST_NETWORK
    return msgspec.structs.replace(constraints, tolerations=tolerations)


def unchecked_constraints(spec: Mapping[str, Any]) -> list[str]:
    """Names what else the scheduler would weigh for this pod, and `fit` does not."""
    ports = [port for container in _items(spec, "containers") for port in _items(container, "ports")]
    present = {
        "pod affinity": part(spec, "affinity", "podAffinity").get(_REQUIRED),
        "pod anti-affinity": part(spec, "affinity", "podAntiAffinity").get(_REQUIRED),
        "topology spread": spec.get("topologySpreadConstraints"),
        "host ports": any(spec.get("hostNetwork") or port.get("hostPort") for port in ports),
        "volume claims": any(
            volume.get("persistentVolumeClaim") or volume.get("ephemeral")
            for volume in _items(spec, "volumes")
        ),
        "resource claims": spec.get("resourceClaims"),
        "runtime class": spec.get("runtimeClassName"),
    }
    return [name for name, value in present.items() if value]


def _items(holder: Mapping[str, Any], key: str) -> list[dict[str, Any]]:
    values = holder.get(key)
    return [part(each) for each in values] if isinstance(values, list) else []
