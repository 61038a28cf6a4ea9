"""The Prometheus metrics. A scrape renders the last Report, so a series lasts only as long as its subject."""

import time
from collections import Counter as Tally
from collections.abc import Iterable, Iterator, Mapping

from prometheus_client import (
    CollectorRegistry,
    Counter,
    Gauge,
    Histogram,
    ProcessCollector,
    disable_created_metrics,
)
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from corewarden import __version__
from corewarden.export import logs
from corewarden.export.containers import container_families
from corewarden.model.findings import Audit, Reason
from corewarden.model.leftovers import OrphanState, Phase
from corewarden.model.report import Report
from corewarden.model.snapshot import Snapshot
from corewarden.rules.engine import RULES
from corewarden.rules.pools import pools

Series = Mapping[tuple[str, ...], float]

_PASS_BUCKETS = 0.01, 0.05, 0.25, 1, 5, 10
_TEARDOWN_BUCKETS = 1, 5, 15, 60, 300


class Metrics(Collector):
    def __init__(self, mode: str, repairs: Iterable[str] = ()) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.registry = registry = CollectorRegistry()
        self._report: Report | None = None
        self._finished_at = 0.0
        ProcessCollector(registry=registry)
        build = Gauge(
            "corewarden_build_info", "The agent's version and mode.", ["version", "mode"], registry=registry
        )
        build.labels(__version__, mode).set(1)
        self._writes = Counter(
            "corewarden_cpuset_writes", "Cpusets written.", ["via", "result"], registry=registry
        )
        self._repairs = Counter(
            "corewarden_repairs", "Repairs attempted.", ["repair", "result"], registry=registry
        )
        self._fallbacks = Counter(
            "corewarden_nri_fallbacks",
            "Containers that started before their exclusive CPUs could be decided.",
            ["reason"],
            registry=registry,
        )
        self._duration = Histogram(
            "corewarden_reconcile_duration_seconds",
            "The time that a pass takes.",
            buckets=_PASS_BUCKETS,
            registry=registry,
        )
        self._teardown = Histogram(
            "corewarden_pod_teardown_seconds",
            "The time that an ending pod spends in each phase.",
            ["phase"],
            buckets=_TEARDOWN_BUCKETS,
            registry=registry,
        )
        # A counter that appears at 1 shows no increase to Prometheus.
        for via in "nri", "cri", "cgroup":
            self._writes.labels(via, "ok")
        for via in "cri", "cgroup":
            self._writes.labels(via, "failed"), self._writes.labels(via, "mismatch")
        for reason in ("no_spec", "ledger", "not_ready") if mode == "manage" else ():
            self._fallbacks.labels(reason)
        for repair in repairs:
            self._repairs.labels(repair, "ok"), self._repairs.labels(repair, "failed")
        for phase in Phase:
            self._teardown.labels(phase)
        registry.register(self)

    def count_write(self, via: str, result: str, count: int = 1) -> None:
        self._writes.labels(via, result).inc(count)

    def count_repair(self, repair: str, result: str) -> None:
        self._repairs.labels(repair, result).inc()

    def count_nri_fallback(self, reason: str) -> None:
        self._fallbacks.labels(reason).inc()

    def time_teardown(self, phase: Phase, seconds: float) -> None:
        self._teardown.labels(phase).observe(seconds)

    def publish(self, report: Report, seconds: float) -> None:
        self._duration.observe(seconds)
        self._finished_at = time.time()
        self._report = report

    def collect(self) -> Iterator[Metric]:
        lost = "Log lines lost to a stalled reader or a full disk."
        yield CounterMetricFamily("corewarden_log_lines_dropped", lost, logs.dropped_lines())
        if report := self._report:
            finished: Series = {(): self._finished_at}
            families = (
                _gauge("last_reconcile_timestamp_seconds", "When the last pass ended.", "", finished),
                *_leaks(report.audit),
                *_findings(report.audit),
                *_node(report.snapshot, report.audit),
                *_agent(report),
                *container_families(report),
            )
            yield from (family for family in families if family.samples)


def _gauge(name: str, meaning: str, labels: str, series: Series) -> GaugeMetricFamily:
    family = GaugeMetricFamily(f"corewarden_{name}", meaning, labels=labels.split())
    for values, number in sorted(series.items()):
        family.add_metric([str(value) for value in values], number)
    return family


def _leaks(audit: Audit) -> Iterator[GaugeMetricFamily]:
    if audit.leaks is not None:
        total: Series = {
            (r,): sum(len(leak.cpus) for leak in audit.leaks if leak.reason is r) for r in Reason
        }
        # Summed, because a deleted pod and its successor can have one name.
        by_pod: Tally[tuple[str, ...]] = Tally()
        for leak in audit.leaks:
            if leak.pod_uid:
                by_pod[leak.namespace, leak.pod or leak.pod_uid, leak.reason] += len(leak.cpus)
        yield _gauge("leaked_exclusive_cpus", "Exclusive CPUs that no container can use.", "reason", total)
        yield _gauge(
            "pod_leaked_exclusive_cpus", "Leaked CPUs that a pod holds.", "namespace pod reason", by_pod
        )
    if audit.unaccounted is not None:
        excess: Tally[tuple[str, ...]] = Tally()
        for each in audit.unaccounted:
            excess[each.namespace, each.pod or each.pod_uid] += each.count
        meaning = "Exclusive CPUs that are held although the scheduler thinks them free."
        yield _gauge("unaccounted_exclusive_cpus", meaning, "", {(): audit.unaccounted_cpus})
        yield _gauge(
            "pod_unaccounted_exclusive_cpus",
            "CPUs that a pod holds beyond its need.",
            "namespace pod",
            excess,
        )


def _findings(audit: Audit) -> Iterator[GaugeMetricFamily]:
    counts: Tally[tuple[str, ...]] = Tally({(k, s): 0 for k in audit.judged for s in RULES[k].severities})
    counts.update((f.kind, f.severity) for f in audit.findings)
    by_pod: Tally[tuple[str, ...]] = Tally(
        (f.namespace, f.pod, f.kind, f.severity) for f in audit.findings if f.pod and not f.example
    )
    yield _gauge("rule_up", "0 while a rule fails.", "kind", {(k,): k not in audit.failed for k in RULES})
    yield _gauge("findings", "Open findings.", "kind severity", counts)
    yield _gauge("pod_findings", "Open findings that concern a pod.", "namespace pod kind severity", by_pod)
    refused: Tally[tuple[str, ...]] = Tally()
    for group in audit.rejected or ():
        refused[group.namespace, str(group.workload or "others"), group.reason] += group.count
    meaning = "Pods that kubelet rejected and the apiserver still lists."
    yield _gauge("rejected_pods", meaning, "namespace workload reason", refused)
    if audit.orphans is not None:
        states = Tally(audit.orphans.values())
        yield _gauge(
            "orphaned_pod_cgroups",
            "Pod cgroups without a pod.",
            "state",
            {(s,): states[s] for s in OrphanState},
        )


def _node(snapshot: Snapshot, audit: Audit) -> Iterator[GaugeMetricFamily]:
    if snapshot.topology and (by_pool := pools(snapshot, audit)):
        nodes = {node: cpus for node, cpus in snapshot.topology.numa_nodes.items() if cpus}
        sizes: Series = {
            (pool, str(n)): len(cpus & own) for pool, cpus in by_pool.items() for n, own in nodes.items()
        }
        yield _gauge("cpus", "Online CPUs by pool.", "pool numa_node", sizes)
    if snapshot.pods is not None:
        entries: Tally[tuple[str, ...]] = Tally()
        for manager, state in ("cpu", snapshot.kubelet_cpu), ("memory", snapshot.kubelet_memory):
            if state:
                entries.update({(manager, "live"): 0, (manager, "stale"): 0})
                for uid, containers in state.entries.items():
                    live = uid in snapshot.pods and snapshot.pods[uid].live
                    entries[manager, "live" if live else "stale"] += len(containers)
        if snapshot.kubelet_cpu and snapshot.kubelet_cpu.by_container_id:
            known = {c.id for record in snapshot.pods.values() for c in record.containers}
            entries.update(
                ("cpu", "live" if cid in known else "stale") for cid in snapshot.kubelet_cpu.by_container_id
            )
        yield _gauge(
            "kubelet_checkpoint_entries", "Containers in kubelet's checkpoints.", "manager state", entries
        )
    if (dying := snapshot.dying_cgroups) is not None:
        yield _gauge("dying_cgroups", "Removed cgroups that the kernel has not freed.", "", {(): dying})


def _agent(report: Report) -> Iterator[GaugeMetricFamily]:
    up: Series = {(source,): not down for source, down in report.snapshot.health.items()}
    yield _gauge("source_up", "Whether the last pass could read a source.", "source", up)
    parts: Series = {(part,): not why for part, why in report.snapshot.shield.parts.items()}
    yield _gauge("shield_up", "0 while a part of the shield cannot be applied or undone.", "part", parts)
    yield _gauge(
        "map_entries", "Entries in the agent's own maps.", "map", {(m,): n for m, n in report.maps.items()}
    )
    yield _gauge(
        "ended_pods",
        "Ended pods of which the node or the apiserver still shows something.",
        "",
        {(): report.ended_pods},
    )
    if runtime := report.snapshot.runtime:
        objects: Series = {("sandboxes",): len(runtime.sandboxes), ("containers",): len(runtime.containers)}
        yield _gauge("runtime_objects", "What the container runtime lists.", "kind", objects)
