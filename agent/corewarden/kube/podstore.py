"""Holds the pods that lists and watch events have reported. A list and a watch can run at once."""

from dataclasses import dataclass, field

import structlog

from corewarden.formats.podjson import parse_pod
from corewarden.kube.api import Json
from corewarden.model.errors import InputError
from corewarden.model.pods import Pod

log = structlog.get_logger()


@dataclass(frozen=True, slots=True)
class Parsed:
    pod: Pod
    unread: str | None = None  # It says why the spec could not be read, if the pod may have exclusive CPUs.


def parse(item: Json) -> Parsed:
    try:
        return Parsed(parse_pod(item))
    except InputError as error:
        # One odd pod must neither blind the agent nor look deleted.
        log.warning("pod_not_understood", error=str(error))
        status = item.get("status") or {}
        pod = parse_pod({"metadata": item["metadata"], "status": {"phase": status.get("phase")}})
        harmless = pod.finished or status.get("qosClass") in ("Burstable", "BestEffort")
        return Parsed(pod, None if harmless else f"the apiserver's answer was not understood: {error}")


@dataclass(slots=True)
class Pods:
    """Pods by the API object's UID, because two mirror pods can share a config hash."""

    current: dict[str, Pod] = field(default_factory=dict)
    # These are kept apart, since there can be thousands.
    terminal: dict[str, Pod] = field(default_factory=dict)
    unread: dict[str, str] = field(default_factory=dict)

    def get(self, uid: str) -> Pod | None:
        return self.current.get(uid) or self.terminal.get(uid)

    def put(self, uid: str, parsed: Parsed | None) -> None:
        """Stores the pod, or deletes it if `parsed` is None."""
        for each in self.current, self.terminal, self.unread:
            each.pop(uid, None)
        if parsed:
            (self.terminal if parsed.pod.terminal else self.current)[uid] = parsed.pod
            if parsed.unread:
                self.unread[uid] = parsed.unread


class PodStore:
    """Merges lists and watch events. It is not thread-safe.

    It relies on the resourceVersions of one resource comparing as numbers.
    """

    def __init__(self) -> None:
        self.pods = Pods()
        self._listed = 0  # This is the resourceVersion of the last list.
        # While a list is being read, this collects the events that arrive.
        self._meanwhile: dict[str, tuple[int, Parsed | None]] | None = None

    @property
    def listing(self) -> bool:
        return self._meanwhile is not None

    def apply(self, version: int, parsed: Parsed, *, deleted: bool) -> bool:
        """Takes in a watch event. Returns False if it changed nothing."""
        uid, new = parsed.pod.api_uid, None if deleted else parsed
        if self._meanwhile is not None:
            self._meanwhile[uid] = version, new
        old = self.pods.get(uid)
        if deleted:
            changed = old is not None
        else:
            differs = (old, self.pods.unread.get(uid)) != (parsed.pod, parsed.unread)
            changed = differs and version > self._listed
        if changed:
            self.pods.put(uid, new)
        return changed

    def begin_list(self) -> None:
        self._meanwhile = {}

    def abandon_list(self) -> None:
        self._meanwhile = None

    def finish_list(self, version: int, listed: Pods) -> int:
        """Replaces the pods with the list's, plus any newer events. Returns the resourceVersion reached."""
        newer = {uid: event for uid, event in (self._meanwhile or {}).items() if event[0] > version}
        for uid, (_, parsed) in newer.items():
            listed.put(uid, parsed)
        self.pods, self._listed, self._meanwhile = listed, version, None
        return max((at for at, _ in newer.values()), default=version)
