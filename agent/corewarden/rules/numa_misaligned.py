from collections.abc import Iterator, Sequence

from corewarden.explain.phrases import cpu_list, finding, pod_name
from corewarden.formats.podjson import NEAR_INTERFACE
from corewarden.model.cpuset import EMPTY, CpuSet, union
from corewarden.model.errors import quoted
from corewarden.model.findings import Finding, Severity
from corewarden.model.nodestate import NodeState
from corewarden.model.policy import CpuOption, TopologyPolicy
from corewarden.model.records import PodRecord, Records
from corewarden.model.state import CpuState, MemoryBlock
from corewarden.model.topology import Topology
from corewarden.pods.assignments import assignments
from corewarden.rules.declare import rule

_MOVE = "If its latency matters, recreate the pod where one NUMA node has room for it, or make it smaller."


@rule(Severity.INFO, Severity.WARNING)
def numa_misaligned(
    node_state: NodeState, cpu_state: CpuState, topology: Topology, pods: Records
) -> Iterator[Finding]:
    """A container's CPUs, memory or interface lie on several NUMA nodes though one would do."""
    assigned, policy = assignments(cpu_state, pods), node_state.topology_policy
    asked = policy not in (None, TopologyPolicy.NONE)
    memory = node_state.memory_state.entries if node_state.memory_state else {}
    for pod in pods.values():
        if not (pod.live and pod.spec):
            continue
        interface = pod.spec.near_interface
        near = (node_state.interfaces or {}).get(interface, -1)
        if isinstance(near, str):
            yield _unknown_interface(pod, interface, near, asked)
            near = -1
        if pod.uid not in assigned and pod.uid not in memory:
            continue
        held = assigned[pod.uid].containers if pod.uid in assigned else {}
        entry = node_state.ledger.pods.get(pod.uid) if node_state.ledger else None
        for c in pod.spec.long_running if pod.init_finished else pod.spec.containers:
            cpus, blocks = held.get(c.name, EMPTY), memory.get(pod.uid, {}).get(c.name, ())
            if not cpus and not blocks:
                continue
            places = {
                cpu_list(cpus): topology.nodes_of(cpus),
                "memory": union(block.nodes for block in blocks),
                f"interface {interface}": CpuSet([near] if near >= 0 else []),
            }
            rejected = entry is not None and c.name in entry.hints and not entry.hints[c.name].admissible
            if rejected:
                verdict = f"Under the {policy} topology policy kubelet would have rejected the pod."
            elif _spread(node_state, topology, union(places.values())) and _one_would_do(
                node_state, topology, cpus, blocks, near
            ):
                verdict = "One NUMA node is large enough for it."
            else:
                continue
            where = ", ".join(f"{what} on NUMA {nodes}" for what, nodes in places.items() if nodes)
            summary = f"Container {c.name} of pod {pod_name(pod)} has {where}. {verdict}"
            yield finding(summary, _MOVE, pod, container=c.name, cpus=cpus, warn=asked or rejected)


def _spread(node_state: NodeState, topology: Topology, nodes: CpuSet) -> bool:
    options = node_state.policy.options | (node_state.kubelet_policy.cpu_options or frozenset())
    if CpuOption.ALIGN_BY_SOCKET in options and any(
        nodes <= topology.nodes_of(socket) for socket in topology.sockets
    ):
        return False
    return len(nodes) > 1


def _one_would_do(
    node_state: NodeState, topology: Topology, cpus: CpuSet, blocks: Sequence[MemoryBlock], near: int
) -> bool:
    """By what is allocatable, as kubelet judges it, and not by what happens to be free."""
    memory = (node_state.memory_state and node_state.memory_state.allocatable) or topology.memory
    return any(
        len(own - (node_state.reserved or EMPTY)) >= len(cpus)
        and all(memory.get(node, {}).get(block.resource, 0) >= block.size for block in blocks)
        for node, own in topology.numa_nodes.items()
        if near in (-1, node)
    )


def _unknown_interface(pod: PodRecord, interface: str, why: str, asked: bool) -> Finding:
    return finding(
        f"Pod {pod_name(pod)} asks to be near interface {quoted(interface)}, whose NUMA node is unknown: "
        f"{why.rstrip('.')}.",
        f"Set {NEAR_INTERFACE} to an interface that `ip link` shows on the node, and recreate the pod.",
        pod,
        subject="interface",
        warn=asked,
    )
