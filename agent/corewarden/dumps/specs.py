"""What pods alone show, without a checkpoint: rejections, which are facts, and risks, which are not."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace

from corewarden.admission.bounds import most_idle
from corewarden.dumps.dump import some_nodes
from corewarden.explain.advice import leak_cure
from corewarden.explain.edits import listed, rollout, workload_name
from corewarden.explain.hindsight import shows_pinning
from corewarden.explain.phrases import cpu_count
from corewarden.explain.predict import predict
from corewarden.model.errors import InputError, quoted
from corewarden.model.findings import Audit, Cause, Finding, Severity, by_severity
from corewarden.model.nodestate import NodeState
from corewarden.model.pods import Pod
from corewarden.pods.records import records_from_dump
from corewarden.rules.engine import audit


@dataclass(frozen=True, slots=True)
class Risk:
    """What `lint` finds in a pod. Pods of one template share it."""

    example: Pod
    findings: tuple[Finding, ...]
    cpus: int  # It can leak at most this many.


def risk_of(pod: Pod) -> Risk | None:
    found = [finding for finding, _ in predict(pod, 1)]
    if not found:
        return None
    leaks = any(finding.kind == "init_container_leak" for finding in found)
    cpus = most_idle(pod) if leaks else 0
    return Risk(pod, tuple(_worded(finding, pod, cpus) for finding in found), cpus)


def _worded(finding: Finding, pod: Pod, cpus: int) -> Finding:
    if finding.kind != "init_container_leak":
        return replace(finding, remedy=finding.remedy + rollout(pod))
    remedy, command = leak_cure(pod, pod.inits)  # One change covers all its init containers.
    risk = f"Not measured: on a node that pins, the pod can leak up to {cpu_count(cpus)}."
    summary = f"{risk if cpus else 'Not measured, and only on a node that pins:'} {finding.summary}"
    return replace(finding, summary=summary, remedy=remedy + rollout(pod), command=command)


@dataclass(slots=True)
class Specs:
    """The rejected pods of one node, its fences, and its pods that are at risk."""

    rejected: list[Pod] = field(default_factory=list)
    fences: list[Pod] = field(default_factory=list)
    risks: list[tuple[str, Risk]] = field(default_factory=list)  # Each comes with its pod's name.

    def add(self, pod: Pod) -> None:
        if pod.rejection:
            self.rejected.append(pod)
        elif pod.fence_of:
            self.fences.append(pod)
        elif not pod.finished and (risk := risk_of(pod)):
            self.risks.append((pod.name, risk))

    def judge(self, now: float) -> Audit:
        result = Audit()
        if self.rejected:
            records = records_from_dump([*self.rejected, *self.fences], ())
            result = audit(NodeState(now=now, wall_time=now, offline=True, pods=records))
        pins = any(map(shows_pinning, self.rejected))
        findings = (*map(self._with_suspects, result.findings), *self._predicted(pins))
        return Audit(by_severity(findings), failed=result.failed)

    def _predicted(self, pins: bool) -> Iterator[Finding]:
        for name, risk in self.risks:
            for each in risk.findings:
                yield replace(each, pod=name, severity=each.severity if pins else Severity.INFO)

    def _with_suspects(self, rejection: Finding) -> Finding:
        """The rule names a leak only where a checkpoint shows it."""
        if rejection.cause != Cause.UNKNOWN or not (rejection.example and shows_pinning(rejection.example)):
            return rejection
        misleading = (r for _, r in self.risks if any(f.severity is Severity.WARNING for f in r.findings))
        names = dict.fromkeys(workload_name(r.example) for r in sorted(misleading, key=lambda r: -r.cpus))
        if not names:
            return rejection
        suspects = f"Start with {listed(names)}, whose init containers can leak CPUs on the same node."
        return replace(rejection, remedy=f"{suspects} kubelet's checkpoint would confirm it.")


def judge_dump(pods: Iterable[Pod], node_name: str) -> tuple[Audit, int]:
    """The findings of one node or of all, and the most CPUs that can leak there."""
    nodes: defaultdict[str, Specs] = defaultdict(Specs)
    seen, newest = set(), 0.0
    uids: set[str] = set()  # Dumps that were joined can hold a pod twice.
    for pod in pods:
        seen.add(pod.node_name)
        newest = max(newest, pod.changed_at)
        placed = pod.node_name or pod.phase != "Pending"
        if placed and node_name in ("", pod.node_name) and pod.api_uid not in uids:
            uids.add(pod.api_uid)
            nodes[pod.node_name].add(pod)
    if node_name and node_name not in seen:
        others = f" It has {some_nodes(seen - {''})}." if seen - {""} else ""
        raise InputError(f"no pod in --pods is on node {quoted(node_name)}.{others}")
    results = [specs.judge(newest) for specs in nodes.values()]
    findings = by_severity(finding for each in results for finding in each.findings)
    failed = {kind: trace for each in results for kind, trace in each.failed.items()}
    return Audit(findings, failed=failed), sum(r.cpus for specs in nodes.values() for _, r in specs.risks)
