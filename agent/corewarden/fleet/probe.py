"""`--from probe`: one short-lived pod on each node. None outlives the run."""

import itertools
import secrets
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

from corewarden.fleet import probepod
from corewarden.fleet.agentpods import agent_mode
from corewarden.fleet.confirm import confirmed
from corewarden.fleet.nodes import LOST, Node, pods_on
from corewarden.fleet.results import ClusterSource, NodeResult
from corewarden.fleet.specs import MALFORMED
from corewarden.fleet.work import each
from corewarden.formats.documents import part
from corewarden.formats.podjson import parse_pod
from corewarden.kube.api import ApiError, Json, describe, transport_errors
from corewarden.kube.portforward import pod_path
from corewarden.kube.session import Session
from corewarden.kubelet.checkpoints import MAX_CHECKPOINT_BYTES
from corewarden.model.errors import SourceError
from corewarden.settings import Mode

TIMEOUT = 120.0
POLL = 1.0
_WILL_NOT_START = {
    **dict.fromkeys(("ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName"), "Give another --image."),
    **dict.fromkeys(("CreateContainerConfigError", "CreateContainerError"), ""),
}


@dataclass
class Prober:
    """Leaving it, by whatever way, removes the pods that it has made."""

    api: Session
    namespace: str
    image: str
    kubelet_dir: str
    timeout: float
    warn: Callable[[str], None]

    def __post_init__(self) -> None:
        self._run, self._numbers = secrets.token_hex(4), itertools.count()
        self._changed = threading.Condition()
        self._creating = 0
        self._pods: set[str] = set()  # that may exist
        self._refusal: str | None = None  # that would be the same on every node

    def __enter__(self) -> Self:
        try:
            self._delete(f"{probepod.NAME}-{self._run}")  # there is no such pod
        except ApiError as error:
            self._refusal = (
                f"none was started, as it could not be removed. {error.answer.get('message') or error}"
            )
        return self

    def __exit__(self, *_: object) -> None:
        """A further Ctrl-C does not cut this short."""
        while True:
            try:
                self._remove_all()
                return
            except KeyboardInterrupt:
                self.warn("still removing the probes")

    def _remove_all(self) -> None:
        with self._changed:
            self.api.stopping.set()
            # A deletion that overtook its pod's creation would find nothing.
            self._changed.wait_for(lambda: not self._creating)
            left = list(self._pods)
        if not all(list(each(self._remove, left, threading.Event()))):
            self.warn(
                "probe pods may be left. Remove them with: "
                f"kubectl delete pods -n {self.namespace} -l {probepod.RUN}={self._run}"
            )

    def probe(self, node: Node) -> NodeResult:
        if node.lost or not node.linux:
            return NodeResult(node.name, ClusterSource.PROBE, LOST if node.lost else "it does not run Linux")
        name = f"{probepod.NAME}-{self._run}-{next(self._numbers)}"
        try:
            return self._probe(node, name)
        except (SourceError, *MALFORMED) as error:
            why = describe(error).replace(name, probepod.NAME)  # so that like reasons are equal
            return NodeResult(node.name, ClusterSource.PROBE, f"probe: {why}")
        finally:
            self._remove(name)

    def _probe(self, node: Node, name: str) -> NodeResult:
        pod = self._create(node.name, name)
        deadline, path = time.monotonic() + self.timeout, pod_path(self.namespace, name)
        lists, modes = [], set()

        def look() -> None:
            pods = []
            for raw in pods_on(self.api, node.name, pod["metadata"]["resourceVersion"]):
                pods.append(parse_pod(raw))
                modes.add(agent_mode(raw))
            lists.append(pods)

        look()
        while "terminated" not in (state := _state(pod := self.api.request("GET", path))):
            self._require_hope(pod, state, deadline)
            pause = POLL
            if "running" in state and len(lists) == 1:
                look()  # has the pods that came while it started, and may be gone before it ends
                pause = max(POLL, probepod.GAP - 2 * POLL)
            if self.api.stopping.wait(max(0.0, min(pause, deadline - time.monotonic()))):
                raise SourceError("interrupted")
        if (ended := state["terminated"]).get("exitCode"):
            self._require_time(pod, deadline)
            said = str(ended.get("message") or ended.get("reason"))[-200:]
            raise SourceError(f"it ended with code {ended['exitCode']}: {said}. Has --image a shell?")
        query = {"container": "probe", "limitBytes": str(MAX_CHECKPOINT_BYTES)}
        log = self.api.open("GET", f"{path}/log", query=query, headers={"Accept": "*/*"})
        with transport_errors():
            reads = probepod.reads(log.data.decode(errors="replace"))
        look()
        # An agent that is not a pod shows only by its condition, which does not tell its mode.
        managed = Mode.MANAGE in modes or (node.has_condition and Mode.AUDIT not in modes)
        return confirmed(node.name, reads, lists, managed=managed)

    def _require_hope(self, pod: Json, state: Json, deadline: float) -> None:
        status, waiting = part(pod, "status"), part(state, "waiting").get("reason")
        if waiting in _WILL_NOT_START:
            advice = _WILL_NOT_START[waiting] or str(state["waiting"].get("message"))[:200]
            raise SourceError(f"it cannot start from {self.image}: {waiting}. {advice}")
        self._require_time(pod, deadline)
        if status.get("phase") == "Failed":
            raise SourceError(f"kubelet refused it: {status.get('reason')}")

    def _require_time(self, pod: Json, deadline: float) -> None:
        if time.monotonic() < deadline and part(pod, "status").get("reason") != "DeadlineExceeded":
            return
        state = _state(pod)
        if not state or "running" in state:
            raise SourceError(
                f"it did not {'end' if state else 'start'} in {self.timeout:g} s: see --timeout"
            )
        raise SourceError(
            f"it did not end in {self.timeout:g} s. If it never started, `kubectl get events -n "
            f"{self.namespace}` says why: a slow image pull, say, or no folder at --kubelet-dir."
        )

    def _create(self, node: str, name: str) -> Json:
        body = probepod.manifest(name, self._run, node, self.image, self.kubelet_dir, self.timeout)
        with self._changed:
            if self._refusal or self.api.stopping.is_set():
                raise SourceError(self._refusal or "interrupted")
            self._creating += 1
            self._pods.add(name)  # first: the answer can be lost, and the pod made
        try:
            return self.api.request("POST", pod_path(self.namespace), body=body)
        except ApiError as error:
            if 400 <= error.status < 500 and error.status != 409:  # that is ours, from an earlier try
                with self._changed:
                    self._pods.discard(name)
            if "violates PodSecurity" in str(error):
                self._refusal = (
                    f"Pod Security in namespace {self.namespace} forbids its hostPath mount. Run `kubectl "
                    "create namespace corewarden` and `kubectl label namespace corewarden "
                    "pod-security.kubernetes.io/enforce=privileged`, then add --namespace corewarden. Or use "
                    "--from specs."
                )
                raise SourceError(self._refusal) from None
            raise
        finally:
            with self._changed:
                self._creating -= 1
                self._changed.notify_all()

    def _remove(self, name: str) -> bool:
        """What fails here is tried again at the end."""
        try:
            if name in self._pods:
                self._delete(name)
        except ApiError:
            return False
        with self._changed:
            self._pods.discard(name)
        return True

    def _delete(self, name: str) -> None:
        try:
            # At once, or a node that has stopped answering would keep it for ever.
            self.api.request("DELETE", pod_path(self.namespace, name), query={"gracePeriodSeconds": "0"})
        except ApiError as error:
            if error.status != 404:
                raise


def _state(pod: Json) -> Json:
    statuses = part(pod, "status").get("containerStatuses") or ()
    return next((each.get("state") or {} for each in statuses if each["name"] == "probe"), {})
