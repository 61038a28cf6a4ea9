"""A lock that allows one writer at a time for the files in the state folder."""

import fcntl
import os
import time
from contextlib import suppress
from pathlib import Path

_ATTEMPTS, _PAUSE = 20, 0.005


class Lock:
    """A lock on the named file, or with no name on the folder itself, which works on a read-only disk too."""

    def __init__(self, folder: Path, name: str = "") -> None:
        self._folder, self._path = folder, folder / name
        self._flags = os.O_RDONLY | (os.O_CREAT if name else os.O_DIRECTORY)
        self.descriptor: int | None = None  # It is open for as long as the lock is held.

    def take(self) -> bool:
        """Takes the lock, or returns False while another process holds it."""
        with suppress(OSError):
            if self.descriptor is not None and os.path.samestat(os.fstat(self.descriptor), self._path.stat()):
                return True
        self.close()  # Someone may have removed the folder, and the lock with it.
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        descriptor = os.open(self._path, self._flags, 0o600)
        try:
            for _ in range(_ATTEMPTS):
                if _flock(descriptor, fcntl.LOCK_EX):
                    self.descriptor = descriptor
                    return True
                if self.held():
                    break
                time.sleep(_PAUSE)  # Only another process's `held` was in the way.
            return False
        finally:
            if self.descriptor is None:
                os.close(descriptor)

    def held(self) -> bool:
        """True if any process has taken the lock, this one included. It creates and writes nothing."""
        try:
            descriptor = os.open(self._path, os.O_RDONLY)
        except FileNotFoundError:
            return False
        try:
            return not _flock(descriptor, fcntl.LOCK_SH)
        finally:
            os.close(descriptor)

    def close(self) -> None:
        if self.descriptor is not None:
            os.close(self.descriptor)
            self.descriptor = None


def _flock(descriptor: int, kind: int) -> bool:
    try:
        fcntl.flock(descriptor, kind | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True
