"""Who was given which CPUs, memory and devices: kubelet's checkpoints, or the ledger in the same shape."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from corewarden.model.cpuset import EMPTY, CpuSet

WHOLE_POD = ""  # This stands for a container's name in the memory entry of a pod with pod-level resources.


@dataclass(frozen=True, slots=True)
class CpuState:
    policy: str  # It is kubelet's "none" or "static". The ledger counts as "static".
    default: CpuSet = EMPTY  # This is the shared pool.
    # The keys are pod UIDs, and then container names.
    entries: Mapping[str, Mapping[str, CpuSet]] = field(default_factory=dict)
    # Checkpoints from v3 on have these pod-level sets, by pod UID.
    pod_entries: Mapping[str, CpuSet] = field(default_factory=dict)
    by_container_id: Mapping[str, CpuSet] = field(default_factory=dict)  # Only a v1 checkpoint has these.
    defects: tuple[str, ...] = ()  # kubelet would refuse the file for these, such as a wrong checksum.
    # Platform containers share these reserved CPUs, so an entry on them assigns nothing.
    platform: CpuSet = EMPTY

    @property
    def pins(self) -> bool:
        return self.policy != "none"


@dataclass(frozen=True, slots=True)
class MemoryBlock:
    resource: str  # It is "memory", or huge pages such as "hugepages-2Mi".
    size: int
    nodes: CpuSet


@dataclass(frozen=True, slots=True)
class MemoryState:
    policy: str  # It is kubelet's "None" or "Static". The ledger counts as "Static".
    entries: Mapping[str, Mapping[str, tuple[MemoryBlock, ...]]] = field(default_factory=dict)
    defects: tuple[str, ...] = ()
    # Only kubelet keeps the next four tables, of bytes by NUMA node id and resource. This one is what the
    # machine had at kubelet's start, and its "memory" includes huge pages.
    machine: Mapping[int, Mapping[str, int]] = field(default_factory=dict)
    system_reserved: Mapping[int, Mapping[str, int]] = field(default_factory=dict)
    # Containers can get this much.
    allocatable: Mapping[int, Mapping[str, int]] = field(default_factory=dict)
    free: Mapping[int, Mapping[str, int]] = field(default_factory=dict)
    # Each NUMA node shares its blocks with these, which kubelet calls its cells. If this is empty, the blocks
    # themselves show the groups.
    groups: Mapping[int, CpuSet] = field(default_factory=dict, kw_only=True)


@dataclass(frozen=True, slots=True)
class DevicePool:
    """One plugin's devices, used ones included. Each id maps to its NUMA nodes, which can be none."""

    healthy: Mapping[str, CpuSet] = field(default_factory=dict)
    unhealthy: Mapping[str, CpuSet] = field(default_factory=dict)  # The checkpoint tells where these lie.
    unlisted: int = 0  # So many more are unhealthy, which only the Node's capacity tells.


@dataclass(frozen=True, slots=True)
class DeviceState:
    """The device manager's state. A resource that has no pool is not a device plugin's."""

    # Each resource has a pool. It is empty if kubelet remembers the plugin, which has not registered again.
    pools: Mapping[str, DevicePool] = field(default_factory=dict)
    # These are device ids, by pod UID, container name and resource. Entries of ended pods may remain.
    entries: Mapping[str, Mapping[str, Mapping[str, frozenset[str]]]] = field(default_factory=dict)
