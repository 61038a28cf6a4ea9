"""The tests that kubelet puts its resource managers' settings and its reservations to before it starts.

They follow `cmd/kubelet/app`, `pkg/kubelet/apis/config/validation` and the managers' constructors. A test
that needs something unknown, such as kubelet's version, is left out.
"""

import re
import struct
from collections import Counter
from collections.abc import Collection, Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any

from corewarden.explain.phrases import cpu_list
from corewarden.formats.quantity import parse_bytes, parse_millis
from corewarden.model.cpuset import CpuSet
from corewarden.model.errors import InputError, quoted
from corewarden.model.kubelet import ConfigFault
from corewarden.model.policy import CONFLICTS, CpuOption, Scope, TopologyPolicy
from corewarden.model.topology import Topology

Json = dict[str, Any]
Faults = Iterator[ConfigFault]
# The minor versions in which an option came, became beta and became stable.
Stages = tuple[int, int | None, int | None]

NOT_JUDGED = (
    "Only the settings of the CPU, memory and topology managers and the reservations were judged, "
    "and not the rest of the file."
)
RESERVATIONS = "kubeReserved", "systemReserved"
_NEWEST = 37  # A later minor version may know options that are not listed here.
_CHOICES = {
    "cpuManagerPolicy": ("none", "static"),
    "memoryManagerPolicy": ("None", "Static"),
    "topologyManagerPolicy": tuple(TopologyPolicy),
    "topologyManagerScope": tuple(Scope),
}
_CLOSEST, _MAX_NODES = "prefer-closest-numa-nodes", "max-allowable-numa-nodes"
_CPU_OPTIONS: Mapping[str, Stages] = {
    CpuOption.FULL_PCPUS_ONLY: (22, 22, 33),
    CpuOption.DISTRIBUTE_ACROSS_NUMA: (23, 33, None),
    CpuOption.ALIGN_BY_SOCKET: (25, None, None),
    CpuOption.DISTRIBUTE_ACROSS_CORES: (31, None, None),
    CpuOption.STRICT_RESERVATION: (32, 33, 35),
    CpuOption.PREFER_UNCORE_CACHE: (32, 34, 36),
}
_TOPOLOGY_OPTIONS: Mapping[str, Stages] = {
    _CLOSEST: (26, 28, 32),
    _MAX_NODES: (31, 31, 35),
}
# The minor versions from which each of the managers' feature gates cannot be turned off, and is gone.
_GATES = {
    "CPUManager": (26, 33),
    "TopologyManager": (27, 29),
    "MemoryManager": (32, None),
    "CPUManagerPolicyOptions": (33, None),
    "TopologyManagerPolicyOptions": (32, None),
}
_OTHER_GATES = [
    f"{manager}ManagerPolicy{stage}Options" for manager in ("CPU", "Topology") for stage in ("Alpha", "Beta")
]
_POD_LEVEL_GATE, _POD_LEVEL_SINCE = "PodLevelResourceManagers", 36
_ENFORCEABLE = (
    "none",
    "pods",
    *(f"{who}-reserved{part}" for who in ("kube", "system") for part in ("", "-compressible")),
)
_TRUE = "1", "t", "T", "TRUE", "true", "True"
_FALSE = "0", "f", "F", "FALSE", "false", "False"
_DEFAULT_MAX_NODES = 8
_RESERVABLE = "cpu", "memory", "ephemeral-storage", "pid"
_SIGNAL = re.compile(
    r"(memory|allocatableMemory|pid)\.available|(nodefs|imagefs|containerfs)\.(available|inodesFree)"
)
_PERCENTAGE = re.compile(r"([0-9]{1,9}\.?[0-9]{0,30}|\.[0-9]{1,30})%")
_DURATION = re.compile(r"[-+]?(0|((?:[0-9]+(?:\.[0-9]*)?|\.[0-9]+)(ns|us|µs|ms|s|m|h))+)")


@dataclass(frozen=True, slots=True)
class Machine:
    """What a configuration is tested against. None and absence mean unknown."""

    minor: int | None = None  # This is the minor number of kubelet's version.
    topology: Topology | None = None
    capacity: Mapping[str, int] = field(default_factory=dict)  # See `NodeInfo.capacity`.


def find_faults(settings: Json, machine: Machine) -> list[ConfigFault]:
    """`settings` are the merged fields, of the right types. Each round relies on those before it."""
    rounds = (
        (
            _choices,
            _period,
            _gates,
            _pod_limits,
            _reserved_cpus,
            _quantities,
            _cgroups,
            _thresholds,
            _memory_entries,
        ),
        (_capacity, _topology_manager, _cpu_manager, _memory_manager),
    )
    for tests in rounds:
        if found := [fault for test in tests for fault in test(settings, machine)]:
            return found
    return []


def withheld(settings: Json, machine: Machine) -> dict[str, int]:
    """The millicores and bytes that valid settings keep from pods. One that cannot be told is left out."""
    amounts = {"memory": sum(_reserved_amount(settings, name, "memory") for name in RESERVATIONS)}
    if listed := settings.get("reservedSystemCPUs"):
        amounts["cpu"] = 1000 * len(CpuSet.parse(listed))
    else:
        amounts["cpu"] = sum(_reserved_amount(settings, name, "cpu") for name in RESERVATIONS)
    threshold = _memory_threshold(settings, machine)
    if threshold is None:
        del amounts["memory"]
    else:
        amounts["memory"] += threshold
    return amounts


def memory_placed(settings: Json) -> Counter[str]:
    """The bytes of each resource that reservedMemory places on NUMA nodes."""
    total: Counter[str] = Counter()
    for _, resource, size in _memory_limits(settings):
        total[resource] += parse_bytes(size)
    return total


def _reserved_amount(settings: Json, name: str, resource: str) -> int:
    parse = parse_millis if resource == "cpu" else parse_bytes
    return parse(settings.get(name, {}).get(resource, 0))


def _memory_threshold(settings: Json, machine: Machine) -> int | None:
    text = settings.get("evictionHard", {}).get("memory.available", "0%")
    if text in ("0%", "100%"):
        return 0
    if not text.endswith("%"):
        return parse_bytes(text)
    if "memory" not in machine.capacity:
        return None
    # kubelet keeps the share in 32 bits, and reservedMemory must match to the byte.
    return int(machine.capacity["memory"] * _single(_single(float(text[:-1])) / 100))


def _single(number: float) -> float:
    return float(struct.unpack("f", struct.pack("f", number))[0])


def _memory_limits(settings: Json) -> Iterator[tuple[int, str, object]]:
    for entry in settings.get("reservedMemory", ()):
        for resource, size in ((entry or {}).get("limits") or {}).items():
            yield entry.get("numaNode") or 0, resource, size or 0


def _size(count: int) -> str:
    """Bytes as the shortest quantity that is exact."""
    for suffix, unit in ("Gi", 1 << 30), ("Mi", 1 << 20), ("Ki", 1 << 10):
        if count and count % unit == 0:
            return f"{count // unit}{suffix}"
    return str(count)


def _quantity(value: object) -> int | None:
    """In thousandths. None if it is malformed or negative."""
    with suppress(InputError):
        return parse_millis(value)
    return None


def _one_of(names: Collection[str]) -> str:
    return f"Use one of {', '.join(names)}"


def _choices(settings: Json, machine: Machine) -> Faults:
    for name, known in _CHOICES.items():
        if settings.get(name) and settings[name] not in known:
            yield ConfigFault(name, f"{name} is {quoted(settings[name])}, which is unknown", _one_of(known))


def _period(settings: Json, machine: Machine) -> Faults:
    name = "cpuManagerReconcilePeriod"
    if name in settings and not _DURATION.fullmatch(settings[name][:100]):
        why = f"{name} is {quoted(settings[name])}, which is no duration"
        yield ConfigFault(name, why, "Give it a unit, as in 10s")


def _gates(settings: Json, machine: Machine) -> Faults:
    if machine.minor is None:
        return
    for gate, on in settings.get("featureGates", {}).items():
        locked, gone = _GATES.get(gate, (None, None))
        if gone and machine.minor >= gone:
            yield ConfigFault("featureGates", f"featureGates has {gate}, which went in 1.{gone}", "Remove it")
        elif locked and machine.minor >= locked and str(on) in _FALSE:
            why = f"featureGates turns off {gate}, which is always on from 1.{locked}"
            yield ConfigFault("featureGates", why, "Remove it")
        elif gate == _POD_LEVEL_GATE and machine.minor < _POD_LEVEL_SINCE:
            why = f"featureGates has {gate}, which came in 1.{_POD_LEVEL_SINCE}"
            yield ConfigFault("featureGates", why, "Remove it")
        elif machine.minor <= _NEWEST and (meant := _misspelt(gate)):
            yield ConfigFault(
                "featureGates", f"featureGates has {quoted(gate)}, which is unknown", f"Write {meant}"
            )


def _misspelt(gate: str) -> str:
    """The managers' gate that this one nearly is, or "". Other gates are not judged."""
    known = [*_GATES, *_OTHER_GATES, _POD_LEVEL_GATE]
    if gate in known:
        return ""
    from difflib import get_close_matches  # Most agents never need it.

    return "".join(get_close_matches(gate[:100], known, n=1, cutoff=0.92))


def _pod_limits(settings: Json, machine: Machine) -> Faults:
    if (settings.get("maxPods") or 0) < 0:
        yield ConfigFault("maxPods", "maxPods is negative", "Give a number such as 110")
    name = "enforceNodeAllocatable"
    for value in settings.get(name, ()):
        if value not in _ENFORCEABLE and (machine.minor or 0) <= _NEWEST:
            yield ConfigFault(name, f"{name} has {quoted(value)}, which is unknown", _one_of(_ENFORCEABLE))


def _reserved_cpus(settings: Json, machine: Machine) -> Faults:
    name = "reservedSystemCPUs"
    if not (text := settings.get(name)):
        return
    cpus = None
    if not re.search(r"\s", text):
        with suppress(InputError):
            cpus = CpuSet.parse(text)
    if cpus is None:
        why = f"{name} is {quoted(text)}, which is no CPU list"
        yield ConfigFault(name, why, 'Write it as in "0,4-7", without blanks')
    elif machine.topology and (absent := cpus - machine.topology.online):
        why = f"{name} has {cpu_list(absent)}, not online"
        yield ConfigFault(name, why, f"Reserve only CPUs out of {machine.topology.online}")


def _quantities(settings: Json, machine: Machine) -> Faults:
    for name in RESERVATIONS:
        for resource, amount in settings.get(name, {}).items():
            if resource not in _RESERVABLE:
                why = f"{name} has {quoted(resource)}, which cannot be reserved"
                yield ConfigFault(name, why, _one_of(_RESERVABLE))
            elif resource == "cpu" and settings.get("reservedSystemCPUs"):
                continue  # The list replaces it before it is read.
            elif _quantity(amount) is None:
                why = f"{name}.{resource} is {quoted(amount)}, which is no quantity of 0 or more"
                yield ConfigFault(name, why, "Write it as in 500m or 256Mi")


def _cgroups(settings: Json, machine: Machine) -> Faults:
    for name, enforced in (
        ("kubeReservedCgroup", "kube-reserved"),
        ("systemReservedCgroup", "system-reserved"),
    ):
        if settings.get(name) and settings.get("reservedSystemCPUs"):
            why = f"{name} and reservedSystemCPUs are both set"
            yield ConfigFault(name, why, f"Remove {name}, or reserve CPUs by quantity")
        if not settings.get(name) and enforced in settings.get("enforceNodeAllocatable", ()):
            why = f"enforceNodeAllocatable has {enforced}, and {name} is not set"
            yield ConfigFault("enforceNodeAllocatable", why, f"Set {name}, or take {enforced} out")


def _thresholds(settings: Json, machine: Machine) -> Faults:
    name = "evictionHard"
    for signal, value in settings.get(name, {}).items():
        if not _SIGNAL.fullmatch(signal):
            if (machine.minor or 0) <= _NEWEST:
                why = f"{name} has {quoted(signal)}, which is no eviction signal"
                yield ConfigFault(name, why, "Name one such as memory.available")
            continue
        share = _PERCENTAGE.fullmatch(value)
        if not (float(share[1]) <= 100 if share else _quantity(value)):
            why = f"{name}.{signal} is {quoted(value)}, which is no percentage and no quantity above 0"
            yield ConfigFault(name, why, 'Write it as in 100Mi or 5%, or as "0%" for no threshold')


def _memory_entries(settings: Json, machine: Machine) -> Faults:
    name = "reservedMemory"
    seen = set()
    for node, resource, size in _memory_limits(settings):
        if resource != "memory" and not resource.startswith("hugepages-"):
            yield ConfigFault(name, f"{name} has {quoted(resource)}, which is not memory", "Remove it")
        elif not _quantity(size):
            why = f"{name} has {quoted(size)} on NUMA node {node}, which is no quantity above 0"
            yield ConfigFault(name, why, "Write it as in 256Mi, or remove the entry")
        elif (node, resource) in seen:
            why = f"{name} has {quoted(resource)} twice for NUMA node {node}"
            yield ConfigFault(name, why, "Make the two entries one")
        seen.add((node, resource))


def _capacity(settings: Json, machine: Machine) -> Faults:
    storage = sum(_reserved_amount(settings, name, "ephemeral-storage") for name in RESERVATIONS)
    for resource, amount in (withheld(settings, machine) | {"ephemeral-storage": storage}).items():
        if amount > (capacity := machine.capacity.get(resource, amount)):
            names = [name for name in RESERVATIONS if resource in settings.get(name, {})] or ["evictionHard"]
            shown = [f"{n}m" if resource == "cpu" else _size(n) for n in (amount, capacity)]
            why = f"With {' and '.join(names)}, {shown[0]} of {resource} is kept back, out of {shown[1]}"
            yield ConfigFault(names[0], why, "Reserve less")


def _options(settings: Json, machine: Machine, name: str, gate: str, known: Mapping[str, Stages]) -> Faults:
    """The faults that the CPU manager's and the topology manager's options can both have."""
    gates = {each: str(on) in _TRUE for each, on in settings.get("featureGates", {}).items()}
    minor = machine.minor
    for option, value in settings.get(name, {}).items():
        if option not in known:
            if (minor or 0) <= _NEWEST:
                yield ConfigFault(name, f"{name} has {quoted(option)}, which is unknown", _one_of(known))
            continue
        if option != _MAX_NODES and value not in _TRUE + _FALSE:
            yield ConfigFault(name, f"{name}.{option} is {quoted(value)}", 'Write "true" or "false"')
        if minor is None or minor > _NEWEST:
            continue
        came, beta, stable = known[option]
        if minor < came:
            why = f"{name} has {option}, which came in 1.{came}, and this kubelet is 1.{minor}"
            yield ConfigFault(name, why, "Remove it")
        elif beta is None or minor < beta:
            if not gates.get(f"{gate}AlphaOptions", gates.get("AllAlpha")):
                why = f"{name} has {option}, which is alpha in 1.{minor}"
                fix = f"Turn on the feature gate {gate}AlphaOptions, or remove it"
                yield ConfigFault(name, why, fix, omitted=f"{gate}AlphaOptions", option=option)
        elif (stable is None or minor < stable) and not gates.get(
            f"{gate}BetaOptions", gates.get("AllBeta", True)
        ):
            why = f"{name} has {option}, which is beta in 1.{minor}"
            yield ConfigFault(name, why, f"Turn on the feature gate {gate}BetaOptions, or remove it")


def _topology_manager(settings: Json, machine: Machine) -> Faults:
    name = "topologyManagerPolicyOptions"
    if settings.get("topologyManagerPolicy", "none") in ("", "none"):
        return  # It reads no options.
    yield from _options(settings, machine, name, "TopologyManagerPolicy", _TOPOLOGY_OPTIONS)
    most = settings.get(name, {}).get(_MAX_NODES, str(_DEFAULT_MAX_NODES))
    if not re.fullmatch(r"\+?[0-9]{1,18}", most) or int(most) < _DEFAULT_MAX_NODES:
        why = f"{name}.{_MAX_NODES} is {quoted(most)}"
        yield ConfigFault(name, why, f"Give a whole number of at least {_DEFAULT_MAX_NODES}")
    elif machine.topology and (count := len(machine.topology.numa_nodes)) > int(most):
        why = f"topologyManagerPolicy allows for {int(most)} NUMA nodes, and the machine has {count}"
        yield ConfigFault(name, why, f'Set {_MAX_NODES} to "{count}" in {name}, or the policy to none')


def _cpu_manager(settings: Json, machine: Machine) -> Faults:
    name = "cpuManagerPolicyOptions"
    if settings.get("cpuManagerPolicy") != "static":
        if settings.get(name):
            why = f"{name} is set, and cpuManagerPolicy is none, which takes no options"
            fix = "Remove the options, or set the policy to static"
            yield ConfigFault("cpuManagerPolicy", why, fix, omitted="cpuManagerPolicy")
        return
    if not withheld(settings, machine)["cpu"]:
        why = "cpuManagerPolicy is static, and no CPU is reserved"
        fix = "Set reservedSystemCPUs, or cpu in kubeReserved"
        yield ConfigFault("reservedSystemCPUs", why, fix, omitted="reservedSystemCPUs")
    yield from _options(settings, machine, name, "CPUManagerPolicy", _CPU_OPTIONS)
    on = {option for option, value in settings.get(name, {}).items() if value in _TRUE}
    for one, other in CONFLICTS:
        if {one, other} <= on:
            yield ConfigFault(name, f"{name} has both {one} and {other}", "Remove one of them")
    if CpuOption.ALIGN_BY_SOCKET not in on:
        return
    if settings.get("topologyManagerPolicy") == TopologyPolicy.SINGLE_NUMA_NODE:
        why = f"{name} has align-by-socket, and topologyManagerPolicy is single-numa-node"
        yield ConfigFault(name, why, "Remove the option, or use the policy restricted")
    if machine.topology and len(machine.topology.sockets) > len(machine.topology.numa_nodes):
        why = f"{name} has align-by-socket, and the machine has more sockets than NUMA nodes"
        yield ConfigFault(name, why, "Remove the option")


def _memory_manager(settings: Json, machine: Machine) -> Faults:
    name = "reservedMemory"
    if settings.get("memoryManagerPolicy") != "Static":
        return
    nodes = {node for node, _, _ in _memory_limits(settings)}
    if machine.topology and (absent := nodes - machine.topology.numa_nodes.keys()):
        why = f"{name} has NUMA node {min(absent)}, which the machine lacks"
        yield ConfigFault(name, why, f"Use NUMA nodes out of {CpuSet(machine.topology.numa_nodes)}")
    placed = memory_placed(settings)
    for resource in sorted(placed.keys() - {"memory"}):
        why = f"{name} has {quoted(resource)}, which kubeReserved and systemReserved cannot match"
        yield ConfigFault(name, why, "Reserve only memory")
    needed = withheld(settings, machine).get("memory")
    if needed == 0 and not placed:
        why = "memoryManagerPolicy is Static, and no memory is reserved"
        yield ConfigFault(name, why, f"Set memory in kubeReserved, and as much in {name}", omitted=name)
    elif needed is not None and needed != placed["memory"]:
        why = (
            f"{name} adds up to {_size(placed['memory'])}, but kubeReserved, systemReserved and the "
            f"hard eviction threshold keep back {_size(needed)} of memory"
        )
        yield ConfigFault(name, why, f"Make {name} add up to {_size(needed)}", omitted=name)
