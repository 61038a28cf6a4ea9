"""The figures that an audit gives beside its findings."""

from corewarden.model.findings import Leak, Reason, Unaccounted
from corewarden.model.neighbours import Pinned
from corewarden.model.nodestate import Snapshot
from corewarden.model.records import Records
from corewarden.model.state import CpuState
from corewarden.pods.assignments import assignments
from corewarden.pods.leaks import excess, pod_leaks, unlisted_cpus
from corewarden.rules.declare import total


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
    return tuple(Unaccounted(count, *held.pod.identity) for held in pods if (count := excess(held)))


@total("cpu_exposed")
def containers(snapshot: Snapshot, cpu_state: CpuState, pods: Records) -> tuple[Pinned, ...]:
    """A finished init container's CPUs are leaked, not in use."""
    topology = snapshot.topology
    found = (
        Pinned(*held.pod.identity, name, cpus, topology.nodes_of(cpus) if topology else None)
        for held in assignments(cpu_state, pods).values()
        if held.pod.live
        for name, cpus in (held.containers or {"": held.whole_pod}).items()
        if not (held.pod.init_finished and held.pod.spec and any(c.name == name for c in held.pod.spec.inits))
    )
    return tuple(sorted(found, key=lambda each: (each.namespace, each.pod, each.container)))
