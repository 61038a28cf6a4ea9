"""kubelet's CPU and memory checkpoints: the files, their JSON, and what kubelet would refuse in them."""

import json
import os
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from itertools import islice
from pathlib import Path
from typing import Any, TypeVar

from corewarden.kubelet.checksums import cpu_checksum_v1, cpu_checksums, data_checksum, memory_checksums
from corewarden.linux.files import read_if_present
from corewarden.model.cpuset import CpuSet
from corewarden.model.errors import DamagedCheckpointError, InputError, SourceError, quoted
from corewarden.model.state import WHOLE_POD, CpuState, MemoryBlock, MemoryState

MAX_CHECKPOINT_BYTES = 16 << 20
T = TypeVar("T")

_CPU_FIELDS = ("policyName", "defaultCpuSet", "entries", "podEntries")
_MEMORY_FIELDS = ("policyName", "machineState", "entries", "podEntries")
_COLUMNS = ("total", "systemReserved", "allocatable", "reserved", "free")


# What the JSON of both checkpoints has in common


@dataclass(frozen=True, slots=True)
class _State:
    fields: dict[str, Any]  # The keys are in lower case, since Go matches them in any case.
    checksum: int
    # In the formats that wrap the state in a string, this is the text that the checksum covers.
    data: str | None

    def get(self, key: str, kind: type[T]) -> T:
        return _shaped(self.fields.get(key.lower()), kind, key)

    def defects(self, known: Iterable[str], checksums: Iterable[int]) -> tuple[str, ...]:
        """What is wrong with the checksum. `checksums` are those that the `known` fields can have."""
        if self.data is not None:
            sound = self.checksum == data_checksum(self.data)
        elif self.checksum and self.checksum in checksums:
            sound = True
        elif strange := self.fields.keys() - {"checksum", *map(str.lower, known)}:
            raise _unknown_shape(f"it has a field {quoted(min(strange))}")
        else:
            sound = not self.checksum  # Kubelet does not verify a checksum of 0.
        if sound:
            return ()
        name = "checksum" if self.data is None else "dataChecksum"
        return (f"its {name}, {self.checksum or 'missing or 0'}, does not match its content",)


def _load_state(text: str) -> _State:
    fields = _object(text, "it")
    data = _shaped(fields.get("data"), str, "data")
    # If the state is wrapped, kubelet never falls back on the older fields.
    wrapped = bool(data or fields.get("datachecksum"))
    checksum = fields.get("datachecksum" if wrapped else "checksum") or 0
    if wrapped:
        fields = _object(data, "its data field")
    if "policyname" not in fields:
        raise _unknown_shape("it has no policyName")
    if type(checksum) is not int or not 0 <= checksum < 1 << 64:
        raise DamagedCheckpointError(f"its checksum, {quoted(checksum)}, is not a number that kubelet writes")
    return _State(fields, checksum, data if wrapped else None)


def _shaped(value: object, kind: type[T], what: str) -> T:
    """The value, checked against its type. As in Go, null or a missing value gives the type's zero value."""
    if value is None:
        return kind()
    if type(value) is not kind:
        raise _unknown_shape(f"{what} holds {quoted(value)}")
    return value


def _unknown_shape(why: str) -> SourceError:
    return SourceError(f"its format is not one that this version of corewarden knows: {why}")


def _object(text: str, what: str) -> dict[str, Any]:
    if not text.strip(" \t\r\n\0"):
        raise DamagedCheckpointError(f"{what} is empty")
    try:
        value = json.loads(text)
    except ValueError as error:
        raise DamagedCheckpointError(f"{what} is cut short or is not JSON ({error})") from None
    except RecursionError:
        raise DamagedCheckpointError(f"{what} is nested too deeply") from None
    if not isinstance(value, dict):
        raise DamagedCheckpointError(f"{what} is not a JSON object")
    return {key.lower(): each for key, each in value.items()}


# cpu_manager_state, formats v1 to v4


def parse_cpu_state(text: str) -> CpuState:
    state = _load_state(text)
    policy, default = state.get("policyName", str), state.get("defaultCpuSet", str)
    if "machinestate" in state.fields:
        raise _unknown_shape("it has a machineState, as memory_manager_state does")
    if policy not in ("none", "static"):
        raise _unknown_shape(f"its policy, {quoted(policy)}, is neither none nor static")
    entries = state.get("entries", dict)
    pods = {uid: _pod_cpus(entry) for uid, entry in state.get("podEntries", dict).items()}
    parsed = CpuState(policy, _cpus(default), pod_entries=pods)
    checksums: Iterable[int]
    if entries and all(isinstance(cpus, str) for cpus in entries.values()):
        parsed = replace(parsed, by_container_id=_each_cpus(entries))
        checksums = [cpu_checksum_v1(policy, default, entries)]
    else:
        parsed = replace(parsed, entries={uid: _each_cpus(held) for uid, held in entries.items()})
        checksums = cpu_checksums(policy, default, entries, pods)
    return replace(parsed, defects=state.defects(_CPU_FIELDS, checksums))


def _each_cpus(held: object) -> dict[str, CpuSet]:
    return {name: _cpus(cpus) for name, cpus in _shaped(held, dict, "an entry").items()}


def _pod_cpus(entry: object) -> CpuSet:
    fields = {key.lower(): value for key, value in _shaped(entry, dict, "a pod's entry").items()}
    if "cpuset" not in fields:
        raise _unknown_shape("a pod's entry has no cpuSet")
    return _cpus(fields["cpuset"])


def _cpus(value: object) -> CpuSet:
    try:
        if re.search(r"[\s\0]", text := _shaped(value, str, "a CPU list")):
            raise InputError(f"kubelet takes no blank in a CPU list, as in {quoted(text)}")
        return CpuSet.parse(text)
    except InputError as error:
        raise DamagedCheckpointError(str(error)) from None


# memory_manager_state


@dataclass(frozen=True, slots=True)
class _Table:
    abridged: bool  # True if a column is missing. kubelet writes them all, so a person has edited the file.
    total: int
    system_reserved: int
    allocatable: int
    assigned: int  # kubelet calls it "reserved".
    free: int


@dataclass(frozen=True, slots=True)
class _Node:
    assignments: int
    group: CpuSet  # The node shares its blocks with these NUMA nodes.
    tables: Mapping[str, _Table]


def parse_memory_state(text: str) -> MemoryState:
    state = _load_state(text)
    if "machinestate" not in state.fields:
        raise _unknown_shape("it has no machineState")
    policy, raw_entries = state.get("policyName", str), state.get("entries", dict)
    raw_machine = {_node_id(key): node for key, node in state.get("machineState", dict).items()}
    machine = {node_id: _node(node) for node_id, node in raw_machine.items()}
    entries = {
        uid: {name: _blocks(blocks) for name, blocks in _shaped(held, dict, "an entry").items()}
        for uid, held in raw_entries.items()
    }
    # A pod's own blocks cover those of its containers.
    raw_pods = state.get("podEntries", dict)
    entries |= {
        uid: {WHOLE_POD: blocks}
        for uid, entry in raw_pods.items()
        if (blocks := _blocks(_shaped(entry, dict, "a pod's entry").get("memoryBlocks")))
    }
    defects = state.defects(_MEMORY_FIELDS, memory_checksums(policy, raw_machine, raw_entries, raw_pods))
    if policy == "Static" and not defects:
        defects = tuple(islice(_contradictions(machine, entries), 1))

    def column(name: str) -> dict[int, dict[str, int]]:
        return {
            node_id: {resource: getattr(table, name) for resource, table in node.tables.items()}
            for node_id, node in machine.items()
        }

    columns = map(column, ("total", "system_reserved", "allocatable", "free"))
    groups = {node_id: node.group for node_id, node in machine.items()}
    return MemoryState(policy, entries, defects, *columns, groups=groups)


def _node_id(key: str) -> int:
    if not re.fullmatch(r"[0-9]{1,4}", key):
        raise DamagedCheckpointError(f"{quoted(key)} is not the id of a NUMA node")
    return int(key)


def _node(raw: object) -> _Node:
    node = _present(raw, "a NUMA node")
    tables = {
        resource: _table(_present(table, "a memory table"))
        for resource, table in _shaped(node.get("memoryMap"), dict, "memoryMap").items()
    }
    count = _shaped(node.get("numberOfAssignments"), int, "numberOfAssignments")
    return _Node(count, _nodes(node.get("cells")), tables)


def _table(raw: dict[str, object]) -> _Table:
    return _Table(not {"allocatable", "free"} <= raw.keys(), *(_size(raw.get(key)) for key in _COLUMNS))


def _blocks(raw: object) -> tuple[MemoryBlock, ...]:
    blocks = (_present(block, "a block") for block in _shaped(raw, list, "a list of blocks"))
    return tuple(
        MemoryBlock(_shaped(b.get("type"), str, "type"), _size(b.get("size")), _nodes(b.get("numaAffinity")))
        for b in blocks
    )


def _nodes(raw: object) -> CpuSet:
    try:
        return CpuSet(_shaped(node, int, "a NUMA node id") for node in _shaped(raw, list, "a list of nodes"))
    except InputError:
        raise DamagedCheckpointError(f"{quoted(raw)} is not a list of NUMA nodes") from None


def _size(raw: object) -> int:
    size = _shaped(raw, int, "a size")
    if not 0 <= size < 1 << 64:
        raise DamagedCheckpointError(f"{quoted(raw)} is not a size in bytes")
    return size


def _present(raw: object, what: str) -> dict[str, object]:
    if raw is None:
        raise _unknown_shape(f"{what} is null")
    return _shaped(raw, dict, what)


def _contradictions(
    machine: Mapping[int, _Node], entries: Mapping[str, Mapping[str, Sequence[MemoryBlock]]]
) -> Iterator[str]:
    """Why kubelet's Static policy would refuse the tables when it replays the blocks at its start.

    Only the first reason counts, because each test relies on those before it.
    """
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


def _allocatable(node_id: int, tables: Mapping[str, _Table]) -> Iterator[str]:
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


def _sums(group: CpuSet, nodes: Sequence[_Node], sizes: Counter[tuple[CpuSet, str]]) -> Iterator[str]:
    """Yields the sums of a group's tables that disagree with its blocks.

    How a block divides among its nodes depends on the order of the replay, so only the sums must agree.
    """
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


# The files are read in each pass, and parsed only when their text has changed.

_parse_cpu = lru_cache(maxsize=1)(parse_cpu_state)
_parse_memory = lru_cache(maxsize=1)(parse_memory_state)


def read_cpu_checkpoint(kubelet_dir: Path) -> CpuState:
    path = kubelet_dir / "cpu_manager_state"
    parsed = _read(path, _parse_cpu) if os.path.lexists(kubelet_dir) else None
    if parsed is None:
        raise SourceError(f"{path} does not exist. Has kubelet started, and is --kubelet-dir its root?")
    return parsed


def read_memory_checkpoint(kubelet_dir: Path) -> MemoryState | None:
    """The checkpoint, or None if there is no file, as under an old kubelet. Any other failure raises."""
    return _read(kubelet_dir / "memory_manager_state", _parse_memory)


def _read(path: Path, parse: Callable[[str], T]) -> T | None:
    text = read_if_present(path, MAX_CHECKPOINT_BYTES)
    try:
        return None if text is None else parse(text)
    except SourceError as error:
        raise type(error)(f"{path}: {error}") from None
