"""Who has exclusive CPUs, who else may run on them, and what that has cost."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from corewarden.model.cpuset import CpuSet

CONTENDED = 0.05  # of one CPU


@dataclass(frozen=True, slots=True)
class Pinned:
    """An exclusive container that holds its CPUs."""

    pod_uid: str
    namespace: str
    pod: str
    container: str
    cpus: CpuSet
    numa_nodes: CpuSet | None


class HostWorkload(StrEnum):
    HOST = "host"
    PAUSE = "pause"
    IRQ = "irq"


@dataclass(frozen=True, slots=True)
class Affinity:
    """Something that is not an application's container, and the CPUs that it may run on."""

    kind: HostWorkload
    name: str  # a cgroup, an interrupt, "conmon", or for a pause container its pod's UID
    cpus: CpuSet


@dataclass(frozen=True, slots=True)
class Counters:
    """A cgroup's, in seconds since it was made. None where the kernel has no such figure."""

    ran: float
    stalled: float | None  # `full` pressure
    throttled: float | None
    pod_throttled: float  # the cgroups above it, up to its pod's
    periods: int
    throttled_periods: int
    idle: float | None = None  # of its CPUs together, since boot
    pod_periods: int = 0  # of its pod's cgroup
    pod_throttled_periods: int = 0


@dataclass(frozen=True, slots=True)
class Candidate:
    """A host cgroup that may run on a contended container's CPUs."""

    name: str
    use: float  # CPUs, on any of them
    queued: float  # the share of the time in which some of it waited for one
    overlap: float  # the share of its CPUs that are the container's

    @property
    def suspicion(self) -> float:
        """Who competes for a busy CPU waits too, unless it is real-time: then assume an even spread."""
        return max(min(self.use, self.queued), self.use * self.overlap)


@dataclass(frozen=True, slots=True)
class Contention:
    """What an exclusive container has lost: in all, and over the last seconds."""

    waited: float | None  # CPU-seconds, to outsiders
    throttled: float | None
    losing: float | None = None  # CPUs
    throttled_share: float | None = None  # of its CFS periods
    pod_throttled_share: float | None = None  # of the CFS periods of its pod's cgroup
    candidates: tuple[Candidate, ...] = ()
    interrupts: Mapping[str, float] = field(default_factory=dict)  # a second, on its CPUs
