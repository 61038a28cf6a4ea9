"""Everything that one audit sees."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields

from corewarden.model.cpuset import CpuSet
from corewarden.model.fences import Fence
from corewarden.model.health import Health
from corewarden.model.kubelet import KubeletConfig, KubeletStatus
from corewarden.model.ledger import Ledger
from corewarden.model.leftovers import ByPod, PodVeth, Teardown
from corewarden.model.neighbours import Affinity, Contention
from corewarden.model.pods import NodeInfo, Pod
from corewarden.model.policy import CpuOption, KubeletPolicy, Policy
from corewarden.model.records import Records
from corewarden.model.rejections import Rejected
from corewarden.model.runtime import Pin, RuntimeView
from corewarden.model.shield import ShieldStatus, Stranded
from corewarden.model.state import CpuState, DeviceState, MemoryState
from corewarden.model.topology import Topology


@dataclass(frozen=True, slots=True)
class Pinner:
    """How whatever assigns the CPUs behaves: kubelet or the agent. The defaults are kubelet's."""

    remedy: str | None = None  # It replaces the advice about kubelet for a wrong assignment or cpuset.
    drops_force_deleted: bool = True  # True if it frees their CPUs while their containers still run.
    assigns_once: bool = True  # True if it assigns CPUs at admission and never again.
    restores_mems: bool = False


AGENT = Pinner(
    "The agent repairs this on its next pass. If it stays, read the agent's log for the failed write.",
    drops_force_deleted=False,
    assigns_once=False,
    restores_mems=True,
)


@dataclass(frozen=True, slots=True, kw_only=True)
class Reading:
    """What the sources gave. None means unknown, and `health` says why.

    A field that can change on a settled node has `compare=False`. Only a rule that names it is shown it.
    """

    now: float = field(default=0.0, compare=False)
    # It is for comparing with the apiserver's times.
    wall_time: float | None = field(default=None, compare=False)
    health: Health = field(default_factory=dict)
    topology: Topology | None = None
    isolated: CpuSet | None = None  # The kernel's `isolcpus` names these.
    kubelet_cpu: CpuState | None = None
    kubelet_memory: MemoryState | None = None
    devices: DeviceState | None = None
    kubelet_config: KubeletConfig | None = None
    started_config: KubeletConfig | None = None  # kubelet read this at its start, if that was seen.
    # kubelet is running with these settings.
    kubelet_policy: KubeletPolicy = field(default_factory=KubeletPolicy)
    kubelet: KubeletStatus | None = None
    allocatable_cpus: CpuSet | None = None
    runtime: RuntimeView | None = field(default=None, compare=False)
    # These are the effective cpusets, by container ID. A container without a cgroup has none.
    pins: Mapping[str, Pin] | None = None
    pod_cpus: CpuSet | None = None  # The `kubepods` cgroup has these.
    pod_cgroups: ByPod | None = None  # Under cgroup v1, a pod has one in each hierarchy.
    volumes: ByPod | None = None  # These are the mount points of pods' volumes.
    pod_folders: frozenset[str] | None = None  # These pod UIDs have a folder under kubelet's root.
    dying_cgroups: int | None = field(default=None, compare=False)
    # It is None unless both the apiserver and the runtime are in sync. Every assigned pod UID has a record.
    pods: Records | None = None
    # The apiserver keeps these finished pods. One has a record only while the node shows something of it.
    terminal: Mapping[str, Pod] | None = field(default_factory=dict)
    node: NodeInfo | None = None
    processes: ByPod | None = None  # These are in the cgroups of ending pods.
    frozen: ByPod | None = None  # Each frozen cgroup of an ending pod is given as the file that thaws it.
    orphaned_volumes: ByPod | None = None  # These are in the folders of pods that are gone, mounted or not.
    orphaned_veths: tuple[PodVeth, ...] | None = None
    shield: ShieldStatus = field(default_factory=ShieldStatus)
    # They are read only while a container runs on exclusive CPUs.
    outsiders: tuple[Affinity, ...] | None = None
    shows_interrupts: bool | None = None  # False without the interrupt folder: `outsiders` then has none.
    # The keys are the IDs of exclusive containers.
    contention: Mapping[str, Contention] | None = field(default=None, compare=False)
    # Each exclusive container's ID maps to its bytes on each NUMA node, or to nothing if those are unknown.
    anonymous_memory: Mapping[str, Mapping[int, int]] | None = field(default=None, compare=False)
    # Each interface that a pod names maps to its NUMA node, to -1 if it has none, or to why that is unknown.
    interfaces: Mapping[str, int | str] | None = None


@dataclass(frozen=True, slots=True, kw_only=True)
class NodeState(Reading):
    """A Reading, and the assignments to judge it by: kubelet's or the ledger's."""

    cpu_state: CpuState | None = None
    memory_state: MemoryState | None = None
    reserved: CpuSet | None = None
    kubelet_reserved: CpuSet | None = None
    topology_policy: str | None = None
    pinner: Pinner = Pinner()
    policy: Policy = field(default_factory=Policy)
    ledger: Ledger | None = None
    contested: frozenset[str] = frozenset()  # Something keeps undoing the cpusets of these container IDs.
    foreign: frozenset[str] = frozenset()  # Another plugin or the platform has placed these container IDs.
    stranded: Stranded | None = None
    rival: str | None = None  # It says why the agent has stopped writing altogether.
    teardowns: Mapping[str, Teardown] | None = field(default=None, compare=False)
    fences: tuple[Fence, ...] | None = None  # It is None unless this agent repairs rejections.
    erased: tuple[Rejected, ...] = ()  # The agent saw these rejections, whose pods were deleted at once.
    offline: bool = False
    read_twice: bool = False  # An offline state whose findings a later read must confirm, as a probe's.
    doubt: str | None = None  # It says why pods that look deleted may not be, as in a dump of one namespace.

    @property
    def cpu_multiple(self) -> int:
        """What kubelet wants each exclusive container's CPUs to be a multiple of, as far as is known."""
        whole = CpuOption.FULL_PCPUS_ONLY in (self.kubelet_policy.cpu_options or ())
        return self.topology.threads_per_core if whole and self.topology else 1

    @classmethod
    def of(cls, seen: Reading) -> "NodeState":
        return cls(**{each.name: getattr(seen, each.name) for each in fields(Reading)})
