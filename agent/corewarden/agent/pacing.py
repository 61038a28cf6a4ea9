"""When the next pass is due. Passes follow what runs on the node, not what the apiserver lists."""

import time
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue

from corewarden.model.pods import Pod
from corewarden.model.records import PodRecord

PASS_GAP = 0.05  # lets a burst of changes share one pass
BURST, REFILL = 10, 10.0  # what can wait gets this many passes at once, and then one in so many seconds


def is_urgent(pod: Pod, record: PodRecord | None) -> bool:
    """Whether a change to a pod concerns anything that runs. Others can come many a second."""
    if record and (record.sandboxes or record.containers or record.unconfirmed):
        return True
    return not pod.finished and any(container.container_id for container in pod.containers)


class Pacer:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._bell: SimpleQueue[None] = SimpleQueue()  # unlike an Event, safe in a signal handler
        self._urgent = self._nudged = False
        self._tokens, self._counted = float(BURST), clock()

    @property
    def flooded(self) -> bool:
        """Whether changes that can wait have used up their passes."""
        return self._tokens < 1

    def wake(self) -> None:
        """Ask for a pass now."""
        if not self._urgent:
            self._urgent = True
            self._bell.put(None)

    def nudge(self) -> None:
        """Ask for a pass that can wait."""
        if not self._nudged:
            self._nudged = True
            self._bell.put(None)

    def wait(self, deadline: float, look: Callable[[], object], every: float) -> None:
        """Until a pass is due, which then stands for all that was asked. `look` may wake or nudge."""
        while not self._due() and (left := deadline - self._clock()) > 0:
            with suppress(Empty):
                self._bell.get(timeout=min(left, every))
            look()
        with suppress(Empty):
            while True:
                self._bell.get_nowait()
        self._urgent = self._nudged = False

    def _due(self) -> bool:
        now = self._clock()
        # What is urgent earns a token, so that a node which really is busy hears of its new pods at once.
        earned = (now - self._counted) / REFILL + self._urgent
        self._tokens, self._counted = min(BURST, self._tokens + earned), now
        if self._nudged and not self._urgent and self._tokens >= 1:
            self._tokens -= 1
            return True
        return self._urgent
