import threading

import pytest
from structlog.testing import capture_logs

from corewarden.model.runtime import Container, Sandbox, State
from corewarden.runtime.nrisession import QUEUE, THREADS
from tests.runtime.wire import (
    GUARANTEED,
    SECRET,
    UNCHANGED,
    WAIT,
    container,
    cpuset,
    event,
    field,
    ok,
    pin,
    pod,
    until,
    update,
)


@pytest.fixture
def stuck(handler):
    """Holds every create() until it is set."""
    release = threading.Event()
    handler.on_create = lambda: release.wait(WAIT) and (pin("4"), {})
    yield release
    release.set()


def adjust(cpus, mems=""):
    return field(1, field(6, field(2, cpuset(cpus, mems))))


def test_registration_byte_for_byte(accept, plugin):
    plugin.start()
    expected = (
        bytes.fromhex("00000002 0000004a  00000040 00000001 01 00")
        + b"\x0a\x1cnri.pkg.api.v1alpha1.Runtime\x12\x0eRegisterPlugin\x1a\x10\x0a\x0acorewarden\x12\x0299"
    )
    assert accept().exactly(len(expected)) == expected


def test_subscribes_only_to_events_that_containerd_1_7_knows(peer):
    # Bits from the lowest: three sandbox events, create, post-start, update, stop, remove.
    assert peer.call("Configure") == ok(field(2, 0b110_1100_1111))


def test_chunked_synchronize_connects_and_wakes_once_at_the_end(accept, plugin, handler):
    plugin.start()
    peer = accept()
    peer.read()
    for _ in range(3):
        assert peer.call("Synchronize", event() + field(3, 1)) == ok(field(2, 1))
    assert (plugin.connected, handler.calls) == (False, [])
    assert peer.call("Synchronize", event()) == UNCHANGED
    assert (plugin.connected, handler.calls) == (True, [("changed",)])


def test_create_pins_the_container_and_its_neighbours_and_sets_nothing_else(peer, handler):
    handler.on_create = lambda: (pin("4-5", "1"), {"c1": pin("7"), "web": pin("0-3"), "idle": pin("")})
    assert peer.call("CreateContainer", event()) == ok(adjust("4-5", "1"), field(2, update("web", "0-3")))
    told = Sandbox("s1", "uid1", "prod", "db"), Container("c1", "s1", "uid1", "app", State.CREATED)
    assert handler.calls == [("create", *told, True)]


def test_long_reply_is_cut_to_fit_the_runtimes_buffer(peer, handler):
    ids = [f"{n:064x}" for n in range(500)]
    handler.on_create = lambda: (None, dict.fromkeys(ids, pin("0-3")))
    assert peer.call("CreateContainer", event()) == ok(*(field(2, update(i, "0-3")) for i in ids))


@pytest.mark.parametrize(("source", "static"), [("api", False), ("", False), ("file", True), ("http", True)])
def test_static_pod_is_told_by_its_source(peer, handler, source, static):
    peer.call("CreateContainer", field(1, pod(source=source)) + field(2, container()))
    assert handler.calls[0][1].static is static


@pytest.mark.parametrize(
    ("parent", "shares", "quota", "period", "expected"),
    [
        (GUARANTEED, 2048, 200_000, 100_000, True),
        ("/kubepods/pod1234", 1024, 100_000, 100_000, True),
        ("/kubelet.slice/kubelet-kubepods.slice/kubelet-kubepods-pod1.slice", 1024, None, None, True),
        ("/burstable/kubepods/pod1234", 1024, None, None, True),
        ("", None, None, None, True),
        (GUARANTEED, 3072, -1, 100_000, True),
        (GUARANTEED, 3072, 0, 0, True),
        (GUARANTEED, 3072, 15_000, 5_000, True),
        (GUARANTEED, 3072, 150_000, None, True),
        (GUARANTEED, 262_144, 30_000_000, 100_000, True),
        (GUARANTEED, 262_144, 30_050_000, 100_000, False),
        (GUARANTEED, 1536, None, None, False),
        (GUARANTEED, 1025, 100_100, 100_000, False),
        (GUARANTEED, 2, None, None, False),
        ("/kubepods/burstable/pod1234", 1024, 100_000, 100_000, False),
        ("/kubepods/besteffort/pod1234", None, None, None, False),
        ("/kubepods.slice/kubepods-burstable.slice/kubepods-burstable-pod1.slice", 1024, None, None, False),
        ("kubelet-kubepods-besteffort-pod1.slice", None, None, None, False),
    ],
)
def test_may_be_exclusive_unless_the_request_disproves_it(
    peer, handler, parent, shares, quota, period, expected
):
    peer.call("CreateContainer", field(1, pod(parent)) + field(2, container("c1", shares, quota, period)))
    assert handler.calls[0][3] is expected


@pytest.mark.parametrize(
    ("asked", "forced", "reply"),
    [
        (cpuset("0-7"), pin("0-3"), ok(field(1, update("c1", "0-3")))),
        (cpuset("0-3", "0"), pin("0-3", "1"), ok(field(1, update("c1", "0-3", "1")))),
        (cpuset("0-3", "1"), pin("0-3"), UNCHANGED),
        (cpuset("0-7"), None, UNCHANGED),
        (field(2, field(1, field(1, 4096))), pin("0-3"), UNCHANGED),
    ],
    ids=["other CPUs", "other nodes", "already right", "no opinion", "resize"],
)
def test_update_is_rewritten_only_if_it_would_write_a_wrong_cpuset(peer, handler, asked, forced, reply):
    handler.on_update = lambda: forced
    assert peer.call("UpdateContainer", event() + field(3, asked)) == reply


@pytest.mark.parametrize(
    ("method", "number", "calls"),
    [
        ("RunPodSandbox", 1, [("changed",)]),
        ("StopPodSandbox", 2, [("changed",)]),
        ("RemovePodSandbox", 3, [("changed",)]),
        ("PostCreateContainer", 5, []),
        ("StartContainer", 6, []),
        ("PostStartContainer", 7, [("changed",)]),
        ("PostUpdateContainer", 9, []),
        ("StopContainer", 10, [("stopped", "c1")]),
        ("RemoveContainer", 11, [("stopped", "c1")]),
        ("UpdatePodSandbox", 12, []),
        ("PostUpdatePodSandbox", 13, []),
    ],
)
def test_event_means_the_same_by_its_own_method_and_by_state_change(peer, handler, method, number, calls):
    assert peer.call(method, event()) == UNCHANGED
    assert peer.call("StateChange", field(1, number) + field(2, pod()) + field(3, container())) == UNCHANGED
    assert handler.calls == calls * 2


def test_only_an_unknown_method_is_unimplemented(peer):
    assert peer.call("StateChange", field(1, 99)) == UNCHANGED
    assert peer.call("Teleport") == field(1, field(1, 12), field(2, "method 'Teleport'"))
    assert peer.call("Shutdown", service="other.Service")[2:4] == field(1, 12)


@pytest.mark.parametrize("method", ["CreateContainer", "UpdateContainer", "StopContainer", "StateChange"])
@pytest.mark.parametrize(
    "payload", [b"", b"\xff", event()[:-3], field(3, cpuset("1"))], ids=["empty", "junk", "cut", "no ID"]
)
def test_malformed_event_is_answered_with_no_change(peer, handler, method, payload):
    with capture_logs() as logs:
        assert peer.call(method, payload) == UNCHANGED
        assert peer.call("StartContainer") == UNCHANGED  # by now the first call is logged
    assert handler.calls == []
    assert SECRET not in repr(logs)


@pytest.mark.parametrize("answer", [lambda: 1 / 0, lambda: None, lambda: ("4", {})])
def test_failing_handler_is_answered_for_and_logged_once(peer, handler, answer):
    handler.on_create = answer
    with capture_logs() as logs:
        for _ in range(THREADS + 1):
            assert peer.call("CreateContainer", event()) == UNCHANGED
        until(lambda: logs)
    assert [(line["event"], line["reason"]) for line in logs] == [("nri_call_unserved", "the agent failed")]
    assert SECRET not in repr(logs)
    handler.on_create = lambda: (pin("4"), {})
    assert peer.call("CreateContainer", event()) == ok(adjust("4"))


def test_stuck_handler_is_answered_for_and_its_late_answer_is_dropped(peer, handler, stuck):
    assert peer.call("CreateContainer", event(), timeout=0.1) == UNCHANGED
    stuck.set()
    assert peer.call("CreateContainer", event()) == ok(adjust("4"))
    assert peer.call("StopContainer", event()) == UNCHANGED


def test_slow_creates_hold_up_nothing_else_and_their_queue_is_bounded(peer, handler, stuck):
    threads = set(threading.enumerate())
    held = [peer.send("CreateContainer", event()) for _ in range(THREADS)]
    until(lambda: len(handler.calls) == THREADS)
    held += [peer.send("CreateContainer", event()) for _ in range(QUEUE)]
    assert peer.call("CreateContainer", event()) == UNCHANGED

    handler.on_update = lambda: pin("1")
    assert peer.call("UpdateContainer", event() + field(3, cpuset("2"))) == ok(field(1, update("c1", "1")))
    assert set(threading.enumerate()) <= threads

    stuck.set()
    assert sorted(peer.read() for _ in held) == [(1, stream, ok(adjust("4"))) for stream in held]
