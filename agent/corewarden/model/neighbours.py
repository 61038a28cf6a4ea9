"""Who has exclusive CPUs, who else may run on them, and what that has cost."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from corewarden.model.cpuset import CpuSet

CONTENDED = 0.05  # A container that loses more than this share of one CPU is contended.
THROTTLED = 0.01  # A container may be throttled in this share of periods.
QUEUED = 0.2  # Threads count as queueing from this share of the time.
SIBLING_BUSY = 0.5  # A sibling thread counts as busy from this share of the time.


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
    name: str  # It names a cgroup, an interrupt or "conmon". For a pause container it is the pod's UID.
    cpus: CpuSet


@dataclass(frozen=True, slots=True)
class Counters:
    """A cgroup's counters since it was made. Times are in seconds, or None if the kernel has none."""

    ran: float | None
    stalled: float | None  # This is its `full` pressure.
    throttled: float | None
    pod_throttled: float  # This is the time that the cgroups above it were throttled, up to its pod's.
    periods: int
    throttled_periods: int
    idle: float | None = None  # This is the idle time of all its CPUs since the boot.
    pod_periods: int = 0  # This and the next are counted in its pod's cgroup.
    pod_throttled_periods: int = 0
    delayed: float | None = None  # This is its `some` pressure, which includes its threads' own queueing.


@dataclass(frozen=True, slots=True)
class Candidate:
    """A host cgroup that may run on a contended container's CPUs."""

    name: str
    use: float  # It used this many CPUs, wherever it ran.
    queued: float  # For this share of the time, some of it waited for a CPU.
    overlap: float  # This share of its CPUs are the container's.

    @property
    def suspicion(self) -> float:
        """An estimate of how many of the container's CPUs it took.

        What competes for a busy CPU has to wait too. A real-time task does not, so its use is also taken to
        be spread evenly over its CPUs.
        """
        return max(min(self.use, self.queued), self.use * self.overlap)


@dataclass(frozen=True, slots=True)
class Contention:
    """What an exclusive container has used and lost: in all, and over the last seconds."""

    waited: float | None  # It has lost this many CPU-seconds to host workloads and other containers.
    throttled: float | None
    losing: float | None = None  # It is losing this many CPUs now.
    throttled_share: float | None = None  # It is throttled in this share of its CFS periods.
    pod_throttled_share: float | None = None  # Its pod's cgroup is throttled in this share of periods.
    candidates: tuple[Candidate, ...] = ()
    # Each fires this many times a second on its CPUs.
    interrupts: Mapping[str, float] = field(default_factory=dict)
    used: float | None = None  # It has run for this many CPU-seconds.
    # Its threads wait for each other for this share of the time, as a mean over the CPUs that it uses.
    queued: float | None = None
    # Each of its CPUs and of their sibling threads is busy for this share of the time, whoever runs there.
    busy: Mapping[int, float] = field(default_factory=dict)

    def queued_cpus(self, cpus: CpuSet) -> float:
        """On how many of its CPUs threads queue. One such CPU of 32 shows in `queued` as a 32nd."""
        if not self.queued:
            return 0.0
        return self.queued * max(1.0, sum(self.busy.get(cpu, 0) for cpu in cpus))
