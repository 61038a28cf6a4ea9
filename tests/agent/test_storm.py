"""Thousands of Failed pods cost little, and make no new exclusive container wait."""

import threading
from contextlib import contextmanager

import pytest

from corewarden.agent import loop, pacing
from corewarden.agent.loop import Agent
from corewarden.agent.pacing import BURST, REFILL, Pacer
from corewarden.demo.sim.cgroups import Layout
from corewarden.demo.sim.manifest import app, best_effort, guaranteed
from corewarden.demo.sim.node import NODE_NAME
from corewarden.kube import podwatch
from corewarden.manage import nrihandler
from corewarden.settings import Mode
from tests.agent.harness import LEAKER, wait_for
from tests.sim.storm import rejected_pod


def reject(node, count):
    for number in range(count):
        pod = rejected_pod(number, NODE_NAME)
        node.cluster.put_pod(pod | {"status": {"phase": "Pending"}})
        node.cluster.put_pod(pod)


def passes_in(seconds, ask):
    """On a fake clock, with `ask(pacer, tick)` called ten times a second."""
    ticks = passes = 0
    pacer = Pacer(lambda: ticks / 10)

    def look():
        nonlocal ticks
        ticks += 1
        ask(pacer, ticks)

    while ticks < 10 * seconds:
        pacer.wait(seconds, look, 0)
        passes += 1
    return passes


def test_changes_that_can_wait_get_a_burst_of_passes_and_then_few():
    assert passes_in(600, lambda pacer, _: pacer.wake_rate_limited()) == pytest.approx(
        BURST + 600 / REFILL, abs=1
    )


def test_an_urgent_change_never_waits():
    assert passes_in(60, lambda pacer, _: (pacer.wake_rate_limited(), pacer.wake())) == 600


def test_pods_that_do_start_are_heard_of_at_once_however_many_they_are():
    assert passes_in(60, lambda pacer, tick: pacer.wake() if tick % 2 else pacer.wake_rate_limited()) == 600


def test_pods_that_never_ran_get_no_record_but_are_counted(make_node, audit):
    node = make_node("static")
    rig = audit(node)
    rig.run(LEAKER)
    reject(node, 300)
    assert len(rig.look().node_state.pods) == 1
    assert rig.scrape().total("ended_pods") == 300


def test_a_finished_pod_is_named_while_the_checkpoint_has_it(make_node, audit):
    node = make_node("static")
    job = node.run(guaranteed("job", app("app", 2), restart_policy="Never"))
    job.exit()
    job.settle()
    findings = audit(node).outlast_grace().audit.unusual
    assert [(f.kind, f.pod) for f in findings] == [("stale_assignment", "job")]


@contextmanager
def looping(node):
    with Agent(node.settings(mode=Mode.MANAGE, interval=3600.0)) as agent:
        thread = threading.Thread(target=agent.run_forever)
        thread.start()
        try:
            wait_for(lambda: agent.report)
            yield agent
        finally:
            agent.stop()
            thread.join()


@pytest.mark.parametrize("layout", [Layout(), Layout(1, "cgroupfs")])
def test_a_storm_runs_no_passes_and_a_new_container_is_pinned_all_the_same(make_node, monkeypatch, layout):
    monkeypatch.setattr(pacing, "BURST", 0)
    monkeypatch.setattr(podwatch, "BATCH_SECONDS", 3600)
    node = make_node(layout=layout)
    web = node.run(best_effort("web"))
    with looping(node) as agent:
        count = lambda: agent.metrics.registry.get_sample_value("corewarden_reconcile_duration_seconds_count")  # noqa: E731
        for _ in range(20):
            reject(node, 5)
            node.kubelet.cpu.save()
            agent.watcher.flush(0.05)
            threading.Event().wait(pacing.PASS_GAP)
        assert len(agent.watcher.view().terminal) > 0
        assert count() <= 2
        db = node.run(guaranteed("db", app("app", 2)))
        wait_for(lambda: len(db.cpus()) == 2 and db.cpus().isdisjoint(web.cpus()))


def test_containers_start_pinned_during_a_list(make_node, monkeypatch):
    monkeypatch.setattr(nrihandler, "BUDGET", 60)
    node = make_node(nri=True)
    reject(node, 50)
    with looping(node) as agent:
        node.nri.wait_for_plugin(120)
        node.api.hold_lists()
        agent.watcher.relist()
        wait_for(lambda: node.api.consistent_lists == 2)
        for number in range(3):
            pod = node.run(guaranteed(f"db-{number}", app("app", 2)))
            cid = pod.containers["app"].id
            assert len(next(w for w in node.cgroups.take_writes() if w.container_id == cid).pin.cpus) == 2


def test_check_waits_for_a_long_list(make_node, monkeypatch):
    node = make_node()
    node.api.hold_lists()

    def outlast_the_usual_wait():
        wait_for(lambda: node.api.requests["watch pods"])
        monkeypatch.setattr(loop, "FIRST_LIST_WAIT", 0)
        threading.Timer(1, node.api.hold_lists, [False]).start()

    threading.Thread(target=outlast_the_usual_wait).start()
    with Agent(node.settings(), read_only=True) as agent:
        assert agent.run_pass().synced
