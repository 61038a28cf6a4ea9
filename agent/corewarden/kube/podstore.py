"""The pods that lists and watch events have told of. A list and a watch can be under way together."""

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
    unread: str | None = None  # why its spec is unknown, if it may have exclusive CPUs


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
    """By the API object's UID: two mirror pods can share a config hash."""

    current: dict[str, Pod] = field(default_factory=dict)
    terminal: dict[str, Pod] = field(default_factory=dict)  # apart, since there can be thousands
    unread: dict[str, str] = field(default_factory=dict)

    def get(self, uid: str) -> Pod | None:
        return self.current.get(uid) or self.terminal.get(uid)

    def put(self, uid: str, parsed: Parsed | None) -> None:
        """None deletes it."""
        for each in self.current, self.terminal, self.unread:
            each.pop(uid, None)
        if parsed:
            (self.terminal if parsed.pod.terminal else self.current)[uid] = parsed.pod
            if parsed.unread:
                self.unread[uid] = parsed.unread


class PodStore:
    """Not for several threads at once. The resourceVersions of one resource compare as numbers."""

    def __init__(self) -> None:
        self.pods = Pods()
        self._listed = 0  # the version of the last list
        self._meanwhile: dict[str, tuple[int, Parsed | None]] | None = None  # events, during a list

    @property
    def listing(self) -> bool:
        return self._meanwhile is not None

    def apply(self, version: int, parsed: Parsed, *, deleted: bool) -> bool:
        """Take in a watch event. False if it changed nothing."""
        uid, new = parsed.pod.api_uid, None if deleted else parsed
        if self._meanwhile is not None:
            self._meanwhile[uid] = version, new
        old = self.pods.get(uid)
        differs = (old, self.pods.unread.get(uid)) != (parsed.pod, parsed.unread)
        if changed := old is not None if deleted else differs and version > self._listed:
            self.pods.put(uid, new)
        return changed

    def begin_list(self) -> None:
        self._meanwhile = {}

    def abandon_list(self) -> None:
        self._meanwhile = None

    def finish_list(self, version: int, listed: Pods) -> int:
        """The list replaces all but what the watch has told since. Gives the version that this amounts to."""
        newer = {uid: event for uid, event in (self._meanwhile or {}).items() if event[0] > version}
        for uid, (_, parsed) in newer.items():
            listed.put(uid, parsed)
        self.pods, self._listed, self._meanwhile = listed, version, None
        return max((at for at, _ in newer.values()), default=version)
