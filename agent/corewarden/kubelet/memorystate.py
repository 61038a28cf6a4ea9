"""The text of `memory_manager_state` to a value."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace

from corewarden.kubelet.checksums import memory_checksums
from corewarden.kubelet.statejson import load_state, shaped, unknown_shape
from corewarden.model.cpuset import CpuSet
from corewarden.model.errors import DamagedCheckpointError, InputError, quoted
from corewarden.model.state import MemoryBlock, MemoryState

_FIELDS = ("policyName", "machineState", "entries", "podEntries")
_WHOLE_POD = ""  # in place of a container's name


@dataclass(frozen=True, slots=True)
class _Node:
    assignments: int
    total: Mapping[str, int]
    reserved: Mapping[str, int]  # kubelet's word for what containers hold


def parse_memory_state(text: str) -> MemoryState:
    state = load_state(text)
    if "machinestate" not in state.fields:
        raise unknown_shape("it has no machineState")
    policy, raw_entries = state.get("policyName", str), state.get("entries", dict)
    raw_machine = {_node_id(key): node for key, node in state.get("machineState", dict).items()}
    machine = {node_id: _node(node) for node_id, node in raw_machine.items()}
    entries = {
        uid: {name: _blocks(blocks) for name, blocks in shaped(held, dict, "an entry").items()}
        for uid, held in raw_entries.items()
    }
    # A pod's own blocks cover those of its containers.
    pods = {
        uid: {_WHOLE_POD: blocks}
        for uid, entry in state.get("podEntries", dict).items()
        if (blocks := _blocks(shaped(entry, dict, "a pod's entry").get("memoryBlocks")))
    }
    entries |= pods
    if pods and state.data is None:
        state = replace(state, checksum=0)  # how Go dumps these is not confirmed: unverified, not invalid
    defects = state.defects(_FIELDS, memory_checksums(policy, raw_machine, raw_entries))
    if policy == "Static" and not defects:
        held = [block for pod in entries.values() for each in pod.values() for block in each]
        defects = tuple(_contradictions(machine, held))[:1]
    return MemoryState(policy, entries, defects, {node_id: node.total for node_id, node in machine.items()})


def _contradictions(machine: Mapping[int, _Node], blocks: Sequence[MemoryBlock]) -> Iterator[str]:
    """At its start, kubelet replays the blocks and compares the outcome with the machine state."""
    counts: Counter[int] = Counter()
    sizes: Counter[str] = Counter()
    for block in blocks:
        counts.update(block.nodes)
        sizes[block.resource] += block.size
        for node_id in block.nodes:
            if node_id not in machine or block.resource not in machine[node_id].total:
                yield f"it assigns {quoted(block.resource)} on NUMA node {node_id}, which has none"
    for node_id, node in machine.items():
        if node.assignments != counts[node_id]:
            yield f"it counts {node.assignments} blocks on NUMA node {node_id} but lists {counts[node_id]}"
    for resource in sorted({resource for node in machine.values() for resource in node.total}):
        reserved = sum(node.reserved.get(resource, 0) for node in machine.values())
        if reserved != sizes[resource]:
            yield f"it counts {reserved} bytes of {quoted(resource)} as held but lists {sizes[resource]}"


def _node_id(key: str) -> int:
    if not re.fullmatch(r"[0-9]{1,4}", key):
        raise DamagedCheckpointError(f"{quoted(key)} is not the id of a NUMA node")
    return int(key)


def _node(raw: object) -> _Node:
    node = _present(raw, "a NUMA node")
    _nodes(node.get("cells"))
    tables = {
        resource: _present(table, "a memory table")
        for resource, table in shaped(node.get("memoryMap"), dict, "memoryMap").items()
    }
    return _Node(
        shaped(node.get("numberOfAssignments"), int, "numberOfAssignments"),
        {resource: _size(table.get("total")) for resource, table in tables.items()},
        {resource: _size(table.get("reserved")) for resource, table in tables.items()},
    )


def _blocks(raw: object) -> tuple[MemoryBlock, ...]:
    blocks = (_present(block, "a block") for block in shaped(raw, list, "a list of blocks"))
    return tuple(
        MemoryBlock(shaped(b.get("type"), str, "type"), _size(b.get("size")), _nodes(b.get("numaAffinity")))
        for b in blocks
    )


def _nodes(raw: object) -> CpuSet:
    try:
        return CpuSet(shaped(node, int, "a NUMA node id") for node in shaped(raw, list, "a list of nodes"))
    except InputError:
        raise DamagedCheckpointError(f"{quoted(raw)} is not a list of NUMA nodes") from None


def _size(raw: object) -> int:
    size = shaped(raw, int, "a size")
    if not 0 <= size < 1 << 64:
        raise DamagedCheckpointError(f"{quoted(raw)} is not a size in bytes")
    return size


def _present(raw: object, what: str) -> dict[str, object]:
    if raw is None:
        raise unknown_shape(f"{what} is null")
    return shaped(raw, dict, what)
