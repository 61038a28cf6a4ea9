"""Leaked and unaccounted CPUs."""

from collections.abc import Iterator

from corewarden.model.cpuset import EMPTY, CpuSet, union
from corewarden.model.findings import Leak, Reason
from corewarden.model.nodestate import NodeState
from corewarden.model.state import CpuState
from corewarden.pods.assignments import Assignment, Assignments, assigned_cpus


def idle_init_cpus(held: Assignment) -> CpuSet:
    """CPUs that, in this pod, only finished init containers hold."""
    if not (held.pod.spec and held.pod.init_finished):
        return EMPTY
    inits = {c.name for c in held.pod.spec.inits}
    return held.cpus - held.whole_pod - union(v for name, v in held.containers.items() if name not in inits)


def excess(held: Assignment) -> int:
    """How many more CPUs the pod holds than the scheduler counts for it."""
    if not held.pod.live:
        return len(held.cpus)
    return max(0, len(held.cpus) - held.pod.spec.effective_request) if held.pod.spec else 0


def misleads(held: Assignment) -> bool:
    """True if the pod holds more than the scheduler counts, if only by what `excess` rounds off."""
    spec = held.pod.spec
    return bool(excess(held) or (spec and len(held.cpus) * 1000 > spec.effective_millis))


def pod_leaks(assignments: Assignments) -> Iterator[Leak]:
    """Each CPU counts once, under the first reason that fits."""
    counted = EMPTY
    for held in assignments.values():
        if not held.pod.live and (cpus := held.cpus - counted):
            yield Leak(Reason.STALE_ASSIGNMENT, cpus, *held.pod.identity)
            counted |= cpus
    idle = [(held, idle_init_cpus(held)) for held in assignments.values() if held.pod.live]
    counted |= union(held.cpus - cpus for held, cpus in idle)
    for held, cpus in idle:
        if cpus := cpus - counted:
            yield Leak(Reason.INIT_CONTAINER, cpus, *held.pod.identity)
            counted |= cpus


def lost_by_kubelet(node_state: NodeState, state: CpuState, unlisted: CpuSet) -> CpuSet:
    """Those of the unlisted CPUs that kubelet once had in its checkpoint, as opposed to new ones.

    kubelet offers as allocatable only the CPUs that were online at its start. While it cannot be asked,
    pod-level sets are the sign: a restarted kubelet can give such a pod a second set and forget the first.
    """
    if allocatable := node_state.kubelet and node_state.kubelet.allocatable_cpus:
        return unlisted & allocatable
    if any(len(cpus) <= len(unlisted) for cpus in state.pod_entries.values()):
        return unlisted
    return EMPTY


def unlisted_cpus(node_state: NodeState, state: CpuState) -> CpuSet | None:
    """The online CPUs that are in no entry, pool or reservation, or None if that cannot be told."""
    if not state.pins:
        return EMPTY
    if node_state.topology is None:
        return None
    missing = node_state.topology.online - state.default - assigned_cpus(state)
    if node_state.reserved is None:
        return None if missing else EMPTY  # A strict reservation would explain the missing ones.
    return missing - node_state.reserved
