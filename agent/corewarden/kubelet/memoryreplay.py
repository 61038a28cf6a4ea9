"""At its start, kubelet's Static policy replays the blocks and compares the outcome with the tables."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from corewarden.model.cpuset import CpuSet
from corewarden.model.errors import quoted
from corewarden.model.state import MemoryBlock


@dataclass(frozen=True, slots=True)
class Table:
    abridged: bool  # kubelet writes every column, so a person has left some out
    total: int
    system_reserved: int
    allocatable: int
    assigned: int  # kubelet calls it "reserved"
    free: int


@dataclass(frozen=True, slots=True)
class Node:
    assignments: int
    group: CpuSet  # the NUMA nodes with which it shares its blocks
    tables: Mapping[str, Table]


def contradictions(
    machine: Mapping[int, Node], entries: Mapping[str, Mapping[str, Sequence[MemoryBlock]]]
) -> Iterator[str]:
    """Only the first counts: each test relies on those before it."""
    if entries and not machine:
        yield "it has assignments and an empty machine state"
    blocks = [block for pod in entries.values() for each in pod.values() for block in each]
    counts: Counter[int] = Counter()
    sizes: Counter[tuple[CpuSet, str]] = Counter()
    groups: dict[int, CpuSet] = {}
    for block in blocks:
        counts.update(block.nodes)
        sizes[block.nodes, block.resource] += block.size
        for node_id in block.nodes:
            if node_id not in machine or block.resource not in machine[node_id].tables:
                yield f"it assigns {quoted(block.resource)} on NUMA node {node_id}, which has none"
            if (first := groups.setdefault(node_id, block.nodes)) != block.nodes:
                yield f"it has NUMA node {node_id} in two groups that overlap, {first} and {block.nodes}"
    for node_id, node in machine.items():
        if node.assignments != counts[node_id]:
            yield f"it counts {node.assignments} blocks on NUMA node {node_id} but lists {counts[node_id]}"
        if node.group != (group := groups.get(node_id, CpuSet([node_id]))):
            yield f"it has NUMA node {node_id} in group {node.group or 'none'}, where its blocks give {group}"
        yield from _allocatable(node_id, node.tables)
    for group in dict.fromkeys(node.group for node in machine.values()):
        yield from _sums(group, [machine[node_id] for node_id in group], sizes)


def _allocatable(node_id: int, tables: Mapping[str, Table]) -> Iterator[str]:
    if "memory" not in tables:
        yield f"it has no table of memory for NUMA node {node_id}"
    huge = sum(table.total for resource, table in tables.items() if resource != "memory")
    for resource, table in tables.items():
        left = table.total - table.system_reserved - (huge if resource == "memory" else 0)
        if table.allocatable != left % (1 << 64) and not table.abridged:
            yield (
                f"it has {table.allocatable} bytes of {quoted(resource)} allocatable on NUMA node {node_id}, "
                f"where its total and reservation leave {left}"
            )


def _sums(group: CpuSet, nodes: Sequence[Node], sizes: Counter[tuple[CpuSet, str]]) -> Iterator[str]:
    """How a block divides among its nodes depends on the order of the replay, so only the sums must agree."""
    for resource in sorted({resource for node in nodes for resource in node.tables}):
        tables = [node.tables[resource] for node in nodes if resource in node.tables]
        allocatable = sum(table.allocatable for table in tables)
        whole = not any(table.abridged for table in tables)
        listed = min(sizes[group, resource], allocatable) if whole else sizes[group, resource]
        where = f"bytes of {quoted(resource)} on NUMA {group}"
        if (assigned := sum(table.assigned for table in tables)) != listed:
            yield f"it counts {assigned} {where} as assigned but lists {listed}"
        if whole and (free := sum(table.free for table in tables)) != allocatable - listed:
            yield f"it counts {free} {where} as free, where its blocks leave {allocatable - listed}"
