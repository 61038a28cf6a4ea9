"""What the pod watch assumes of the apiserver, on a real one. No guest is needed."""

import time
from contextlib import closing

import pytest

from corewarden.demo.scenario import progress
from corewarden.kube import podwatch
from corewarden.kube.api import Api
from tests.e2e.apiserver import apiserver
from tests.e2e.pods import container, pod
from tests.e2e.waiting import until

PODS = "/api/v1/namespaces/default/pods"
FORGETFUL = "--watch-cache=false", "--etcd-compaction-interval=1s"  # a new cache goes back to the very start


class Recorded(Api):
    def __init__(self, kubeconfig):
        super().__init__(kubeconfig)
        self.lists, self.watches = [], 0

    def open(self, method, path, *, query=None, **options):
        if query and "watch" in query:
            self.watches += 1
        elif query:
            self.lists.append(
                query.get("resourceVersionMatch", "next page" if "continue" in query else "consistent")
            )
        return super().open(method, path, query=query, **options)


@pytest.fixture(scope="module")
def server(request, tmp_path_factory):
    with apiserver(tmp_path_factory.mktemp("apiserver"), *getattr(request, "param", ())) as started:
        yield started


@pytest.fixture
def watched(server):
    """A watcher on a node of its own, its client, and a check that a new pod's coming and going are seen."""
    node = f"node-{time.time_ns()}"
    server.request("POST", "/api/v1/nodes", {"metadata": {"name": node}})
    api = Recorded(server.kubeconfig)
    watcher = podwatch.PodWatcher(api, node, time.monotonic, lambda _: None)

    def follows():
        uid = server.request("POST", PODS, pod(node, nodeName=node))["metadata"]["uid"]
        until("the new pod", lambda: (view := watcher.view()) and view.get(uid), 60)
        server.request("DELETE", f"{PODS}/{node}?gracePeriodSeconds=0")
        until("its deletion", lambda: (view := watcher.view()) and not view.get(uid), 60)
        return watcher.problem is None

    with closing(api), closing(watcher):
        watcher.start()
        until("the first list", watcher.view, 60)
        assert follows()
        yield watcher, api, follows


def break_watch(watcher, api, version=None):
    before = api.watches
    with watcher._lock:
        watcher._resource_version = version or watcher._resource_version
        watcher._interrupt(podwatch._Stream.WATCH)
    until("another watch", lambda: api.watches > before, 60)


def test_a_broken_watch_resumes(watched):
    watcher, api, follows = watched
    break_watch(watcher, api)
    assert follows()
    assert api.lists == ["consistent"]


def catch_up(watcher):
    with watcher._lock:
        watcher._catch_up_due = True
        watcher._due.notify_all()
    until("the list", lambda: progress(watcher) and watcher.view(), 60)


def test_the_cache_answers_a_list_that_is_no_older_than_the_resource_version(watched):
    watcher, api, follows = watched
    catch_up(watcher)
    assert follows()
    assert api.lists == ["consistent", "NotOlderThan"]


def test_a_list_in_pages_is_whole(server, watched):
    watcher, api, _ = watched
    for number in range(5):
        server.request("POST", PODS, pod(f"paged-{number}", nodeName=watcher.view().node.name))
    until("the pods", lambda: len(watcher.view().pods) == 5, 60)
    watcher._limit = 2
    catch_up(watcher)
    assert len(watcher.view().pods) == 5
    assert api.lists == ["consistent", "NotOlderThan", "next page", "next page"]


def test_the_watch_can_batch_its_events(server, watched, monkeypatch):
    monkeypatch.setattr(podwatch, "BATCH_SECONDS", 3600)
    watcher, _, _ = watched
    watcher._on_change = lambda _: True
    large = container(run="true " * 2000)  # over the apiserver's write buffer
    server.request("POST", PODS, pod("large", large, nodeName=watcher.view().node.name))
    until("a batch", lambda: watcher.flush(0), 60)


def test_a_resource_version_from_before_a_restore_is_given_up(watched):
    watcher, api, follows = watched
    break_watch(watcher, api, version=1 << 40)
    catch_up(watcher)
    assert follows()
    assert api.lists == ["consistent", "NotOlderThan", "consistent"]


@pytest.mark.parametrize("server", [FORGETFUL], indirect=True)
def test_an_expired_watch_needs_no_consistent_list(server, watched):
    watcher, api, follows = watched
    exact = f"{PODS}?resourceVersion=2&resourceVersionMatch=Exact"
    until("a compaction", lambda: server.attempt("GET", exact).status == 410, 60)
    break_watch(watcher, api, version=1)
    assert follows()
    assert api.lists == ["consistent", "NotOlderThan"]
