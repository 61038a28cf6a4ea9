"""The text of `memory_manager_state` to a value."""

import re
from itertools import islice

from corewarden.kubelet.checksums import memory_checksums
from corewarden.kubelet.memoryreplay import Node, Table, contradictions
from corewarden.kubelet.statejson import load_state, shaped, unknown_shape
from corewarden.model.cpuset import CpuSet
from corewarden.model.errors import DamagedCheckpointError, InputError, quoted
from corewarden.model.state import MemoryBlock, MemoryState

_FIELDS = ("policyName", "machineState", "entries", "podEntries")
_COLUMNS = ("total", "systemReserved", "allocatable", "reserved", "free")
_WHOLE_POD = ""  # in place of a container's name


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
    raw_pods = state.get("podEntries", dict)
    entries |= {
        uid: {_WHOLE_POD: blocks}
        for uid, entry in raw_pods.items()
        if (blocks := _blocks(shaped(entry, dict, "a pod's entry").get("memoryBlocks")))
    }
    defects = state.defects(_FIELDS, memory_checksums(policy, raw_machine, raw_entries, raw_pods))
    if policy == "Static" and not defects:
        defects = tuple(islice(contradictions(machine, entries), 1))

    def column(name: str) -> dict[int, dict[str, int]]:
        return {
            node_id: {resource: getattr(table, name) for resource, table in node.tables.items()}
            for node_id, node in machine.items()
        }

    columns = map(column, ("total", "system_reserved", "allocatable", "free"))
    return MemoryState(policy, entries, defects, *columns)


def _node_id(key: str) -> int:
    if not re.fullmatch(r"[0-9]{1,4}", key):
        raise DamagedCheckpointError(f"{quoted(key)} is not the id of a NUMA node")
    return int(key)


def _node(raw: object) -> Node:
    node = _present(raw, "a NUMA node")
    tables = {
        resource: _table(_present(table, "a memory table"))
        for resource, table in shaped(node.get("memoryMap"), dict, "memoryMap").items()
    }
    count = shaped(node.get("numberOfAssignments"), int, "numberOfAssignments")
    return Node(count, _nodes(node.get("cells")), tables)


def _table(raw: dict[str, object]) -> Table:
    return Table(not {"allocatable", "free"} <= raw.keys(), *(_size(raw.get(key)) for key in _COLUMNS))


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
