"""The pod watch: what it reports when it fails, and how it recovers."""

import pytest

from corewarden.demo.sim.apiserver import WatchFault
from corewarden.demo.sim.manifest import best_effort
from corewarden.kube import podwatch
from tests.agent.harness import wait_for

UNWATCHED = "pods can be listed but not watched"


def after_more(node, request, count):
    due = node.api.requests[request] + count
    wait_for(lambda: node.api.requests[request] >= due)


@pytest.mark.parametrize("fault", [*WatchFault, "forbidden"])
def test_a_watch_that_always_fails_is_a_standing_problem(node, watch, fault):
    if fault == "forbidden":
        node.api.forbidden.add("watch pods")
    else:
        node.api.watch_fault = fault
    seen = []
    watcher = watch(lambda: seen and seen.append(watcher.problem))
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
    monkeypatch.setattr(podwatch, "PROVEN", 0.05)
    node.api.forbidden.clear()
    wait_for(lambda: watcher.problem is None)


def test_one_broken_watch_is_no_problem(node, watch):
    seen = []
    watcher = watch(lambda: seen and seen.append(watcher.problem))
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
