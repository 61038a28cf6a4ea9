"""glibc's allocator, set for a process that runs for months."""

import ctypes
from contextlib import suppress

_M_MMAP_THRESHOLD, _M_ARENA_MAX = -3, -8


def keep_small() -> None:
    with suppress(AttributeError):  # another C library
        mallopt = ctypes.CDLL(None).mallopt
        # Or each thread, and so each scrape, gets a heap that it then keeps: up to 8 for each CPU.
        mallopt(_M_ARENA_MAX, 1)
        # Or the first large block to be freed raises this, and later ones leave holes that stay resident.
        # Python's table of interned strings is one: pathlib puts each pod's UID through it.
        mallopt(_M_MMAP_THRESHOLD, 512 << 10)
