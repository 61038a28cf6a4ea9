"""The machine's online CPUs and how they group."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from corewarden.model.cpuset import EMPTY, CpuSet, union

# The kernel reports these distances when the firmware gives none.
_LOCAL, _REMOTE = 10, 20


@dataclass(frozen=True, slots=True)
class Topology:
    """The CPUs' groupings. Each is a partition of `online`, and tuples are ordered by their lowest CPU."""

    online: CpuSet
    cores: tuple[CpuSet, ...]
    l3_groups: tuple[CpuSet, ...]
    sockets: tuple[CpuSet, ...]
    # NUMA node ids can be sparse, and a node that has only memory maps to the empty set.
    numa_nodes: Mapping[int, CpuSet]
    # These are bytes, by NUMA node id and resource. Here "memory" leaves the huge pages out.
    memory: Mapping[int, Mapping[str, int]] = field(default_factory=dict)
    distances: Mapping[int, Mapping[int, int]] = field(default_factory=dict)
    # The kernel's ids of `sockets` and of `l3_groups`, by which kubelet breaks ties. Empty if they ascend.
    socket_ids: tuple[int, ...] = ()
    l3_ids: tuple[int, ...] = ()

    def nodes_of(self, cpus: CpuSet) -> CpuSet:
        """The ids of the NUMA nodes that these CPUs lie on."""
        return CpuSet(node for node, own in self.numa_nodes.items() if not own.isdisjoint(cpus))

    def cpus_of(self, nodes: CpuSet) -> CpuSet:
        return union(self.numa_nodes.get(node, EMPTY) for node in nodes)

    def whole_cores(self, cpus: CpuSet) -> CpuSet:
        """Those of the CPUs whose sibling threads are all among them."""
        return union(core for core in self.cores if core <= cpus)

    def distance(self, one: int, other: int) -> int:
        return self.distances.get(one, {}).get(other, _LOCAL if one == other else _REMOTE)

    @property
    def threads_per_core(self) -> int:
        """The number of threads in a core. Where cores differ, it is that of the widest."""
        return max(map(len, self.cores), default=1)

    @property
    def memory_nodes(self) -> CpuSet:
        """What an unconfined container has in `cpuset.mems`."""
        return CpuSet(node for node, sizes in self.memory.items() if any(sizes.values()))
