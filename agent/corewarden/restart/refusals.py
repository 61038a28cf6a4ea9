"""The reasons for which a starting kubelet refuses its checkpoints."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace

from corewarden.admission.packing import reserved_by_quantity
from corewarden.explain.phrases import cpu_list, pod_name
from corewarden.model.cpuset import EMPTY, CpuSet
from corewarden.model.kubelet import KubeletConfig
from corewarden.model.nodestate import NodeState
from corewarden.model.policy import KubeletPolicy
from corewarden.model.records import PodRecord
from corewarden.model.state import CpuState, MemoryState
from corewarden.model.topology import Topology
from corewarden.pods.assignments import assigned_cpus, assignments
from corewarden.pods.leaks import lost_by_kubelet
from corewarden.pods.platforms import keeps_reserved_apart

_FLAGS = "unless a flag overrides the file"
_RESTORE_RESERVATION = "restore the earlier CPU reservation (reservedSystemCPUs and the like)"


@dataclass(frozen=True, slots=True)
class Refusal:
    manager: str
    subject: str
    why: str
    cpus: CpuSet = EMPTY
    pod: PodRecord | None = None
    undo: str = ""  # It says what would make kubelet accept the file as it is.

    @property
    def file(self) -> str:
        return f"{self.manager}_manager_state"


def refusals(node_state: NodeState, pending: KubeletPolicy) -> Iterator[Refusal]:
    """`pending` are the settings that kubelet has yet to compare with its checkpoints."""
    path = (node_state.kubelet_config or KubeletConfig()).path
    for manager, state, policy in (
        ("cpu", node_state.kubelet_cpu, pending.cpu_policy),
        ("memory", node_state.kubelet_memory, pending.memory_policy),
    ):
        if (down := node_state.health.get(f"{manager}_checkpoint")) and down.damaged:
            yield Refusal(manager, "content", f"it cannot be parsed. {down.reason.rstrip('.')}")
        if state is None:
            continue
        if state.defects:
            yield Refusal(manager, "content", "; ".join(state.defects))
        if policy and policy != state.policy:
            why = f"it is of policy {state.policy}, and {path} now says {policy} ({_FLAGS})"
            yield Refusal(manager, "policy", why, undo=f"set {manager}ManagerPolicy back to {state.policy}")
    if node_state.kubelet_cpu and node_state.kubelet_cpu.pins:
        yield from _static_cpu(node_state, node_state.kubelet_cpu, pending)
    if (memory := node_state.kubelet_memory) and memory.policy == "Static":
        yield from _memory_reservation(memory, pending, path)
        if node_state.topology:
            yield from _machine_changed(memory, node_state.topology)


def presumed_refusals(node_state: NodeState) -> list[Refusal]:
    """As if no flag overrode the configuration, and kubelet's defaults held for what it leaves out."""
    if (config := node_state.kubelet_config) is None:
        return []
    policy = config.presumed
    if policy.reserved is None and policy.reserved_count and node_state.topology:
        policy = replace(policy, reserved=reserved_by_quantity(node_state.topology, policy.reserved_count))
    # Without a strict reservation, the checkpoint must list every online CPU, whichever are reserved.
    reserved = node_state.kubelet_reserved or (EMPTY if policy.strict_reservation is False else None)
    return list(refusals(replace(node_state, kubelet_reserved=reserved), policy))


def _static_cpu(node_state: NodeState, state: CpuState, pending: KubeletPolicy) -> Iterator[Refusal]:
    assigned = assigned_cpus(state)
    if not state.default:
        # With nothing assigned either, kubelet starts afresh.
        if assigned or state.entries:
            yield Refusal("cpu", "empty", "it has assignments and an empty default set")
        return
    if assigned & state.default:
        yield from _overlaps(node_state, state)
    known = state.default | assigned
    reserved = pending.reserved or node_state.kubelet_reserved
    if reserved is not None:
        strict = None if keeps_reserved_apart(state, node_state.pods or {}) else pending.strict_reservation
        yield from _reservation(state, assigned, reserved, node_state.kubelet_reserved, strict)
    if node_state.topology:
        if offline := known - node_state.topology.online:
            undo = f"bring {cpu_list(offline)} online (`chcpu -e {offline}`)"
            yield Refusal(
                "cpu", "offline", f"it lists {cpu_list(offline)}, not online now", offline, undo=undo
            )
        if reserved is not None and (unlisted := node_state.topology.online - known - reserved):
            why = f"it leaves out online {cpu_list(unlisted)}"
            undo = "" if lost_by_kubelet(node_state, state, unlisted) else _unlisted(unlisted)
            yield Refusal("cpu", "unlisted", why, unlisted, undo=undo)


def _overlaps(node_state: NodeState, state: CpuState) -> Iterator[Refusal]:
    for held in assignments(state, node_state.pods or {}).values():
        if both := held.cpus & state.default:
            why = f"it has {cpu_list(both)} both in the default set and assigned to pod {pod_name(held.pod)}"
            yield Refusal("cpu", "overlap", why, both, held.pod)


def _reservation(
    state: CpuState, assigned: CpuSet, reserved: CpuSet, in_force: CpuSet | None, strict: bool | None
) -> Iterator[Refusal]:
    if strict is None:
        # Only a strict reservation lies wholly outside the checkpoint.
        strict = (in_force or reserved).isdisjoint(state.default | assigned)
    if strict and (listed := reserved & (state.default | assigned)):
        why = f"it hands out reserved {cpu_list(listed)} under strict-cpu-reservation"
        yield Refusal("cpu", "reserved", why, listed, undo=_RESTORE_RESERVATION)
    if not strict and (missing := reserved - state.default):
        why = f"its default set lacks {cpu_list(missing)}, reserved or brought online since kubelet started"
        undo = _RESTORE_RESERVATION if missing <= assigned else _unlisted(missing - assigned)
        yield Refusal("cpu", "reserved", why, missing, undo=undo)


def _unlisted(cpus: CpuSet) -> str:
    return f"take {cpu_list(cpus)} offline if new (`chcpu -d {cpus}`), else {_RESTORE_RESERVATION}"


def _machine_changed(state: MemoryState, topology: Topology) -> Iterator[Refusal]:
    if not (state.machine and topology.memory_nodes):
        return  # kubelet starts afresh, or sysfs does not say.
    for node in sorted({*state.machine, *topology.memory_nodes}):
        then, now = state.machine.get(node), topology.memory.get(node, {})
        if then is None:
            why = f"it leaves out NUMA node {node}"
        elif node not in topology.numa_nodes and node not in topology.memory:
            why = f"it lists NUMA node {node}, which the machine no longer has"
        elif not any(now.values()):
            continue
        elif _huge(then) != _huge(now):
            why = f"it gives NUMA node {node} {_sizes(_huge(then))} in huge pages, now {_sizes(_huge(now))}"
            yield Refusal("memory", f"node {node}", why, undo=f"restore the huge pages of NUMA node {node}")
            continue
        elif (before := then.get("memory", 0)) != (after := sum(now.values())):
            why = f"it gives NUMA node {node} {before} bytes, and the node now has {after}"
        else:
            continue
        yield Refusal("memory", f"node {node}", why)


def _memory_reservation(state: MemoryState, pending: KubeletPolicy, path: str) -> Iterator[Refusal]:
    if (reserved_memory := pending.reserved_memory) is None:
        return
    for node, tables in state.system_reserved.items():
        then = {resource: size for resource, size in tables.items() if size}
        asked = reserved_memory.get(node, {})
        now = {resource: size for resource, size in asked.items() if size and resource in tables}
        if then != now:
            why = f"it reserves {_sizes(then)} on NUMA node {node}, and {path} now says {_sizes(now)}"
            undo = f"set reservedMemory of NUMA node {node} back to {_sizes(then)}"
            yield Refusal("memory", f"reserved {node}", f"{why} ({_FLAGS})", undo=undo)


def _huge(sizes: Mapping[str, int]) -> dict[str, int]:
    return {resource: size for resource, size in sizes.items() if size and resource != "memory"}


def _sizes(sizes: Mapping[str, int]) -> str:
    return " and ".join(f"{size} bytes of {name}" for name, size in sorted(sizes.items())) or "nothing"
