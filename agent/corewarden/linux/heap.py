"""Tunes glibc's allocator for a process that runs for months."""

import ctypes
from contextlib import suppress

_M_TOP_PAD, _M_MMAP_THRESHOLD, _M_ARENA_MAX = -2, -3, -8


def keep_small() -> None:
    """Must be called before any thread starts, since a heap that a thread has been given stays in use."""
    with suppress(AttributeError):  # Other C libraries have no `mallopt`.
        mallopt = ctypes.CDLL(None).mallopt
        # By default each thread, and so each scrape, gets a heap and keeps it, up to 8 for each CPU.
        mallopt(_M_ARENA_MAX, 1)
        # By default, freeing a large block raises this threshold, and later blocks leave holes that stay
        # resident. Python's table of interned strings is such a block: pathlib interns each pod's UID.
        mallopt(_M_MMAP_THRESHOLD, 512 << 10)
        mallopt(_M_TOP_PAD, 0)  # By default, free memory is kept at the end of the heap.
