"""`--from probe` runs one short-lived pod on each node. No probe outlives the command."""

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
from corewarden.fleet.work import in_parallel
from corewarden.formats.documents import part
from corewarden.formats.podjson import parse_pod
from corewarden.kube.api import MALFORMED, ApiError, Json, describe, transport_errors
from corewarden.kube.pages import list_all
from corewarden.kube.portforward import pod_path
from corewarden.kube.session import Session
from corewarden.kubelet.checkpoints import MAX_CHECKPOINT_BYTES
from corewarden.model.errors import SourceError
from corewarden.model.pods import Pod
from corewarden.settings import Mode

TIMEOUT = 120.0
POLL = 1.0
EVENT_POLL = 10.0  # Events have no index, so they are listed only for a probe that is slow to start.
_WILL_NOT_START = {
    **dict.fromkeys(("ImagePullBackOff", "ErrImageNeverPull", "InvalidImageName"), "Give another --image."),
    **dict.fromkeys(("CreateContainerConfigError", "CreateContainerError"), ""),
}


@dataclass
class Prober:
    """Runs the probes. As a context manager, it removes the pods that it has made, however it is left."""

    api: Session
    namespace: str
    agents_namespace: str
    image: str
    kubelet_dir: str
    timeout: float
    warn: Callable[[str], None]

    def __post_init__(self) -> None:
        self._run, self._numbers = secrets.token_hex(4), itertools.count()
        self._changed = threading.Condition()
        self._creating = 0
        self._pods: set[str] = set()  # These pods may exist.
        self._refusal: str | None = None  # This is a refusal that would be the same on every node.

    def __enter__(self) -> Self:
        try:
            # No such pod exists. The request only tests the right to delete.
            self._delete(f"{probepod.NAME}-{self._run}")
        except ApiError as error:
            self._refusal = (
                f"none was started, as it could not be removed. {error.answer.get('message') or error}"
            )
        return self

    def __exit__(self, *_: object) -> None:
        """Removes the probes. A further Ctrl-C does not cut this short."""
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
        if not all(list(in_parallel(self._remove, left, threading.Event()))):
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
            # The pod's own name is left out, so that nodes with the same reason can be grouped.
            why = describe(error).replace(name, probepod.NAME)
            return NodeResult(node.name, ClusterSource.PROBE, f"probe: {why}")
        finally:
            self._remove(name)

    def _probe(self, node: Node, name: str) -> NodeResult:
        pod = self._create(node.name, name)
        pod_lists: list[list[Pod]] = []
        modes: set[Mode | None] = set()

        def list_pods() -> None:
            pods = list(pods_on(self.api, node.name, pod["metadata"]["resourceVersion"]))
            pod_lists.append([parse_pod(raw) for raw in pods])
            modes.update(map(self._believed_mode, pods))

        list_pods()
        deadline, next_event_check = time.monotonic() + self.timeout, time.monotonic() + EVENT_POLL
        while not self._has_ended(pod := self.api.request("GET", pod_path(self.namespace, name)), deadline):
            pause = POLL
            if "running" in _state(pod, probepod.FIRST) and len(pod_lists) == 1:
                list_pods()  # A pod that came while the probe started may be gone before the probe ends.
                pause = max(POLL, probepod.GAP - 2 * POLL)
            if not _has_started(pod) and time.monotonic() >= next_event_check:
                self._raise_if_unmounted(pod)
                next_event_check = time.monotonic() + EVENT_POLL
            if self.api.stopping.wait(max(0.0, min(pause, deadline - time.monotonic()))):
                raise SourceError("interrupted")
        reads = self._read(name, probepod.FIRST), self._read(name, probepod.SECOND)
        list_pods()
        # An agent that is not a pod shows only by its condition, which does not tell its mode.
        managed = Mode.MANAGE in modes or (node.has_condition and Mode.AUDIT not in modes)
        return confirmed(node.name, reads, pod_lists, managed=managed)

    def _believed_mode(self, raw: Json) -> Mode | None:
        """The mode of a pod that looks like an agent.

        Any pod may cast doubt on a node by seeming to manage it. Only our own may vouch that nobody does.
        """
        mode = agent_mode(raw)
        if mode is Mode.AUDIT and raw["metadata"].get("namespace") != self.agents_namespace:
            return None
        return mode

    def _read(self, name: str, container: str) -> probepod.Read:
        query = {"container": container, "limitBytes": str(MAX_CHECKPOINT_BYTES)}
        path = f"{pod_path(self.namespace, name)}/log"
        log = self.api.open("GET", path, query=query, headers={"Accept": "*/*"})
        with transport_errors():
            text = log.data.decode(errors="replace")
        return probepod.parse_log(text)

    def _has_ended(self, pod: Json, deadline: float) -> bool:
        """True once both reads are done. Raises the reason if they never will be."""
        status = part(pod, "status")
        if part(_state(pod, probepod.SECOND), "terminated").get("exitCode") == 0:
            return True
        for container in probepod.CONTAINERS:
            waiting = part(_state(pod, container), "waiting")
            if (reason := waiting.get("reason")) in _WILL_NOT_START:
                advice = _WILL_NOT_START[reason] or str(waiting.get("message"))[:200]
                raise SourceError(f"it cannot start from {self.image}: {reason}. {advice}")
        if time.monotonic() >= deadline or status.get("reason") == "DeadlineExceeded":
            raise self._timeout_error(pod)
        for container in probepod.CONTAINERS:
            ended = part(_state(pod, container), "terminated")
            if ended.get("exitCode"):
                said = str(ended.get("message") or ended.get("reason"))[-200:]
                raise SourceError(f"it ended with code {ended['exitCode']}: {said}. Has --image a shell?")
        if status.get("phase") == "Failed":
            raise SourceError(f"kubelet refused it: {status.get('reason')}")
        return False

    def _timeout_error(self, pod: Json) -> SourceError:
        if _has_started(pod):
            return SourceError(f"it did not end in {self.timeout:g} s: see --timeout")
        if not _state(pod, probepod.FIRST):
            return SourceError(f"it did not start in {self.timeout:g} s: see --timeout")
        self._raise_if_unmounted(pod)
        files = " or ".join(probepod.host_paths(self.kubelet_dir).values())
        return SourceError(
            f"it did not start in {self.timeout:g} s. `kubectl get events -n {self.namespace}` says why: "
            f"perhaps a slow image pull, or the node has no {files} (see --kubelet-dir)."
        )

    def _raise_if_unmounted(self, pod: Json) -> None:
        """Names a file that the node lacks. kubelet tells that only in an Event, which we may not see."""
        selector = f"involvedObject.uid={pod['metadata']['uid']},reason=FailedMount"
        try:
            events = list(
                list_all(self.api, f"/api/v1/namespaces/{self.namespace}/events", fieldSelector=selector)
            )
        except ApiError:
            return
        said = "\n".join(str(event.get("message")) for event in events)
        paths = probepod.host_paths(self.kubelet_dir)
        missing = [
            path for volume, path in paths.items() if f'"{volume}" : hostPath type check failed' in said
        ]
        if missing:
            raise SourceError(f"there is no {' and no '.join(missing)}. Is --kubelet-dir kubelet's root?")

    def _create(self, node: str, name: str) -> Json:
        body = probepod.manifest(name, self._run, node, self.image, self.kubelet_dir, self.timeout)
        with self._changed:
            if self._refusal or self.api.stopping.is_set():
                raise SourceError(self._refusal or "interrupted")
            self._creating += 1
            self._pods.add(name)  # The name is noted first, because the pod can be made and the answer lost.
        try:
            return self.api.request("POST", pod_path(self.namespace), body=body)
        except ApiError as error:
            if error.status == 409:  # An earlier try made the pod, though it was answered with an error.
                return self.api.request("GET", pod_path(self.namespace, name))
            if 400 <= error.status < 500:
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
        """Deletes one probe. Returns False if that fails, and it is then tried again at the end."""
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
            # There is no grace period, or a node that has stopped answering would keep the pod for ever.
            self.api.request("DELETE", pod_path(self.namespace, name), query={"gracePeriodSeconds": "0"})
        except ApiError as error:
            if error.status != 404:
                raise


def _state(pod: Json, container: str) -> Json:
    status = part(pod, "status")
    for each in (*(status.get("initContainerStatuses") or ()), *(status.get("containerStatuses") or ())):
        if each["name"] == container:
            return each.get("state") or {}
    return {}


def _has_started(pod: Json) -> bool:
    """True if the first container has run. A pod's deadline also terminates one that never did."""
    state = _state(pod, probepod.FIRST)
    return "running" in state or bool(part(state, "terminated").get("containerID"))
