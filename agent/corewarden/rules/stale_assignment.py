from collections.abc import Iterator

from corewarden.explain.phrases import cpu_list, doubted, fate, finding, pod_name, reset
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
    first = _SAVE_AGAIN if node_state.offline and not node_state.read_twice else ""
    for held in assignments(cpu_state, pods).values():
        if not (pod := held.pod).live:
            summary = f"Pod {pod_name(pod)} {fate(pod, node_state)} but still holds {cpu_list(held.cpus)}."
            if held.earlier_run:
                summary = (
                    f"Pod {pod_name(pod)} still holds {cpu_list(held.cpus)} for an earlier run of container "
                    f"{', '.join(sorted(held.containers))}, which has restarted."
                )
            yield finding(
                summary if pod.spec else doubted(summary, node_state),
                node_state.pinner.remedy or first + (_EARLIER_RUN if held.earlier_run else _REMEDY),
                pod,
                container=next(iter(held.containers)) if len(held.containers) == 1 else "",
                cpus=held.cpus,
            )
