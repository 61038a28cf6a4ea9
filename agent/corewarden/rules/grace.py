"""Holds back what has not yet lasted the grace period and been seen on two reads."""

from collections.abc import Container, Hashable, Iterable, Iterator
from dataclasses import replace

from corewarden.explain.phrases import cpu_list
from corewarden.model.cpuset import CpuSet
from corewarden.model.findings import Audit, Finding, Leak, Unaccounted, by_severity
from corewarden.rules.declare import RULES
from corewarden.rules.stale_memory_assignment import outlived_admission, stale_memory_assignment


class Grace:
    """Timers come in groups, and a group is replaced whole by each read that could judge it.

    While its source is down a group is left as it is, so it neither grows nor forgets.
    """

    def __init__(self, seconds: float, *, hurried: bool = False) -> None:
        self._seconds = seconds
        self._hurried = hurried
        self._since: dict[str, dict[Hashable, float]] = {}
        self._last_admission = float("-inf")

    def confirm(self, audit: Audit, now: float) -> Audit:
        if audit.last_admission is not None:
            self._last_admission = max(self._last_admission, audit.last_admission)
        findings: list[Finding] = []
        for kind in audit.judged:
            if found := [each for each in audit.findings if each.kind == kind]:
                findings += self._findings(kind, found, now)
            else:
                self._since.pop(kind, None)
        leaks = None if audit.leaks is None else tuple(self._leaks(audit.leaks, now))
        excess = None if audit.unaccounted is None else tuple(self._unaccounted(audit.unaccounted, now))
        if (orphans := audit.orphans) is not None:
            ripe = self._ripe("orphans", orphans, now)
            orphans = {uid: state for uid, state in orphans.items() if uid in ripe}
        return replace(
            audit, findings=by_severity(findings), leaks=leaks, unaccounted=excess, orphans=orphans
        )

    def _ripe(
        self, group: str, seen: Iterable[Hashable], now: float, at_once: Container[Hashable] = ()
    ) -> set[Hashable]:
        """The items that an earlier read showed too, and that have lasted long enough or need not last."""
        before = self._since.get(group, {})
        self._since[group] = timers = {item: before.get(item, now) for item in seen}
        return {
            item
            for item, since in timers.items()
            if item in before and (now - since >= self._seconds or item in at_once)
        }

    def _findings(self, kind: str, found: list[Finding], now: float) -> Iterator[Finding]:
        at_once = {(f.key, symptom) for f in found if self._hurried and f.usual for symptom in f.symptoms}
        ripe = self._ripe(kind, ((f.key, symptom) for f in found for symptom in f.symptoms), now, at_once)
        for each in found:
            if not any((each.key, symptom) in ripe for symptom in each.symptoms):
                continue
            if RULES[kind].per_cpu:
                yield _narrowed(each, CpuSet(cpu for cpu in each.cpus if (each.key, cpu) in ripe))
            elif kind == stale_memory_assignment.__name__ and self._admitted_after(each):
                yield outlived_admission(each)
            else:
                yield each

    def _admitted_after(self, stale: Finding) -> bool:
        # Within the grace period kubelet may still count the pod as active, and rightly keep its entry.
        return self._last_admission > self._since[stale.kind][stale.key, None] + self._seconds

    def _leaks(self, leaks: tuple[Leak, ...], now: float) -> Iterator[Leak]:
        ripe = self._ripe("leaks", ((k.reason, k.pod_uid, cpu) for k in leaks for cpu in k.cpus), now)
        for leak in leaks:
            if cpus := CpuSet(cpu for cpu in leak.cpus if (leak.reason, leak.pod_uid, cpu) in ripe):
                yield replace(leak, cpus=cpus)

    def _unaccounted(self, pods: tuple[Unaccounted, ...], now: float) -> Iterator[Unaccounted]:
        """The count that a pod has not dipped below: it jumps for a moment whenever the pod ends."""
        ripe = self._ripe("unaccounted", ((pod.pod_uid, n) for pod in pods for n in range(pod.count)), now)
        for pod in pods:
            if count := sum((pod.pod_uid, n) in ripe for n in range(pod.count)):
                yield replace(pod, count=count)


def _narrowed(leak: Finding, cpus: CpuSet) -> Finding:
    if not cpus or cpus == leak.cpus:
        return leak
    return replace(leak, cpus=cpus, summary=leak.summary.replace(cpu_list(leak.cpus), cpu_list(cpus), 1))
