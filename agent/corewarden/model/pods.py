"""A pod as the apiserver describes it, cut down to what decides its CPUs."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum, auto

from corewarden.model.cpuset import EMPTY, CpuSet


class Role(StrEnum):
    INIT = "init"
    SIDECAR = "sidecar"
    APP = "app"


class Status(StrEnum):
    """A container's state in the pod's status, which lags behind the runtime."""

    UNREPORTED = "unreported"
    WAITING = "waiting"
    RUNNING = "running"
    SUCCEEDED = "succeeded"
    FAILED = "failed"


class Convention(StrEnum):
    # OpenShift's workload partitioning has the runtime put the container there, without an entry.
    RUNS_ON_RESERVED = auto()
    ADDS_RESERVED = auto()  # CRI-O's shared CPUs add some reserved ones to the container's own.
    ENTRY_ON_RESERVED = auto()  # StarlingX's kubelet gives the container an entry that is not exclusive.


@dataclass(frozen=True, slots=True)
class Workload:
    kind: str  # It is "Pod" where nothing controls the pod.
    name: str
    group: str = ""  # The API group tells a custom resource from a built-in kind of the same name.
    guessed: bool = False  # True if it was inferred from the shape of a name.

    def __str__(self) -> str:
        return f"{self.kind}/{self.name}"


@dataclass(frozen=True, slots=True)
class Controller:
    """The object that makes a pod again. For a Deployment's pod, that is a ReplicaSet."""

    kind: str
    name: str
    uid: str
    group: str = ""
    revision_label: str = ""  # Only the pods of this revision have this label with the value `revision`.
    revision: str = ""
    names_node: bool = False  # True if it sets `nodeName`, so that its pods bypass the scheduler.

    @property
    def key(self) -> str:
        """What identifies this revision's pods in the whole cluster."""
        return f"{self.uid}/{self.revision}"


@dataclass(frozen=True, slots=True)
class ContainerSpec:
    name: str
    role: Role = Role.APP
    milli_cpu: int = 0  # This is the request in force: a resize counts once kubelet has accepted it.
    exclusive_cpus: int = 0  # It is above 0 only for an exclusive container.
    # These are bytes of memory and huge pages, by resource. Only Guaranteed pods have them.
    memory: Mapping[str, int] = field(default_factory=dict, hash=False)
    # Extended resources, such as "example.com/gpu", in any QoS class. The node tells which are devices.
    devices: Mapping[str, int] = field(default_factory=dict, hash=False)
    # Bytes of memory, huge pages and ephemeral storage, in any QoS class.
    requests: Mapping[str, int] = field(default_factory=dict, hash=False)
    guaranteed: bool = False  # True if its own requests for CPU and memory are set, and equal its limits.
    fractional_memory: bool = False  # True for a size such as 1.1Gi, which is no whole number of bytes.
    status: Status = Status.UNREPORTED
    container_id: str = ""  # The runtime's scheme is left out.
    previous_id: str = ""  # It is the ID of the last run that ended, which in a crash loop is this one.
    conventions: tuple[Convention, ...] = ()
    injector: str = ""  # This webhook, such as "Istio", added it to the pod, so no template has it.
    fixed_cpus: CpuSet = EMPTY  # It has huge pages, and DPDK's arguments name these CPUs.


@dataclass(frozen=True, slots=True)
class QosGap:
    """A request and a limit that keep a pod from being Guaranteed. Each is as written, or empty if unset."""

    container: str
    resource: str  # It is "cpu" or "memory".
    request: str
    limit: str


@dataclass(frozen=True, slots=True)
class Demotion:
    """Why containers that ask for whole CPUs, request equal to limit, get none of their own."""

    containers: tuple[str, ...]  # These are their names. Init containers count too.
    gaps: tuple[QosGap, ...]


@dataclass(frozen=True, slots=True)
class Rejection:
    """kubelet's refusal to admit a pod, over CPUs, memory, devices or topology."""

    reason: str  # It is empty where kubelet ended a running pod and gave the reason only in an Event.
    message: str
    ran: bool = False  # True if the pod was running, and a restarted kubelet refused it.


@dataclass(frozen=True, slots=True)
class Pod:
    uid: str  # kubelet and the runtime key the pod by this. For a static pod it is the config hash.
    namespace: str
    name: str
    containers: tuple[ContainerSpec, ...]  # They are in starting order, so the apps come last.
    api_uid: str = ""  # It differs from `uid` only in a mirror pod.
    node_name: str = ""
    created: str = ""  # It is RFC 3339 in UTC, so it sorts.
    phase: str = "Pending"
    restart_policy: str = "Always"
    guaranteed: bool = False
    static: bool = False
    inferred: bool = False  # True if it was inferred from its containers, before the apiserver showed it.
    deleting: bool = False
    deletion_deadline: str = ""  # It is written as `created` is.
    grace_seconds: int = 30  # Its containers are given this long to stop.
    finalizers: tuple[str, ...] = ()
    initialized: bool = False  # This is the condition, which can stay true while init containers run again.
    pod_level: bool = False  # True if it has `spec.resources`.
    pod_milli_cpu: int = 0  # This and the next are the requests in `spec.resources`.
    pod_memory: Mapping[str, int] = field(default_factory=dict, hash=False)  # It includes huge pages.
    overhead_milli_cpu: int = 0
    overhead_memory: int = 0
    near_interface: str = ""
    pin_init: bool = False  # True if its author wants its init containers pinned, whatever that leaks.
    workload: Workload | None = None
    controller: Controller | None = None
    fence_of: str = ""  # A fence has the key of the Controller whose pods it keeps out.
    demotion: Demotion | None = None
    rejection: Rejection | None = None
    # The latest time in its status, in seconds since 1970, or 0: for a rejected pod, when that happened.
    # It is not compared, so that a flapping readiness probe is no change.
    changed_at: float = field(default=0.0, compare=False)

    @property
    def finished(self) -> bool:
        return self.phase in ("Succeeded", "Failed")

    @property
    def terminal(self) -> bool:
        """True if it has finished, and is kept until someone deletes it. A node can have thousands."""
        return self.finished and not (self.deleting or self.static)

    @property
    def inits(self) -> tuple[ContainerSpec, ...]:
        return tuple(c for c in self.containers if c.role is Role.INIT)

    @property
    def long_running(self) -> tuple[ContainerSpec, ...]:
        """The sidecars and apps."""
        return tuple(c for c in self.containers if c.role is not Role.INIT)

    @property
    def effective_request(self) -> int:
        """The CPUs that the scheduler counts for the pod's whole life, rounded up."""
        return -(-self.effective_millis // 1000)

    @property
    def effective_millis(self) -> int:
        millis = self.pod_milli_cpu or self.peak({c.name: c.milli_cpu for c in self.containers})
        return millis + self.overhead_milli_cpu

    @property
    def effective_requests(self) -> dict[str, int]:
        """All that the scheduler counts for the pod, in the units of `NodeInfo.allocatable`."""
        each = {c.name: {**c.requests, **c.devices} for c in self.containers}
        totals = {"pods": 1, "cpu": self.effective_millis, "memory": 0}
        for resource in sorted({resource for own in each.values() for resource in own}):
            totals[resource] = self.peak({name: own.get(resource, 0) for name, own in each.items()})
        totals.update(self.pod_memory)
        totals["memory"] += self.overhead_memory
        return totals

    def peak(self, amounts: Mapping[str, int]) -> int:
        """The most that the containers use at one time, given what each of them uses."""
        long_running = peak = 0
        for container in self.containers:
            amount = amounts.get(container.name, 0)
            if container.role is Role.INIT:
                peak = max(peak, long_running + amount)
            else:
                long_running += amount
        return max(peak, long_running)

    def container(self, name: str) -> ContainerSpec | None:
        return next((c for c in self.containers if c.name == name), None)

    def concurrent(self, one: str, other: str) -> bool:
        """True if the two containers can run at once. An init container ends before its successors start."""
        if one == other:
            return False
        pair = [c for c in self.containers if c.name in (one, other)]
        return len(pair) < 2 or pair[0].role is not Role.INIT


def by_uid(pods: Iterable[Pod]) -> dict[str, Pod]:
    """The pods by UID. A mirror pod never displaces another, since anyone can write its key's annotation."""
    return {pod.uid: pod for pod in sorted(pods, key=lambda pod: not pod.static)}


@dataclass(frozen=True, slots=True)
class Taint:
    key: str
    value: str
    effect: str

    def __str__(self) -> str:
        return f"{self.key}={self.value}:{self.effect}" if self.value else f"{self.key}:{self.effect}"


@dataclass(frozen=True, slots=True)
class NodeInfo:
    name: str
    uid: str
    capacity_milli_cpu: int
    allocatable_milli_cpu: int
    reserved_memory: int = 0  # It is the capacity less what is allocatable, in bytes.
    # The Node's `status.allocatable`: "cpu" in thousandths, sizes in bytes, "pods" and devices as counts.
    allocatable: Mapping[str, int] = field(default_factory=dict, hash=False)
    # This is `status.capacity`, in the same units.
    capacity: Mapping[str, int] = field(default_factory=dict, hash=False)
    kubelet_version: tuple[int, int] | None = None
    labels: Mapping[str, str] = field(default_factory=dict, hash=False)
    taints: tuple[Taint, ...] = ()  # A cordon counts as a taint.


@dataclass(frozen=True, slots=True)
class ApiView:
    """The apiserver's account of this node."""

    node: NodeInfo
    pods: Mapping[str, Pod]  # The terminal pods are kept apart.
    # This is when the last consistent list began. A pod that is absent was gone by then, or is newer.
    listed_at: float
    terminal: Mapping[str, Pod] = field(default_factory=dict)

    def get(self, uid: str) -> Pod | None:
        return self.terminal.get(uid) or self.pods.get(uid)
