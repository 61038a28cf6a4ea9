"""Who has which exclusive CPUs."""

from corewarden.model.cpuset import CpuSet
from corewarden.model.memo import remember_last
from corewarden.model.nodestate import Reading, Snapshot
from corewarden.model.records import Records
from corewarden.model.runtime import Container, State
from corewarden.model.state import CpuState
from corewarden.pods.assignments import assignments


def running_pinned(seen: Reading) -> list[tuple[Container, CpuSet]]:
    """For a source that is read after the pods, and so is given the Snapshot."""
    if isinstance(seen, Snapshot) and seen.cpu_state and seen.pods:
        return _running(seen.cpu_state, seen.pods)
    return []


def in_pod_set(snapshot: Snapshot, container: Container) -> bool:
    """Containers can share a pod-level set, and kubelet keeps the quotas of those that do."""
    return snapshot.cpu_state is not None and container.pod_uid in snapshot.cpu_state.pod_entries


@remember_last
def _running(state: CpuState, pods: Records) -> list[tuple[Container, CpuSet]]:
    return [
        (c, held.containers[c.name])
        for held in assignments(state, pods).values()
        for c in held.pod.containers
        if c.state is State.RUNNING and c.name in held.containers
    ]
