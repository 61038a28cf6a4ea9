"""The pod watch: what it reports when it fails, and how it recovers."""

import time

import pytest

from corewarden.demo.scenario import progress
from corewarden.demo.sim.apiserver import WatchFault
from corewarden.demo.sim.manifest import best_effort
from corewarden.demo.sim.node import NODE_NAME
from corewarden.kube import podwatch, watchhealth
from tests.agent.harness import wait_for
from tests.sim.storm import rejected_pod

UNWATCHED = "pods can be listed but not watched"


def after_more(node, request, count):
    due = node.api.requests[request] + count
    wait_for(lambda: node.api.requests[request] >= due)


@pytest.mark.parametrize("fault", [*(f for f in WatchFault if f is not WatchFault.MUTE), "forbidden"])
def test_a_watch_that_always_fails_is_a_standing_problem(node, watch, fault):
    if fault == "forbidden":
        node.api.forbidden.add("watch pods")
    else:
        node.api.watch_fault = fault
    seen = []
    watcher = watch(lambda _: seen and seen.append(watcher.problem))
    wait_for(lambda: UNWATCHED in (watcher.problem or ""))
    seen.append(watcher.problem)
    pod = node.create(best_effort("web"))
    after_more(node, "list pods", 3)
    assert all(problem and UNWATCHED in problem for problem in seen), "a list must not clear it"
    assert pod.uid in watcher.view().pods, "lists keep pinning alive meanwhile"

    node.api.forbidden.clear()
    node.api.watch_fault = None
    wait_for(lambda: node.api.send_bookmarks() or watcher.problem is None)


def test_a_quiet_watch_that_stays_open_ends_the_problem(node, watch, monkeypatch):
    node.api.forbidden.add("watch pods")
    watcher = watch()
    wait_for(lambda: UNWATCHED in (watcher.problem or ""))
    monkeypatch.setattr(watchhealth, "PROVEN", 0.05)
    node.api.forbidden.clear()
    wait_for(lambda: watcher.problem is None)


def test_one_broken_watch_is_no_problem(node, watch):
    seen = []
    watcher = watch(lambda _: seen and seen.append(watcher.problem))
    wait_for(lambda: node.api.requests["watch pods"])
    seen.append(watcher.problem)
    node.api.drop_connections()
    pod = node.create(best_effort("web"))
    wait_for(lambda: pod.uid in watcher.view().pods)
    assert set(seen) == {None}


def test_the_agent_reports_a_failing_watch(node, audit):
    node.api.watch_fault = WatchFault.RESET
    rig = audit(node)
    wait_for(lambda: rig.agent.watcher.problem)
    rig.look(wait=False)
    assert rig.scrape().total("source_up", source="apiserver") == 0
    assert UNWATCHED in rig.agent.unready()


def watching(node, watch):
    watcher = watch()
    wait_for(lambda: watcher.view() and node.api.requests["watch pods"])
    return watcher


def sees_a_new_pod(node, watcher):
    pod = node.create(best_effort("new"))
    return wait_for(lambda: (view := watcher.view()) and pod.uid in view.pods and pod)


def test_a_broken_watch_is_resumed_without_a_list(node, watch):
    watcher = watching(node, watch)
    for _ in range(5):
        sees_a_new_pod(node, watcher)
        node.api.drop_connections()
    sees_a_new_pod(node, watcher)
    assert node.api.requests["list pods"] == 1


def test_an_outage_is_reported_and_then_resumed_without_a_list(node, watch):
    watcher = watching(node, watch)
    old = sees_a_new_pod(node, watcher)
    node.api.stop()
    wait_for(lambda: "no answer" in (watcher.problem or ""))
    assert watcher.view() is None
    node.remove(old)
    node.api.start()
    new = sees_a_new_pod(node, watcher)
    assert (list(watcher.view().pods), watcher.problem) == ([new.uid], None)
    assert node.api.requests["list pods"] == 1


def test_an_expired_watch_catches_up_from_the_cache_which_proves_no_unknown_pod_gone(node, watch):
    watcher = watching(node, watch)
    old, listed_at = sees_a_new_pod(node, watcher), watcher.view().listed_at
    with node.cluster.changed:
        node.remove(old)
        node.cluster.compact()
    wait_for(lambda: not watcher.view().pods)
    assert (node.api.requests["list pods"], node.api.consistent_lists) == (2, 1)
    assert watcher.view().listed_at == listed_at


def test_a_cache_that_never_reaches_the_resource_version_is_given_up(node, watch):
    """As after etcd has been restored."""
    watcher = watching(node, watch)
    for _ in range(9):
        sees_a_new_pod(node, watcher)
    node.api.watch_fault = WatchFault.EXPIRED
    with node.cluster.changed:
        node.api.drop_connections()
        node.cluster.version = 1
        node.cluster.compact()
    wait_for(lambda: node.api.consistent_lists == 2 and watcher.view())
    node.api.watch_fault = None
    sees_a_new_pod(node, watcher)


def test_without_bookmarks_a_quiet_watch_is_no_fault(node, watch, monkeypatch):
    monkeypatch.setattr(podwatch, "SILENCE", 0.5)
    node.api.bookmarks = False
    watcher = watching(node, watch)
    wait_for(lambda: node.api.requests["watch pods"] >= 2)
    time.sleep(3 * podwatch.SILENCE)
    sees_a_new_pod(node, watcher)
    assert (node.api.requests["watch pods"], node.api.requests["list pods"], watcher.problem) == (2, 1, None)


def test_a_watch_that_stays_open_and_never_says_anything_is_a_problem(node, watch, monkeypatch):
    """As behind a proxy that buffers."""
    monkeypatch.setattr(podwatch, "SILENCE", 0.05)
    monkeypatch.setattr(podwatch, "WATCH_SECONDS", (1, 1))
    monkeypatch.setattr(watchhealth, "PROVEN", 0.01)
    node.api.watch_fault = WatchFault.MUTE
    watcher = watch()
    wait_for(lambda: UNWATCHED in (watcher.problem or ""))
    after_more(node, "watch pods", 1)
    assert UNWATCHED in watcher.problem


@pytest.mark.parametrize("cause", ["a pass", "an expired watch"])
def test_pods_come_and_go_during_a_list_and_the_list_does_not_undo_that(node, watch, cause):
    watcher = watching(node, watch)
    old = sees_a_new_pod(node, watcher)
    node.api.hold_lists()
    watcher.relist() if cause == "a pass" else node.cluster.compact()
    wait_for(lambda: node.api.requests["list pods"] == 2)
    new = sees_a_new_pod(node, watcher)
    node.remove(old)
    wait_for(lambda: list(watcher.view().pods) == [new.uid])
    node.api.hold_lists(False)
    wait_for(lambda: progress(watcher) == str(node.cluster.version))
    assert list(watcher.view().pods) == [new.uid]


def test_a_list_replaces_a_watch_that_is_stuck(node, watch):
    watcher = watching(node, watch)
    sees_a_new_pod(node, watcher)
    node.api.silence_watches()
    missed = node.create(best_effort("missed"))
    watcher.relist()
    wait_for(lambda: missed.uid in watcher.view().pods)
    sees_a_new_pod(node, watcher)


def test_a_list_that_breaks_off_shows_no_pod_as_gone(node, watch):
    watcher = watching(node, watch)
    pod = sees_a_new_pod(node, watcher)
    node.api.hold_lists()
    watcher.relist()
    wait_for(lambda: node.api.consistent_lists == 2)
    node.api.drop_connections()
    wait_for(lambda: watcher.view() is None)
    node.api.hold_lists(False)
    assert list(wait_for(watcher.view).pods) == [pod.uid]


@pytest.mark.parametrize(
    ("phase", "qos", "matters"),
    [("Running", "Guaranteed", True), ("Running", "Burstable", False), ("Failed", "Guaranteed", False)],
)
def test_a_pod_that_cannot_be_read_is_a_problem_while_it_may_hold_cpus(node, watch, phase, qos, matters):
    odd = rejected_pod(0, NODE_NAME) | {"status": {"phase": phase, "qosClass": qos}}
    odd["spec"]["containers"][0]["resources"] = {"requests": {"cpu": "many"}}
    node.cluster.put_pod(odd)
    watcher = watching(node, watch)
    assert watcher.view().get(odd["metadata"]["uid"]), "it must not look deleted"
    assert ("'many' is not a quantity" in (watcher.problem or "")) == matters
    node.cluster.delete_pod(odd["metadata"]["uid"])
    wait_for(lambda: watcher.problem is None)


def test_a_batching_watch_flushes_for_whoever_waits_for_a_pod(node, watch, monkeypatch):
    monkeypatch.setattr(podwatch, "BATCH_SECONDS", 3600)
    watcher = watch(lambda _: True)
    wait_for(lambda: watcher.view() and node.api.requests["watch pods"])
    wait_for(lambda: node.create(best_effort("noise")) and watcher.flush(0))
    pod = node.create(best_effort("new"))
    time.sleep(0.1)
    assert pod.uid not in watcher.view().pods
    assert watcher.wait_until(lambda: pod.uid in watcher.view().pods, 60)


def test_a_slow_list_that_is_cut_off_is_read_again_in_pages(node, watch, monkeypatch):
    monkeypatch.setattr(podwatch, "SLOW_LIST", 0)
    monkeypatch.setattr(podwatch, "LARGEST_PAGE", 20)
    for number in range(50):
        node.cluster.put_pod(rejected_pod(number, NODE_NAME))
    node.api.hold_lists()
    watcher = watch()
    wait_for(lambda: watcher.receiving)
    node.api.drop_connections()
    node.api.hold_lists(False)
    assert len(wait_for(watcher.view).terminal) == 50
    assert node.api.requests["list pods"] == 1 + 3
