"""The figures that an audit gives beside its findings."""

from corewarden.model.findings import Leak, Reason, Unaccounted
from corewarden.model.neighbours import Pinned
from corewarden.model.nodestate import NodeState
from corewarden.model.records import Records
from corewarden.model.state import CpuState
from corewarden.pods.assignments import assignments
from corewarden.pods.leaks import excess, pod_leaks, unlisted_cpus
from corewarden.pods.pinned import pinned_containers
from corewarden.rules.declare import total


@total("stale_assignment")
def leaks(node_state: NodeState, cpu_state: CpuState) -> tuple[Leak, ...] | None:
    if not cpu_state.pins:
        return ()
    unowned = unlisted_cpus(node_state, cpu_state)
    if node_state.pods is None or (unowned is None and not node_state.offline):
        return None
    leaked = tuple(pod_leaks(assignments(cpu_state, node_state.pods)))
    return (*leaked, Leak(Reason.UNOWNED, unowned)) if unowned else leaked


@total("init_container_leak")
def unaccounted(node_state: NodeState, cpu_state: CpuState) -> tuple[Unaccounted, ...] | None:
    if node_state.pods is None:
        return None if cpu_state.pins else ()
    pods = assignments(cpu_state, node_state.pods).values()
    return tuple(Unaccounted(count, *held.pod.identity) for held in pods if (count := excess(held)))


@total("cpu_exposed")
def containers(node_state: NodeState, cpu_state: CpuState, pods: Records) -> tuple[Pinned, ...]:
    return pinned_containers(cpu_state, pods, node_state.topology)
