"""Follows this node's pods, by list and watch.

The list and the watch each have a thread, so that the watch goes on during a list. A list of thousands of
pods takes seconds, and a new container cannot wait that long for its pod.
"""

import math
import random
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import closing, contextmanager, suppress
from enum import Enum, auto

import urllib3

from corewarden.backoff import backoff
from corewarden.kube.api import READ_TIMEOUT, Api, ApiError, Json, SilenceError, describe
from corewarden.kube.node import read_node
from corewarden.kube.podstore import Pods, PodStore, parse
from corewarden.kube.streams import is_drained, list_items, watch_events
from corewarden.kube.watchhealth import WatchHealth
from corewarden.model.pods import ApiView, NodeInfo, Pod, by_uid

WATCH_SECONDS = 300, 600  # The length is random within these, so that a fleet does not renew in step.
SILENCE = 90.0  # An apiserver that sends bookmarks sends one every minute.
FIRST_BACKOFF, MAX_BACKOFF = 0.25, 30.0
LONGEST_RETRY_AFTER = 300.0
BATCH_SECONDS = 3.0  # While it batches, the watch lets events collect for this long.
FLUSH_SECONDS = 0.5  # After a flush, it reads each event at once for this long.
SLOW_LIST = 20.0
LARGEST_PAGE, SMALLEST_PAGE = 500, 10
LIST_SHARE = 0.05  # The lists that passes ask for may use this share of a CPU.
_NOT_LISTED = "the first list of pods has not arrived yet"


class _Stream(Enum):
    LIST = auto()
    WATCH = auto()


class PodWatcher:
    """Keeps a view of this node's pods, and calls `on_change` whenever it changes.

    `on_change` is given the pod that changed, or None for any other change, and must not block. It returns
    True if the watch may read in batches, which costs far less than one event at a time.
    """

    def __init__(
        self, api: Api, node_name: str, clock: Callable[[], float], on_change: Callable[[Pod | None], bool]
    ) -> None:
        self._api, self._node_name, self._clock, self._on_change = api, node_name, clock, on_change
        self._threads = [
            threading.Thread(target=self._keep_listing, name="pod-list", daemon=True),
            threading.Thread(target=self._keep_watching, name="pod-watch", daemon=True),
        ]
        self._stopping = threading.Event()
        self._lock = threading.RLock()  # It guards everything below, and is never held across I/O.
        self._changed, self._due = threading.Condition(self._lock), threading.Condition(self._lock)
        self._open: dict[_Stream, urllib3.HTTPResponse] = {}
        self._store = PodStore()
        self._node: NodeInfo | None = None
        self._view: ApiView | None = None
        self._consistent_began = 0.0  # The latest consistent list began at this time.
        self._listed_at = 0.0  # The latest consistent list that has been taken in began at this time.
        self._consistent_due = True  # True if a consistent list is needed.
        self._catch_up_due = False  # True if a list is needed, and any from `_resource_version` on will do.
        self._limit = 0  # A page has this many pods, once a slow list has been cut off.
        self._resource_version = 0  # The watch has got this far.
        self._expired = True  # True if the watch cannot resume from `_resource_version`.
        self._overtaken = False  # True if a list has moved `_resource_version` since the watch was opened.
        self._batching = False  # True while the watch lets events collect.
        self._has_backlog = False  # True until it has read the events that collected.
        self._flush_until = 0.0
        self._bookmarks = True  # True if the apiserver can be expected to send bookmarks.
        self._list_problem: str | None = _NOT_LISTED
        self._outage: str | None = None
        self._health = WatchHealth()
        self.version = 0  # It goes up with each change, from the end of the first list on.

    @property
    def problem(self) -> str | None:
        """What is wrong, if anything. As long as lists succeed, `view` still returns what is known."""
        with self._lock:
            unread = next(iter(self._store.pods.unread.values()), None)
            return self._list_problem or self._outage or self._health.problem or unread

    @property
    def receiving(self) -> bool:
        """True if a list has begun to arrive and has not been taken in yet."""
        with self._lock:
            return self._store.listing and not self._expired

    def start(self) -> None:
        for thread in self._threads:
            thread.start()

    def close(self) -> None:
        self._stopping.set()
        with self._lock:
            self._due.notify_all()
            self._interrupt(*_Stream)
        for thread in self._threads:
            if thread.is_alive():
                thread.join(1)

    def view(self) -> ApiView | None:
        """The node and its pods, or None while the watcher is out of sync."""
        with self._lock:
            if self._list_problem or self._outage or self._node is None:
                return None
            if self._view is None:
                pods = self._store.pods
                current, terminal = by_uid(pods.current.values()), pods.terminal.copy()
                self._view = ApiView(self._node, current, self._listed_at, terminal)
            return self._view

    def wait_until(self, condition: Callable[[], object], timeout: float) -> bool:
        with self._changed:
            if not condition():
                self.flush(timeout)
            return bool(self._changed.wait_for(condition, timeout))

    def flush(self, seconds: float = FLUSH_SECONDS) -> bool:
        """Makes the watch read events at once. True if it was batching, and needs a moment to catch up."""
        with self._lock:
            self._flush_until = max(self._flush_until, time.monotonic() + seconds)
            self._due.notify_all()
            return self._batching

    def relist(self, since: float = math.inf) -> None:
        """Asks for a consistent list, unless one began at `since` or later, even if it has not ended.

        Only a consistent list shows that a pod which the watch never mentioned is really gone.
        """
        with self._lock:
            self._consistent_due |= self._consistent_began < since
            self._due.notify_all()

    def _keep_listing(self) -> None:
        failures = 0
        while self._await(lambda: self._consistent_due or self._catch_up_due):
            with self._lock:
                consistent, self._consistent_due, self._catch_up_due = self._consistent_due, False, False
                if consistent:
                    self._consistent_began = self._clock()
                self._store.begin_list()
            began = time.thread_time()
            try:
                self._list(consistent=consistent)
            except Exception as error:
                # If this thread died, the last view would go on passing for the truth.
                with self._lock:
                    self._store.abandon_list()
                    self._consistent_due |= consistent or _resource_version_is_unknown(error)
                    self._catch_up_due, self._list_problem = True, describe(error)
                    self._publish()
                failures += 1
                self._back_off(failures, error)
            else:
                failures = 0
                rest = min((time.thread_time() - began) / LIST_SHARE, MAX_BACKOFF)
                self._await(lambda: self._catch_up_due, rest)

    def _list(self, *, consistent: bool) -> None:
        # A cache will do for the pods that are known, but it could show a newer one as gone.
        cached = {"resourceVersion": str(self._resource_version), "resourceVersionMatch": "NotOlderThan"}
        node, pods = read_node(self._api, self._node_name), Pods()
        first = page = self._read_page({} if consistent else cached, pods)
        while page.get("continue"):
            page = self._read_page({"continue": page["continue"]}, pods)
        version = int(first["resourceVersion"])
        with self._lock:
            reached = self._store.finish_list(version, pods)
            if reached != self._resource_version:  # The watch may be stuck, so it is opened again.
                self._resource_version, self._overtaken = reached, True
                self._interrupt(_Stream.WATCH)
                self.flush()
            self._listed_at = self._consistent_began
            self._node, self._list_problem, self._outage = node, None, None
            self._publish()

    def _read_page(self, query: Mapping[str, str], pods: Pods) -> Json:
        """Reads one page into `pods`, and returns its metadata.

        A list is asked for in a single page as long as that works, because later pages can cost etcd a scan.
        """
        began, metadata = time.monotonic(), {}

        def watch_from(told: Json) -> None:
            metadata.update(told)
            with self._lock:
                if self._expired and not self._catch_up_due:
                    self._resource_version, self._expired = int(told["resourceVersion"]), False
                    self._due.notify_all()

        limit = {"limit": str(self._limit)} if self._limit else {}
        try:
            with self._stream(_Stream.LIST, {**query, **limit}, READ_TIMEOUT) as response:
                for parsed in map(parse, list_items(response, watch_from)):
                    pods.put(parsed.pod.api_uid, parsed)
        except ApiError:
            # The apiserver ends a request after a minute, which an agent that is short of CPU can outlast.
            if metadata and time.monotonic() - began >= SLOW_LIST:
                self._limit = max(self._limit // 4, SMALLEST_PAGE) if self._limit else LARGEST_PAGE
            raise
        return metadata

    def _keep_watching(self) -> None:
        while self._await(lambda: not self._expired):
            try:
                self._watch()
            except Exception as error:
                if not (self._overtaken or self._stopping.is_set()):
                    self._watch_failed(error)
            if not (self._overtaken or self._expired):
                self._await_node()

    def _watch(self) -> None:
        seconds = random.randint(*WATCH_SECONDS)
        with self._lock:
            self._overtaken = False
            query = {
                "watch": "true",
                "allowWatchBookmarks": "true",
                "resourceVersion": str(self._resource_version),
                "timeoutSeconds": str(seconds),
            }
        began, patience = time.monotonic(), SILENCE if self._bookmarks else seconds + SILENCE
        with self._stream(_Stream.WATCH, query, patience) as response:
            with self._lock:
                if self._overtaken:
                    return
                self._health.opened()
                if self._outage:
                    self._outage = None
                    self._publish()
            try:
                for event in watch_events(response, lambda: self._behind(response)):
                    if self._apply(event["type"], event["object"]) and is_drained(response):
                        self._collect_batch()
                    if event["type"] == "BOOKMARK" and not self._bookmarks:
                        self._bookmarks = True
                        return  # The next watch gets the shorter timeout again.
            except SilenceError:
                if not self._bookmarks:
                    raise
                # Bookmarks are not guaranteed, so the next watch need only end on time.
                self._bookmarks = False
                return
        if time.monotonic() - began < 1:
            raise ApiError("the apiserver closed the watch at once")
        if not self._overtaken:
            self._health.worked()

    def _apply(self, kind: str, item: Json) -> bool:
        if kind == "ERROR":
            raise ApiError(f"the watch on pods failed: {item.get('message')}", int(item.get("code", 0)))
        version = int(item["metadata"]["resourceVersion"])
        parsed = None if kind == "BOOKMARK" else parse(item)
        with self._lock:
            self._health.worked()
            self._resource_version = max(self._resource_version, version)
            if parsed and self._store.apply(version, parsed, deleted=kind == "DELETED"):
                return self._publish(parsed.pod)
            return False

    def _behind(self, response: urllib3.HTTPResponse) -> bool:
        """True while the watch is still reading the events that collected during a batch."""
        self._has_backlog = self._has_backlog and not is_drained(response)
        return self._has_backlog

    def _collect_batch(self) -> None:
        with self._lock:
            self._batching = self._has_backlog = True
            self._await(lambda: time.monotonic() < self._flush_until, BATCH_SECONDS)
            self._batching = False

    def _watch_failed(self, error: Exception) -> None:
        expired = _is_expired(error)
        with self._lock:
            self._health.failed(error)
            self._expired |= expired
            if expired or self._health.problem:  # Lists then stand in for the watch.
                self._catch_up_due = True
                self._due.notify_all()
            if self._health.problem:
                self._publish()
        if not expired or self._health.failures > 1:
            self._back_off(self._health.failures, error)

    def _await_node(self) -> None:
        """Reads the Node between watches, until that succeeds.

        This tells a broken watch from an apiserver that is down, without the cost of a list.
        """
        failures = 0
        while not self._stopping.is_set():
            try:
                node = read_node(self._api, self._node_name)
            except Exception as error:
                with self._lock:
                    self._outage = describe(error)
                    self._publish()
                failures += 1
                self._back_off(failures, error)
            else:
                with self._lock:
                    if node != self._node:
                        self._node = node
                        self._publish()
                return

    @contextmanager
    def _stream(
        self, stream: _Stream, query: Mapping[str, str], patience: float
    ) -> Iterator[urllib3.HTTPResponse]:
        query = {"fieldSelector": f"spec.nodeName={self._node_name}", **query}
        with closing(self._api.open("GET", "/api/v1/pods", query=query, read_timeout=patience)) as response:
            with self._lock:
                self._open[stream] = response
                if self._stopping.is_set():
                    self._interrupt(stream)
            try:
                yield response
            finally:
                with self._lock:
                    del self._open[stream]

    def _interrupt(self, *streams: _Stream) -> None:
        for stream in self._open.keys() & streams:
            with suppress(OSError, ValueError, RuntimeError):  # The stream has ended by itself.
                self._open[stream].shutdown()

    def _await(self, condition: Callable[[], object], timeout: float | None = None) -> bool:
        """Waits for the condition or the timeout. Returns False once the watcher is closed."""
        with self._due:
            self._due.wait_for(lambda: self._stopping.is_set() or condition(), timeout)
        return not self._stopping.is_set()

    def _back_off(self, failures: int, error: Exception) -> None:
        asked = error.retry_after if isinstance(error, ApiError) else 0.0
        wait = backoff(failures, FIRST_BACKOFF, MAX_BACKOFF) * random.uniform(0.5, 1)
        self._stopping.wait(max(min(asked, LONGEST_RETRY_AFTER), wait))

    def _publish(self, pod: Pod | None = None) -> bool:
        self._view = None
        if self._list_problem is _NOT_LISTED:
            return False
        self.version += 1
        self._changed.notify_all()
        return self._on_change(pod)


def _is_expired(error: Exception) -> bool:
    return isinstance(error, ApiError) and error.status == 410


def _resource_version_is_unknown(error: Exception) -> bool:
    """True if the apiserver does not know our resourceVersion, as after etcd has been restored.

    Any other 504 is no reason for a costlier list.
    """
    return _is_expired(error) or "Too large resource version" in str(error)
