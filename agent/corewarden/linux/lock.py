"""One writer at a time for the files in the state folder."""

import fcntl
import os
from contextlib import suppress
from pathlib import Path


class Lock:
    """On the file of this name, or on the folder itself, which works on a read-only disk too."""

    def __init__(self, folder: Path, name: str = "") -> None:
        self._folder, self._path = folder, folder / name
        self._flags = os.O_RDONLY | (os.O_CREAT if name else os.O_DIRECTORY)
        self.descriptor: int | None = None  # open for as long as the lock is held

    def take(self) -> bool:
        """False while another process has it."""
        with suppress(OSError):
            if self.descriptor is not None and os.path.samestat(os.fstat(self.descriptor), self._path.stat()):
                return True
        self.close()  # someone may have removed the folder, and the lock with it
        self._folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        self.descriptor = os.open(self._path, self._flags, 0o600)
        try:
            fcntl.flock(self.descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except OSError as error:
            self.close()
            if not isinstance(error, BlockingIOError):
                raise
        return self.descriptor is not None

    def close(self) -> None:
        if self.descriptor is not None:
            os.close(self.descriptor)
            self.descriptor = None
