"""The Node condition `ExclusiveCPUsLeaked`."""

import time
from dataclasses import dataclass

from corewarden.explain.phrases import utc
from corewarden.export.terminal import printable
from corewarden.kube.api import Api
from corewarden.kube.node import conditions, node_path
from corewarden.model.errors import first_of
from corewarden.model.findings import Audit
from corewarden.model.report import Report
from corewarden.settings import Settings

TYPE = "ExclusiveCPUsLeaked"
BLIND_SECONDS = 120.0  # This is long enough for kubelet or the runtime to restart.
_NAMED_PODS = 5


@dataclass(frozen=True, slots=True)
class Verdict:
    status: str
    reason: str
    message: str


_CLEAN = Verdict("False", "NoLeakedCPUs", "No exclusive CPU is leaked.")
_BLIND = Verdict("Unknown", "SourceDown", "corewarden cannot tell: see corewarden_source_up, or its log.")


class Judge:
    """Turns each Report into what the condition should say, or None to leave it as it is."""

    def __init__(self, settings: Settings) -> None:
        # A static pod takes one grace period to be over, and its leak another to be confirmed.
        self._warm_up = 2 * (settings.grace + settings.interval)
        self._blind: bool | None = None
        self._since = 0.0
        self._warm = False

    def verdict(self, report: Report) -> Verdict | None:
        now, blind = report.node_state.now, report.audit.leaks is None
        if blind != self._blind:
            self._blind = blind
            self._since = now
            self._warm = False
        if blind:
            return _BLIND if now - self._since >= BLIND_SECONDS else None
        # During the warm-up "no leak" may only mean "not confirmed yet", and a standing True would flap.
        if report.audit.leaks or now - self._since >= self._warm_up:
            self._warm = True
        if report.audit.leaks:
            return _leaking(report.audit)
        return _CLEAN if self._warm else None


def _leaking(audit: Audit) -> Verdict:
    pods = sorted({f"{leak.namespace}/{leak.pod}".lstrip("/") for leak in audit.leaks or () if leak.pod})
    holders = f" Held by {printable(first_of(pods, _NAMED_PODS))}." if pods else ""
    return Verdict("True", "CPUsLeaked", f"Leaked exclusive CPUs: {audit.leaked_cpus}.{holders}")


class ConditionWriter:
    def __init__(self, api: Api, node_name: str) -> None:
        self._api, self._path = api, node_path(node_name)
        self._settled: tuple[Verdict, str] | None = None

    def write(self, verdict: Verdict, node_uid: str) -> bool:
        """Bring the condition up to date. Return False if nothing was due, or raise ApiError."""
        # A Node that was registered again has a new UID, and has lost the condition.
        if self._settled == (verdict, node_uid):
            return False
        self._settled = None  # A patch that times out may still have landed.
        old = conditions(self._api.request("GET", self._path)).get(TYPE, {})
        new = {"type": TYPE, "status": verdict.status, "reason": verdict.reason, "message": verdict.message}
        # A node that has never leaked gets no condition: auditing it writes nothing.
        if (old or verdict.status == "True") and any(old.get(key) != value for key, value in new.items()):
            now = utc(time.time())
            since = old.get("lastTransitionTime") if old.get("status") == verdict.status else None
            new |= {"lastHeartbeatTime": now, "lastTransitionTime": since or now}
            self._api.request(
                "PATCH",
                f"{self._path}/status",
                body={"status": {"conditions": [new]}},
                # It merges by type, so kubelet's conditions stay.
                content_type="application/strategic-merge-patch+json",
            )
        self._settled = verdict, node_uid
        return True
