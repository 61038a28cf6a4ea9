"""Tells which files other programs have written, in order. Linux only."""

import ctypes
import os
import select
import struct
from collections.abc import Iterator
from pathlib import Path

MODIFY, CLOSE_WRITE, CREATE, DELETE = 0x2, 0x8, 0x100, 0x200
_HEADER = struct.Struct("iIII")


class WriteWatcher:
    """Watches folders for writes. It ignores renames, and so the simulator's own writes."""

    def __init__(self, events: int = CLOSE_WRITE) -> None:
        self._events = events
        self._libc = ctypes.CDLL(None, use_errno=True)
        self._fd = _checked(self._libc.inotify_init1(os.O_NONBLOCK | os.O_CLOEXEC))

    def watch(self, folder: Path) -> int:
        """Watches a folder until it is removed, and returns the watch's number."""
        return _checked(self._libc.inotify_add_watch(self._fd, bytes(folder), self._events))

    def written(self) -> Iterator[int]:
        """Yields the watch's number for each write since the last call."""
        while True:
            try:
                data = os.read(self._fd, 65536)
            except BlockingIOError:
                return
            offset = 0
            while offset < len(data):
                watch, mask, _, length = _HEADER.unpack_from(data, offset)
                offset += _HEADER.size + length
                if mask & self._events:
                    yield watch

    def wait(self) -> None:
        """Sleeps until something has been written, and discards the events."""
        select.select([self._fd], [], [])
        list(self.written())

    def close(self) -> None:
        os.close(self._fd)


def _checked(result: int) -> int:
    if result < 0:
        raise OSError(ctypes.get_errno(), f"inotify: {os.strerror(ctypes.get_errno())}")
    return result
