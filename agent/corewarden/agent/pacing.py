"""Decides when the next pass is due.

Passes follow what runs on the node, not what the apiserver lists.
"""

import time
from collections.abc import Callable
from contextlib import suppress
from queue import Empty, SimpleQueue

from corewarden.model.pods import Pod
from corewarden.model.records import PodRecord

PASS_GAP = 0.05  # The gap lets a burst of changes share one pass.
# Minor changes are rate-limited: a burst of BURST passes, then one every REFILL seconds.
BURST, REFILL = 10, 10.0


def is_urgent(pod: Pod, record: PodRecord | None) -> bool:
    """True if a change to this pod concerns anything that runs. Other changes can come many a second."""
    if record and (record.sandboxes or record.containers or record.unconfirmed):
        return True
    return not pod.finished and any(container.container_id for container in pod.containers)


class Pacer:
    def __init__(self, clock: Callable[[], float] = time.monotonic) -> None:
        self._clock = clock
        self._bell: SimpleQueue[None] = SimpleQueue()  # Unlike an Event, this is safe in a signal handler.
        self._urgent = self._minor = False
        self._tokens, self._counted = float(BURST), clock()

    @property
    def flooded(self) -> bool:
        """True if minor changes have used up their passes."""
        return self._tokens < 1

    def wake(self) -> None:
        """Asks for a pass now."""
        if not self._urgent:
            self._urgent = True
            self._bell.put(None)

    def wake_rate_limited(self) -> None:
        """Asks for a pass for a minor change, which has to wait for a token."""
        if not self._minor:
            self._minor = True
            self._bell.put(None)

    def wait(self, deadline: float, look: Callable[[], object], every: float) -> None:
        """Waits until a pass is due. That pass then serves every request made so far.

        `look` is called at least once in `every` seconds, and may ask for a pass.
        """
        while not self._due() and (left := deadline - self._clock()) > 0:
            with suppress(Empty):
                self._bell.get(timeout=min(left, every))
            look()
        with suppress(Empty):
            while True:
                self._bell.get_nowait()
        self._urgent = self._minor = False

    def _due(self) -> bool:
        now = self._clock()
        earned = (now - self._counted) / REFILL
        if self._urgent:
            # An urgent pass earns a token, so that a node which really is busy hears of its new pods at once.
            earned += 1
        self._tokens, self._counted = min(BURST, self._tokens + earned), now
        if self._minor and not self._urgent and self._tokens >= 1:
            self._tokens -= 1
            return True
        return self._urgent
