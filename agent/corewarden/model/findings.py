"""What an audit concludes."""

from collections.abc import Hashable, Iterable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from corewarden.model.cpuset import EMPTY, CpuSet, union
from corewarden.model.leftovers import OrphanState
from corewarden.model.neighbours import HostWorkload, Pinned
from corewarden.model.pods import Pod, Workload
from corewarden.model.rejections import Rejected


class Severity(StrEnum):
    INFO = "info"
    WARNING = "warning"
    CRITICAL = "critical"


RANK = {Severity.CRITICAL: 0, Severity.WARNING: 1, Severity.INFO: 2}


class Cause(StrEnum):
    """A finding's cause, as a stable code for programs."""

    # These are the causes of pod_rejected, which takes the first that holds.
    DEVICE_PLUGIN = "device_plugin"
    READMISSION = "readmission"
    PARTIAL_CORES = "partial_cores"
    LEAK = "leak"
    OWN_INIT = "own_init"
    TOO_LARGE = "too_large"
    NO_ROOM = "no_room"
    UNKNOWN = "unknown"
    # These are the causes of not_exclusive.
    QOS = "qos"
    POLICY_NONE = "policy_none"
    POD_LEVEL_RESOURCES = "pod_level_resources"


class Reason(StrEnum):
    STALE_ASSIGNMENT = "stale_assignment"
    INIT_CONTAINER = "init_container"
    UNOWNED = "unowned"


@dataclass(frozen=True, slots=True)
class Finding:
    kind: str
    severity: Severity
    summary: str
    remedy: str
    pod_uid: str = ""
    namespace: str = ""
    pod: str = ""  # The pod's UID stands in where its name is not known.
    container: str = ""
    cpus: CpuSet = EMPTY
    subject: str = ""  # It tells apart findings of one kind about one container, or about no pod.
    # Each symptom is timed by itself, and one of them must outlast the grace period. Unrelated short lags
    # that follow one another then do not add up to a finding.
    symptoms: tuple[Hashable, ...] = (None,)
    workload: Workload | None = None
    workload_uid: str = ""  # If it is set, the Event is on the workload.
    usual: bool = False  # True if it is usual on a healthy node.
    command: str = ""  # It is one line for a POSIX shell, which carries out the remedy.
    cleanup: str = ""  # This command deletes the failed pods that a rejection loop has left.
    example: Pod | None = None  # A finding about all of a workload's pods has the newest of them here.
    cause: str = ""  # It is a Cause, or a code that a newer agent has reported.
    resources: tuple[str, ...] = ()  # These are at fault, such as "cpu" or "example.com/gpu".
    count: int = 1  # It stands for this many pods, if it names a pod or a workload.
    # The summary's words before and after its list of CPUs, where that list can be narrowed.
    around_cpus: tuple[str, str] | None = None

    @property
    def full_remedy(self) -> str:
        remedy = f"{self.remedy} `{self.cleanup}` deletes the failed pods." if self.cleanup else self.remedy
        return f"{remedy} Run: {self.command}" if self.command else remedy

    @property
    def key(self) -> tuple[str, str, str, str]:
        """What identifies the finding for as long as it is open."""
        return self.kind, self.pod_uid, self.container, self.subject


def by_severity(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    return tuple(sorted(findings, key=lambda f: (RANK[f.severity], f.kind, f.namespace, f.pod, f.key)))


@dataclass(frozen=True, slots=True)
class Leak:
    reason: Reason
    cpus: CpuSet  # No CPU is in two leaks.
    pod_uid: str = ""  # The pod's three fields are empty for unowned CPUs.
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
    """The findings and totals of one read. None means unknown, which is not the same as nothing found."""

    findings: tuple[Finding, ...] = ()  # The most severe come first.
    judged: frozenset[str] = frozenset()  # These kinds had all the sources that they need.
    failed: Mapping[str, str] = field(default_factory=dict)  # Each rule that raised has its traceback here.
    leaks: tuple[Leak, ...] | None = None
    unaccounted: tuple[Unaccounted, ...] | None = None
    # The keys are the UIDs of pods that are gone and still have a cgroup.
    orphans: Mapping[str, OrphanState] | None = None
    rejected: tuple[Rejected, ...] | None = None
    containers: tuple[Pinned, ...] | None = None
    exposed: Mapping[HostWorkload, CpuSet] | None = None
    last_admission: float | None = None  # When the newest pod that kubelet has admitted was first seen.
    # The UIDs of the ended pods whose CPUs kubelet should free when it next admits a pod.
    freed_at_admission: frozenset[str] | None = None

    @property
    def unusual(self) -> tuple[Finding, ...]:
        return tuple(each for each in self.findings if not each.usual)

    @property
    def leaked_cpus(self) -> CpuSet:
        return union(leak.cpus for leak in self.leaks or ())

    @property
    def unaccounted_cpus(self) -> int:
        return sum(each.count for each in self.unaccounted or ())
