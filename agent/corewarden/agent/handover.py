"""The old agent's side of a hand-over. `manage/succession.py` is the new agent's.

A DaemonSet makes a node's new pod only once the old one has gone, or no longer matches its selector. So an
agent whose pod is being deleted changes that pod's label, and goes on pinning within its grace period until
the new agent is ready. Whatever goes wrong, the old pod ends, and the rollout goes on with a gap.
"""

import threading
import time
from collections.abc import Callable
from contextlib import suppress

import structlog

from corewarden.kube.api import MALFORMED, Api, ApiError, Json, describe
from corewarden.kube.daemonset import QUICK_ANSWER, ObjectName, agent_variables, node_of
from corewarden.manage.succession import readiness_lock
from corewarden.model.fences import NAME_LABEL
from corewarden.settings import Settings

log = structlog.get_logger()

DEPARTING = "corewarden-departing"
RELEASE_TIME = 60.0  # This much of the grace period is kept for putting the node back.
LOCK_POLL, SCHEDULER_POLL = 0.2, 3.0


class HandOver:
    def __init__(self, settings: Settings, api: Api) -> None:
        self._settings, self._api = settings, api
        self._pod = ObjectName(ObjectName.parse(settings.daemon_set).namespace, settings.hand_over_pod)
        self._deadline = 0.0
        self.succeeded = threading.Event()

    def make_way(self, template: Json) -> bool:
        """Has the DaemonSet start the template's agent beside this one. False if none will come."""
        if not (self._pod.name and takes_over(template)):
            return False
        try:
            found = self._pods(fieldSelector=f"metadata.name={self._pod.name}")
            if not found or _state_folder(found[0]) != _state_folder(template):
                return False
            # A pod that kubelet only restarts or evicts has no grace period here, and must keep its label.
            patience = found[0]["metadata"].get("deletionGracePeriodSeconds", 0) - RELEASE_TIME
            if patience <= 0:
                return False
            self._deadline = time.monotonic() + patience
            # The status subresource can change a label, and unlike the pod itself cannot change an image.
            self._api.request(
                "PATCH",
                f"{self._pod.path('v1', 'pods')}/status",
                body={"metadata": {"labels": {NAME_LABEL: DEPARTING}}},
                content_type="application/merge-patch+json",
                read_timeout=QUICK_ANSWER,
            )
        except (ApiError, *MALFORMED) as error:
            log.warning("not_handed_over", reason=describe(error))
            return False
        log.info("awaiting_successor", seconds=patience)
        return True

    def await_successor(self, still_due: Callable[[], bool]) -> None:
        """Returns once the new agent is ready, or is not going to be."""
        if reason := self._wait(still_due):
            log.warning("not_handed_over", reason=reason)
        else:
            log.info("handed_over")
            self.succeeded.set()

    def _wait(self, still_due: Callable[[], bool]) -> str | None:
        """Returns why there is no successor, if there is none."""
        readiness = readiness_lock(self._settings.state_dir)
        next_question = time.monotonic() + SCHEDULER_POLL
        while time.monotonic() < self._deadline:
            if not still_due():
                return "the DaemonSet has changed again"
            with suppress(OSError):
                if readiness.held():
                    return None
            if time.monotonic() >= next_question:
                if why := self._why_unschedulable():
                    return f"the new agent does not fit beside this one: {why}"
                next_question = time.monotonic() + SCHEDULER_POLL
            time.sleep(LOCK_POLL)
        return "the new agent was not ready in time"

    def _why_unschedulable(self) -> str | None:
        """The scheduler's words, if it has found no room for this node's new pod."""
        with suppress(ApiError, LookupError, *MALFORMED):
            # Every departing agent asks, so the answer comes from the apiserver's cache.
            for pod in self._pods(
                labelSelector=f"{NAME_LABEL}=corewarden", fieldSelector="spec.nodeName=", resourceVersion="0"
            ):
                for condition in pod["status"].get("conditions") or ():
                    if (
                        condition.get("reason") == "Unschedulable"
                        and node_of(pod) == self._settings.node_name
                    ):
                        return str(condition.get("message", "no room"))
        return None

    def _pods(self, **query: str) -> list[Json]:
        path = self._pod.collection("v1", "pods")
        return list(self._api.request("GET", path, query=query, read_timeout=QUICK_ANSWER)["items"] or ())


def takes_over(template: Json) -> bool:
    """True if the template's agent can take over. The chart says so only of a pod that never preempts."""
    return "COREWARDEN_HAND_OVER_POD" in agent_variables(template)


def _state_folder(pod: Json) -> str | None:
    """Agents that do not share this folder do not share the ledger's lock, and must never overlap."""
    for volume in pod["spec"].get("volumes") or ():
        if volume["name"] == "state":
            return str(volume["hostPath"]["path"])
    return None
