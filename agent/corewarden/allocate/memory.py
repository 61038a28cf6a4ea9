"""Memory and huge pages, assigned by NUMA node."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping

from corewarden.model.cpuset import CpuSet
from corewarden.model.ledger import NodeBytes
from corewarden.model.pods import Pod
from corewarden.model.topology import Topology


def free_memory(topology: Topology, held: Iterable[NodeBytes], reserved_bytes: int) -> NodeBytes:
    """What is left on each node. `reserved_bytes` is the Node's memory capacity less its allocatable."""
    free = {node: dict(sizes) for node, sizes in topology.memory.items()}
    for grant in (_reservation(topology, reserved_bytes), *held):
        for node, sizes in grant.items():
            for name, size in sizes.items():
                if name in free.get(node, {}):
                    free[node][name] = max(0, free[node][name] - size)
    return free


def allocatable_memory(topology: Topology, reserved_bytes: int) -> NodeBytes:
    return free_memory(topology, (), reserved_bytes)


def _reservation(topology: Topology, reserved_bytes: int) -> NodeBytes:
    """Splits the reservation among the NUMA nodes by size, since nothing says where the system's own is."""
    plain = {node: sizes.get("memory", 0) for node, sizes in topology.memory.items()}
    total = sum(plain.values())
    # kubelet takes the huge pages out of allocatable, and the topology has left them out already.
    huge = sum(sum(sizes.values()) for sizes in topology.memory.values()) - total
    left = max(0, reserved_bytes - huge)
    shares = {}
    for node, size in plain.items():
        share = left * size // total if size else 0
        shares[node] = {"memory": share}
        left, total = left - share, total - size
    return shares


def grant_memory(
    topology: Topology, free: NodeBytes, want: Mapping[str, int], nodes: CpuSet
) -> NodeBytes | None:
    """Grants all of `want`, from `nodes` and then from the nearest others, or None if the machine is short.

    The keys are the container's `cpuset.mems`. A node without memory is never one: the kernel refuses it.
    """
    missing = {name: size for name, size in want.items() if size > 0}
    grant: dict[int, dict[str, int]] = {}

    def remoteness(node: int) -> tuple[bool, int, bool, int]:
        distance = min((topology.distance(home, node) for home in nodes), default=0)
        slow = not topology.numa_nodes.get(node)
        return node not in nodes, distance, slow, -free.get(node, {}).get("memory", 0)

    for node in sorted(topology.memory_nodes, key=remoteness):
        share = {name: min(size, free.get(node, {}).get(name, 0)) for name, size in missing.items()}
        if node in nodes or any(share.values()) or not (grant or missing):
            grant[node] = share
            missing = {name: size - share[name] for name, size in missing.items()}
    return dict(sorted(grant.items())) if grant and not any(missing.values()) else None


def pod_memory(pod: Pod | None, grants: Mapping[str, NodeBytes]) -> NodeBytes:
    """What a pod holds on each node. An init container reuses the memory of those that start after it."""
    uses: defaultdict[tuple[int, str], Counter[str]] = defaultdict(Counter)
    for container, grant in grants.items():
        for node, sizes in grant.items():
            for name, size in sizes.items():
                uses[node, name][container] = size
    held: dict[int, dict[str, int]] = {}
    for (node, name), amounts in uses.items():
        unknown = sum(size for container, size in amounts.items() if not (pod and pod.container(container)))
        held.setdefault(node, {})[name] = unknown + (pod.peak(amounts) if pod else 0)
    return held
