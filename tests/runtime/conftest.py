import socket
import tempfile
from contextlib import ExitStack, closing
from pathlib import Path

import pytest

from corewarden.runtime.nri import NriPlugin
from tests.runtime.wire import WAIT, Peer, Recorder


@pytest.fixture
def path():
    # Not tmp_path, which can be longer than a socket's address may be.
    with tempfile.TemporaryDirectory() as folder:
        yield Path(folder, "nri.sock")


@pytest.fixture
def handler():
    return Recorder()


@pytest.fixture
def plugin(path, handler):
    with closing(NriPlugin(path, handler)) as made:
        yield made


@pytest.fixture
def accept(path):
    """Listens, and gives a function that takes the plugin's next connection."""
    with ExitStack() as stack:
        listener = stack.enter_context(socket.socket(socket.AF_UNIX))
        listener.bind(str(path))
        listener.listen()
        listener.settimeout(WAIT)
        yield lambda: Peer(stack.enter_context(listener.accept()[0]))


@pytest.fixture
def peer(accept, plugin, handler):
    """The runtime's end, with the plugin registered."""
    plugin.start()
    admitted = accept().admit()
    handler.calls.clear()
    return admitted
