import math
from collections.abc import Iterator
from dataclasses import replace

from corewarden.explain.phrases import doubted, fate, finding, plural, pod_name, reset
from corewarden.model.cpuset import union
from corewarden.model.findings import Finding, Severity
from corewarden.model.nodestate import NodeState
from corewarden.model.records import Records
from corewarden.model.state import MemoryState
from corewarden.rules.declare import rule

_MIB = 1 << 20
_REMEDY = (
    "Nothing, while this is only information: kubelet drops the entry when it next admits a pod. If it "
    f"outlives that, {reset('memory_manager_state')}."
)


@rule(Severity.INFO, Severity.WARNING)
def stale_memory_assignment(
    node_state: NodeState, memory_state: MemoryState, pods: Records
) -> Iterator[Finding]:
    """A pod that is gone or finished still holds NUMA memory."""
    for uid, held in memory_state.entries.items():
        pod = pods.get(uid)
        blocks = [block for each in held.values() for block in each]
        if pod is None or pod.live or not blocks:
            continue
        nodes, size = union(block.nodes for block in blocks), sum(block.size for block in blocks)
        summary = (
            f"Pod {pod_name(pod)} {fate(pod, node_state)} but still holds {math.ceil(size / _MIB)} MiB of "
            f"memory on NUMA {plural('node', len(nodes))} {nodes}."
        )
        yield finding(
            summary if pod.spec else doubted(summary, node_state), node_state.pinner.remedy or _REMEDY, pod
        )


def outlived_admission(stale: Finding) -> Finding:
    summary = f"{stale.summary} A pod has been admitted since, which should have freed it."
    return replace(stale, severity=Severity.WARNING, summary=summary)
