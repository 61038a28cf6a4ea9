"""The runtime's side of NRI, for one plugin. Like containerd, it makes one call at a time."""

import itertools
import socket
import threading
import time
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path

from google.protobuf.message import Message

from corewarden.model.cpuset import EMPTY, CpuSet
from corewarden.model.errors import SourceError
from corewarden.model.runtime import Container, Pin, Sandbox, State
from corewarden.runtime import ttrpc
from corewarden.runtime.nrievents import EVENT_METHODS, resources
from corewarden.runtime.stubs import nri_pb2 as pb
from corewarden.runtime.ttrpc import Channel, Frame, Link, LinkError, decode

_KNOWN_EVENTS = (1 << pb.REMOVE_CONTAINER) - 1  # containerd 1.7 knows these events.
_OLD_METHODS = ("CreateContainer", "UpdateContainer", "StopContainer")
_PERIOD = 100_000
_STATES = {
    State.CREATED: pb.CONTAINER_CREATED,
    State.RUNNING: pb.CONTAINER_RUNNING,
    State.EXITED: pb.CONTAINER_STOPPED,
    State.UNKNOWN: pb.CONTAINER_UNKNOWN,
}


class PluginError(SourceError):
    """The plugin's reply would have failed the operation."""


@dataclass(slots=True)
class _Plugin:
    link: Link
    events: int = 0
    streams: Iterator[int] = field(default_factory=lambda: itertools.count(1, 2))


class NriRuntime:
    """The runtime's NRI server. With no plugin connected, every call returns at once and changes nothing.

    With `per_event` it speaks NRI 0.12, with a method for each event. Otherwise most go through StateChange.
    """

    def __init__(self, path: Path, *, timeout: float = 2.0, per_event: bool = False, chunk: int = 8) -> None:
        self.path = path
        # containerd holds its NRI lock until a reply's updates are applied, and a caller may do the same.
        self.lock = threading.RLock()
        self.registrations = 0
        self.dropped = 0  # This many plugins have answered too late.
        self.timeout = timeout  # A plugin that takes longer over a call is dropped.
        self._per_event, self._chunk = per_event, chunk
        self._registered = threading.Condition(self.lock)
        self._plugin: _Plugin | None = None
        self._server: tuple[socket.socket, threading.Thread] | None = None
        self._pods: dict[str, pb.PodSandbox] = {}
        self._containers: dict[str, pb.Container] = {}

    def start(self) -> None:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self.path.unlink(missing_ok=True)
        listener = socket.socket(socket.AF_UNIX)
        listener.bind(str(self.path))
        listener.listen()
        thread = threading.Thread(target=self._accept, args=(listener,), name="sim-nri", daemon=True)
        self._server = listener, thread
        thread.start()

    def stop(self) -> None:
        """Stops serving. What it knows of pods and containers is kept for the next `start()`."""
        if self._server:
            (listener, thread), self._server = self._server, None
            self.path.unlink(missing_ok=True)
            listener.shutdown(socket.SHUT_RDWR)
            thread.join()
            listener.close()
        with self.lock:
            self._drop()

    def restart(self) -> None:
        self.stop()
        self.start()

    @property
    def connected(self) -> bool:
        with self.lock:
            try:
                if self._plugin:
                    self._plugin.link.receive(0)
            except LinkError:
                self._drop()
            return self._plugin is not None

    def wait_for_plugin(self, timeout: float = 30.0) -> None:
        with self._registered:
            if not self._registered.wait_for(lambda: self.connected, timeout):
                raise SourceError(f"no NRI plugin registered on {self.path} in {timeout:g} s")

    def create(
        self,
        sandbox: Sandbox,
        container: Container,
        *,
        cgroup_parent: str,
        request: int = 0,
        limit: int = 0,
        memory: int = 0,
        earlier: CpuSet = EMPTY,
    ) -> tuple[Pin | None, dict[str, Pin]]:
        """The new container's pin and the neighbours' updates. `request` and `limit` are milli-CPUs.

        `earlier` is the cpuset that a plugin before this one has set.
        """
        asked = _request(sandbox, container)
        asked.pod.linux.cgroup_parent = cgroup_parent
        cpu = asked.container.linux.resources.cpu
        cpu.shares.value = cpu_shares(request)
        asked.container.linux.resources.memory.limit.value = memory
        cpu.cpus = str(earlier)
        if limit:
            cpu.quota.value, cpu.period.value = max(limit * _PERIOD // 1000, 1000), _PERIOD
        reply = decode(pb.CreateContainerResponse, self._event("CreateContainer", asked))
        updates = {update.container_id: _pin(update.linux.resources) for update in reply.update}
        if earlier and reply.adjust.linux.resources.cpu.cpus:
            raise PluginError("two plugins both tried to set CPU pinning")
        if container.id in updates:
            raise PluginError(f"the plugin asked to update {container.id} during its creation")
        return _pin(reply.adjust.linux.resources) if reply.HasField("adjust") else None, updates

    def update(self, sandbox: Sandbox, container: Container, requested: Pin) -> Pin:
        """What a CRI update is to write once the plugin has had its say. An empty set means "keep"."""
        asked = _request(sandbox, container)
        asked.linux_resources.CopyFrom(resources(requested))
        for update in decode(pb.UpdateContainerResponse, self._event("UpdateContainer", asked)).update:
            if update.container_id == container.id:
                forced = _pin(update.linux.resources)
                requested = Pin(forced.cpus or requested.cpus, forced.mems or requested.mems)
        return requested

    def notify(self, method: str, sandbox: Sandbox, container: Container | None = None) -> None:
        """Sends any other event, given by the name of its method, such as RunPodSandbox."""
        self._event(method, _request(sandbox, container))

    def _event(self, method: str, asked: pb.EventRequest) -> bytes:
        event = EVENT_METHODS[method]
        with self.lock:
            self._remember(event, asked)
            plugin = self._plugin
            if not plugin or not plugin.events >> (event - 1) & 1:
                return b""
            try:
                reply = None
                if self._per_event or method in _OLD_METHODS:
                    reply = self._call(plugin, method, asked)
                if method not in _OLD_METHODS and (not reply or reply.status.code == ttrpc.UNIMPLEMENTED):
                    change = pb.StateChangeEvent(pod=asked.pod, container=asked.container)
                    change.event = event  # type: ignore[assignment]
                    reply = self._call(plugin, "StateChange", change)
            except LinkError:
                self._drop()
                return b""
            assert reply
            if reply.status.code != ttrpc.OK:
                raise PluginError(f"the plugin failed {method}: {reply.status.message}")
            return reply.payload

    def _remember(self, event: int, asked: pb.EventRequest) -> None:
        if event == pb.RUN_POD_SANDBOX:
            self._pods[asked.pod.id] = asked.pod
        elif event == pb.CREATE_CONTAINER:
            self._containers[asked.container.id] = asked.container
        elif event in (pb.STOP_CONTAINER, pb.REMOVE_CONTAINER):
            self._containers.pop(asked.container.id, None)
        elif event == pb.REMOVE_POD_SANDBOX:
            self._pods.pop(asked.pod.id, None)
            self._containers = {i: c for i, c in self._containers.items() if c.pod_sandbox_id != asked.pod.id}

    def _accept(self, listener: socket.socket) -> None:
        with suppress(OSError):  # `stop()` has shut the listener down.
            while True:
                plugin = _Plugin(Link(listener.accept()[0]))
                try:
                    self._register(plugin)
                except LinkError:
                    plugin.link.close()

    def _register(self, plugin: _Plugin) -> None:
        frame = self._await(plugin, Channel.RUNTIME)
        hello = decode(pb.RegisterPluginRequest, decode(pb.TtrpcRequest, frame.body).payload)
        if not (hello.plugin_name and len(hello.plugin_idx) == 2 and hello.plugin_idx.isdigit()):
            raise LinkError("a plugin needs a name and an index of two digits")
        plugin.link.send(ttrpc.response(Channel.RUNTIME, frame.stream))
        reply = self._call(plugin, "Configure", pb.ConfigureRequest(runtime_name="sim", runtime_version="1"))
        plugin.events = decode(pb.ConfigureResponse, reply.payload).events or _KNOWN_EVENTS
        if reply.status.code != ttrpc.OK or plugin.events & ~_KNOWN_EVENTS:
            raise LinkError("the plugin could not be configured")
        with self._registered:
            self._synchronize(plugin)
            self._drop()
            self._plugin = plugin
            self.registrations += 1
            self._registered.notify_all()

    def _synchronize(self, plugin: _Plugin) -> None:
        pods, containers = list(self._pods.values()), list(self._containers.values())
        longest = max(len(pods), len(containers), 1)
        for at in range(0, longest, self._chunk):
            end = at + self._chunk
            chunk = pb.SynchronizeRequest(
                pods=pods[at:end], containers=containers[at:end], more=end < longest
            )
            reply = self._call(plugin, "Synchronize", chunk)
            more = decode(pb.SynchronizeResponse, reply.payload).more
            if reply.status.code != ttrpc.OK or more != chunk.more:
                raise LinkError("the plugin could not be synchronized")

    def _call(self, plugin: _Plugin, method: str, message: Message) -> pb.TtrpcResponse:
        stream, payload = next(plugin.streams), message.SerializeToString()
        plugin.link.send(ttrpc.request(Channel.PLUGIN, stream, method, payload, self.timeout))
        return decode(pb.TtrpcResponse, self._await(plugin, Channel.PLUGIN, stream).body)

    def _await(self, plugin: _Plugin, channel: Channel, stream: int | None = None) -> Frame:
        deadline = time.monotonic() + self.timeout
        while (left := deadline - time.monotonic()) > 0:
            for frame in plugin.link.receive(left):
                if frame.channel is channel and stream in (None, frame.stream):
                    return frame
        self.dropped += 1
        raise LinkError("the plugin was too late")

    def _drop(self) -> None:
        if self._plugin:
            self._plugin.link.close()
            self._plugin = None


def cpu_shares(millis: int) -> int:
    return min(max(millis * 1024 // 1000, 2), 262_144)


def _request(sandbox: Sandbox, container: Container | None) -> pb.EventRequest:
    pod = pb.PodSandbox(id=sandbox.id, name=sandbox.name, uid=sandbox.pod_uid, namespace=sandbox.namespace)
    pod.annotations["kubernetes.io/config.source"] = b"file" if sandbox.static else b"api"
    if container is None:
        return pb.EventRequest(pod=pod)
    state = _STATES[container.state]
    told = pb.Container(id=container.id, pod_sandbox_id=sandbox.id, name=container.name, state=state)
    return pb.EventRequest(pod=pod, container=told)


def _pin(given: pb.LinuxResources) -> Pin:
    return Pin(CpuSet.parse(given.cpu.cpus), CpuSet.parse(given.cpu.mems))
