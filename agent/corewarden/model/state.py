"""Who was given which CPUs and memory: kubelet's checkpoints, or the ledger seen in the same shape."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from corewarden.model.cpuset import EMPTY, CpuSet

CHECKSUM_MISMATCH = "does not match its content"


@dataclass(frozen=True, slots=True)
class CpuState:
    policy: str  # kubelet's "none" or "static"; the ledger counts as "static"
    default: CpuSet = EMPTY  # the shared pool
    entries: Mapping[str, Mapping[str, CpuSet]] = field(default_factory=dict)  # pod UID -> container name
    pod_entries: Mapping[str, CpuSet] = field(default_factory=dict)  # v3 and later: pod UID
    by_container_id: Mapping[str, CpuSet] = field(default_factory=dict)  # v1 only
    defects: tuple[str, ...] = ()  # what reading found that kubelet would refuse, such as a wrong checksum
    platform: CpuSet = EMPTY  # reserved CPUs that platform containers share: an entry there assigns nothing

    @property
    def pins(self) -> bool:
        return self.policy != "none"


@dataclass(frozen=True, slots=True)
class MemoryBlock:
    resource: str  # "memory" or "hugepages-2Mi"
    size: int
    nodes: CpuSet


@dataclass(frozen=True, slots=True)
class MemoryState:
    policy: str  # kubelet's "None" or "Static"; the ledger counts as "Static"
    entries: Mapping[str, Mapping[str, tuple[MemoryBlock, ...]]] = field(default_factory=dict)
    defects: tuple[str, ...] = ()
    # kubelet's only: NUMA node id -> resource -> bytes at its start. "memory" includes huge pages.
    machine: Mapping[int, Mapping[str, int]] = field(default_factory=dict)
    system_reserved: Mapping[int, Mapping[str, int]] = field(default_factory=dict)  # the same shape
    allocatable: Mapping[int, Mapping[str, int]] = field(default_factory=dict)  # what containers can get
    free: Mapping[int, Mapping[str, int]] = field(default_factory=dict)
