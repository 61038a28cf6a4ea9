"""One log line for each difference between two Reports."""

import structlog

from corewarden.model.findings import Finding, Severity
from corewarden.model.report import Report

log = structlog.get_logger()


class ChangeLog:
    def __init__(self) -> None:
        self._sources: dict[str, bool] = {}
        self._failed: set[str] = set()
        self._open: dict[object, Finding] = {}

    def note(self, report: Report) -> None:
        for source, down in report.node_state.health.items():
            if down and self._sources.get(source, True):
                log.warning("source_down", source=source, error=down.reason)
            elif not down and not self._sources.get(source):
                log.info("source_up", source=source)
            self._sources[source] = not down
        for kind in report.audit.failed.keys() - self._failed:
            log.error("rule_failed", kind=kind, traceback=report.audit.failed[kind])
        self._failed = set(report.audit.failed)
        current: dict[object, Finding] = {finding.key: finding for finding in report.audit.findings}
        for key, finding in current.items():
            if key not in self._open or self._open[key].severity is not finding.severity:
                emit = log.info if finding.severity is Severity.INFO else log.warning
                emit(
                    "finding_opened", **_fields(finding), summary=finding.summary, remedy=finding.full_remedy
                )
        for key, finding in self._open.items():
            if key in current:
                continue
            if finding.kind in report.audit.judged:
                log.info("finding_closed", **_fields(finding))
            else:
                current[key] = finding  # out of sight is not closed
        self._open = current


def _fields(finding: Finding) -> dict[str, str]:
    names = "kind", "severity", "namespace", "pod", "workload", "container", "cpus"
    return {name: str(value) for name in names if (value := getattr(finding, name))}
