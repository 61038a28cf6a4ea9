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


@total("stale_assignment")
def freed_at_admission(node_state: NodeState, cpu_state: CpuState, pods: Records) -> frozenset[str]:
    """The ended pods whose entries endanger nobody, because kubelet frees them before it admits a pod.

    Saved files cannot show whether an entry has outlived an admission, so there every entry counts. So do
    the ledger's, and those of a kubelet that keys them by container ID, which no admission frees.
    """
    if node_state.offline or not node_state.pinner.assigns_once or cpu_state.by_container_id:
        return frozenset()
    return frozenset(uid for uid, held in assignments(cpu_state, pods).items() if not held.pod.live)


@total("stale_assignment")
def last_admission(node_state: NodeState, pods: Records) -> float | None:
    """When the newest admitted pod was first seen. A sandbox or an entry shows that a pod was admitted."""
    with_entries: set[str] = set()
    for state in node_state.cpu_state, node_state.memory_state:
        if state:
            with_entries.update(state.entries)
    admitted = (pod for pod in pods.values() if pod.spec and (pod.sandboxes or pod.uid in with_entries))
    return max((pod.first_seen for pod in admitted), default=None)
