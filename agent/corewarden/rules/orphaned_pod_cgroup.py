from collections.abc import Iterator

from corewarden.explain.phrases import END_THE_PROCESS, FREE_THE_MOUNT, finding, thaw
from corewarden.model.errors import some
from corewarden.model.findings import Finding, Severity
from corewarden.model.leftovers import ByPod, OrphanState
from corewarden.model.nodestate import NodeState
from corewarden.model.records import Records
from corewarden.rules.declare import rule, total

_REMEDIES = {
    OrphanState.HAS_PROCESSES: END_THE_PROCESS,
    OrphanState.HAS_VOLUMES: f"{FREE_THE_MOUNT} Leave the cgroup until it is unmounted.",
    OrphanState.EMPTY: "Check kubelet, which removes these in seconds. --repair pod-cgroups removes it too.",
}


@total("orphaned_pod_cgroup")
def orphans(
    _: NodeState, pods: Records, pod_cgroups: ByPod, volumes: ByPod, processes: ByPod
) -> dict[str, OrphanState]:
    def state(uid: str) -> OrphanState:
        if processes.get(uid):
            return OrphanState.HAS_PROCESSES
        return OrphanState.HAS_VOLUMES if uid in volumes else OrphanState.EMPTY

    return {uid: state(uid) for uid in pod_cgroups if uid in pods and pods[uid].deleted}


@rule(Severity.WARNING)
def orphaned_pod_cgroup(
    node_state: NodeState, pods: Records, pod_cgroups: ByPod, volumes: ByPod, processes: ByPod
) -> Iterator[Finding]:
    """A pod is gone and its cgroup remains."""
    for uid, state in orphans(node_state, pods, pod_cgroups, volumes, processes).items():
        holders = []
        if processes.get(uid):
            holders.append(f"it still has processes: {', '.join(processes[uid])}")
        if uid in volumes:
            holders.append(f"{some(volumes[uid])} is still mounted")
        remedy = _REMEDIES[state]
        if frozen := (node_state.frozen or {}).get(uid):
            holders.append("it is frozen")
            remedy = thaw(frozen)
        why = "; ".join(holders) or "it is empty"
        summary = f"The pod is gone but its cgroup {pod_cgroups[uid][0]} remains; {why}."
        yield finding(summary, remedy, pods[uid])
