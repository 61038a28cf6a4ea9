"""What kubelet will start with next, from its configuration and from what it is running with now.

Most of kubelet's flags are out of sight. So where the configuration that it last started with is known, only
the difference to that one counts: whatever else a flag overrode, it will override again.
"""

import json
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, fields, replace
from typing import Any

from corewarden.admission import Node
from corewarden.admission.packing import reserved_by_quantity
from corewarden.formats.kubeletconfig import (
    DEFAULTS,
    Json,
    merged,
    overridden,
    stated_policy,
    with_defaults,
    with_flags,
)
from corewarden.model.errors import InputError
from corewarden.model.kubelet import ConfigFault, ConfigPart, Flags, KubeletConfig
from corewarden.model.nodestate import NodeState
from corewarden.model.pods import NodeInfo
from corewarden.model.policy import KubeletPolicy
from corewarden.restart.validate import RESERVATIONS, Machine, find_faults, memory_placed, withheld

_DEFAULT_THRESHOLD = {"memory.available": "100Mi"}
_DEFAULT_MAX_PODS = 110
_MERGES_THRESHOLDS_SINCE = 33


@dataclass(frozen=True, slots=True, kw_only=True)
class NextStart:
    faults: tuple[ConfigFault, ...] = ()
    policy: KubeletPolicy = field(default_factory=KubeletPolicy)
    # The settings that kubelet has yet to compare with its checkpoints.
    pending: KubeletPolicy = field(default_factory=KubeletPolicy)
    allocatable: Mapping[str, int] | None = None  # As in NodeInfo, without devices.

    @property
    def certain_faults(self) -> list[ConfigFault]:
        return [fault for fault in self.faults if fault.certain]


def unchanged_start(node_state: NodeState) -> NextStart:
    """A start with the settings that kubelet is running with."""
    return NextStart(policy=Node.policy_of(node_state), allocatable=_allocatable(node_state.node))


def next_start(node_state: NodeState) -> NextStart:
    """A start with the configuration that lies on disk."""
    start, config = unchanged_start(node_state), node_state.kubelet_config
    if config is None or not config.edited:
        return start
    if not config.parts:
        return replace(start, pending=config.pending)

    machine, started = _machine(node_state), node_state.started_config
    settings = merge_parts(config.parts, config.flags, machine.minor)
    faults = _faults(config, settings, machine)
    earlier = None
    if started and started.parts:
        earlier = merge_parts(started.parts, started.flags, machine.minor)
        survived = _faults(started, earlier, machine)
        faults = [fault for fault in faults if fault not in survived]
    faults = [replace(f, certain=not _flag_may_mend(f, settings, earlier, node_state)) for f in faults]
    start = replace(start, faults=tuple(faults), pending=config.pending)

    # Settings with a fault may not be readable, and then kubelet will not get as far as its pods.
    with suppress(InputError):
        start = _with_settings(start, stated_policy(settings), earlier, node_state)
        if start.allocatable is not None:
            start = replace(start, allocatable=_lowered(start.allocatable, settings, earlier, machine))
    return start


def _machine(node_state: NodeState) -> Machine:
    version, node = node_state.kubelet_policy.version, node_state.node
    return Machine(version[1] if version else None, node_state.topology, node.capacity if node else {})


def _with_settings(
    start: NextStart, stated: KubeletPolicy, earlier: Json | None, node_state: NodeState
) -> NextStart:
    if earlier is None:
        named = _known(overridden(stated, start.pending))
        return replace(start, policy=replace(overridden(DEFAULTS, start.policy), **named))
    changes = _differences(stated_policy(earlier), stated)
    started = node_state.started_config
    pending = replace(KubeletPolicy() if started and started.accepted else start.pending, **changes)
    if "reserved" in changes and pending.reserved is None and pending.reserved_count and node_state.topology:
        pending = replace(pending, reserved=reserved_by_quantity(node_state.topology, pending.reserved_count))
    return replace(start, policy=replace(start.policy, **changes), pending=pending)


def merge_parts(parts: Iterable[ConfigPart], flags: Flags, minor: int | None) -> Json:
    """The fields as kubelet has them after the file, the drop-ins and the flags."""
    settings: Json = {}
    for part in parts:
        own = json.loads(part.fields)
        settings = _without_nulls(merged(settings, own)) if part.drop_in else _as_main_file(own, minor)
    settings = with_flags(settings, flags)
    for flag, value in flags:
        if flag == "eviction-hard":
            settings["evictionHard"] = dict(pair.partition("<")[::2] for pair in value.split(",") if pair)
        elif flag == "max-pods" and value.isdecimal():
            settings["maxPods"] = int(value[:9])
    return settings


def overridden_fields(config: KubeletConfig) -> dict[str, str]:
    """The fields of the main file that a drop-in or a flag gives another value, each with that place."""
    own = json.loads(config.parts[0].fields)
    alone, together = merge_parts(config.parts[:1], (), None), merge_parts(config.parts, config.flags, None)
    return {name: _source(name, config) for name in own if alone.get(name) != together.get(name)}


def _as_main_file(own: Json, minor: int | None) -> Json:
    """The file's fields with the default eviction threshold, which kubelet adds before any drop-in."""
    settings = {name: value for name, value in own.items() if value is not None}
    for name, value in settings.items():
        if isinstance(value, dict):
            empty = False if name == "featureGates" else ""
            settings[name] = {key: empty if each is None else each for key, each in value.items()}
    can_merge = minor is None or minor >= _MERGES_THRESHOLDS_SINCE
    if "evictionHard" not in settings or (can_merge and settings.get("mergeDefaultEvictionSettings")):
        settings["evictionHard"] = _DEFAULT_THRESHOLD | settings.get("evictionHard", {})
    return settings


def _without_nulls(settings: Json) -> Json:
    """In a drop-in, null takes a field or a key away."""
    return {
        name: _without_nulls(value) if isinstance(value, dict) else value
        for name, value in settings.items()
        if value is not None
    }


def _faults(config: KubeletConfig, settings: Json, machine: Machine) -> list[ConfigFault]:
    if undecodable := [fault for part in config.parts for fault in part.faults]:
        return undecodable
    return [replace(each, where=_source(each.field, config)) for each in find_faults(settings, machine)]


def _source(name: str, config: KubeletConfig) -> str:
    """The last place that sets a field, or else the first file."""
    if merge_parts((), config.flags, None).get(name):
        return "kubelet's flags"
    setting = [part for part in config.parts if name in json.loads(part.fields)]
    return (setting[-1] if setting else config.parts[0]).path


def _flag_may_mend(fault: ConfigFault, settings: Json, earlier: Json | None, node_state: NodeState) -> bool:
    """True if the fault is that something is left out, which the running kubelet has from no file either."""
    if not fault.omitted:
        return False
    node, policy = node_state.node, node_state.kubelet_policy

    def no_file_has(*names: str, key: str = "") -> bool:
        values = [each.get(name) for each in (settings, earlier or {}) for name in names]
        return not any(value and (not key or key in value) for value in values)

    match fault.omitted:
        case "cpuManagerPolicy":
            return policy.cpu_policy == "static" and no_file_has("cpuManagerPolicy")
        case "reservedSystemCPUs":
            reserves = policy.cpu_policy == "static" or bool(
                node and node.allocatable_milli_cpu < node.capacity_milli_cpu
            )
            return reserves and no_file_has("reservedSystemCPUs") and no_file_has(*RESERVATIONS, key="cpu")
        case "reservedMemory":
            if policy.memory_policy == "Static" and no_file_has("reservedMemory"):
                return True
            adds_up = node is not None and memory_placed(settings)["memory"] == _memory_withheld(node)
            evicts_as_before = settings.get("evictionHard") == (earlier or {}).get(
                "evictionHard", _DEFAULT_THRESHOLD
            )
            return adds_up and evicts_as_before and no_file_has(*RESERVATIONS, key="memory")
        case _:
            in_use = fault.option in (policy.cpu_options or ())
            return in_use and no_file_has("featureGates", key=fault.omitted)


def _memory_withheld(node: NodeInfo) -> int:
    return node.reserved_memory - _huge_pages(node.capacity)


def _huge_pages(amounts: Mapping[str, int]) -> int:
    return sum(size for resource, size in amounts.items() if resource.startswith("hugepages-"))


def _known(policy: KubeletPolicy) -> dict[str, Any]:
    known = {name: value for name, value in _values(policy).items() if value is not None}
    if policy.reserved_count and policy.reserved is None:
        return known | {"reserved": None}
    del known["reserved_count"]
    return known


def _differences(earlier: KubeletPolicy, later: KubeletPolicy) -> dict[str, Any]:
    """The settings that differ, with kubelet's default for one that was taken out."""
    before, after = _values(with_defaults(earlier)), _values(with_defaults(later))
    changed = {name for name, value in after.items() if value != before[name]}
    # A list of CPUs and a number of them are two forms of one setting.
    reservation = {"reserved", "reserved_count"}
    if changed & reservation:
        changed |= reservation
    return {name: after[name] for name in changed}


def _values(policy: KubeletPolicy) -> dict[str, Any]:
    return {each.name: getattr(policy, each.name) for each in fields(KubeletPolicy)}


def _allocatable(node: NodeInfo | None) -> dict[str, int] | None:
    """Without devices: at its start, kubelet counts those that a pod holds as allocatable."""
    if node is None or not node.allocatable:
        return None
    return {resource: amount for resource, amount in node.allocatable.items() if "/" not in resource}


def _lowered(
    now: Mapping[str, int], settings: Json, earlier: Json | None, machine: Machine
) -> dict[str, int]:
    """The smaller of each amount now and to come. kubelet can test its pods against either."""
    then = _allocatable_under(settings, machine)
    before = {} if earlier is None else _allocatable_under(earlier, machine)
    changed = {name: amount for name, amount in then.items() if amount != before.get(name)}
    if earlier is None and not settings.get("maxPods"):
        del changed["pods"]
    return {name: min(amount, changed.get(name, amount)) for name, amount in now.items()}


def _allocatable_under(settings: Json, machine: Machine) -> dict[str, int]:
    amounts = {"pods": settings.get("maxPods") or _DEFAULT_MAX_PODS}
    for resource, kept in withheld(settings, machine).items():
        if resource in machine.capacity:
            amounts[resource] = machine.capacity[resource] - kept
    if "memory" in amounts:
        amounts["memory"] -= _huge_pages(machine.capacity)
    return amounts
