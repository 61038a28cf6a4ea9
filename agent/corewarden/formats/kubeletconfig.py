"""kubelet's configuration fields and flags, as the policy by which it admits pods."""

import math
import re
from collections.abc import Mapping
from dataclasses import fields, replace
from enum import StrEnum
from typing import Any, TypeVar

from corewarden.formats.documents import load_documents
from corewarden.formats.quantity import parse_bytes, parse_millis
from corewarden.model.cpuset import CpuSet
from corewarden.model.errors import InputError, SourceError, quoted
from corewarden.model.kubelet import Flags
from corewarden.model.policy import CpuOption, KubeletPolicy, Scope, TopologyPolicy

T = TypeVar("T")
E = TypeVar("E", bound=StrEnum)
Json = dict[str, Any]

DEFAULTS = KubeletPolicy(
    cpu_policy="none",
    cpu_options=frozenset(),
    memory_policy="None",
    topology_policy=TopologyPolicy.NONE,
    topology_scope=Scope.CONTAINER,
    prefer_closest=False,
    pod_level_managers=False,
)

_POLICIES = {"cpuManagerPolicy": ("none", "static"), "memoryManagerPolicy": ("None", "Static", "BestEffort")}
_TEXT_FLAGS = {
    "cpu-manager-policy": "cpuManagerPolicy",
    "memory-manager-policy": "memoryManagerPolicy",
    "reserved-cpus": "reservedSystemCPUs",
    "topology-manager-policy": "topologyManagerPolicy",
    "topology-manager-scope": "topologyManagerScope",
}
_MAP_FLAGS = {
    "cpu-manager-policy-options": "cpuManagerPolicyOptions",
    "topology-manager-policy-options": "topologyManagerPolicyOptions",
    "kube-reserved": "kubeReserved",
    "system-reserved": "systemReserved",
    "feature-gates": "featureGates",
}
_JUDGED_FLAGS = {*_TEXT_FLAGS, *_MAP_FLAGS, "reserved-memory", "eviction-hard", "max-pods"}


def judged_flags(flags: Flags) -> Flags:
    """The flags that bear on admission. The others are dropped, since they can hold anything."""
    return tuple((flag, value) for flag, value in flags if flag in _JUDGED_FLAGS)


def names_a_policy(flags: Flags) -> bool:
    return any(flag in _TEXT_FLAGS for flag, _ in flags)


def parse_policy(text: str, version: tuple[int, int] | None = None) -> KubeletPolicy:
    """The policy of a kubelet that runs with this one file and no flags."""
    return replace(with_defaults(stated_policy(parse_settings(text))), version=version)


def flag_policy(flags: Flags) -> KubeletPolicy:
    """What --kubelet-flags sets. The rest is unknown."""
    raw = _flag_settings(flags)
    try:
        _require_one_of(raw, "topologyManagerPolicy", tuple(TopologyPolicy))
        _require_one_of(raw, "topologyManagerScope", tuple(Scope))
        require_known_policies(raw)
        return stated_policy(raw)
    except InputError as error:
        raise InputError(f"--kubelet-flags: {error}") from None


def overridden(base: KubeletPolicy, over: KubeletPolicy) -> KubeletPolicy:
    """`base`, with each setting that `over` knows in place of its own."""
    values = {each.name: getattr(over, each.name) for each in fields(KubeletPolicy)}
    known = {name: value for name, value in values.items() if value is not None}
    known["reserved_count"] = over.reserved_count or base.reserved_count
    return replace(base, **known)


def with_defaults(stated: KubeletPolicy) -> KubeletPolicy:
    return overridden(DEFAULTS, stated)


def require_known_policies(raw: Json) -> None:
    for key, known in _POLICIES.items():
        _require_one_of(raw, key, known)


def _require_one_of(raw: Json, key: str, known: tuple[str, ...]) -> None:
    if raw.get(key) not in (None, "", *known):
        raise InputError(f"{key} is {quoted(raw[key])}, which is none of {', '.join(known)}")


def parse_settings(text: str) -> Json:
    """The fields of one file. No error quotes the text, because the file may be a credential."""
    try:
        document = next(iter(load_documents(text)), None)
    except InputError as error:
        line = re.search(r"line [0-9]+", str(error))
        raise InputError(f"it is neither JSON nor YAML{f' ({line[0]})' if line else ''}") from None
    if not isinstance(document, dict):
        raise InputError("it holds no settings")
    if document.get("kind") == "Config" or "clusters" in document:
        raise SourceError("it is a kubeconfig, not a KubeletConfiguration. Check --kubelet-config.")
    if document.get("kind", "KubeletConfiguration") != "KubeletConfiguration":
        raise InputError("its kind is not KubeletConfiguration")
    return document


def merged(base: Json, patch: Json) -> Json:
    """A drop-in merged over the settings before it. Nothing that is read here lies deeper than one map."""
    result = base | patch
    for key, value in patch.items():
        if isinstance(value, dict) and isinstance(base.get(key), dict):
            result[key] = base[key] | value
    return result


def with_flags(raw: Json, flags: Flags) -> Json:
    """A flag replaces the whole of its field, except that feature gates are merged."""
    given = _flag_settings(flags)
    gates = _field(raw, "featureGates", dict) | given.get("featureGates", {})
    return raw | given | {"featureGates": gates}


def _flag_settings(flags: Flags) -> Json:
    raw: Json = {}
    for flag, value in flags:
        if flag in _TEXT_FLAGS:
            raw[_TEXT_FLAGS[flag]] = value
        elif flag in _MAP_FLAGS:
            raw.setdefault(_MAP_FLAGS[flag], {}).update(_pairs(value))
        elif flag == "reserved-memory":
            raw.setdefault("reservedMemory", []).extend(map(_reservation, filter(None, value.split(";"))))
    return raw


def _pairs(text: str) -> dict[str, str]:
    return dict(pair.partition("=")[::2] for pair in text.split(",") if pair)


def _reservation(text: str) -> Json:
    """One entry of reservedMemory, from a flag's `0:memory=1Gi,hugepages-1Gi=2Gi`."""
    node, _, limits = text.partition(":")
    return {"numaNode": int(node) if re.fullmatch(r"[0-9]{1,4}", node) else node, "limits": _pairs(limits)}


def stated_policy(raw: Json) -> KubeletPolicy:
    """The settings that these fields name. What they leave out is None."""
    cpu_policy, reserved = _text(raw, "cpuManagerPolicy"), _text(raw, "reservedSystemCPUs")
    options = None
    if raw.get("cpuManagerPolicyOptions") is not None:
        named = _field(raw, "cpuManagerPolicyOptions", dict)
        options = frozenset(option for option in CpuOption if _is_true(named.get(option)))
    closest = None
    if raw.get("topologyManagerPolicyOptions") is not None:
        closest = _is_true(_field(raw, "topologyManagerPolicyOptions", dict).get("prefer-closest-numa-nodes"))
    gate = _field(raw, "featureGates", dict).get("PodLevelResourceManagers")
    quantities = (_field(raw, key, dict).get("cpu") or 0 for key in ("kubeReserved", "systemReserved"))
    return KubeletPolicy(
        cpu_policy=cpu_policy,
        cpu_options=options,
        reserved=CpuSet.parse(reserved) if reserved else None,
        reserved_count=math.ceil(sum(map(parse_millis, quantities)) / 1000),
        memory_policy=_text(raw, "memoryManagerPolicy"),
        reserved_memory=_reserved_memory(_field(raw, "reservedMemory", list)) or None,
        topology_policy=_member(TopologyPolicy, _text(raw, "topologyManagerPolicy")),
        topology_scope=_member(Scope, _text(raw, "topologyManagerScope")),
        prefer_closest=closest,
        pod_level_managers=None if gate is None else _is_true(gate),
    )


def _text(raw: Json, key: str) -> str | None:
    if isinstance(value := raw.get(key), dict | list):
        raise InputError(f"its {key} is not a string")
    return None if value in (None, "") else str(value)


def _is_true(value: object) -> bool:
    return str(value).lower() in ("true", "t", "1")


def _member(kind: type[E], text: str | None) -> E | None:
    return next((each for each in kind if each == text), None)


def _reserved_memory(entries: list[Any]) -> dict[int, Mapping[str, int]]:
    nodes: dict[int, dict[str, int]] = {}
    for entry in entries:
        if not isinstance(entry, dict):
            raise InputError("its reservedMemory has an entry that is not a map")
        sizes = {name: parse_bytes(size or 0) for name, size in _field(entry, "limits", dict).items()}
        nodes.setdefault(_field(entry, "numaNode", int), {}).update(sizes)
    return dict(nodes)


def _field(raw: Json, key: str, kind: type[T]) -> T:
    if (value := raw.get(key)) is None:
        return kind()
    if type(value) is not kind:
        raise InputError(f"its {key} has the wrong type")
    return value
