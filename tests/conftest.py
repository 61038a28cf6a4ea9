"""Fixtures for tests on the simulated node."""

import contextlib
import os
from pathlib import Path

import pytest

from corewarden.sim.node import SimNode

# The node's files change thousands of times in a test, which a disk makes slow.
MEMORY = Path("/dev/shm") if os.access("/dev/shm", os.W_OK) else None


@pytest.fixture
def make_node():
    """`make_node("static", nri=True)`: a SimNode that records its cpuset writes, closed after the test."""
    with contextlib.ExitStack() as stack:
        yield lambda *args, **options: stack.enter_context(
            SimNode(*args, **{"record": True, "parent": MEMORY, **options})
        )
