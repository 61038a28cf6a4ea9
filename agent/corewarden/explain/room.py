"""How much each NUMA node can give to exclusive containers, and how much a pod asks of it."""

from collections import Counter
from collections.abc import Iterator, Mapping

from corewarden.explain.edits import listed
from corewarden.explain.phrases import cpu_count
from corewarden.model.cpuset import CpuSet
from corewarden.model.pods import ContainerSpec, Pod
from corewarden.model.state import MemoryState
from corewarden.model.topology import Topology

CPU = "cpu"
Amounts = Mapping[str, int]  # "cpu" -> a count; "memory" or "hugepages-2Mi" -> bytes
Room = Mapping[int, Amounts]  # by NUMA node. A resource that is absent is not aligned, or not known.


def room(topology: Topology | None, cpus: CpuSet | None, memory: Room) -> Room:
    found = {node: dict(sizes) for node, sizes in memory.items()}
    if topology and cpus is not None:
        for node, own in topology.numa_nodes.items():
            found[node] = {CPU: len(own & cpus), **found.get(node, {})}
    return dict(sorted(found.items()))


def spanned(state: MemoryState) -> set[CpuSet]:
    """The sets of NUMA nodes that blocks lie on. kubelet uses a node only with the set that it is in."""
    return {block.nodes for held in state.entries.values() for blocks in held.values() for block in blocks}


def demand(container: ContainerSpec, within: Room) -> Amounts:
    known = {resource for amounts in within.values() for resource in amounts}
    asked = {CPU: container.exclusive_cpus, **container.memory}
    return {resource: amount for resource, amount in asked.items() if amount and resource in known}


def pod_demand(pod: Pod, within: Room) -> Amounts:
    each = {c.name: demand(c, within) for c in pod.containers}
    resources = dict.fromkeys(resource for amounts in each.values() for resource in amounts)
    return {r: pod.peak({name: amounts.get(r, 0) for name, amounts in each.items()}) for r in resources}


def fits(asked: Amounts, within: Room, width: int = 1) -> bool:
    """Exact for one NUMA node. For more it is an upper bound, as each resource may take its best nodes."""
    if width == 1:
        return any(all(has.get(r, 0) >= n for r, n in asked.items()) for has in within.values())
    return not lacking(asked, within, width)


def crowded_out(pod: Pod, within: Room) -> ContainerSpec | None:
    """The first container to find no NUMA node, when each takes the lowest with room, as under kubelet."""
    left = {node: dict(has) for node, has in within.items()}
    for container in pod.long_running:
        asked = demand(container, within)
        if (node := next((n for n, has in left.items() if fits(asked, {n: has})), None)) is None:
            return container
        left[node] |= {resource: left[node][resource] - amount for resource, amount in asked.items()}
    return None


def lacking(asked: Amounts, within: Room, width: int = 1) -> Amounts:
    """The most that can be had of each resource that falls short by itself."""
    most = {r: sum(sorted(has.get(r, 0) for has in within.values())[-width:]) for r in asked}
    return {r: n for r, n in most.items() if n < asked[r]}


def in_words(amounts: Amounts) -> str:
    return listed(_phrases(amounts), limit=6)


def free_in_words(free: Room, capacity: Room) -> str:
    """Like nodes are named together, and a size of huge page that the machine lacks is left out."""
    exists: Counter[str] = Counter()
    for amounts in capacity.values():
        exists.update(amounts)
    alike: dict[str, list[int]] = {}
    for node, amounts in free.items():
        alike.setdefault(in_words({r: n for r, n in amounts.items() if exists[r]}), []).append(node)
    return "; ".join(
        f"NUMA node {nodes[0]} has {has}"
        if len(nodes) == 1
        else f"NUMA nodes {CpuSet(nodes)} each have {has}"
        for has, nodes in alike.items()
    )


def _phrases(amounts: Amounts) -> Iterator[str]:
    for resource in sorted(amounts, key=lambda r: (r != CPU, r != "memory", r)):
        amount = amounts[resource]
        yield cpu_count(amount) if resource == CPU else f"{_size(amount)} of {resource}"


def _size(size: int) -> str:
    """Rounded down, so that asking for it fits."""
    if size and not size % (1 << 30):
        return f"{size >> 30}Gi"
    return f"{size >> 20}Mi" if size >> 20 else str(size)
