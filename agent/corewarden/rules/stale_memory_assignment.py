"""Memory that the books hold for pods that are over."""

from collections.abc import Iterator
from dataclasses import replace

from corewarden.model.cpuset import union
from corewarden.model.findings import Finding, Kind, Severity
from corewarden.model.records import Records
from corewarden.model.snapshot import Snapshot
from corewarden.model.state import MemoryState
from corewarden.rules.phrases import CHECK_AGENT, doubted, fate, finding, pod_name, reset

_REMEDY = (
    "Nothing, while this is only information: kubelet drops the entry when it next admits a pod. If it "
    f"outlives that, {reset('memory_manager_state')}."
)


def stale_memory(snapshot: Snapshot, state: MemoryState, pods: Records) -> Iterator[Finding]:
    for uid, held in state.entries.items():
        pod = pods.get(uid)
        if pod is None or pod.live or not (blocks := [block for each in held.values() for block in each]):
            continue
        nodes, size = union(block.nodes for block in blocks), sum(block.size for block in blocks)
        summary = (
            f"Pod {pod_name(pod)} {fate(pod, snapshot)} but still holds {-(-size >> 20)} MiB of memory on "
            f"NUMA node{'s' * (len(nodes) > 1)} {nodes}."
        )
        yield finding(
            Kind.STALE_MEMORY_ASSIGNMENT,
            summary if pod.spec else doubted(summary, snapshot),
            CHECK_AGENT if snapshot.managing else _REMEDY,
            pod,
        )


def last_admission(state: MemoryState, pods: Records) -> float | None:
    """A pod with a sandbox or a grant has been admitted, and every admission sweeps the memory state."""
    admitted = (pod for pod in pods.values() if pod.spec and (pod.sandboxes or pod.uid in state.entries))
    return max((pod.first_seen for pod in admitted), default=None)


def outlived_admission(stale: Finding) -> Finding:
    summary = f"{stale.summary} A pod has been admitted since, which should have freed it."
    return replace(stale, severity=Severity.WARNING, summary=summary)
