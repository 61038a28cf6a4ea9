from collections.abc import Iterator, Mapping

from corewarden.explain.phrases import finding, pod_name
from corewarden.model.errors import CannotTellError
from corewarden.model.findings import Finding, Severity
from corewarden.model.neighbours import Contention
from corewarden.model.nodestate import NodeState
from corewarden.model.records import Records
from corewarden.model.state import CpuState
from corewarden.pods.pinned import in_pod_set, running_pinned
from corewarden.rules.declare import rule


@rule(Severity.INFO, usual=True)
def cpu_throttled(
    node_state: NodeState, cpu_state: CpuState, pods: Records, contention: Mapping[str, Contention]
) -> Iterator[Finding]:
    """An exclusive container is held back by its CFS quota in over 1% of periods."""
    running = running_pinned(node_state)
    for container, cpus in running:
        if in_pod_set(node_state, container):
            continue
        if (own := contention.get(container.id)) and (share := own.throttled_share or 0) > 0.01:
            pod = pods[container.pod_uid]
            yield finding(
                f"Container {container.name} of pod {pod_name(pod)} has CPUs of its own, yet its CFS quota "
                f"holds it back in {share:.0%} of periods.",
                "--shield quota lifts it, as kubelet's static policy does from 1.33.",
                pod,
                container=container.name,
                cpus=cpus,
            )
    if running and not contention:
        raise CannotTellError
