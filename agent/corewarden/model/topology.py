"""The machine's online CPUs and how they group."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from corewarden.model.cpuset import CpuSet


@dataclass(frozen=True, slots=True)
class Topology:
    """Each grouping is a partition of `online`; tuples are ordered by their lowest CPU."""

    online: CpuSet
    cores: tuple[CpuSet, ...]
    l3_groups: tuple[CpuSet, ...]
    sockets: tuple[CpuSet, ...]
    # By NUMA node id. Ids can be sparse, and a node that has only memory maps to the empty set.
    numa_nodes: Mapping[int, CpuSet]
    # NUMA node id -> "memory" or "hugepages-2Mi" -> bytes. "memory" leaves the huge pages out.
    memory: Mapping[int, Mapping[str, int]] = field(default_factory=dict)
    distances: Mapping[int, Mapping[int, int]] = field(default_factory=dict)

    def nodes_of(self, cpus: CpuSet) -> CpuSet:
        """The ids of the NUMA nodes that these CPUs lie on."""
        return CpuSet(node for node, own in self.numa_nodes.items() if not own.isdisjoint(cpus))

    @property
    def memory_nodes(self) -> CpuSet:
        """What an unconfined container has in `cpuset.mems`."""
        return CpuSet(node for node, sizes in self.memory.items() if any(sizes.values()))
