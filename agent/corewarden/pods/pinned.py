"""Who has which exclusive CPUs, and the pool that each online CPU is in."""

from collections.abc import Mapping

from corewarden.memo import remember_last
from corewarden.model.cpuset import EMPTY, CpuSet
from corewarden.model.findings import Audit
from corewarden.model.neighbours import Pinned
from corewarden.model.nodestate import NodeState, Reading
from corewarden.model.records import Records
from corewarden.model.runtime import Container, State
from corewarden.model.state import CpuState
from corewarden.model.topology import Topology
from corewarden.pods.assignments import assigned_cpus, assignments


def pinned_containers(
    cpu_state: CpuState, pods: Records, topology: Topology | None = None
) -> tuple[Pinned, ...]:
    """The holders of exclusive CPUs. A finished init container is none: its CPUs are leaked."""
    found = []
    for held in assignments(cpu_state, pods).values():
        pod = held.pod
        if not pod.live:
            continue
        finished = {c.name for c in pod.spec.inits} if pod.spec and pod.init_finished else set()
        for name, cpus in (held.containers or {"": held.whole_pod}).items():
            if name not in finished:
                found.append(Pinned(*pod.identity, name, cpus, topology.nodes_of(cpus) if topology else None))
    return tuple(sorted(found, key=lambda each: (each.namespace, each.pod, each.container)))


def running_pinned(seen: Reading) -> list[tuple[Container, CpuSet]]:
    """Each running exclusive container with its CPUs. There are none until the pods have been read."""
    if isinstance(seen, NodeState) and seen.cpu_state and seen.pods:
        return _running(seen.cpu_state, seen.pods)
    return []


def in_pod_set(node_state: NodeState, container: Container) -> bool:
    """True if its pod has a pod-level set. Containers can share one, and kubelet keeps their quotas."""
    return node_state.cpu_state is not None and container.pod_uid in node_state.cpu_state.pod_entries


@remember_last
def _running(state: CpuState, pods: Records) -> list[tuple[Container, CpuSet]]:
    return [
        (c, held.containers[c.name])
        for held in assignments(state, pods).values()
        for c in held.pod.containers
        if c.state is State.RUNNING and c.name in held.containers
    ]


def pools(node_state: NodeState, audit: Audit) -> Mapping[str, CpuSet] | None:
    """The CPUs of each pool, or None if a source is down.

    Saved files show only the CPUs that they list, and no reservation.
    """
    state = node_state.cpu_state
    if state is None or audit.leaks is None:
        return None
    if not node_state.offline and (
        node_state.topology is None or (state.pins and node_state.reserved is None)
    ):
        return None
    assigned = assigned_cpus(state) if state.pins else EMPTY
    online = node_state.topology.online if node_state.topology else state.default | assigned
    leaked = audit.leaked_cpus & online
    exclusive = (assigned & online) - leaked
    reserved = ((node_state.reserved or EMPTY) & online) - leaked - exclusive if state.pins else EMPTY
    shared = online - leaked - exclusive - reserved
    return {"reserved": reserved, "shared": shared, "exclusive": exclusive, "leaked": leaked}
