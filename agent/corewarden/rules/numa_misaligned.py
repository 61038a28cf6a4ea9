from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from corewarden.explain.edits import listed
from corewarden.explain.phrases import cpu_list, finding, pod_name
from corewarden.formats.podjson import NEAR_INTERFACE
from corewarden.model.cpuset import EMPTY, CpuSet, union
from corewarden.model.errors import quoted
from corewarden.model.findings import Finding, Severity
from corewarden.model.nodestate import NodeState
from corewarden.model.policy import CpuOption, TopologyPolicy
from corewarden.model.records import PodRecord, Records
from corewarden.model.state import CpuState, DeviceState, MemoryBlock
from corewarden.model.topology import Topology
from corewarden.pods.assignments import assignments
from corewarden.rules.declare import rule

_MOVE = "If its latency matters, recreate the pod where one NUMA node has room for it, or make it smaller."
_ALIGN = (
    "If its latency matters, set kubelet's topologyManagerPolicy to single-numa-node and recreate the pod. "
    "kubelet then takes a container's CPUs and devices from one NUMA node, or refuses the pod."
)
_BEST_EFFORT = " With best-effort it does so where it can, and refuses none."


@dataclass(frozen=True, slots=True)
class _Holding:
    """What one container was given."""

    cpus: CpuSet
    blocks: Sequence[MemoryBlock]
    # Each resource maps to the NUMA nodes of those of its devices that have any.
    devices: Mapping[str, Sequence[CpuSet]]
    interface: str
    near: CpuSet  # This is the interface's NUMA node, if it has one.


@rule(Severity.INFO, Severity.WARNING)
def numa_misaligned(
    node_state: NodeState, cpu_state: CpuState, topology: Topology, pods: Records
) -> Iterator[Finding]:
    """A container's CPUs, memory, devices or interface lie on several NUMA nodes though one would do."""
    assigned = assignments(cpu_state, pods)
    memory = node_state.memory_state.entries if node_state.memory_state else {}
    for pod in pods.values():
        if not (pod.live and pod.spec):
            continue
        interface = pod.spec.near_interface
        node = (node_state.interfaces or {}).get(interface, -1)
        if isinstance(node, str):
            yield _unknown_interface(pod, interface, node, _alignment_asked(node_state))
        if pod.uid not in assigned and pod.uid not in memory:
            continue
        near = CpuSet([node]) if isinstance(node, int) and node >= 0 else EMPTY
        held = assigned[pod.uid].containers if pod.uid in assigned else {}
        unfinished = pod.spec.long_running if pod.init_finished else pod.spec.containers
        for c in unfinished:
            cpus, blocks = held.get(c.name, EMPTY), memory.get(pod.uid, {}).get(c.name, ())
            if cpus or blocks:
                devices = _devices(node_state.devices or DeviceState(), pod.uid, c.name, topology)
                holding = _Holding(cpus, blocks, devices, interface, near)
                yield from _judge(node_state, topology, pod, c.name, holding)


def _alignment_asked(node_state: NodeState) -> bool:
    return node_state.topology_policy not in (None, TopologyPolicy.NONE)


def _devices(state: DeviceState, uid: str, container: str, topology: Topology) -> dict[str, list[CpuSet]]:
    """The NUMA nodes of the container's devices, by resource.

    A device on a NUMA node without CPUs is left out, because no placement could be beside it.
    """
    found = {}
    for resource, ids in state.entries.get(uid, {}).get(container, {}).items():
        pool = state.pools[resource]
        places = (pool.healthy.get(each) or pool.unhealthy.get(each, EMPTY) for each in sorted(ids))
        if placed := [nodes for nodes in places if topology.cpus_of(nodes)]:
            found[resource] = placed
    return found


def _judge(
    node_state: NodeState, topology: Topology, pod: PodRecord, name: str, holding: _Holding
) -> Iterator[Finding]:
    cpu_nodes = topology.nodes_of(holding.cpus)
    memory_nodes = union(block.nodes for block in holding.blocks)
    home = cpu_nodes or memory_nodes
    # A device that spans NUMA nodes is beside each of them.
    remote = {
        resource: away
        for resource, devices in holding.devices.items()
        if (away := union(nodes for nodes in devices if nodes.isdisjoint(home)))
    }
    device_nodes = {resource: union(devices) for resource, devices in holding.devices.items()}
    spread = _spread(node_state, topology, cpu_nodes | memory_nodes | holding.near | union(remote.values()))
    entry = node_state.ledger.pods.get(pod.uid) if node_state.ledger else None
    if entry is not None and name in entry.hints and not entry.hints[name].admissible:
        verdict = (
            f"Under the {node_state.topology_policy} topology policy kubelet would have rejected the pod."
        )
        warn = True
    elif spread and _one_would_do(node_state, topology, holding):
        verdict, warn = "One NUMA node is large enough for it.", _alignment_asked(node_state)
    elif spread and remote and home.isdisjoint(union(device_nodes.values())):
        verdict, warn = "No NUMA node has enough of everything for it.", False
    else:
        return
    places = {
        cpu_list(holding.cpus): cpu_nodes,
        "memory": memory_nodes,
        **device_nodes,
        f"interface {holding.interface}": holding.near,
    }
    where = ", ".join(f"{what} on NUMA {nodes}" for what, nodes in places.items() if nodes)
    summary = f"Container {name} of pod {pod_name(pod)} has {where}. {verdict}"
    dragging = _dragging(node_state, cpu_nodes, device_nodes)
    if dragging:
        nodes = cpu_nodes & union(device_nodes[resource] for resource in dragging)
        summary += f" Its {listed(dragging)} dragged its CPUs to NUMA {nodes}, since CPUs follow devices."
    resources = ["cpu"] if holding.cpus else []
    if len(memory_nodes | cpu_nodes) > 1:
        resources += dict.fromkeys(block.resource for block in holding.blocks)
    resources += dict.fromkeys((*remote, *dragging))
    remedy = _remedy(node_state) if remote or dragging else _MOVE
    found = finding(summary, remedy, pod, container=name, cpus=holding.cpus, warn=warn)
    yield replace(found, resources=tuple(resources))


def _dragging(node_state: NodeState, cpu_nodes: CpuSet, device_nodes: Mapping[str, CpuSet]) -> list[str]:
    """The resources that lie where the CPUs do, on a node that places CPUs by their container's devices."""
    if node_state.pinner.assigns_once and not _alignment_asked(node_state):
        return []
    return [resource for resource, nodes in device_nodes.items() if nodes <= cpu_nodes]


def _remedy(node_state: NodeState) -> str:
    policy = node_state.topology_policy
    if not node_state.pinner.assigns_once or policy == TopologyPolicy.SINGLE_NUMA_NODE:
        return _MOVE
    return _ALIGN if _alignment_asked(node_state) else _ALIGN + _BEST_EFFORT


def _spread(node_state: NodeState, topology: Topology, nodes: CpuSet) -> bool:
    """True if these are several NUMA nodes, unless align-by-socket makes one socket as good as one node."""
    options = node_state.policy.options | (node_state.kubelet_policy.cpu_options or frozenset())
    if CpuOption.ALIGN_BY_SOCKET in options and any(
        nodes <= topology.nodes_of(socket) for socket in topology.sockets
    ):
        return False
    return len(nodes) > 1


def _one_would_do(node_state: NodeState, topology: Topology, holding: _Holding) -> bool:
    """True if some NUMA node has enough that is allocatable, whether or not it is free."""
    memory = (node_state.memory_state and node_state.memory_state.allocatable) or topology.memory
    pools = node_state.devices.pools if node_state.devices else {}
    offered: Counter[tuple[str, int]] = Counter()
    for resource in holding.devices:
        for nodes in (*pools[resource].healthy.values(), *pools[resource].unhealthy.values()):
            offered.update((resource, node) for node in nodes)

    def would_do(node: int) -> bool:
        return (
            len(topology.numa_nodes[node] - (node_state.reserved or EMPTY)) >= len(holding.cpus)
            and all(memory.get(node, {}).get(block.resource, 0) >= block.size for block in holding.blocks)
            and all(offered[resource, node] >= len(own) for resource, own in holding.devices.items())
        )

    return any(would_do(node) for node in holding.near or topology.numa_nodes if node in topology.numa_nodes)


def _unknown_interface(pod: PodRecord, interface: str, why: str, asked: bool) -> Finding:
    return finding(
        f"Pod {pod_name(pod)} asks to be near interface {quoted(interface)}, whose NUMA node is unknown: "
        f"{why.rstrip('.')}.",
        f"Set {NEAR_INTERFACE} to an interface that `ip link` shows on the node, and recreate the pod.",
        pod,
        subject="interface",
        warn=asked,
    )
