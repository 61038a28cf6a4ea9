"""Kubernetes Events for findings, and the thread that writes them and the Node condition."""

import hashlib
import threading
import time
from collections.abc import Callable
from functools import partial
from typing import Any

import structlog

from corewarden.backoff import backoff
from corewarden.explain.phrases import utc
from corewarden.export.condition import ConditionWriter, Judge, Verdict
from corewarden.export.terminal import printable
from corewarden.kube.api import Api, ApiError
from corewarden.model.findings import Cause, Finding, Severity
from corewarden.model.report import Report
from corewarden.rules.declare import RULES
from corewarden.settings import Settings

log = structlog.get_logger()

EVENTS_PER_PASS = 10
_MAX_MESSAGE = 1024
_FIRST_WAIT, _FORBIDDEN_WAIT, _LONGEST_WAIT = 5.0, 60.0, 600.0


def event_reason(kind: str) -> str:
    return kind.title().replace("_", "")


def _is_news(finding: Finding) -> bool:
    """True if the finding deserves an Event.

    Rejections that have aged to `info` get no second Event, and the next wave gets a new one.
    """
    aged = finding.example and finding.severity is Severity.INFO
    ordinary = finding.cause == Cause.POLICY_NONE or (finding.usual and not finding.pod)
    return not (aged or ordinary)  # A healthy node gets no Event.


def _message(summary: str, finding: Finding) -> str:
    """An Event's text. A command that does not fit is left out, because half of one could do harm."""
    message = printable(f"{summary} {finding.full_remedy}")
    if len(message.encode()) > _MAX_MESSAGE:
        message = printable(f"{summary} {finding.remedy}")
    return message.encode()[:_MAX_MESSAGE].decode(errors="ignore")


class EventWriter:
    def __init__(self, api: Api, node_name: str) -> None:
        self._api, self._node_name = api, node_name
        self._sent: set[tuple[tuple[str, str, str, str], Severity]] = set()

    def write(self, report: Report) -> bool:
        """Create an Event for each open finding that has none; False if none was due. Raises ApiError."""
        confirmed = *report.audit.findings, *report.notices
        seen = {f.key for f in (*confirmed, *report.unconfirmed.findings) if _is_news(f)}
        # A finding that cannot be judged just now has not closed.
        unjudged = RULES.keys() - report.audit.judged
        self._sent = {(key, severity) for key, severity in self._sent if key in seen or key[0] in unjudged}
        fresh = [f for f in confirmed if _is_news(f) and (f.key, f.severity) not in self._sent]
        # Without the pod list, a finding about a pod would land on the Node.
        ready = [f for f in fresh if report.node_state.pods is not None or not f.pod_uid]
        for finding in ready[:EVENTS_PER_PASS]:
            self._create(self._event(finding, report))
            self._sent.add((finding.key, finding.severity))
        return bool(ready)

    def _create(self, event: dict[str, Any]) -> None:
        try:
            self._api.request(
                "POST", f"/api/v1/namespaces/{event['metadata']['namespace']}/events", body=event
            )
        except ApiError as error:
            closing = error.status == 403 and "being terminated" in str(error)
            # This Event will never be taken, but the next may.
            if closing or error.status in (400, 404, 422):
                log.warning("event_dropped", name=event["metadata"]["name"], error=str(error))
            elif error.status != 409:  # On a conflict the Event is there already, from before a restart.
                raise

    def _event(self, finding: Finding, report: Report) -> dict[str, Any]:
        record = (report.node_state.pods or {}).get(finding.pod_uid)
        summary = finding.summary
        if finding.workload and finding.workload_uid:
            workload = finding.workload
            about = {"kind": workload.kind, "namespace": finding.namespace, "name": workload.name}
            about |= {"uid": finding.workload_uid, "apiVersion": f"{workload.group}/v1".lstrip("/")}
        elif pod := finding.example or (record.spec if record and record.in_api else None):
            about = {"kind": "Pod", "namespace": pod.namespace, "name": pod.name, "uid": pod.api_uid}
        else:
            # kubelet gives the Node's name as its UID, and `kubectl describe node` looks for that.
            about = {"kind": "Node", "name": self._node_name, "uid": self._node_name}
            if finding.pod:
                name = f"{finding.namespace}/{finding.pod}".lstrip("/")
                summary = f"Pod {name}: {summary}"
        # The same finding always gets the same name, so the apiserver refuses a second Event for it.
        identity = "\0".join((self._node_name, about["uid"], *finding.key, finding.severity))
        digest = hashlib.sha256(identity.encode(errors="replace")).hexdigest()[:16]
        now = utc(time.time())
        return {
            "apiVersion": "v1",
            "kind": "Event",
            "metadata": {
                "name": f"{about['name'][:200].rstrip('.-')}.{digest}",
                "namespace": about.get("namespace", "default"),
            },
            "involvedObject": {"apiVersion": "v1", **about},
            "type": "Normal" if finding.severity is Severity.INFO else "Warning",
            "reason": event_reason(finding.kind),
            "message": _message(summary, finding),
            "source": {"component": "corewarden", "host": self._node_name},
            "reportingComponent": "corewarden",
            "reportingInstance": self._node_name,
            "firstTimestamp": now,
            "lastTimestamp": now,
            "count": 1,
        }


class Retrier:
    """Keeps one kind of write from hammering the apiserver, or the log, while it fails."""

    def __init__(self, what: str, needs: str, clock: Callable[[], float]) -> None:
        self._what, self._needs, self._clock = what, needs, clock
        self._failures, self._until = 0, 0.0
        self._status: int | None = None

    def attempt(self, write: Callable[[], bool]) -> None:
        if self._clock() < self._until:
            return
        try:
            if write():
                self._failures, self._status = 0, None
        except ApiError as error:
            forbidden = error.status == 403
            if error.status != self._status:
                hint = {"hint": f"allow {self._needs}, or set --{self._what} false"} if forbidden else {}
                log.warning("notification_failed", what=self._what, error=str(error), **hint)
            self._failures, self._status = self._failures + 1, error.status
            first = _FORBIDDEN_WAIT if forbidden else _FIRST_WAIT
            self._until = self._clock() + backoff(self._failures, first, _LONGEST_WAIT)


class Notifier:
    """Holds only the newest Report: whatever is still open is in it, so there is no backlog to grow."""

    def __init__(self, api: Api, settings: Settings, clock: Callable[[], float]) -> None:
        self._settings = settings
        self._judge = Judge(settings)
        self._events = EventWriter(api, settings.node_name)
        self._condition = ConditionWriter(api, settings.node_name)
        self._event_backoff = Retrier("events", "create on events", clock)
        self._condition_backoff = Retrier("node-condition", "patch on nodes/status", clock)
        self._changed = threading.Condition()
        self._next: tuple[Report, Verdict | None] | None = None
        self._closed = False
        self._thread = threading.Thread(target=self._work, name="notifier", daemon=True)

    def start(self) -> None:
        if (self._settings.events or self._settings.node_condition) and not self._settings.dry_run:
            self._thread.start()

    def publish(self, report: Report) -> None:
        with self._changed:
            self._next = report, self._judge.verdict(report)
            self._changed.notify()

    def close(self) -> None:
        """Gives the last Report a moment to be written. A hung apiserver does not hold up the exit."""
        with self._changed:
            self._closed = True
            self._changed.notify()
        if self._thread.is_alive():
            self._thread.join(timeout=1)

    def _work(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._next or self._closed)
                job, self._next = self._next, None
            if job is None:
                return
            try:
                self._deliver(*job)
            except Exception:  # The thread must outlive an answer that nobody foresaw.
                log.exception("notification_crashed")

    def _deliver(self, report: Report, verdict: Verdict | None) -> None:
        if self._settings.events:
            self._event_backoff.attempt(partial(self._events.write, report))
        if self._settings.node_condition and verdict:
            node_uid = node.uid if (node := report.node_state.node) else ""
            self._condition_backoff.attempt(partial(self._condition.write, verdict, node_uid))
