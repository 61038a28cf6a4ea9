"""What an audit concludes."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from enum import StrEnum

from corewarden.model.cpuset import EMPTY, CpuSet, union
from corewarden.model.leftovers import OrphanState


class Severity(StrEnum):
    INFO = "info"
    WARNING = "warning"
    CRITICAL = "critical"


class Kind(StrEnum):
    INIT_CONTAINER_LEAK = "init_container_leak"
    STALE_ASSIGNMENT = "stale_assignment"
    UNOWNED_CPUS = "unowned_cpus"
    CPUSET_DRIFT = "cpuset_drift"
    CPU_OVERLAP = "cpu_overlap"
    UNPINNED_CONTAINER = "unpinned_container"
    SHARED_POOL_EMPTY = "shared_pool_empty"
    CHECKPOINT_INVALID = "checkpoint_invalid"
    NUMA_MISALIGNED = "numa_misaligned"
    STALE_MEMORY_ASSIGNMENT = "stale_memory_assignment"
    ORPHANED_POD_CGROUP = "orphaned_pod_cgroup"
    STUCK_TEARDOWN = "stuck_teardown"
    ORPHANED_VETH = "orphaned_veth"
    COMPETING_WRITER = "competing_writer"


_GRADED = (Kind.INIT_CONTAINER_LEAK, Kind.NUMA_MISALIGNED, Kind.STALE_MEMORY_ASSIGNMENT)
_CRITICAL = (Kind.CPU_OVERLAP, Kind.SHARED_POOL_EMPTY, Kind.CHECKPOINT_INVALID, Kind.COMPETING_WRITER)
SEVERITIES: Mapping[Kind, tuple[Severity, ...]] = {
    **dict.fromkeys(Kind, (Severity.WARNING,)),
    **dict.fromkeys(_GRADED, (Severity.INFO, Severity.WARNING)),
    **dict.fromkeys(_CRITICAL, (Severity.CRITICAL,)),
}


class Reason(StrEnum):
    STALE_ASSIGNMENT = "stale_assignment"
    INIT_CONTAINER = "init_container"
    UNOWNED = "unowned"


@dataclass(frozen=True, slots=True)
class Finding:
    kind: Kind
    severity: Severity
    summary: str
    remedy: str
    pod_uid: str = ""
    namespace: str = ""
    pod: str = ""  # its UID where the name is not known
    container: str = ""
    cpus: CpuSet = EMPTY
    subject: str = ""  # tells apart findings of one kind on one container, or on no pod
    # Each symptom is timed by itself, and one of them must outlast the grace period. Unrelated short lags
    # that follow one another then do not add up to a finding.
    symptoms: tuple[Hashable, ...] = (None,)

    @property
    def key(self) -> tuple[Kind, str, str, str]:
        """The same for as long as the finding is open."""
        return self.kind, self.pod_uid, self.container, self.subject


@dataclass(frozen=True, slots=True)
class Leak:
    reason: Reason
    cpus: CpuSet  # no CPU is in two leaks
    pod_uid: str = ""  # all three empty for unowned CPUs
    namespace: str = ""
    pod: str = ""


@dataclass(frozen=True, slots=True)
class Unaccounted:
    count: int
    pod_uid: str
    namespace: str
    pod: str


@dataclass(frozen=True, slots=True)
class Audit:
    """None means that it cannot be told, which is not the same as nothing found."""

    findings: tuple[Finding, ...] = ()  # the most severe first
    judged: frozenset[Kind] = frozenset()  # the kinds whose sources were all there
    leaks: tuple[Leak, ...] | None = None
    unaccounted: tuple[Unaccounted, ...] | None = None
    orphans: Mapping[str, OrphanState] | None = None  # pod cgroups without a pod, by UID
    last_admission: float | None = None  # when the newest pod that has been admitted was first seen

    @property
    def leaked_cpus(self) -> CpuSet:
        return union(leak.cpus for leak in self.leaks or ())

    @property
    def unaccounted_cpus(self) -> int:
        return sum(each.count for each in self.unaccounted or ())
