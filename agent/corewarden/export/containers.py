"""The series of each exclusive container, and of who else may run on its CPUs."""

from collections.abc import Iterator

from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

from corewarden.model.report import Report
from corewarden.rules.phrases import identity
from corewarden.rules.pinned import running_pinned

_LABELS = ["namespace", "pod", "container"]


def container_families(report: Report) -> Iterator[Metric]:
    audit, snapshot = report.audit, report.snapshot
    cpus = GaugeMetricFamily(
        "corewarden_container_exclusive_cpus",
        "CPUs that a container has to itself.",
        labels=[*_LABELS, "cpus"],
    )
    for each in audit.containers or ():
        cpus.add_metric([each.namespace, each.pod, each.container, str(each.cpus)], len(each.cpus))
    exposed = GaugeMetricFamily(
        "corewarden_exposed_exclusive_cpus", "Exclusive CPUs that others may run on.", labels=["to"]
    )
    for kind, reached in (audit.exposed or {}).items():
        exposed.add_metric([str(kind)], len(reached))
    waited = CounterMetricFamily(
        "corewarden_container_cpu_wait_seconds", "CPU time that it lost to others.", labels=_LABELS
    )
    throttled = CounterMetricFamily(
        "corewarden_container_cpu_throttled_seconds", "CPU time that its quota withheld.", labels=_LABELS
    )
    pods, harm = snapshot.pods or {}, snapshot.harm or {}
    # A series must not repeat, and a pod that was deleted by force can share its name with its successor.
    named = {
        (*identity(pods[c.pod_uid])[1:], c.name): harm[c.id]
        for c, _ in running_pinned(snapshot)
        if c.id in harm
    }
    for labels, own in sorted(named.items()):
        for family, seconds in (waited, own.waited), (throttled, own.throttled):
            if seconds is not None:
                family.add_metric(labels, seconds)
    yield from (cpus, exposed, waited, throttled)
