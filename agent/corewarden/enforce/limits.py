"""How often repairs may act."""

from collections import deque
from collections.abc import Hashable
from dataclasses import dataclass

from corewarden.model.backoff import backoff

PER_MINUTE = 60
FIRST_WAIT = 10.0
LONGEST_WAIT = 600.0


@dataclass(frozen=True, slots=True)
class _Wait:
    attempts: int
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
        attempts = last.attempts + 1 if last else 1
        self._waits[target] = _Wait(attempts, now + backoff(attempts, FIRST_WAIT, LONGEST_WAIT))
        self._recent.append(now)
        return True
