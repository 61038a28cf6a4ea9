"""The Prometheus metrics. A scrape renders the last Report, so a series lasts only as long as its subject."""

import time
from collections.abc import Iterable, Iterator
from functools import partial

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
from corewarden.export.series import report_series
from corewarden.export.terminal import printable
from corewarden.model.leftovers import Phase
from corewarden.model.report import Report

_PASS_BUCKETS = 0.01, 0.05, 0.25, 1, 5, 10
_TEARDOWN_BUCKETS = 1, 5, 15, 60, 300


class Metrics(Collector):
    def __init__(self, mode: str, repairs: Iterable[str] = ()) -> None:
        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.registry = registry = CollectorRegistry()
        self._report: Report | None = None
        self._finished_at = 0.0
        ProcessCollector(registry=registry)
        gauge = partial(Gauge, namespace="corewarden", registry=registry)
        counter = partial(Counter, namespace="corewarden", registry=registry)
        histogram = partial(Histogram, namespace="corewarden", registry=registry)
        gauge("build_info", "The agent's version and mode.", ["version", "mode"]).labels(
            __version__, mode
        ).set(1)
        self._writes = counter("cpuset_writes", "Cpusets written.", ["via", "result"])
        self._repairs = counter("repairs", "Repairs attempted.", ["repair", "result"])
        late = "Containers that started before their exclusive CPUs could be decided."
        self._fallbacks = counter("nri_fallbacks", late, ["reason"])
        unpinned = "Exclusive containers that started on shared CPUs, as while no agent ran."
        self._unpinned_starts = counter("unpinned_starts", unpinned) if mode == "manage" else None
        taken = "The time that a pass takes."
        self._duration = histogram("reconcile_duration_seconds", taken, buckets=_PASS_BUCKETS)
        spent = "The time that an ending pod spends in each phase."
        self._teardown = histogram("pod_teardown_seconds", spent, ["phase"], buckets=_TEARDOWN_BUCKETS)
        # A counter that appears at 1 shows no increase to Prometheus.
        for via in "nri", "cri", "cgroup":
            self._writes.labels(via, "ok")
        for via in "cri", "cgroup":
            self._writes.labels(via, "failed")
            self._writes.labels(via, "mismatch")
        if mode == "manage":
            for reason in "no_spec", "ledger", "not_ready":
                self._fallbacks.labels(reason)
        for repair in repairs:
            self._repairs.labels(repair, "ok")
            self._repairs.labels(repair, "failed")
        for phase in Phase:
            self._teardown.labels(phase)
        registry.register(self)

    def count_write(self, via: str, result: str, count: int = 1) -> None:
        self._writes.labels(via, result).inc(count)

    def count_repair(self, repair: str, result: str) -> None:
        self._repairs.labels(repair, result).inc()

    def count_nri_fallback(self, reason: str) -> None:
        self._fallbacks.labels(reason).inc()

    def count_unpinned_start(self) -> None:
        if self._unpinned_starts:
            self._unpinned_starts.inc()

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
            for name, meaning, labels, series in report_series(report, self._finished_at):
                kind = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
                family = kind(f"corewarden_{name}", meaning, labels=labels.split())
                # Escaping can make two series one, and a scrape must not repeat a series.
                escaped = {_as_labels(values): number for values, number in series.items()}
                for values, number in sorted(escaped.items()):
                    family.add_metric(values, number)
                if family.samples:
                    yield family


def _as_labels(values: Iterable[object]) -> tuple[str, ...]:
    """Label values that stay text in an alert or a terminal, since an owner's name can hold anything."""
    return tuple(printable(str(value)) for value in values)
