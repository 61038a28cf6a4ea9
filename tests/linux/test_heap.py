import platform
import subprocess
import sys

import pytest

_KEPT = """
import pathlib, sys
from corewarden.linux import heap

def resident():
    return int(pathlib.Path("/proc/self/status").read_text().partition("RssAnon:")[2].split()[0])

if sys.argv[1] == "set":
    heap.keep_small()
size, before = 8 << 20, resident()
for _ in range(2):
    block = b"x" * size
    del block
print(resident() - before > 4096)
"""


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs glibc")
@pytest.mark.parametrize(("how", "kept"), [("default", "True"), ("set", "False")])
def test_a_large_block_goes_back_to_the_kernel_each_time(how, kept):
    assert subprocess.check_output([sys.executable, "-c", _KEPT, how], text=True).strip() == kept


_THREADS = """
import os, threading
from corewarden import cli
from corewarden.linux import heap

heap.keep_small = lambda: (print(threading.active_count(), flush=True), os._exit(0))
cli.main(["run", "--node-name=node"])
"""


def test_the_agent_tunes_the_allocator_before_any_thread_can_get_a_heap():
    assert subprocess.check_output([sys.executable, "-c", _THREADS], text=True).strip() == "1"
