"""What each NRI event asks of the agent, and how the agent's answer is put on the wire."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Protocol

from corewarden.model.cpuset import CpuSet
from corewarden.model.runtime import (
    LESSER_QOS,
    SHARES_PER_CPU,
    Container,
    Pin,
    Run,
    Sandbox,
    State,
    is_guaranteed,
)
from corewarden.runtime.stubs import nri_pb2 as pb
from corewarden.runtime.ttrpc import LinkError, decode

# From NRI 0.12 every event has a method of its own, named after it: RUN_POD_SANDBOX has RunPodSandbox.
EVENT_METHODS = {name.title().replace("_", ""): event for name, event in pb.Event.items() if event}

_STOPS = (pb.STOP_CONTAINER, pb.REMOVE_CONTAINER)
_CHANGES = (pb.RUN_POD_SANDBOX, pb.STOP_POD_SANDBOX, pb.REMOVE_POD_SANDBOX, pb.POST_START_CONTAINER)
# A runtime refuses a plugin that asks for an event it does not know. containerd 1.7 knows all of these.
SUBSCRIPTION = sum(1 << (e - 1) for e in (pb.CREATE_CONTAINER, pb.UPDATE_CONTAINER, *_STOPS, *_CHANGES))

_STATES = {
    pb.CONTAINER_CREATED: State.CREATED,
    pb.CONTAINER_PAUSED: State.RUNNING,
    pb.CONTAINER_RUNNING: State.RUNNING,
    pb.CONTAINER_STOPPED: State.EXITED,
}


class Handler(Protocol):
    """The agent's side. The runtime holds up every pod on the node during a call, so each must be short."""

    def create(
        self, sandbox: Sandbox, container: Container, may_be_exclusive: bool, given: Pin, run: Run | None
    ) -> tuple[Pin | None, Mapping[str, Pin]]:
        """Returns the new container's pin, and new pins for its neighbours by container ID.

        `given` is the cpuset that kubelet, the runtime or an earlier plugin has set. `run` is there
        only in a Guaranteed pod, and stands in for a spec that has not come.
        """

    def update(self, container: Container) -> Pin | None:
        """Returns the pin to use instead, when someone (perhaps the agent) writes this container's cpuset."""

    def stopped(self, container_id: str) -> None:
        """The container has stopped or been removed. CRI may list it as running for a moment longer."""

    def changed(self) -> None:
        """A container has started, a sandbox has come or gone, or events may have been missed."""


@dataclass(frozen=True, slots=True)
class Job:
    """A call to the handler. It holds plain values and not the request, whose unread fields have secrets."""

    # It returns the reply. An empty reply changes nothing, whatever the method.
    run: Callable[[], bytes | None]
    creates: bool = False


def job_for(handler: Handler, method: str, payload: bytes) -> Job | None:
    """The work that StateChange or one of EVENT_METHODS calls for. Raises LinkError if it is malformed."""
    if method == "StateChange":
        change = decode(pb.StateChangeEvent, payload)
        return _notice(handler, change.event, change.container.id)
    event = EVENT_METHODS[method]
    if not SUBSCRIPTION >> (event - 1) & 1:
        return None
    asked = decode(pb.EventRequest, payload)
    if event == pb.CREATE_CONTAINER:
        cpu = asked.container.linux.resources.cpu
        exclusive = may_be_exclusive(asked.pod.linux.cgroup_parent, cpu)
        sandbox, container = _sandbox(asked.pod), _container(asked, State.CREATED)
        run, given = _run(asked), (cpu.cpus, cpu.mems)

        def create() -> bytes:
            pin = Pin(*map(CpuSet.parse, given))
            return _created(container, *handler.create(sandbox, container, exclusive, pin, run))

        return Job(create, creates=True)
    if event == pb.UPDATE_CONTAINER:
        cpu = asked.linux_resources.cpu
        # An update that names no cpuset, such as kubelet's resize, keeps the one in force and is left alone.
        # Once a plugin answers, containerd rebuilds the request from NRI's copy, which has no swap limit.
        if not (cpu.cpus or cpu.mems):
            return None
        container = _container(asked, _STATES.get(asked.container.state, State.UNKNOWN))
        return Job(partial(_update, handler, container, cpu.cpus, cpu.mems))
    return _notice(handler, event, asked.container.id)


def may_be_exclusive(cgroup_parent: str, cpu: pb.LinuxCPU) -> bool:
    """False if the request proves that the container is shared, so that its spec is not worth a wait.

    A missing value proves nothing: the quota can be turned off, and shares stop growing at 256 whole CPUs.
    """
    if LESSER_QOS.search(cgroup_parent) or cpu.shares.value % SHARES_PER_CPU:
        return False
    quota, period = cpu.quota.value, cpu.period.value
    return quota <= 0 or period == 0 or quota % period == 0


def resources(pin: Pin) -> pb.LinuxResources:
    """Resources that set only the cpuset. The runtime applies the fields that are set, and keeps the rest."""
    return pb.LinuxResources(cpu=pb.LinuxCPU(cpus=str(pin.cpus), mems=str(pin.mems)))


def _notice(handler: Handler, event: int, container_id: str) -> Job | None:
    if event in _STOPS and container_id:
        return Job(partial(handler.stopped, container_id))
    return Job(handler.changed) if event in _CHANGES else None


def _created(container: Container, own: Pin | None, neighbours: Mapping[str, Pin]) -> bytes:
    reply = pb.CreateContainerResponse()
    if own is not None and (own.cpus or own.mems):
        reply.adjust.linux.resources.CopyFrom(resources(own))
    # An update of the container that is being created would fail its creation.
    reply.update.extend(
        _container_update(other, pin)
        for other, pin in neighbours.items()
        if other != container.id and (pin.cpus or pin.mems)
    )
    return reply.SerializeToString()


def _update(handler: Handler, container: Container, cpus: str, mems: str) -> bytes | None:
    pin = handler.update(container)
    if pin is None or (str(pin.cpus) in ("", cpus) and str(pin.mems) in ("", mems)):
        return None
    return pb.UpdateContainerResponse(update=[_container_update(container.id, pin)]).SerializeToString()


def _container_update(container_id: str, pin: Pin) -> pb.ContainerUpdate:
    linux = pb.LinuxContainerUpdate(resources=resources(pin))
    return pb.ContainerUpdate(container_id=container_id, linux=linux, ignore_failure=True)


def _sandbox(pod: pb.PodSandbox) -> Sandbox:
    source = pod.annotations.get("kubernetes.io/config.source", b"api")
    return Sandbox(pod.id, pod.uid, pod.namespace, pod.name, static=source != b"api")


def _run(asked: pb.EventRequest) -> Run | None:
    wants = asked.container.linux.resources
    if not (is_guaranteed(asked.pod.linux.cgroup_parent) and wants.cpu.shares.value):
        return None
    pages = {each.page_size: each.limit for each in wants.hugepage_limits}
    return Run.of(wants.cpu.shares.value, wants.memory.limit.value, pages)


def _container(asked: pb.EventRequest, state: State) -> Container:
    if not (asked.container.id and asked.pod.uid):
        raise LinkError("the event lacks a container ID or a pod UID")
    return Container(asked.container.id, asked.pod.id, asked.pod.uid, asked.container.name, state)
