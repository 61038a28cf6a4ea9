from collections.abc import Iterator, Mapping

from corewarden.explain.phrases import finding, pod_name
from corewarden.model.cpuset import CpuSet
from corewarden.model.errors import CannotTellError
from corewarden.model.findings import Finding, Severity
from corewarden.model.nodestate import NodeState
from corewarden.model.records import Records
from corewarden.model.topology import Topology
from corewarden.pods.pinned import running_pinned
from corewarden.rules.declare import rule

LEAST = 32 << 20  # Fewer remote bytes than this are not worth a finding.


@rule(Severity.INFO)
def memory_remote(
    node_state: NodeState,
    topology: Topology,
    pods: Records,
    anonymous_memory: Mapping[str, Mapping[int, int]],
) -> Iterator[Finding]:
    """Most of a pinned container's anonymous memory lies on NUMA nodes where it has no CPU."""
    if len(topology.numa_nodes) == 1:
        return
    running = running_pinned(node_state)
    if running and not any(anonymous_memory.values()):
        raise CannotTellError
    for container, cpus in running:
        sizes = anonymous_memory.get(container.id, {})
        if (total := sum(sizes.values())) < LEAST:
            continue
        local = topology.nodes_of(cpus)
        # CPUs whose own NUMA node has no memory cannot do better.
        if local.isdisjoint(topology.memory_nodes):
            continue
        remote = {node: size for node, size in sizes.items() if size and node not in local}
        if (far := sum(remote.values())) < LEAST or 2 * far <= total:
            continue
        pod = pods[container.pod_uid]
        yield finding(
            f"Container {container.name} of pod {pod_name(pod)} runs on NUMA {local}, but {far >> 20:,} MiB "
            f"of its {total >> 20:,} MiB of anonymous memory ({far / total:.0%}) lie on NUMA "
            f"{CpuSet(remote)}.",
            _remedy(node_state),
            pod,
            container=container.name,
            cpus=cpus,
        )


def _remedy(node_state: NodeState) -> str:
    policy = "--memory-policy static"
    if node_state.pinner.assigns_once:
        policy = "kubelet's memoryManagerPolicy: Static, with a topology policy,"
    return (
        "Memory stays where it was first touched, so restart the container if it began on other CPUs. If it "
        f"comes back, its NUMA node is short of memory: {policy} sets some aside beside its CPUs."
    )
