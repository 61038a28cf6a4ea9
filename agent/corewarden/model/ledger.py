"""Manage mode's assignments."""

from collections.abc import Mapping, Set
from dataclasses import dataclass, field

from corewarden.model.cpuset import EMPTY, CpuSet, union
from corewarden.model.state import CpuState, MemoryBlock, MemoryState

# Sizes are in bytes, by NUMA node id and then by resource, such as "memory" or "hugepages-2Mi".
NodeBytes = Mapping[int, Mapping[str, int]]


@dataclass(frozen=True, slots=True)
class Hint:
    """The NUMA nodes on which a container's CPUs and memory were to be found."""

    nodes: CpuSet
    admissible: bool = True  # False if kubelet, under the same topology policy, would reject the pod.


@dataclass(frozen=True, slots=True)
class Entry:
    """All that one pod holds, by container name."""

    cpus: Mapping[str, CpuSet] = field(default_factory=dict)
    memory: Mapping[str, NodeBytes] = field(default_factory=dict)  # Its NUMA nodes are the `cpuset.mems`.
    hints: Mapping[str, Hint] = field(default_factory=dict)

    @property
    def held(self) -> CpuSet:
        return union(self.cpus.values())

    def without(self, names: Set[str]) -> "Entry":
        """The entry without these containers' CPUs and memory. Their hints are dropped separately."""
        if names.isdisjoint(self.cpus) and names.isdisjoint(self.memory):
            return self
        cpus = {name: own for name, own in self.cpus.items() if name not in names}
        return Entry(cpus, {name: own for name, own in self.memory.items() if name not in names}, self.hints)

    def __bool__(self) -> bool:
        return bool(self.cpus or self.memory or self.hints)


@dataclass(frozen=True, slots=True)
class Ledger:
    boot_id: str = ""
    reserved: CpuSet = EMPTY
    pods: Mapping[str, Entry] = field(default_factory=dict)
    sets_mems: bool = False  # True if containers may have a `cpuset.mems` from the agent, which it must undo.

    @property
    def exclusive(self) -> CpuSet:
        return union(cpus for entry in self.pods.values() for cpus in entry.cpus.values())

    def cpu_state(self, shared: CpuSet) -> CpuState:
        return CpuState("static", shared, {uid: entry.cpus for uid, entry in self.pods.items() if entry.cpus})

    def memory_state(self) -> MemoryState:
        entries = {
            uid: {name: _blocks(grant) for name, grant in entry.memory.items()}
            for uid, entry in self.pods.items()
            if entry.memory
        }
        return MemoryState("Static" if self.sets_mems else "None", entries)


def _blocks(grant: NodeBytes) -> tuple[MemoryBlock, ...]:
    resources = sorted({resource for sizes in grant.values() for resource in sizes})
    return tuple(MemoryBlock(r, sum(s.get(r, 0) for s in grant.values()), CpuSet(grant)) for r in resources)
