"""The container runtime: sandboxes, containers, their cgroups, and CRI."""

import hashlib
import itertools
import threading
import time
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import grpc

from corewarden.demo.sim.cgroups import CgroupTree, Via
from corewarden.demo.sim.manifest import Member, quota_of
from corewarden.demo.sim.nri import NriRuntime, cpu_shares
from corewarden.demo.sim.rpc import RpcFailure, RpcServer
from corewarden.model.cpuset import EMPTY, CpuSet
from corewarden.model.errors import InputError
from corewarden.model.runtime import Container, Pin, Sandbox, State
from corewarden.runtime.stubs import cri_pb2 as cri

UNSET = Pin(EMPTY)


@dataclass(slots=True)
class SimSandbox:
    uid: str
    namespace: str
    name: str
    qos: str
    cgroup: str
    annotations: Mapping[str, str]
    attempt: int
    id: str = ""
    created_at: int = field(default_factory=time.time_ns)
    ready: bool = True

    @property
    def model(self) -> Sandbox:
        static = self.annotations["kubernetes.io/config.source"] != "api"
        return Sandbox(self.id, self.uid, self.namespace, self.name, self.ready, self.attempt, static)


@dataclass(slots=True)
class SimContainer:
    sandbox: SimSandbox
    member: Member
    attempt: int
    id: str = ""
    created_at: int = field(default_factory=time.time_ns)
    state: State = State.CREATED
    exit_code: int = 0
    finished_at: int = 0
    pin: Pin = UNSET  # The runtime remembers this. A direct write to the cgroup does not change it.
    started_on: CpuSet = EMPTY  # It had these CPUs at its first instruction.

    @property
    def active(self) -> bool:
        return self.state is not State.EXITED

    @property
    def model(self) -> Container:
        return Container(self.id, self.sandbox.id, self.sandbox.uid, self.member.name, self.state)


class Runtime:
    """A simulated container runtime.

    Faults are injected with `stop()`, `start()`, `server.hang()`, `lists_nothing`, `updates` and `pad()`.
    """

    def __init__(self, socket: Path, cgroups: CgroupTree, nri: NriRuntime | None) -> None:
        self.lists_nothing = False
        self.other_plugin = EMPTY  # An earlier NRI plugin gives these CPUs to each new container.
        self.updates: Literal["apply", "refuse", "ignore"] = "apply"
        self.cpuset_updates = 0  # It counts the CRI updates that named a cpuset.
        self.sandboxes: dict[str, SimSandbox] = {}
        self.containers: dict[str, SimContainer] = {}
        self._cgroups = cgroups
        # It is never called while `_lock` is held, because the plugin may be waiting for a list.
        self._nri = nri
        self._lock = threading.RLock()
        self._serial = itertools.count(1000)
        self._padding: dict[str, str] = {}
        # Each object is kept as a reply that lists only it, since joined protobuf messages merge.
        self._sandbox_replies: dict[str, bytes] = {}
        self._container_replies: dict[str, bytes] = {}
        methods = {
            "ListPodSandbox": lambda _: self._list(self._sandbox_replies),
            "ContainerStatus": self._status,
            "ListContainers": lambda _: self._list(self._container_replies),
            "UpdateContainerResources": self._update_resources,
        }
        self.server = RpcServer(socket, "runtime.v1.RuntimeService", methods)

    def start(self) -> None:
        self.server.start()
        if self._nri:
            self._nri.restart()

    def stop(self) -> None:
        """Removes the runtime's sockets. Containers keep running."""
        self.server.stop()
        if self._nri:
            self._nri.stop()

    def run_sandbox(self, sandbox: SimSandbox) -> None:
        sandbox.id = self._new_id()
        with self._lock:
            self._cgroups.add_container(sandbox.cgroup, sandbox.id, UNSET, next(self._serial))
            self.sandboxes[sandbox.id] = sandbox
            self._encode_sandbox(sandbox)
        self._notify("RunPodSandbox", sandbox)

    def stop_sandbox(self, sandbox: SimSandbox) -> None:
        if not sandbox.ready:
            return
        with self._lock:
            sandbox.ready = False
            self._cgroups.remove_container(sandbox.id)
            self._encode_sandbox(sandbox)
        self._notify("StopPodSandbox", sandbox)

    def remove_sandbox(self, sandbox: SimSandbox) -> None:
        with self._lock:
            del self.sandboxes[sandbox.id], self._sandbox_replies[sandbox.id]
        self._notify("RemovePodSandbox", sandbox)

    def create_container(self, container: SimContainer) -> None:
        container.id = self._new_id()
        if self._nri:
            self._consult_plugin(self._nri, container)
        with self._lock:
            self.containers[container.id] = container
            self._encode_container(container)

    def start_container(self, container: SimContainer) -> None:
        """Starts the container. Only now does it get a cgroup."""
        with self._lock:
            self._cgroups.add_container(
                container.sandbox.cgroup,
                container.id,
                container.pin,
                next(self._serial),
                quota_of(container.sandbox.qos, container.member.millis),
            )
            container.started_on = self._cgroups.read(container.id).cpus
            container.state = State.RUNNING
            self._encode_container(container)
        self._notify("PostStartContainer", container.sandbox, container)

    def stop_container(self, container: SimContainer, exit_code: int) -> None:
        if not container.active:
            return
        with self._lock:
            self._cgroups.remove_container(container.id)
            container.state, container.exit_code = State.EXITED, exit_code
            container.finished_at = time.time_ns()
        self._notify("StopContainer", container.sandbox, container)
        with self._lock:  # As in containerd, CRI lists it as running until the plugins have been told.
            self._encode_container(container)

    def remove_container(self, container: SimContainer) -> None:
        if container.id not in self.containers:  # Garbage collection took it before its pod's end.
            return
        with self._lock:
            del self.containers[container.id], self._container_replies[container.id]
        self._notify("RemoveContainer", container.sandbox, container)

    def update(self, container: SimContainer, pin: Pin, via: Via) -> None:
        if not self._nri:
            self._apply(container, pin, via)
            return
        with self._nri.lock:
            self._apply(container, self._nri.update(container.sandbox.model, container.model, pin), via)

    def pad(self, size: int) -> None:
        """Gives every sandbox and container a label of this many bytes, to make the lists large."""
        with self._lock:
            self._padding = {"padding": "x" * size} if size else {}
            for sandbox in self.sandboxes.values():
                self._encode_sandbox(sandbox)
            for container in self.containers.values():
                self._encode_container(container)

    def _consult_plugin(self, nri: NriRuntime, container: SimContainer) -> None:
        sandbox, millis = container.sandbox, container.member.millis
        with nri.lock:
            own, updates = nri.create(
                sandbox.model,
                container.model,
                cgroup_parent=f"/{sandbox.cgroup}",
                request=millis,
                limit=millis if sandbox.qos == "Guaranteed" else 0,
                memory=container.member.memory if sandbox.qos == "Guaranteed" else 0,
                earlier=self.other_plugin,
            )
            own = own or (Pin(self.other_plugin) if self.other_plugin else None)
            for neighbour_id, pin in updates.items():
                if (neighbour := self.containers.get(neighbour_id)) and self.updates == "apply":
                    self._apply(neighbour, pin, "nri")
            if own:
                self._apply(container, own, "nri")

    def _notify(self, event: str, sandbox: SimSandbox, container: SimContainer | None = None) -> None:
        if self._nri:
            self._nri.notify(event, sandbox.model, container.model if container else None)

    def _apply(self, container: SimContainer, pin: Pin, via: Via) -> None:
        with self._lock:
            container.pin = Pin(pin.cpus or container.pin.cpus, pin.mems or container.pin.mems)
            self._cgroups.write(container.id, pin, via)

    def _status(self, data: bytes) -> bytes:
        container = self.containers.get(cri.ContainerStatusRequest.FromString(data).container_id)
        if container is None:
            raise RpcFailure(grpc.StatusCode.NOT_FOUND, "container not found")
        status = cri.ContainerStatus(
            created_at=container.created_at, finished_at=container.finished_at, exit_code=container.exit_code
        )
        status.resources.linux.cpu_shares = cpu_shares(container.member.millis)
        if container.sandbox.qos == "Guaranteed":
            status.resources.linux.memory_limit_in_bytes = container.member.memory
        return cri.ContainerStatusResponse(status=status).SerializeToString()

    def _list(self, replies: Mapping[str, bytes]) -> bytes:
        with self._lock:
            return b"" if self.lists_nothing else b"".join(replies.values())

    def _update_resources(self, data: bytes) -> bytes:
        request = cri.UpdateContainerResourcesRequest.FromString(data)
        container = self.containers.get(request.container_id)
        if container is None:
            raise RpcFailure(grpc.StatusCode.NOT_FOUND, f"container {request.container_id} not found")
        if self.updates == "refuse":
            raise RpcFailure(grpc.StatusCode.UNKNOWN, "failed to update resources")
        if not container.active and self._cgroups.layout.runtime == "cri-o":
            raise RpcFailure(grpc.StatusCode.UNKNOWN, "container is not created or running")
        try:
            pin = Pin(CpuSet.parse(request.linux.cpuset_cpus), CpuSet.parse(request.linux.cpuset_mems))
        except InputError as error:
            raise RpcFailure(grpc.StatusCode.UNKNOWN, str(error)) from None
        if pin != UNSET:
            self.cpuset_updates += 1
        if self.updates == "apply" and request.linux.cpu_quota:
            self._cgroups.set_quota(container.id, request.linux.cpu_quota)
        if self.updates == "apply" and pin != UNSET:
            self.update(container, pin, "cri")
        return b""

    def _new_id(self) -> str:
        return hashlib.sha256(b"%d" % next(self._serial)).hexdigest()

    def _labels(self, sandbox: SimSandbox) -> dict[str, str]:
        return {
            "io.kubernetes.pod.uid": sandbox.uid,
            "io.kubernetes.pod.namespace": sandbox.namespace,
            "io.kubernetes.pod.name": sandbox.name,
            **self._padding,
        }

    def _encode_sandbox(self, sandbox: SimSandbox) -> None:
        item = cri.PodSandbox(
            id=sandbox.id,
            metadata=cri.PodSandboxMetadata(
                name=sandbox.name, uid=sandbox.uid, namespace=sandbox.namespace, attempt=sandbox.attempt
            ),
            state=cri.SANDBOX_READY if sandbox.ready else cri.SANDBOX_NOTREADY,
            created_at=sandbox.created_at,
            labels=self._labels(sandbox),
            annotations=sandbox.annotations,
        )
        self._sandbox_replies[sandbox.id] = cri.ListPodSandboxResponse(items=[item]).SerializeToString()

    def _encode_container(self, container: SimContainer) -> None:
        name = container.member.name
        item = cri.Container(
            id=container.id,
            pod_sandbox_id=container.sandbox.id,
            metadata=cri.ContainerMetadata(name=name, attempt=container.attempt),
            state=f"CONTAINER_{container.state.name}",
            created_at=container.created_at,
            labels={**self._labels(container.sandbox), "io.kubernetes.container.name": name},
        )
        self._container_replies[container.id] = cri.ListContainersResponse(
            containers=[item]
        ).SerializeToString()
