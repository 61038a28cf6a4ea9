"""How often repairs may act."""

from collections import deque
from collections.abc import Hashable
from dataclasses import dataclass

PER_MINUTE = 60
FIRST_WAIT = 10.0
LONGEST_WAIT = 600.0


@dataclass(frozen=True, slots=True)
class _Wait:
    seconds: float
    until: float


class Limiter:
    """A cap for the node, and for each target a wait that doubles while it keeps needing repair."""

    def __init__(self) -> None:
        self._recent: deque[float] = deque(maxlen=PER_MINUTE)
        self._waits: dict[Hashable, _Wait] = {}

    def admit(self, target: Hashable, now: float) -> bool:
        """Whether to act now. A yes counts as an attempt."""
        self._waits = {key: wait for key, wait in self._waits.items() if now < wait.until + LONGEST_WAIT}
        last = self._waits.get(target)
        if (last and now < last.until) or (len(self._recent) == PER_MINUTE and now < self._recent[0] + 60):
            return False
        seconds = min(2 * last.seconds, LONGEST_WAIT) if last else FIRST_WAIT
        self._waits[target] = _Wait(seconds, now + seconds)
        self._recent.append(now)
        return True
