"""The model's answers."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum, auto
from typing import TYPE_CHECKING

from corewarden.model.cpuset import EMPTY, CpuSet

if TYPE_CHECKING:
    from corewarden.admission.node import Node

TOPOLOGY_AFFINITY_ERROR = "TopologyAffinityError"
SMT_ALIGNMENT_ERROR = "SMTAlignmentError"
UNEXPECTED_ADMISSION_ERROR = "UnexpectedAdmissionError"
EMPTY_POD_SHARED_POOL_ERROR = "EmptyPodSharedPoolError"


class Missing(StrEnum):
    """Something that kubelet's decision can depend on, and that the model was not told or cannot know."""

    TOPOLOGY_POLICY = "topologyManagerPolicy"
    TOPOLOGY_SCOPE = "topologyManagerScope"
    TOPOLOGY_OPTIONS = "topologyManagerPolicyOptions"
    CPU_OPTIONS = "cpuManagerPolicyOptions"
    POD_LEVEL_MANAGERS = "the feature gate PodLevelResourceManagers"
    RESERVED_CPUS = "the reserved CPUs"
    VERSION = "kubelet's exact version"
    LAYOUT = "the NUMA layout"
    CPU_STATE = "the CPU manager's state"
    MEMORY_STATE = "the memory manager's state"
    DEVICE_STATE = "the device manager's state"
    PODS = "the node's other pods"
    UNHEALTHY_DEVICES = "the NUMA nodes of unhealthy devices"
    DEVICE_CHOICE = "kubelet's random choice of devices"
    PLUGIN_RETURN = "whether the device plugin registers before kubelet admits the pod again"
    POD_LEVEL_RESTART = "how kubelet before 1.38 restores a pod-level set of CPUs"
    KUBELET_HANGS = "what follows when distribute-cpus-across-numa sends kubelet into an endless loop"
    TOO_MANY_NODES = "a search over more sets of NUMA nodes than the model tries"

    @property
    def supply(self) -> str:
        """How the operator can supply it, as a sentence. Empty if nobody can."""
        return _SUPPLY.get(self, "")


_CONFIGURATION = "Give what kubelet is running with as --kubelet-config FILE or as --kubelet-flags."
_SUPPLY = {
    Missing.TOPOLOGY_POLICY: _CONFIGURATION,
    Missing.TOPOLOGY_SCOPE: _CONFIGURATION,
    Missing.TOPOLOGY_OPTIONS: _CONFIGURATION,
    Missing.CPU_OPTIONS: _CONFIGURATION,
    Missing.POD_LEVEL_MANAGERS: _CONFIGURATION,
    Missing.RESERVED_CPUS: "Give them with --reserved-cpus.",
    Missing.LAYOUT: "Run `corewarden check` or `corewarden snapshot` on the node.",
    Missing.CPU_STATE: "It is in kubelet's cpu_manager_state.",
    Missing.MEMORY_STATE: "It is in kubelet's memory_manager_state.",
    Missing.DEVICE_STATE: "It comes from kubelet's PodResources socket and device checkpoint.",
    Missing.PODS: "They come from the apiserver and the runtime.",
}


class Detail(StrEnum):
    """The step at which kubelet refuses a pod."""

    ALIGNMENT = auto()
    PARTIAL_CORES = auto()
    NO_FREE_CORES = auto()
    CPU_SHORTAGE = auto()
    UNEVEN_DISTRIBUTION = auto()
    MEMORY_SHORTAGE = auto()
    MEMORY_GROUP = auto()
    FRACTIONAL_MEMORY = auto()
    DEVICE_SHORTAGE = auto()
    NO_HEALTHY_DEVICES = auto()
    CHANGED_REQUEST = auto()
    EMPTY_POD_POOL = auto()
    NODE_FULL = auto()
    UNSEEN = auto()  # The model cannot follow the step, for lack of something that is `Missing`.


_MESSAGES = {
    Detail.ALIGNMENT: "The topology policy accepts no set of NUMA nodes for {}.",
    Detail.PARTIAL_CORES: "Its CPUs are not a whole number of cores, which full-pcpus-only demands.",
    Detail.NO_FREE_CORES: "Too few whole cores are free, and full-pcpus-only takes nothing else.",
    Detail.CPU_SHORTAGE: "Too few CPUs are free.",
    Detail.UNEVEN_DISTRIBUTION: "kubelet miscounts when it distributes these CPUs across NUMA nodes.",
    Detail.MEMORY_SHORTAGE: "No set of NUMA nodes that the memory manager may use has enough {}.",
    Detail.MEMORY_GROUP: "Its memory would span a NUMA node that already serves another set of nodes.",
    Detail.FRACTIONAL_MEMORY: "The memory manager refuses a size that is not a whole number of bytes.",
    Detail.DEVICE_SHORTAGE: "Too few healthy devices of {} are free.",
    Detail.NO_HEALTHY_DEVICES: "kubelet has no healthy device of {} for it.",
    Detail.CHANGED_REQUEST: "It holds another number of {} than it asks for.",
    Detail.EMPTY_POD_POOL: "Its exclusive containers leave no {} for its other containers.",
    Detail.NODE_FULL: "With the other pods, it asks for more {} than the node has allocatable.",
    Detail.UNSEEN: "kubelet refuses it at a step that the model cannot follow.",
}


@dataclass(frozen=True, slots=True)
class Placement:
    """What one container gets. None means that it is not certain."""

    cpus: CpuSet | None = EMPTY  # It is empty for a container in the node's shared pool.
    numa_nodes: CpuSet | None = EMPTY  # The CPUs are on these NUMA nodes.
    memory: CpuSet | None = EMPTY  # Its memory is pinned to these NUMA nodes.
    # It maps each resource to device ids.
    devices: Mapping[str, frozenset[str] | None] = field(default_factory=dict, hash=False)
    hint: CpuSet | None = EMPTY  # The topology manager chose these NUMA nodes, if any.


@dataclass(frozen=True, slots=True)
class Admitted:
    containers: Mapping[str, Placement]  # This includes init containers.
    after: Callable[[], "Node"] = field(compare=False, repr=False)
    open: tuple[Missing, ...] = ()  # These unknowns keep some CPUs or memory from being certain.

    @property
    def exact(self) -> bool:
        """True if every container's CPUs and memory are certain."""
        return not self.open

    @property
    def node(self) -> "Node":
        """The node with the pod on it. Where something is not certain, this is one of the possibilities."""
        return self.after()


@dataclass(frozen=True, slots=True)
class Rejected:
    reason: str  # This is kubelet's reason. It is empty if it depends on something in `open`.
    container: str  # It is empty if kubelet refuses the pod as a whole, or if it is not certain.
    resources: tuple[str, ...]  # These cannot be had, each by itself or else together.
    detail: Detail
    open: tuple[Missing, ...] = ()

    @property
    def message(self) -> str:
        return _MESSAGES[self.detail].format(" and ".join(self.resources))


@dataclass(frozen=True, slots=True)
class Unknown:
    """kubelet may admit the pod or refuse it."""

    missing: tuple[Missing, ...]

    @property
    def message(self) -> str:
        ways = dict.fromkeys(each.supply for each in self.missing if each.supply)
        return " ".join([f"kubelet's decision depends on {' and '.join(self.missing)}.", *ways])


Verdict = Admitted | Rejected | Unknown


@dataclass(frozen=True, slots=True)
class Replicas:
    """How many copies of a pod kubelet admits, one after another."""

    least: int
    most: int
    first: Verdict
    # This is the verdict on the copy after `least`, or None if `least` is the limit.
    refusal: Rejected | Unknown | None


class RefusalError(Exception):
    """Raised by the step at which kubelet refuses the pod."""

    def __init__(self, detail: Detail, *resources: str, reason: str = UNEXPECTED_ADMISSION_ERROR) -> None:
        self.detail, self.resources, self.reason = detail, resources, reason


class UndecidedError(Exception):
    """Raised by a step that the model cannot follow to its end."""

    def __init__(self, missing: Missing) -> None:
        self.missing = missing
