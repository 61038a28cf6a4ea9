"""Faults that need the whole process: its HTTP server and its log."""

import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path

import pytest

from corewarden.demo.sim.manifest import app, best_effort, guaranteed
from corewarden.export.http import MAX_CONNECTIONS
from tests.agent.harness import COMMAND, environment, wait_for

REQUEST = b"GET /metrics HTTP/1.1\r\nHost: localhost\r\n\r\n"
BAD_SCRAPERS = {
    "says nothing": b"",
    "never ends its request": REQUEST[:-2],
    "never reads the answer": REQUEST,
    "is not HTTP": b"\x16\x03\x01\x02\x00\r\n\r\n",
}


def held(process):
    """Threads and descriptors."""
    return [len(list(Path(f"/proc/{process.child.pid}/{name}").iterdir())) for name in ("task", "fd")]


def connect(stack, process, first_words):
    client = stack.enter_context(socket.socket())
    client.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 1)
    client.settimeout(30)
    client.connect(("127.0.0.1", process.port))
    client.sendall(first_words)
    return client


@pytest.mark.parametrize(("mode", "policy"), [("audit", "static"), ("manage", "none")])
def test_bad_scrapers_cost_a_bounded_amount_and_hold_up_nothing(make_node, spawn, mode, policy):
    node = make_node(policy)
    web = node.run(best_effort("web"))
    agent = spawn("run", f"--mode={mode}", *node.flags()).wait_ready()
    before = held(agent)

    with ExitStack() as stack:
        for first_words in [*BAD_SCRAPERS.values()] * 2 * MAX_CONNECTIONS:
            connect(stack, agent, first_words)
        assert agent.get("/healthz")[0] == 200
        wait_for(
            lambda: all(n <= was + MAX_CONNECTIONS + 2 for n, was in zip(held(agent), before, strict=True))
        )

        slow = connect(stack, agent, b"")
        db = node.run(guaranteed("db", app("app", 2)))
        for byte in REQUEST[:16]:
            slow.sendall(bytes([byte]))
        wait_for(lambda: len(db.cpus()) == 2 and db.cpus().isdisjoint(web.cpus()))
        slow.sendall(REQUEST[16:])
        assert b"corewarden_build_info" in stack.enter_context(slow.makefile("rb")).read()

        wait_for(lambda: agent.scrape().total("map_entries", map="pods") == 2)
        with ThreadPoolExecutor(8) as pool:
            scrapes = list(pool.map(lambda _: agent.scrape(), range(64)))
        assert {scrape.total("map_entries", map="pods") for scrape in scrapes} == {2}

    wait_for(lambda: all(n <= was + 2 for n, was in zip(held(agent), before, strict=True)))
    assert "Traceback" not in agent.output


def test_a_log_on_a_full_disk_stops_nothing(make_node):
    node = make_node()
    command = [*COMMAND, "run", "--mode=manage", "--listen=127.0.0.1:0", *node.flags()]
    with (
        Path("/dev/full").open("w") as full,
        subprocess.Popen(command, stderr=full, env=environment()) as agent,
    ):
        try:
            db = node.run(guaranteed("db", app("app", 2)))
            wait_for(lambda: agent.poll() is not None or len(db.cpus()) == 2)
            assert agent.poll() is None
        finally:
            agent.kill()
