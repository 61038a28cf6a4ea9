"""The container runtime, over CRI."""

import math
from collections.abc import Sequence, Set
from dataclasses import replace
from operator import attrgetter
from pathlib import Path

from google.protobuf.message import Message

from corewarden.model.runtime import Container, Pin, Run, RuntimeView, Sandbox, State
from corewarden.runtime.rpc import Channel, M
from corewarden.runtime.stubs import cri_pb2 as pb

LIST_TIMEOUT = 5.0
UPDATE_TIMEOUT = 10.0
_AGE = attrgetter("created_at", "id")
_STATES = {
    pb.CONTAINER_CREATED: State.CREATED,
    pb.CONTAINER_RUNNING: State.RUNNING,
    pb.CONTAINER_EXITED: State.EXITED,
}


class Cri:
    def __init__(self, socket: Path) -> None:
        advice = "Is it running, and is --cri-socket right?"
        self._channel = Channel(socket, "runtime.v1.RuntimeService", "the container runtime", advice)
        self._last: tuple[object, RuntimeView] = None, RuntimeView()

    def run(self, container_id: str) -> Run | None:
        """The container's resources and times, or None if the runtime is too old to report resources."""
        request = pb.ContainerStatusRequest(container_id=container_id)
        status = self._call(request, pb.ContainerStatusResponse).status
        if not (asked := status.resources.linux).cpu_shares:
            return None
        pages = {each.page_size: each.limit for each in asked.hugepage_limits}
        return replace(
            Run.of(asked.cpu_shares, asked.memory_limit_in_bytes, pages),
            created=status.created_at,
            ended=status.finished_at if status.finished_at > 0 else math.inf,
            failed=status.exit_code != 0,
        )

    def list(self) -> RuntimeView:
        """The sandboxes and containers. It returns the same object for as long as nothing changes."""
        # Containers are listed first. A sandbox is older than its containers, so the second list has it.
        containers = self._call(pb.ListContainersRequest(), pb.ListContainersResponse).containers
        sandboxes = self._call(pb.ListPodSandboxRequest(), pb.ListPodSandboxResponse).items
        # Only the state of each ever changes. containerd lists them in a different order each time.
        states = {c.id: c.state for c in containers}, {s.id: s.state for s in sandboxes}
        if states != self._last[0]:
            uids = {s.id: s.metadata.uid for s in sandboxes}
            abandoned = _abandoned(containers, sandboxes)
            pods = tuple(_sandbox(s) for s in sorted(sandboxes, key=_AGE) if s.metadata.uid)
            converted = (_container(c, uids, abandoned) for c in sorted(containers, key=_AGE))
            self._last = states, RuntimeView(pods, tuple(c for c in converted if c.pod_uid))
        return self._last[1]

    def update(self, container_id: str, pin: Pin) -> None:
        resources = pb.LinuxContainerResources(cpuset_cpus=str(pin.cpus), cpuset_mems=str(pin.mems))
        self._update(container_id, resources)

    def set_quota(self, container_id: str, microseconds: int) -> None:
        self._update(container_id, pb.LinuxContainerResources(cpu_quota=microseconds))

    def _update(self, container_id: str, resources: pb.LinuxContainerResources) -> None:
        request = pb.UpdateContainerResourcesRequest(container_id=container_id, linux=resources)
        self._call(request, pb.UpdateContainerResourcesResponse, UPDATE_TIMEOUT)

    def _call(self, request: Message, reply: type[M], timeout: float | None = None) -> M:
        method = reply.__name__.removesuffix("Response")
        return self._channel.call(method, request, reply, timeout or LIST_TIMEOUT)

    def close(self) -> None:
        self._channel.close()


def _sandbox(raw: pb.PodSandbox) -> Sandbox:
    meta = raw.metadata
    static = raw.annotations.get("kubernetes.io/config.source", "api") != "api"
    return Sandbox(
        raw.id, meta.uid, meta.namespace, meta.name, raw.state == pb.SANDBOX_READY, meta.attempt, static
    )


def _abandoned(containers: Sequence[pb.Container], sandboxes: Sequence[pb.PodSandbox]) -> set[str]:
    """Created containers that will never start: their sandbox has stopped, or a later attempt has been made.

    A restart of kubelet or the runtime between CreateContainer and StartContainer leaves one. containerd
    lists it as created, even after its pod's end, until kubelet's garbage collection removes it.
    """
    created = [c for c in containers if c.state == pb.CONTAINER_CREATED]
    if not created:
        return set()
    stopped = {s.id for s in sandboxes if s.state != pb.SANDBOX_READY}
    latest = {
        (c.pod_sandbox_id, c.metadata.name): c.metadata.attempt
        for c in sorted(containers, key=lambda c: c.metadata.attempt)
    }
    return {
        c.id
        for c in created
        if c.pod_sandbox_id in stopped or c.metadata.attempt < latest[c.pod_sandbox_id, c.metadata.name]
    }


def _container(raw: pb.Container, uids: dict[str, str], abandoned: Set[str]) -> Container:
    uid = uids.get(raw.pod_sandbox_id) or raw.labels.get("io.kubernetes.pod.uid", "")
    state = State.EXITED if raw.id in abandoned else _STATES.get(raw.state, State.UNKNOWN)
    return Container(raw.id, raw.pod_sandbox_id, uid, raw.metadata.name, state)
