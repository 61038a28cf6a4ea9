"""Everything that one audit sees."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields

from corewarden.model.cpuset import CpuSet
from corewarden.model.health import Health
from corewarden.model.kubelet import KubeletConfig, KubeletStatus
from corewarden.model.ledger import Ledger
from corewarden.model.leftovers import ByPod, PodVeth, Teardown
from corewarden.model.neighbours import Affinity, Contention
from corewarden.model.pods import NodeInfo, Pod
from corewarden.model.policy import CpuOption, KubeletPolicy, Policy
from corewarden.model.records import Records
from corewarden.model.runtime import Pin, RuntimeView
from corewarden.model.shield import ShieldStatus, Stranded
from corewarden.model.state import CpuState, DeviceState, MemoryState
from corewarden.model.topology import Topology


@dataclass(frozen=True, slots=True)
class Pinner:
    """How the keeper of the assignments behaves. The defaults are kubelet's."""

    remedy: str | None = None  # replaces the advice about kubelet for a wrong assignment or cpuset
    drops_force_deleted: bool = True  # at once, while the pod's containers still run
    assigns_once: bool = True  # at admission, and never again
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
    wall_time: float | None = field(default=None, compare=False)  # to compare with the apiserver's times
    health: Health = field(default_factory=dict)
    topology: Topology | None = None
    isolated: CpuSet | None = None  # by the kernel's `isolcpus`
    kubelet_cpu: CpuState | None = None
    kubelet_memory: MemoryState | None = None
    devices: DeviceState | None = None
    kubelet_config: KubeletConfig | None = None
    kubelet_policy: KubeletPolicy = field(default_factory=KubeletPolicy)  # what kubelet is running with
    kubelet: KubeletStatus | None = None
    allocatable_cpus: CpuSet | None = None
    runtime: RuntimeView | None = field(default=None, compare=False)
    pins: Mapping[str, Pin] | None = None  # effective, by container ID; only containers that have a cgroup
    pod_cgroups: ByPod | None = None  # on v1, one for each hierarchy
    volumes: ByPod | None = None  # mount points
    pod_folders: frozenset[str] | None = None  # the UIDs that have one under kubelet's root
    dying_cgroups: int | None = field(default=None, compare=False)
    # None unless both the apiserver and the runtime are in sync. Every assigned pod UID has a record.
    pods: Records | None = None
    # The finished pods that the apiserver keeps. One has a record only while the node shows something of it.
    terminal: Mapping[str, Pod] | None = field(default_factory=dict)
    node: NodeInfo | None = None
    processes: ByPod | None = None  # in the cgroups of ending pods
    frozen: ByPod | None = None  # the frozen cgroups of ending pods, each as the file that thaws it
    orphaned_volumes: ByPod | None = None  # in the folders of pods that are gone, mounted or not
    orphaned_veths: tuple[PodVeth, ...] | None = None
    shield: ShieldStatus = field(default_factory=ShieldStatus)
    outsiders: tuple[Affinity, ...] | None = None  # read only while a container runs on exclusive CPUs
    shows_interrupts: bool | None = None  # False without the interrupt folder: `outsiders` then has none.
    contention: Mapping[str, Contention] | None = field(
        default=None, compare=False
    )  # by exclusive container's ID
    # For each interface that a pod names: its NUMA node, -1 if the device has none, or why it is unknown.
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
    contested: frozenset[str] = frozenset()  # IDs of containers whose cpuset someone keeps undoing
    foreign: frozenset[str] = frozenset()  # IDs of those that another plugin or the platform has placed
    stranded: Stranded | None = None
    rival: str | None = None  # why the agent has stopped writing altogether
    teardowns: Mapping[str, Teardown] | None = field(default=None, compare=False)
    offline: bool = False
    read_twice: bool = False  # An offline state whose findings a later read must confirm, as a probe's.
    doubt: str | None = None  # why pods that look deleted may not be, as in a dump of one namespace

    @property
    def cpu_multiple(self) -> int:
        """What kubelet wants each exclusive container's CPUs to be a multiple of, as far as is known."""
        whole = CpuOption.FULL_PCPUS_ONLY in (self.kubelet_policy.cpu_options or ())
        return self.topology.threads_per_core if whole and self.topology else 1

    @classmethod
    def of(cls, seen: Reading) -> "NodeState":
        return cls(**{each.name: getattr(seen, each.name) for each in fields(Reading)})
