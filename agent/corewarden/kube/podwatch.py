"""This node's pods, by list and watch."""

import math
import random
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from urllib.parse import quote

import structlog
import urllib3

from corewarden.kube.api import Api, ApiError, Json, watch_events
from corewarden.model.backoff import backoff
from corewarden.model.errors import CorewardenError, InputError
from corewarden.model.podjson import parse_pod
from corewarden.model.pods import ApiView, NodeInfo, Pod, by_uid
from corewarden.model.quantity import parse_bytes, parse_millis

log = structlog.get_logger()

WATCH_SECONDS = 300, 600  # spread, so that a fleet does not renew in step
SILENCE = 90.0  # a healthy watch carries a bookmark every minute
FIRST_BACKOFF, MAX_BACKOFF = 0.25, 30.0
PROVEN = 10.0  # a watch that stays open for this long works
TOLERATED = 2  # watches in a row may break or expire before they have shown that they work


class PodWatcher:
    def __init__(
        self, api: Api, node_name: str, clock: Callable[[], float], on_change: Callable[[], None]
    ) -> None:
        self._api, self._node_name, self._clock, self._on_change = api, node_name, clock, on_change
        self._query = {"fieldSelector": f"spec.nodeName={node_name}"}
        self._changed = threading.Condition()
        self._stopping = threading.Event()
        self._relist = threading.Event()
        self._thread = threading.Thread(target=self._run, name="pod-watch", daemon=True)
        self._response: urllib3.HTTPResponse | None = None
        self._pods: dict[str, Pod] = {}  # by the API object's UID: two mirror pods can share a config hash
        self._node: NodeInfo | None = None
        self._listed_at = 0.0
        self._view: ApiView | None = None
        self._list_problem: str | None = "the first list of pods has not arrived yet"
        self._watch_problem: str | None = None  # a list that succeeds does not end it
        self._watch_failures = 0
        self._proven_at = math.inf  # when the open watch counts as working, if no event shows it sooner
        self.version = 0  # goes up with each change
        self.resource_version = ""  # how far the watch has got

    @property
    def problem(self) -> str | None:
        """While lists succeed, `view` still gives what is known."""
        unwatched = self._watch_problem if time.monotonic() < self._proven_at else None
        return self._list_problem or unwatched

    def start(self) -> None:
        self._thread.start()

    def close(self) -> None:
        self._stopping.set()
        self._interrupt()
        if self._thread.is_alive():
            self._thread.join(1)

    def view(self) -> ApiView | None:
        """None while out of sync."""
        with self._changed:
            if self._list_problem or self._node is None:
                return None
            if self._view is None:
                self._view = ApiView(self._node, by_uid(self._pods.values()), self._listed_at)
            return self._view

    def wait_until(self, condition: Callable[[], object], timeout: float) -> bool:
        with self._changed:
            return bool(self._changed.wait_for(condition, timeout))

    def relist(self) -> None:
        """Only a list shows that a pod which the watch never mentioned is really gone."""
        if not self._relist.is_set():
            self._relist.set()
            self._interrupt()

    def _interrupt(self) -> None:
        if response := self._response:
            with suppress(OSError, ValueError, RuntimeError):  # it has ended by itself
                response.shutdown()

    def _run(self) -> None:
        failures = 0
        while not self._stopping.is_set():
            began, pause, listed = time.monotonic(), 0.0, False
            try:
                self._list()
                listed = True
                while not (self._relist.is_set() or self._stopping.is_set()):
                    self._watch()
            except Exception as error:  # a dead thread would leave the last view standing as the truth
                pause = error.retry_after if isinstance(error, ApiError) else 0.0
                self._failed(error, listed)
            if (listed and self._relist.is_set()) or (listed and time.monotonic() - began > MAX_BACKOFF):
                failures = 0
            if not (listed and self._relist.is_set()):
                failures += 1
                wait = backoff(failures, FIRST_BACKOFF, MAX_BACKOFF) * random.uniform(0.5, 1)
                self._stopping.wait(max(min(pause, 300.0), wait))

    def _failed(self, error: Exception, listed: bool) -> None:
        known = isinstance(error, CorewardenError)
        why = str(error) if known else f"the apiserver's answer was not understood: {error!r}"
        if not listed:
            self._list_problem = why
        elif not self._relist.is_set():
            self._watch_failures += 1
            refused = not isinstance(error, ApiError) or error.status not in (0, 410)
            if refused or self._watch_failures > TOLERATED:
                self._watch_problem = f"pods can be listed but not watched: {why}"
        self._publish()

    def _list(self) -> None:
        self._relist.clear()
        began = self._clock()
        node = self._read_node()
        # No resourceVersion: a list from a lagging cache could show a new pod as gone.
        listing = self._api.request("GET", "/api/v1/pods", query=self._query)
        pods = {pod.api_uid: pod for pod in map(_parse, listing["items"] or ())}
        cursor = str(listing["metadata"]["resourceVersion"])
        with self._changed:
            self._node, self._pods, self._listed_at = node, pods, began
            self._list_problem = None
            self._publish()
            self.resource_version = cursor

    def _watch(self) -> None:
        began = time.monotonic()
        query = self._query | {
            "watch": "true",
            "allowWatchBookmarks": "true",
            "resourceVersion": self.resource_version,
            "timeoutSeconds": str(random.randint(*WATCH_SECONDS)),
        }
        self._response = response = self._api.open("GET", "/api/v1/pods", query=query, read_timeout=SILENCE)
        self._proven_at = time.monotonic() + PROVEN
        try:
            if self._relist.is_set() or self._stopping.is_set():
                return
            for event in watch_events(response):
                self.resource_version = self._apply(event["type"], event["object"])
                self._proven_at = 0.0
        finally:
            if time.monotonic() >= self._proven_at:
                self._watch_failures, self._watch_problem = 0, None
            self._response, self._proven_at = None, math.inf
            response.close()
        if self._relist.is_set() or self._stopping.is_set():
            return
        if time.monotonic() - began < 1:
            raise ApiError("the apiserver closed the watch at once")
        self._watch_failures, self._watch_problem = 0, None
        node = self._read_node()
        with self._changed:
            if node != self._node:
                self._node = node
                self._publish()

    def _apply(self, kind: str, item: Json) -> str:
        if kind == "ERROR":
            raise ApiError(f"the watch on pods failed: {item.get('message')}", int(item.get("code", 0)))
        if kind != "BOOKMARK":
            pod = _parse(item)
            with self._changed:
                if kind == "DELETED":
                    self._pods.pop(pod.api_uid, None)
                    self._publish()
                elif self._pods.get(pod.api_uid) != pod:
                    self._pods[pod.api_uid] = pod
                    self._publish()
        return str(item["metadata"]["resourceVersion"])

    def _read_node(self) -> NodeInfo:
        try:
            node = self._api.request("GET", f"/api/v1/nodes/{quote(self._node_name, safe='')}")
        except ApiError as error:
            if error.status != 404:
                raise
            # The list would be empty, and every pod would look deleted.
            raise ApiError(
                f"the cluster has no node named {self._node_name!r}: "
                "check --node-name against `kubectl get nodes`",
                404,
            ) from None
        capacity, allocatable = (node.get("status", {}).get(key, {}) for key in ("capacity", "allocatable"))
        withheld = parse_bytes(capacity.get("memory", 0)) - parse_bytes(allocatable.get("memory", 0))
        return NodeInfo(
            name=self._node_name,
            uid=node["metadata"].get("uid", ""),
            capacity_milli_cpu=parse_millis(capacity.get("cpu", 0)),
            allocatable_milli_cpu=parse_millis(allocatable.get("cpu", 0)),
            reserved_memory=max(0, withheld),
        )

    def _publish(self) -> None:
        with self._changed:
            self._view = None
            self.version += 1
            self._changed.notify_all()
        self._on_change()


def _parse(item: Json) -> Pod:
    try:
        return parse_pod(item)
    except InputError as error:
        # One odd pod must neither blind the agent nor look deleted.
        log.warning("pod_not_understood", error=str(error))
        return parse_pod(
            {"metadata": item["metadata"], "status": {"phase": item.get("status", {}).get("phase")}}
        )
