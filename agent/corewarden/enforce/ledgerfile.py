"""The ledger's file, which is replaced atomically and written by one agent at a time."""

import os
import time
from pathlib import Path

import structlog

from corewarden.formats.ledgerjson import decode, encode
from corewarden.linux.files import read_optional, replace_file, stamp, trying
from corewarden.linux.lock import Lock
from corewarden.model.errors import InputError, RefusedError
from corewarden.model.ledger import Ledger

log = structlog.get_logger()


class LedgerFile:
    def __init__(self, state_dir: Path) -> None:
        self.path = state_dir / "ledger.json"
        self._lock = Lock(state_dir)
        self.close = self._lock.close
        self._stamp: object = None  # It identifies the file as it was last read whole or written.

    def lock(self) -> bool:
        with trying(f"open the folder of the ledger {self.path}"):
            return self._lock.take()

    def kept(self) -> bool:
        """True if an agent, or a release, holds the lock."""
        with trying(f"open the folder of the ledger {self.path}"):
            return self._lock.held()

    def load(self) -> Ledger | None:
        """The ledger, or None if there is no file. Raises InputError if the file is corrupt."""
        seen = stamp(self.path)
        if (text := read_optional(self.path)) is None:
            return None
        try:
            ledger = decode(text)
        except InputError as error:
            raise InputError(f"the ledger {self.path} is corrupt: {error}") from None
        except RefusedError as error:
            raise RefusedError(
                f"the ledger {self.path} is from a newer corewarden: {error}. It is left untouched. "
                "Upgrade again, or run that release's `corewarden release` first."
            ) from None
        self._stamp = seen
        return ledger

    def intact(self) -> bool:
        """True if the file is still the one that was last read or written."""
        return self._stamp is not None and stamp(self.path) == self._stamp

    def save(self, ledger: Ledger) -> None:
        with trying(f"write the ledger {self.path}"):
            replace_file(self.path, encode(ledger), self._keep_if_corrupt)
            self._stamp = stamp(self.path)
            if self._lock.descriptor is not None:
                os.fsync(self._lock.descriptor)

    def remove(self) -> None:
        with trying(f"remove the ledger {self.path}"):
            self._keep_if_corrupt()
            self.path.unlink(missing_ok=True)

    def _keep_if_corrupt(self) -> None:
        if not self.intact():
            try:
                self.load()
            except InputError as error:
                kept = self.path.replace(self.path.with_name(f"ledger.corrupt-{time.time_ns()}.json"))
                log.warning("ledger_set_aside", error=str(error), kept_as=str(kept))
