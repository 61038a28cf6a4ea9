"""Structured logs on standard error, with one line for each difference between two Reports."""

import io
import logging
import os
import sys
import threading
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, redirect_stderr, suppress

import structlog

from corewarden.model.cpuset import EMPTY
from corewarden.model.findings import Finding, Severity
from corewarden.model.neighbours import Pinned
from corewarden.model.report import Report

log = structlog.get_logger()

BACKLOG = 1 << 20  # This many bytes may wait for a slow reader.
LAST_WAIT = 2.0  # An agent that stops waits this long for the backlog to be read.


class _Logger(structlog.WriteLogger):
    """A logger that ignores a failed write, as on a full disk, so that the command goes on."""

    def msg(self, message: str) -> None:
        with suppress(OSError):
            super().msg(message)

    debug = info = warning = error = critical = exception = msg


class LossyLog(io.TextIOBase):
    """A stream that never waits for its reader. A thread does the writing, and what cannot wait is lost."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._changed = threading.Condition()
        self._backlog: deque[bytes] = deque()  # Its first item is being written.
        self._size = 0
        self.dropped = 0  # It counts lines.
        threading.Thread(target=self._drain, name="log", daemon=True).start()

    def write(self, text: str) -> int:
        data = text.encode(errors="backslashreplace")
        with self._changed:
            if self._size + len(data) > BACKLOG:
                self.dropped += data.count(b"\n")
            else:
                self._backlog.append(data)
                self._size += len(data)
                self._changed.notify_all()
        return len(text)

    def wait_until_written(self, timeout: float) -> bool:
        with self._changed:
            return self._changed.wait_for(lambda: not self._backlog, timeout)

    def _drain(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._backlog)
                left = self._backlog[0]
            # This bypasses sys.stderr, because Python cannot exit while a thread holds that stream's lock.
            with suppress(OSError):
                while left:
                    left = left[os.write(self._descriptor, left) :]
            with self._changed:
                self.dropped += left.count(b"\n")
                self._size -= len(self._backlog.popleft())
                self._changed.notify_all()


@contextmanager
def never_blocking() -> Iterator[None]:
    """Send standard error through a LossyLog, so that the agent's pinning never waits on the log."""
    stream = LossyLog(2)
    try:
        with redirect_stderr(stream):
            yield
    finally:
        stream.wait_until_written(LAST_WAIT)


def dropped_lines() -> int:
    stream: object = sys.stderr
    return stream.dropped if isinstance(stream, LossyLog) else 0


def configure(level: str, style: str) -> None:
    render: list[structlog.typing.Processor]
    if style == "json":
        render = [structlog.processors.format_exc_info, structlog.processors.JSONRenderer()]
    else:
        # Values are quoted, so that a name from the cluster cannot drive the terminal.
        render = [structlog.dev.ConsoleRenderer(colors=sys.stderr.isatty(), repr_native_str=True)]
    structlog.configure(
        processors=[structlog.processors.add_log_level, structlog.processors.TimeStamper(fmt="iso"), *render],
        wrapper_class=structlog.make_filtering_bound_logger(logging.getLevelNamesMapping()[level.upper()]),
        logger_factory=lambda *_: _Logger(sys.stderr),
    )
    # The libraries' own lines are not JSON, and what they say comes back as an error anyway.
    logging.getLogger().addHandler(logging.NullHandler())


class ChangeLog:
    def __init__(self) -> None:
        self._sources: dict[str, bool] = {}
        self._failed: set[str] = set()
        self._open: dict[object, Finding] = {}
        self._holders: tuple[Pinned, ...] = ()

    def note(self, report: Report) -> None:
        # Manage mode logs its own assignments, at the moment that it makes them.
        if report.node_state.pinner.assigns_once:
            self._note_holders(report.audit.containers)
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
                current[key] = finding  # A finding that cannot be judged now has not closed.
        self._open = current

    def _note_holders(self, holders: tuple[Pinned, ...] | None) -> None:
        if holders is not None and holders != self._holders:
            log_cpu_changes(self._holders, holders)
            self._holders = holders


def log_cpu_changes(before: Iterable[Pinned], after: Iterable[Pinned]) -> None:
    """One line for each container that has lost exclusive CPUs, then one for each that has gained some."""
    old, new = ({(each.pod_uid, each.container): each for each in side} for side in (before, after))
    for event, own, other in ("cpus_released", old, new), ("cpus_assigned", new, old):
        for key, held in own.items():
            if cpus := held.cpus - (other[key].cpus if key in other else EMPTY):
                pod = {"namespace": held.namespace, "pod": held.pod, "pod_uid": held.pod_uid}
                log.info(event, **pod, container=held.container, cpus=str(cpus))


def _fields(finding: Finding) -> dict[str, str]:
    names = "kind", "severity", "namespace", "pod", "workload", "container", "cpus"
    return {name: str(value) for name in names if (value := getattr(finding, name))}
