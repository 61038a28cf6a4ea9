"""Judges whether watches work. It is normal for one to break or expire, but not time after time."""

import math
import time

from corewarden.kube.api import ApiError, SilenceError, describe

PROVEN = 10.0  # A quiet watch that stays open for this long counts as working.
TOLERATED = 2  # This many failures in a row are not yet a problem.


class WatchHealth:
    def __init__(self) -> None:
        self.failures = 0
        self._problem: str | None = None
        self._proven_at = math.inf
        self._mute = False  # True if the last watch stayed open without working.

    @property
    def problem(self) -> str | None:
        """Why watches do not work, or None. Only a working watch clears it, and a list does not."""
        return self._problem if time.monotonic() < self._proven_at else None

    def opened(self) -> None:
        self._proven_at = math.inf if self._mute else time.monotonic() + PROVEN

    def worked(self) -> None:
        """Notes that a watch gave an event, or ran to its end."""
        self.failures, self._problem, self._mute = 0, None, False

    def failed(self, error: Exception) -> None:
        if time.monotonic() >= self._proven_at:
            self.worked()
        self.failures += 1
        self._proven_at, self._mute = math.inf, isinstance(error, SilenceError)
        permanent = not isinstance(error, ApiError) or error.status == 403
        if permanent or self._mute or self._problem or self.failures > TOLERATED:
            self._problem = f"pods can be listed but not watched: {describe(error)}"
