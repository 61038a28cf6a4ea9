from collections.abc import Iterator, Mapping

from corewarden.explain.phrases import finding, pod_name
from corewarden.model.errors import CannotTellError
from corewarden.model.findings import Finding, Severity
from corewarden.model.neighbours import THROTTLED, Contention
from corewarden.model.nodestate import NodeState
from corewarden.model.records import Records
from corewarden.model.shield import Part
from corewarden.model.state import CpuState
from corewarden.pods.pinned import in_pod_set, running_pinned
from corewarden.rules.declare import rule


@rule(Severity.INFO, usual=True)
def cpu_throttled(
    node_state: NodeState, cpu_state: CpuState, pods: Records, contention: Mapping[str, Contention]
) -> Iterator[Finding]:
    """An exclusive container is held back by its CFS quota, or its pod's, in over 1% of periods."""
    running = running_pinned(node_state)
    if running and not contention:
        raise CannotTellError
    for container, cpus in running:
        if in_pod_set(node_state, container) or container.id not in contention:
            continue
        by_own = contention[container.id].throttled_share or 0
        by_pod = contention[container.id].pod_throttled_share or 0
        if max(by_own, by_pod) <= THROTTLED:
            continue
        pod = pods[container.pod_uid]
        quota = "its CFS quota" if by_own >= by_pod else "the CFS quota of its pod's cgroup"
        yield finding(
            f"Container {container.name} of pod {pod_name(pod)} has CPUs of its own, yet {quota} "
            f"holds it back in {max(by_own, by_pod):.0%} of periods.",
            _remedy(node_state),
            pod,
            container=container.name,
            cpus=cpus,
        )


def _remedy(node_state: NodeState) -> str:
    if node_state.ledger is None and Part.QUOTA not in node_state.shield.parts:
        return "--shield quota lifts it, as kubelet's static policy does from 1.33."
    return (
        "The agent lifts it where it can, and logs shield_down where it cannot. A pod keeps its quota "
        "while that is the only limit of another of its containers, such as a debug container."
    )
