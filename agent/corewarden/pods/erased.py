"""The rejections of StatefulSets' pods, which their controller deletes as soon as they have failed."""

import threading
from collections.abc import Callable

from corewarden.model.pods import Pod
from corewarden.model.rejections import MAX_GROUPS, Rejected

KEPT_FOR = 300.0  # A StatefulSet counts as rejected for this many seconds after its last pod was.


class ErasedRejections:
    """The pod watch calls `saw`, and a pass calls `current`."""

    def __init__(self, clock: Callable[[], float]) -> None:
        self._clock = clock
        self._lock = threading.Lock()
        self._groups: dict[str, tuple[float, Rejected]] = {}  # By the StatefulSet's UID, the oldest first.

    def saw(self, pod: Pod) -> None:
        if pod.controller is None or pod.controller.kind != "StatefulSet":
            return
        key = pod.controller.uid
        with self._lock:
            _, known = self._groups.get(key, (0, None))
            if pod.rejection and not (known and known.newest.uid == pod.uid):
                count = known.count + 1 if known else 1
                group = Rejected(pod.namespace, pod.workload, pod.rejection.reason, count, pod)
                self._groups.pop(key, None)
                self._groups[key] = self._clock(), group
                if len(self._groups) > MAX_GROUPS:
                    del self._groups[next(iter(self._groups))]
            elif known and known.newest.name == pod.name and pod.phase == "Running":
                del self._groups[key]

    def current(self) -> tuple[Rejected, ...]:
        with self._lock:
            oldest = self._clock() - KEPT_FOR
            self._groups = {key: each for key, each in self._groups.items() if each[0] > oldest}
            return tuple(group for _, group in self._groups.values())
