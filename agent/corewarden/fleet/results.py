"""What is known of each node, and its sum for each workload."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

from corewarden.model.cpuset import EMPTY, CpuSet
from corewarden.model.findings import RANK, Finding, Severity
from corewarden.model.neighbours import Pinned

_LEAKS = "init_container_leak", "stale_assignment"


class ClusterSource(StrEnum):
    AGENTS = "agents"
    PROBE = "probe"
    SPECS = "specs"


class Owner(NamedTuple):
    namespace: str
    kind: str
    name: str


@dataclass(frozen=True, slots=True)
class NodeResult:
    node: str
    source: ClusterSource
    error: str | None = None  # It says why the node is unknown. Any findings still stand.
    leaked: CpuSet | None = None
    unaccounted: int | None = None
    containers: tuple[Pinned, ...] | None = None
    findings: tuple[Finding, ...] = ()
    # By the pods' specs, each workload can leak at most this many CPUs.
    at_risk: Mapping[Owner, int] = field(default_factory=dict)

    @property
    def cpus_at_risk(self) -> int:
        """The most CPUs that can leak here without having been measured."""
        return sum(self.at_risk.values())

    @property
    def severity(self) -> Severity:
        return min((each.severity for each in self.findings), key=RANK.__getitem__, default=Severity.INFO)


@dataclass(slots=True)
class Total:
    owner: Owner
    worst: Finding  # This finding's remedy is the one that is shown.
    kinds: set[str] = field(default_factory=set)
    pods: int = 0
    leaked: int | None = None  # It is None if the workload has findings only from specs.
    at_risk: int = 0


def rejections(finding: Finding) -> int:
    """How many rejected pods the finding stands for."""
    return finding.count if finding.kind == "pod_rejected" else 0


def by_workload(results: Iterable[NodeResult]) -> list[Total]:
    """Each workload's totals. The most wasteful come first, and measured leaks come before risks."""
    totals: dict[Owner, Total] = {}
    for result in results:
        counted, pods = EMPTY, set()
        for finding in result.findings:
            if not finding.workload:
                continue
            owner = Owner(finding.namespace, finding.workload.kind, finding.workload.name)
            total = totals.get(owner) or totals.setdefault(owner, Total(owner, finding))
            total.worst = min(total.worst, finding, key=_urgency)
            total.kinds.add(finding.kind)
            if rejected := rejections(finding):
                total.pods += rejected
            elif (owner, finding.pod) not in pods:
                total.pods += 1
            pods.add((owner, finding.pod))
            if result.leaked is not None:
                cpus = (finding.cpus & result.leaked) - counted if finding.kind in _LEAKS else EMPTY
                total.leaked, counted = (total.leaked or 0) + len(cpus), counted | cpus
        for owner, count in result.at_risk.items():
            totals[owner].at_risk += count
    return sorted(
        totals.values(),
        key=lambda t: (-(t.leaked or 0), -t.at_risk, RANK[t.worst.severity], -t.pods, t.owner),
    )


def _urgency(finding: Finding) -> tuple[bool, bool, int]:
    return finding.kind != _LEAKS[0], finding.kind != _LEAKS[1], RANK[finding.severity]
