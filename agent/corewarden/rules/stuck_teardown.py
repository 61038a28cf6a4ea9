from collections.abc import Iterator, Mapping, Sequence

from corewarden.explain.phrases import END_THE_PROCESS, FREE_THE_MOUNT, finding, thaw
from corewarden.model.errors import some
from corewarden.model.findings import Finding, Severity
from corewarden.model.leftovers import ByPod, Phase, Teardown
from corewarden.model.nodestate import NodeState
from corewarden.model.records import PodRecord, Records
from corewarden.rules.declare import rule

_CHECK_KUBELET = "Check that kubelet is running, and look for the pod's UID in its log."


@rule(Severity.WARNING)
def stuck_teardown(
    node_state: NodeState,
    pods: Records,
    teardowns: Mapping[str, Teardown],
    pod_cgroups: ByPod,
    volumes: ByPod,
    processes: ByPod,
) -> Iterator[Finding]:
    """An ending pod has stopped in one phase of its teardown."""
    for uid, teardown in teardowns.items():
        overdue = teardown.since is not None and node_state.now >= teardown.due
        if overdue and (pod := pods.get(uid)) and not (pod.deleted and uid in pod_cgroups):
            phase, running = teardown.phase, ", ".join(processes.get(uid, ()))
            what, remedy = _holder(pod, phase, pod_cgroups.get(uid, ()), running, volumes.get(uid, ()))
            if frozen := (node_state.frozen or {}).get(uid):
                what, remedy = f"{what}; its cgroup is frozen", thaw(frozen)
            yield finding(f"Teardown is stuck in phase {phase}: {what}.", remedy, pod, subject=phase)


def _holder(
    pod: PodRecord, phase: Phase, cgroups: Sequence[str], running: str, mounts: Sequence[str]
) -> tuple[str, str]:
    """What holds the pod in this phase, and the remedy."""
    if phase is Phase.CONTAINERS:
        what = f"container {some([c.name for c in pod.active])} has outlasted the pod's grace period"
        remedy = f"{_CHECK_KUBELET} A process in state D cannot be killed until its I/O returns."
        return what + (f" (processes: {running})" if running else ""), remedy
    if any(sandbox.ready for sandbox in pod.sandboxes):
        behind = f"; {some(mounts)} is still mounted" if mounts else ""
        remedy = f"{_CHECK_KUBELET} A network plugin that fails its DEL keeps a sandbox from stopping."
        return f"its sandbox has not stopped{behind}", remedy
    if phase is Phase.VOLUMES:
        return f"{some(mounts)} is still mounted", FREE_THE_MOUNT
    if phase is Phase.CGROUP and cgroups:
        if running:
            return f"{cgroups[0]} still has processes: {running}", END_THE_PROCESS
        return f"{cgroups[0]} is empty but has not been removed", _CHECK_KUBELET
    if pod.spec and pod.spec.finalizers:
        remedy = "Check the controller that owns the finalizer. Removing it by hand skips its clean-up."
        return f"the node is done, and finalizer {some(pod.spec.finalizers)} keeps the pod", remedy
    return "the node is done, but kubelet has not deleted the pod from the apiserver", _CHECK_KUBELET
