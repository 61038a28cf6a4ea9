"""A log that nobody reads holds nothing up."""

import contextlib
import fcntl
import os
import signal
import subprocess

import pytest
from prometheus_client import generate_latest

from corewarden.demo.sim.manifest import app, guaranteed
from corewarden.export import logs
from corewarden.export.metrics import Metrics
from tests.agent.harness import COMMAND, Scrape, environment, wait_for


@pytest.fixture
def full_pipe():
    """Its two ends, and how many bytes fill it."""
    reader, writer = os.pipe()
    size = os.write(writer, b"." * fcntl.fcntl(writer, fcntl.F_SETPIPE_SZ, 4096))
    yield reader, writer, size
    os.close(reader), os.close(writer)


def test_lines_beyond_the_backlog_are_dropped_and_counted(full_pipe, monkeypatch):
    reader, writer, size = full_pipe
    monkeypatch.setattr(logs, "BACKLOG", 20)
    log = logs.LossyLog(writer)
    for number in range(10, 20):
        log.write(f"#{number}\n")
    with contextlib.redirect_stderr(log):
        scrape = Scrape(generate_latest(Metrics("audit").registry).decode())
    assert scrape.total("log_lines_dropped_total") == 5

    os.read(reader, size)
    assert log.wait_until_written(60)
    log.write("later\n")
    assert log.wait_until_written(60)
    assert os.read(reader, size) == b"#10\n#11\n#12\n#13\n#14\nlater\n"


def test_a_line_that_cannot_be_written_is_counted():
    with open("/dev/full", "wb") as full:  # noqa: PTH123
        log = logs.LossyLog(full.fileno())
        log.write("lost\n")
        assert log.wait_until_written(60)
    assert log.dropped == 1


def test_a_stalled_reader_stops_neither_pinning_nor_sigterm(make_node, full_pipe):
    node = make_node()
    command = [*COMMAND, "run", "--mode=manage", "--listen=127.0.0.1:0", *node.flags()]
    with subprocess.Popen(command, stderr=full_pipe[1], env=environment()) as agent:
        try:
            for name in "first", "second":
                pod = node.run(guaranteed(name, app("app", 2)))
                wait_for(lambda pod=pod: len(pod.cpus()) == 2)
            agent.send_signal(signal.SIGTERM)
            assert agent.wait(60) == 0
        finally:
            agent.kill()
