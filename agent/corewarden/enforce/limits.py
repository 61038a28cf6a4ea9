"""Limits how often repairs may act."""

from collections import deque
from collections.abc import Hashable

from corewarden.backoff import backoff

PER_MINUTE = 60
FIRST_WAIT = 10.0
LONGEST_WAIT = 600.0


class Limiter:
    """Caps the node's repairs, and makes each target wait twice as long each time it needs another."""

    def __init__(self) -> None:
        self._recent: deque[float] = deque(maxlen=PER_MINUTE)
        # A target maps to its attempts and its wait's end.
        self._waits: dict[Hashable, tuple[int, float]] = {}

    def admit(self, target: Hashable, now: float) -> bool:
        """True if the repair may act now, which then counts as an attempt."""
        self._waits = {key: wait for key, wait in self._waits.items() if now < wait[1] + LONGEST_WAIT}
        attempts, until = self._waits.get(target, (0, now))
        if now < until or (len(self._recent) == PER_MINUTE and now < self._recent[0] + 60):
            return False
        self._waits[target] = attempts + 1, now + backoff(attempts + 1, FIRST_WAIT, LONGEST_WAIT)
        self._recent.append(now)
        return True
