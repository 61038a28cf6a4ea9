"""Which nodes an uninstall has missed, as told by the last status of each agent's pod.

This runs in Helm's `post-delete` hook, by which time some of those pods are gone. So it watches them from a
`resourceVersion` of before the uninstall: that of a ConfigMap which the `pre-delete` hook has made.
"""

import json
import time
from contextlib import closing, suppress
from dataclasses import dataclass
from datetime import UTC, datetime

from corewarden.kube.api import Api, ApiError, Json
from corewarden.kube.daemonset import ObjectName, node_of
from corewarden.kube.pages import list_all
from corewarden.kube.streams import watch_events
from corewarden.model.errors import first_of

LONGEST_DEPARTURE = 60.0  # An agent that takes longer to put its node back is not answering.
WATCH_SECONDS = 3


@dataclass(frozen=True, slots=True)
class Outcome:
    released: frozenset[str]  # These are node names.
    missed: dict[str, str]  # It maps each node's name to the reason.
    complete: bool  # False if some pods may have gone unseen.


def await_departures(api: Api, daemon_set: ObjectName, selector: str, timeout: float) -> Outcome:
    """Waits until each agent has ended or is overdue, and for no longer than `timeout`."""
    deadline = time.monotonic() + timeout
    agents = _Agents(api, daemon_set.collection("v1", "pods"), selector)
    marker = _marker(daemon_set).path("v1", "configmaps")
    try:
        agents.version = api.request("GET", marker)["metadata"]["resourceVersion"]
        api.request("DELETE", marker)
    except ApiError as error:
        if error.status != 404:
            raise
        agents.complete = False
    agents.list()
    while True:
        agents.watch()
        if time.monotonic() >= deadline or not any(map(_is_departing, agents.remaining())):
            return agents.outcome()


def post_event(api: Api, daemon_set: ObjectName, outcome: Outcome) -> None:
    """Names the missed nodes in an Event too, since Helm shows a hook's output only from 3.18."""
    now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    event = {
        "metadata": {"generateName": f"{daemon_set.name}."},
        "involvedObject": {"apiVersion": "apps/v1", "kind": "DaemonSet", **daemon_set._asdict()},
        "type": "Warning",
        "reason": "NodesNotReleased",
        "message": f"Pins or the shield may remain on: {first_of(sorted(outcome.missed), 12)}.",
        "source": {"component": "corewarden"},
        "firstTimestamp": now,
        "lastTimestamp": now,
        "count": 1,
    }
    api.request("POST", daemon_set.collection("v1", "events"), body=event)


def _marker(daemon_set: ObjectName) -> ObjectName:
    return ObjectName(daemon_set.namespace, f"{daemon_set.name}-uninstall")


@dataclass(frozen=True, slots=True)
class _Agent:
    """The facts that matter about one agent's pod."""

    node: str
    running: bool
    deleted_at: float | None  # This is when the pod was deleted.
    termination_message: Json


class _Agents:
    """The last known state of each agent's pod, by UID."""

    def __init__(self, api: Api, path: str, selector: str) -> None:
        self._api, self._path, self._selector = api, path, selector
        self._pods: dict[str, _Agent] = {}
        self._gone: set[str] = set()
        self.version = ""  # The watch resumes from this resourceVersion.
        self.complete = True

    def list(self) -> None:
        present = {
            pod["metadata"]["uid"]: _agent(pod)
            for pod in list_all(self._api, self._path, labelSelector=self._selector)
        }
        self._gone |= self._pods.keys() - present.keys()
        self._pods |= present

    def watch(self) -> None:
        """Takes a few seconds of events."""
        query = {
            "watch": "true",
            "allowWatchBookmarks": "true",
            "labelSelector": self._selector,
            "resourceVersion": self.version,
            "timeoutSeconds": str(WATCH_SECONDS),
        }
        try:
            with closing(self._api.open("GET", self._path, query=query)) as response:
                for event in watch_events(response):
                    self._take(event["type"], event["object"])
        except ApiError as error:
            time.sleep(1)
            if error.status == 410:  # The apiserver no longer has the events since then.
                self.version, self.complete = "", False
                self.list()

    def remaining(self) -> tuple[_Agent, ...]:
        return tuple(agent for uid, agent in self._pods.items() if uid not in self._gone)

    def outcome(self) -> Outcome:
        released = frozenset(
            agent.node for agent in self._pods.values() if agent.termination_message.get("released")
        )
        missed = {
            agent.node: _why_missed(agent, gone=uid in self._gone)
            for uid, agent in self._pods.items()
            if agent.node not in released
        }
        return Outcome(released, missed, self.complete)

    def _take(self, change: str, item: Json) -> None:
        if change == "ERROR":
            raise ApiError(item.get("message", ""), item.get("code", 0))
        self.version = item["metadata"]["resourceVersion"]
        if change != "BOOKMARK":
            self._pods[item["metadata"]["uid"]] = _agent(item)
        if change == "DELETED":
            self._gone.add(item["metadata"]["uid"])


def _agent(pod: Json) -> _Agent:
    metadata = pod["metadata"]
    statuses = pod.get("status", {}).get("containerStatuses") or ()
    state: Json = next((each.get("state", {}) for each in statuses if each["name"] == "agent"), {})
    deleted_at = None
    if due := metadata.get("deletionTimestamp"):
        deleted_at = datetime.fromisoformat(due).timestamp() - metadata.get("deletionGracePeriodSeconds", 0)
    termination_message: Json = {}
    # After a crash, the termination message is the end of the log, and is not JSON.
    with suppress(ValueError, TypeError):
        termination_message = dict(json.loads(state.get("terminated", {}).get("message", "")))
    return _Agent(node_of(pod), "running" in state, deleted_at, termination_message)


def _is_departing(agent: _Agent) -> bool:
    return agent.running and (agent.deleted_at is None or time.time() < agent.deleted_at + LONGEST_DEPARTURE)


def _why_missed(agent: _Agent, *, gone: bool) -> str:
    if "released" in agent.termination_message:
        return str(agent.termination_message.get("error"))
    if gone:
        return "its agent was not running, or ended without a word"
    if agent.running and agent.deleted_at is None:
        return "its agent has not been told to stop yet, and releases the node when it is"
    return "its agent does not answer: the node may be down"
