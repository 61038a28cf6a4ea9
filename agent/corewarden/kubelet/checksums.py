"""kubelet's checkpoint checksums: FNV-1a over Go's dump of the struct, with map keys sorted.

A checkpoint has no version field and empty maps are left out of it, so one file can be the image of several
structs. The functions that return many checksums give one for each struct that the file may have come from.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeVar

from corewarden.model.cpuset import CpuSet

K = TypeVar("K", str, int)
V = TypeVar("V")
Json = Mapping[str, Any]

_TABLE = {
    "TotalMemSize": "total",
    "SystemReserved": "systemReserved",
    "Allocatable": "allocatable",
    "Reserved": "reserved",
    "Free": "free",
}


def data_checksum(data: str) -> int:
    """The checksum of the formats that keep the whole state in one string."""
    return _fnv(f"(string){data}")


def cpu_checksum_v1(policy: str, default: str, entries: Mapping[str, str]) -> int:
    return _cpu("", policy, default, f"Entries:(map[string]string){_map(entries, str)}")


def cpu_checksum_v2(policy: str, default: str, entries: Mapping[str, Mapping[str, str]]) -> int:
    return _cpu("", policy, default, _cpu_entries(entries))


def cpu_checksums(
    policy: str, default: str, entries: Mapping[str, Mapping[str, str]], pods: Mapping[str, CpuSet]
) -> Iterator[int]:
    if not pods:
        yield cpu_checksum_v2(policy, default, entries)
        yield _cpu("V2", policy, default, _cpu_entries(entries))
        if not entries:
            yield cpu_checksum_v1(policy, default, {})
    fields = f"{_cpu_entries(entries)} PodEntries:(state.PodCPUAssignments){_map(pods, _pod_cpus)}"
    yield _cpu("", policy, default, fields)
    yield _cpu("V3", policy, default, fields)


def memory_checksums(
    policy: str, machine: Mapping[int, Json], entries: Json, pods: Json | None = None
) -> Iterator[int]:
    """The possible checksums of `machineState`, `entries` and `podEntries`, given as in the JSON."""
    blocks = _map(entries, lambda containers: _map(containers, lambda each: _list(each, _block)))
    pod_entries = f" PodEntries:(state.PodMemoryAssignments){_map(pods or {}, _pod_blocks)}"
    for more in (pod_entries,) if pods else ("", pod_entries):
        yield _fnv(
            f"(*state.MemoryManagerCheckpoint){{PolicyName:(string){policy}"
            f" MachineState:(state.NUMANodeMap){_map(machine, _numa_node)}"
            f" Entries:(state.ContainerMemoryAssignments){blocks}{more} Checksum:(checksum.Checksum)0}}"
        )


def _cpu(suffix: str, policy: str, default: str, fields: str) -> int:
    return _fnv(
        f"(*state.CPUManagerCheckpoint{suffix}){{PolicyName:(string){policy} DefaultCPUSet:(string){default}"
        f" {fields} Checksum:(checksum.Checksum)0}}"
    )


def _cpu_entries(entries: Mapping[str, Mapping[str, str]]) -> str:
    return f"Entries:(map[string]map[string]string){_map(entries, lambda held: _map(held, str))}"


def _pod_cpus(cpus: CpuSet) -> str:
    members = _map(dict.fromkeys(cpus, "{}"), str)
    return f"{{CPUSet:(cpuset.CPUSet){{elems:(map[int]struct {{}}){members}}}}}"


def _pod_blocks(entry: Json | None) -> str:
    return f"{{MemoryBlocks:([]state.Block){_list((entry or {}).get('memoryBlocks'), _block)}}}"


def _numa_node(node: Json) -> str:
    return (
        f"<*>{{NumberOfAssignments:(int){node.get('numberOfAssignments', 0)}"
        f" MemoryMap:(map[v1.ResourceName]*state.MemoryTable){_map(node.get('memoryMap'), _table)}"
        f" Cells:([]int){_list(node.get('cells'), str)}}}"
    )


def _table(table: Json) -> str:
    return "<*>{" + " ".join(f"{name}:(uint64){table.get(key, 0)}" for name, key in _TABLE.items()) + "}"


def _block(block: Json) -> str:
    return (
        f"{{NUMAAffinity:([]int){_list(block.get('numaAffinity'), str)}"
        f" Type:(v1.ResourceName){block.get('type', '')} Size:(uint64){block.get('size', 0)}}}"
    )


def _map(items: Mapping[K, V] | None, show: Callable[[V], str]) -> str:
    if items is None:
        return "<nil>"
    return "map[" + " ".join(f"{key}:{show(items[key])}" for key in sorted(items)) + "]"


def _list(items: Iterable[V] | None, show: Callable[[V], str]) -> str:
    return "<nil>" if items is None else "[" + " ".join(map(show, items)) + "]"


def _fnv(text: str) -> int:
    value = 0x811C9DC5
    for byte in text.encode(errors="replace"):
        value = (value ^ byte) * 0x01000193 & 0xFFFFFFFF
    return value
