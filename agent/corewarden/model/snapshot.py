"""Everything that one audit sees."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from corewarden.model.cpuset import CpuSet
from corewarden.model.ledger import Ledger
from corewarden.model.leftovers import Leftovers, Teardown
from corewarden.model.policy import Policy
from corewarden.model.records import Records
from corewarden.model.runtime import Pin
from corewarden.model.state import CpuState, MemoryState
from corewarden.model.topology import Topology


@dataclass(frozen=True, slots=True)
class KubeletConfig:
    """What kubelet would start with, as far as its configuration file tells."""

    cpu_policy: str | None = None
    memory_policy: str | None = None
    reserved: CpuSet | None = None
    strict_reservation: bool | None = None
    topology_policy: str | None = None


@dataclass(frozen=True, slots=True)
class Snapshot:
    """None means unknown: its source is down, or the audit is of saved files."""

    now: float = 0.0
    offline: bool = False
    # None unless both the apiserver and the runtime are in sync. Every pod UID in the books has a record.
    pods: Records | None = None
    topology: Topology | None = None
    cpu_state: CpuState | None = None  # kubelet's in audit mode, the ledger's in manage mode
    memory_state: MemoryState | None = None
    reserved: CpuSet | None = None
    pins: Mapping[str, Pin] | None = None  # effective, by container ID; only containers that have a cgroup
    # In both modes: kubelet's own files, and by "cpu" or "memory" why one cannot be parsed.
    kubelet_cpu: CpuState | None = None
    kubelet_memory: MemoryState | None = None
    damaged: Mapping[str, str] = field(default_factory=dict)
    kubelet_config: KubeletConfig = KubeletConfig()
    leftovers: Leftovers = field(default_factory=Leftovers)
    teardowns: Mapping[str, Teardown] = field(default_factory=dict)
    # For each interface that a pod names: its NUMA node, -1 if the device has none, or why it is unknown.
    interfaces: Mapping[str, int | str] = field(default_factory=dict)
    doubt: str = ""  # why pods that look deleted may not be, in a dump of the wrong node or of one namespace
    # Manage mode only.
    managing: bool = False
    policy: Policy = field(default_factory=Policy)
    ledger: Ledger | None = None
    contested: frozenset[str] = frozenset()  # IDs of containers whose cpuset someone keeps undoing
    rival: str = ""  # why the agent has stopped writing altogether
