"""The new agent's side of a hand-over. `agent/handover.py` is the old agent's.

Both are registered with NRI for a while, and the ledger's lock decides which of them adjusts a container. The
runtime asks the old agent first, since it registered first. So the new agent sees in each request whether
the container has been adjusted, and takes over at the first one that has not.
"""

import time
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from corewarden.enforce.ledgerfile import LedgerFile
from corewarden.enforce.release import given_by_ledger
from corewarden.linux.lock import Lock
from corewarden.manage.ledgerstore import Access, LedgerStore
from corewarden.model.errors import SourceError
from corewarden.model.runtime import Container, Pin
from corewarden.runtime.nri import NriPlugin
from corewarden.settings import Settings

# An agent that has just stopped answering lets go of the ledger a moment later.
LOCK_WAIT, LOCK_POLL = 0.2, 0.005


def readiness_lock(state_dir: Path) -> Lock:
    """The lock that a waiting agent holds once it could take over. It ends with the process."""
    return Lock(state_dir, ".successor")


class Succession:
    def __init__(self, settings: Settings, ledger_store: LedgerStore, wake: Callable[[], None]) -> None:
        self._settings, self._ledger_store, self._wake = settings, ledger_store, wake
        self._ledger_file = LedgerFile(settings.state_dir)
        self._readiness = readiness_lock(settings.state_dir)
        self._was_ready = False
        self._follows = False  # True while a request may have passed through the old agent.

    @property
    def waiting(self) -> bool:
        """True if another agent holds the ledger, and this one is to take over from it."""
        return bool(self._settings.hand_over_pod) and self._ledger_store.access is Access.STANDBY

    def step(self, plugin: NriPlugin | None, *, synced: bool) -> None:
        """Shows the old agent whether it may leave. Every pass calls it."""
        socket = self._settings.nri_socket
        registered = socket is None or not socket.exists() or (plugin is not None and plugin.connected)
        if self.waiting:
            self._follows = True
        ready = self.waiting and synced and registered
        if not ready:
            self._readiness.close()
        elif self._was_ready:
            with suppress(OSError):  # The old agent then leaves when its time is up.
                self._readiness.take()
        else:
            self._wake()  # This pass may have listed the containers before the plugin registered.
        self._was_ready = ready

    def left_to_predecessor(self, container: Container, given: Pin) -> bool:
        """True if the old agent has answered for this new container. Otherwise this agent takes over."""
        if not (self._follows or self.waiting):
            return False
        if not given.cpus and self._ledger_store.plan is None:
            self._take_over()
        plan = self._ledger_store.plan
        if plan is None:
            return bool(given.cpus) or self.waiting
        # The runtime makes one request at a time, so no later one can have met the old agent.
        self._follows = False
        return bool(given.cpus) and given_by_ledger(plan.ledger, plan.usable, container, given.cpus)

    def close(self) -> None:
        self._readiness.close()

    def _take_over(self) -> None:
        deadline = time.monotonic() + LOCK_WAIT
        with suppress(SourceError):  # The next pass reports it.
            while self._ledger_store.access is not Access.WRITER and self._ledger_file.kept():
                if time.monotonic() >= deadline:
                    return
                time.sleep(LOCK_POLL)
            self._ledger_store.open()
            self._ledger_store.settle()
            self._wake()
