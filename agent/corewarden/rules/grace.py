"""Holds back what has not yet lasted the grace period and been seen on two reads."""

from collections.abc import Container, Hashable, Iterable, Iterator
from dataclasses import replace

from corewarden.explain.phrases import with_cpus
from corewarden.model.cpuset import CpuSet
from corewarden.model.findings import Audit, Finding, Leak, Unaccounted, by_severity
from corewarden.model.rejections import Rejected
from corewarden.rules.declare import RULES
from corewarden.rules.stale_memory_assignment import outlived_admission, stale_memory_assignment


class Grace:
    """Times each thing that an audit shows, and passes on those that have lasted.

    The timers come in groups, and each read that could judge a group replaces it whole. While its source is
    down a group is left as it is, so it neither grows nor forgets. With `hurried`, what is usual on a healthy
    node needs only the two reads.
    """

    def __init__(self, seconds: float, *, hurried: bool = False) -> None:
        self._seconds = seconds
        self._hurried = hurried
        self._since: dict[str, dict[Hashable, float]] = {}
        self._last_admission = float("-inf")
        self._rejected: set[str] | None = None  # The UID of each rejected workload's newest pod.

    def confirm(self, audit: Audit, now: float) -> Audit:
        findings: list[Finding] = []
        for kind in audit.judged:
            if found := [each for each in audit.findings if each.kind == kind]:
                findings += self._findings(kind, found, now)
            else:
                self._since.pop(kind, None)
        confirmed = replace(audit, findings=by_severity(findings))
        if audit.leaks is not None:
            confirmed = replace(confirmed, leaks=tuple(self._leaks(audit.leaks, now)))
        if audit.unaccounted is not None:
            harmless = self._awaiting_admission(audit.freed_at_admission or (), now)
            lasting = self._unaccounted(audit.unaccounted, now)
            confirmed = replace(confirmed, unaccounted=tuple(u for u in lasting if u.pod_uid not in harmless))
        if audit.orphans is not None:
            lasted = self._lasted("orphans", audit.orphans, now)
            confirmed = replace(
                confirmed, orphans={uid: audit.orphans[uid] for uid in audit.orphans if uid in lasted}
            )
        # A checkpoint is read before the pods, so only the next read shows what an admission has left in it.
        self._note_admissions(audit, now)
        return confirmed

    def _lasted(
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
        lasted = self._lasted(kind, ((f.key, symptom) for f in found for symptom in f.symptoms), now, at_once)
        for each in found:
            if not any((each.key, symptom) in lasted for symptom in each.symptoms):
                continue
            if RULES[kind].per_cpu:
                yield with_cpus(each, CpuSet(cpu for cpu in each.cpus if (each.key, cpu) in lasted))
            elif kind == stale_memory_assignment.__name__ and self._admitted_after(kind, (each.key, None)):
                yield outlived_admission(each)
            else:
                yield each

    def _leaks(self, leaks: tuple[Leak, ...], now: float) -> Iterator[Leak]:
        seen = ((leak.reason, leak.pod_uid, cpu) for leak in leaks for cpu in leak.cpus)
        lasted = self._lasted("leaks", seen, now)
        for leak in leaks:
            if cpus := CpuSet(cpu for cpu in leak.cpus if (leak.reason, leak.pod_uid, cpu) in lasted):
                yield replace(leak, cpus=cpus)

    def _unaccounted(self, pods: tuple[Unaccounted, ...], now: float) -> Iterator[Unaccounted]:
        """Each pod with the count that it has not dipped below, since that jumps whenever a pod ends."""
        seen = ((pod.pod_uid, n) for pod in pods for n in range(pod.count))
        lasted = self._lasted("unaccounted", seen, now)
        for pod in pods:
            if counted := [n for n in range(pod.count) if (pod.pod_uid, n) in lasted]:
                yield replace(pod, count=len(counted))

    def _awaiting_admission(self, ended: Iterable[str], now: float) -> set[Hashable]:
        """Those of the ended pods whose entries have not yet outlived an admission."""
        self._lasted("ended", ended, now)
        return {uid for uid in self._since["ended"] if not self._admitted_after("ended", uid)}

    def _admitted_after(self, group: str, stale: Hashable) -> bool:
        # Within the grace period kubelet may still count the pod as active, and rightly keep its entry.
        return self._last_admission > self._since[group][stale] + self._seconds

    def _note_admissions(self, audit: Audit, now: float) -> None:
        """A rejection counts too, since kubelet frees ended pods' entries before it decides."""
        if audit.last_admission is not None:
            self._last_admission = max(self._last_admission, audit.last_admission)
        if audit.rejected is not None:
            rejected = {group.newest.uid for group in audit.rejected if _reached_cpu_manager(group)}
            if self._rejected is not None and rejected - self._rejected:
                self._last_admission = now
            self._rejected = rejected


def _reached_cpu_manager(group: Rejected) -> bool:
    """False for pods with devices, which the device manager may have refused before the others were asked."""
    return not any(container.devices for container in group.newest.containers)
