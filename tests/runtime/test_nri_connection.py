import itertools
import struct
import threading
from contextlib import closing
from pathlib import Path

import pytest
from structlog.testing import capture_logs

from corewarden.demo.sim.nri import NriRuntime
from corewarden.model.runtime import Container, Sandbox
from corewarden.runtime.nri import NriPlugin
from tests.runtime.wire import GUARANTEED, UNCHANGED, WAIT, event, field, message, mux, pin, until

SANDBOX = Sandbox("s1", "uid1", "prod", "db")
APP = Container("c1", "s1", "uid1", "app")


@pytest.fixture
def runtime(path, request):
    made = NriRuntime(path, timeout=WAIT, chunk=2, per_event=getattr(request, "param", False))
    yield made
    made.stop()


def create(runtime, container=APP):
    return runtime.create(SANDBOX, container, cgroup_parent=GUARANTEED, request=2000, limit=2000)


def descriptors():
    return set(Path("/proc/self/fd").iterdir())


@pytest.mark.parametrize("runtime", [False, True], indirect=True, ids=["StateChange", "per event"])
def test_a_containers_life_on_the_simulated_runtime(runtime, plugin, handler):
    runtime.start()
    plugin.start()
    runtime.wait_for_plugin()
    handler.on_create = lambda: (pin("4-5", "1"), {"web": pin("0-3")})
    handler.on_update = lambda: pin("4-5")
    runtime.notify("RunPodSandbox", SANDBOX)
    assert create(runtime) == (pin("4-5", "1"), {"web": pin("0-3")})
    runtime.notify("PostStartContainer", SANDBOX, APP)
    assert runtime.update(SANDBOX, APP, pin("0-7", "0")) == pin("4-5", "0")
    runtime.notify("StopContainer", SANDBOX, APP)
    names = [call[0] for call in handler.calls]
    assert names == ["changed", "changed", "create", "changed", "update", "stopped"]
    assert handler.calls[4] == ("update", APP)


def test_follows_the_socket_as_it_comes_and_goes_with_a_line_for_each_change(runtime, plugin, handler):
    with capture_logs() as logs:
        plugin.start()
        until(lambda: logs)
        assert plugin.problem is None
        for n in range(5):
            assert create(runtime, Container(f"c{n}", "s1", "uid1", "app")) == (None, {})
        runtime.start()
        runtime.wait_for_plugin()
        assert plugin.connected
        runtime.stop()
        until(lambda: "is gone" in (plugin.problem or ""))
        runtime.start()
        runtime.wait_for_plugin()
    assert handler.calls == [("changed",)] * 2
    lines = [(line["event"], line.get("reason")) for line in logs]
    assert [name for name, _ in lines if name != "nri_disconnected"] == ["nri_absent", *["nri_connected"] * 2]
    assert lines[2][0] == "nri_disconnected"
    assert all(one != other for one, other in itertools.pairwise(lines))


def test_restarts_of_either_side_leave_no_thread_or_descriptor(runtime, path, handler):
    threads, opened = set(threading.enumerate()), descriptors()
    runtime.start()
    for _ in range(3):
        with closing(NriPlugin(path, handler)) as plugin:
            plugin.start()
            runtime.wait_for_plugin()
            runtime.restart()
            runtime.wait_for_plugin()
        assert not plugin.connected
        assert not runtime.connected
    runtime.stop()
    assert runtime.registrations == 6
    assert set(threading.enumerate()) <= threads
    assert descriptors() <= opened


def test_close_ends_a_registration_that_hangs(accept, plugin):
    threads = set(threading.enumerate())
    plugin.start()
    peer = accept()
    peer.read()
    plugin.close()
    assert set(threading.enumerate()) <= threads
    with pytest.raises(EOFError):
        peer.read()


def test_registration_that_hangs_is_given_up_and_tried_again(accept, path, handler):
    with closing(NriPlugin(path, handler, registration_timeout=0.05)) as plugin:
        plugin.start()
        accept()
        accept()
        assert "registration did not finish in 0.05 s" in plugin.problem


@pytest.mark.parametrize(
    ("sent", "problem"),
    [
        (mux(2, message(1, 2, field(1, field(1, 2), field(2, "bad index")))), "refused: 'bad index'"),
        (struct.pack(">II", 1, 1 << 30), "over the limit"),
        (mux(1, message(1, 1, b"\xff")), "not a valid TtrpcRequest"),
    ],
    ids=["refused", "oversized", "broken envelope"],
)
def test_bad_connection_is_named_and_replaced(accept, plugin, sent, problem):
    plugin.start()
    accept().socket.sendall(sent)
    second = accept()
    assert problem in plugin.problem
    second.admit()
    assert plugin.connected


def test_shutdown_is_acknowledged_and_the_plugin_comes_back(peer, accept, plugin):
    assert peer.call("Shutdown") == UNCHANGED
    second = accept()
    assert "shutting down" in plugin.problem
    second.admit()
    assert plugin.connected


def test_answer_to_a_lost_connection_does_not_reach_the_next(peer, accept, handler):
    release = threading.Event()
    handler.on_create = lambda: release.wait(WAIT) and (pin("4"), {})
    peer.send("CreateContainer", event())
    until(lambda: handler.calls)
    peer.socket.close()
    second = accept().admit()
    handler.on_create = lambda: (None, {})
    release.set()
    for _ in range(3):
        assert second.call("CreateContainer", event()) == UNCHANGED


@pytest.mark.parametrize("name", ["file", "file/below", "x" * 200])
def test_path_that_cannot_be_a_socket_is_a_problem(path, handler, name):
    path.with_name("file").touch()
    with closing(NriPlugin(path.parent / name, handler)) as plugin:
        plugin.start()
        until(lambda: plugin.problem)
        assert plugin.problem.startswith(f"cannot connect to {path.parent / name}: ")


def test_simulated_runtime_drops_a_late_plugin_and_goes_on(path, plugin, handler, monkeypatch):
    monkeypatch.setattr("corewarden.runtime.nrisession.PATIENCE", 100)
    release = threading.Event()
    handler.on_create = lambda: release.wait(WAIT) and (pin("4"), {})
    runtime = NriRuntime(path, timeout=0.5)
    runtime.start()
    try:
        plugin.start()
        runtime.wait_for_plugin()
        dropped = runtime.dropped
        assert create(runtime) == (None, {})
        assert runtime.dropped > dropped
        runtime.wait_for_plugin()
        assert runtime.registrations == 2
    finally:
        release.set()
        runtime.stop()
