from collections.abc import Iterator

from corewarden.explain.edits import listed
from corewarden.explain.phrases import finding, pod_name, reset
from corewarden.model.errors import CannotTellError
from corewarden.model.findings import Finding, Severity
from corewarden.model.nodestate import NodeState
from corewarden.model.records import PodRecord, Records
from corewarden.model.state import CpuState
from corewarden.pods.leaks import lost_by_kubelet, unlisted_cpus
from corewarden.rules.declare import rule


@rule(Severity.WARNING, per_cpu=True)
def unowned_cpus(node_state: NodeState, cpu_state: CpuState) -> Iterator[Finding]:
    """Online CPUs are in no assignment, pool or reservation."""
    if (cpus := unlisted_cpus(node_state, cpu_state)) is None:
        raise CannotTellError
    if not cpus:
        return
    why = ": online, but in no assignment, pool or reservation."
    remedy = f"kubelet takes in new CPUs only with a new checkpoint: {reset('cpu_manager_state')}."
    if lost := lost_by_kubelet(node_state, cpu_state, cpus):
        why += f" {_how_lost(cpu_state, node_state.pods or {}, len(lost))}"
        remedy = (
            f"Do not restart kubelet yet. Only a new checkpoint returns them: {reset('cpu_manager_state')}."
        )
        if cpu_state.pod_entries:
            remedy += " Drain pods with pod-level resources before any later restart of kubelet."
    yield finding(("No container can use ", why), node_state.pinner.remedy or remedy, cpus=cpus)


def _how_lost(state: CpuState, pods: Records, count: int) -> str:
    suspects = sorted(uid for uid, cpus in state.pod_entries.items() if len(cpus) <= count)
    if not suspects:
        return "They are not new CPUs: kubelet had them at its start, and has dropped them since."
    names = listed(f"pod {pod_name(pods.get(uid) or PodRecord(uid))}" for uid in suspects)
    return (
        "A restarted kubelet can give a pod with pod-level resources a second set of CPUs, and then forgets "
        f"the first. Such a set is held by {names}."
    )
