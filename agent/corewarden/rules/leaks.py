"""Leaked and unaccounted CPUs."""

from collections.abc import Iterator

from corewarden.model.cpuset import EMPTY, CpuSet, union
from corewarden.model.findings import Leak, Reason, Unaccounted
from corewarden.model.snapshot import Snapshot
from corewarden.model.state import CpuState
from corewarden.rules.assignments import Assignment, Assignments, assigned_cpus, assignments
from corewarden.rules.declare import total
from corewarden.rules.phrases import identity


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
    """Whether the pod holds more than the scheduler counts, if only by what `excess` rounds off."""
    spec = held.pod.spec
    return bool(excess(held) or (spec and len(held.cpus) * 1000 > spec.effective_millis))


def pod_leaks(assignments: Assignments) -> Iterator[Leak]:
    """Each CPU counts once, under the first reason that fits."""
    counted = EMPTY
    for held in assignments.values():
        if not held.pod.live and (cpus := held.cpus - counted):
            yield Leak(Reason.STALE_ASSIGNMENT, cpus, *identity(held.pod))
            counted |= cpus
    idle = [(held, idle_init_cpus(held)) for held in assignments.values() if held.pod.live]
    counted |= union(held.cpus - cpus for held, cpus in idle)
    for held, cpus in idle:
        if cpus := cpus - counted:
            yield Leak(Reason.INIT_CONTAINER, cpus, *identity(held.pod))
            counted |= cpus


def unlisted_cpus(snapshot: Snapshot, state: CpuState) -> CpuSet | None:
    """Online, and in no entry, pool or reservation. None where that cannot be told."""
    if not state.pins:
        return EMPTY
    if snapshot.topology is None:
        return None
    missing = snapshot.topology.online - state.default - assigned_cpus(state)
    if snapshot.reserved is None:
        return None if missing else EMPTY  # a strict reservation would explain them
    return missing - snapshot.reserved


@total("stale_assignment")
def leaks(snapshot: Snapshot, cpu_state: CpuState) -> tuple[Leak, ...] | None:
    if not cpu_state.pins:
        return ()
    unowned = unlisted_cpus(snapshot, cpu_state)
    if snapshot.pods is None or (unowned is None and not snapshot.offline):
        return None
    leaked = tuple(pod_leaks(assignments(cpu_state, snapshot.pods)))
    return (*leaked, Leak(Reason.UNOWNED, unowned)) if unowned else leaked


@total("init_container_leak")
def unaccounted(snapshot: Snapshot, cpu_state: CpuState) -> tuple[Unaccounted, ...] | None:
    if snapshot.pods is None:
        return None if cpu_state.pins else ()
    pods = assignments(cpu_state, snapshot.pods).values()
    return tuple(Unaccounted(count, *identity(held.pod)) for held in pods if (count := excess(held)))
