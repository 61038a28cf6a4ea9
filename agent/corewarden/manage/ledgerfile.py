"""The ledger on disk: replaced atomically, and written by one agent at a time."""

import fcntl
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import structlog

from corewarden.linux.files import read_text, stamp
from corewarden.model.errors import InputError, RefusedError, SourceError
from corewarden.model.ledger import Ledger
from corewarden.model.ledgerjson import decode, encode

log = structlog.get_logger()


class LedgerFile:
    def __init__(self, state_dir: Path) -> None:
        self.path = state_dir / "ledger.json"
        self._folder: int | None = None  # open for as long as the lock is held
        self._stamp: object = None  # of the file as last read whole or written

    def lock(self) -> bool:
        """False while another process has it. Locking the folder itself works on a read-only disk too."""
        if self._folder is not None and not self._same_folder(self._folder):
            self.close()  # someone removed the folder, and the lock with it
        if self._folder is None:
            with self._disk_errors("open the folder of"):
                self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                self._folder = os.open(self.path.parent, os.O_RDONLY | os.O_DIRECTORY)
                try:
                    fcntl.flock(self._folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except OSError as error:
                    self.close()
                    if not isinstance(error, BlockingIOError):
                        raise
        return self._folder is not None

    def close(self) -> None:
        if self._folder is not None:
            os.close(self._folder)
            self._folder = None

    def load(self) -> Ledger | None:
        """None if there is none. InputError if it is corrupt."""
        seen = stamp(self.path)
        try:
            ledger = decode(read_text(self.path))
        except SourceError as error:
            if isinstance(error.__cause__, FileNotFoundError):
                return None
            raise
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
        """Whether the file is still the one that was last read or written."""
        return self._stamp is not None and stamp(self.path) == self._stamp

    def save(self, ledger: Ledger) -> None:
        draft = self.path.with_suffix(".tmp")
        with self._disk_errors("write"):
            try:
                with draft.open("w") as file:
                    file.write(encode(ledger))
                    file.flush()
                    os.fsync(file.fileno())
                self._keep_if_corrupt()
                draft.replace(self.path)
            except OSError:
                with suppress(OSError):
                    draft.unlink()
                raise
            self._stamp = stamp(self.path)
            if self._folder is not None:
                os.fsync(self._folder)

    def remove(self) -> None:
        with self._disk_errors("remove"):
            self._keep_if_corrupt()
            self.path.unlink(missing_ok=True)

    def _keep_if_corrupt(self) -> None:
        if not self.intact():
            try:
                self.load()
            except InputError as error:
                kept = self.path.replace(self.path.with_name(f"ledger.corrupt-{time.time_ns()}.json"))
                log.warning("ledger_set_aside", error=str(error), kept_as=str(kept))

    def _same_folder(self, folder: int) -> bool:
        try:
            return os.path.samestat(os.fstat(folder), self.path.parent.stat())
        except OSError:
            return False

    @contextmanager
    def _disk_errors(self, verb: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise SourceError(f"cannot {verb} the ledger {self.path}: {error.strerror}") from None
