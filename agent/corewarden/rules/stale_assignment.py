from collections.abc import Iterator

from corewarden.explain.phrases import doubted, fate, finding, pod_name, reset
from corewarden.model.findings import Finding, Severity
from corewarden.model.nodestate import NodeState
from corewarden.model.records import Records
from corewarden.model.state import CpuState
from corewarden.pods.assignments import assignments
from corewarden.rules.declare import rule

_SAVE_AGAIN = "First save both files again, from this node and all namespaces. "
_REMEDY = (
    "A running kubelet frees these within seconds, so check that it runs and read its log. An older one "
    "keeps the CPUs of the pod that it admitted last until it admits another, so start any pod here. "
    f"If the entry stays, {reset('cpu_manager_state')}."
)
_EARLIER_RUN = (
    "kubelet before 1.18 keys CPUs by container ID, and can keep them until the dead container is removed. "
    f"Recreate the pod, and upgrade kubelet. If the entry stays, {reset('cpu_manager_state')}."
)


@rule(Severity.WARNING, per_cpu=True)
def stale_assignment(node_state: NodeState, cpu_state: CpuState, pods: Records) -> Iterator[Finding]:
    """A pod that is gone or finished still holds CPUs."""
    for held in assignments(cpu_state, pods).values():
        pod = held.pod
        if pod.live:
            continue
        if held.earlier_run:
            before = f"Pod {pod_name(pod)} still holds "
            after = (
                f" for an earlier run of container {', '.join(sorted(held.containers))}, which has restarted."
            )
        else:
            before, after = f"Pod {pod_name(pod)} {fate(pod, node_state)} but still holds ", "."
        if pod.spec is None:
            after = doubted(after, node_state)
        remedy = _EARLIER_RUN if held.earlier_run else _REMEDY
        if node_state.offline and not node_state.read_twice:
            remedy = _SAVE_AGAIN + remedy
        container = next(iter(held.containers)) if len(held.containers) == 1 else ""
        yield finding(
            (before, after), node_state.pinner.remedy or remedy, pod, container=container, cpus=held.cpus
        )
