from collections.abc import Hashable, Iterator, Mapping

from corewarden.explain.phrases import cpu_list, finding, pod_name
from corewarden.model.cpuset import EMPTY, CpuSet, union
from corewarden.model.errors import CannotTellError, some
from corewarden.model.findings import Finding, Severity
from corewarden.model.nodestate import NodeState
from corewarden.model.records import PodRecord, Records
from corewarden.model.runtime import Container, Pin, State
from corewarden.model.state import CpuState
from corewarden.pods.assignments import assigned_cpus
from corewarden.pods.platforms import explained, placed_by_runtime
from corewarden.rules.declare import rule

_REMEDY = (
    "kubelet does not notice a cpuset that something else has changed. Find and stop that writer, then "
    "recreate the pod"
)
_REPAIR = ", or run the agent with --repair drift."


def expected_cpus(state: CpuState, container: Container) -> CpuSet:
    """The container's own CPUs, or else its pod's, or else the shared pool."""
    if by_name := state.entries.get(container.pod_uid, {}).get(container.name):
        return by_name
    if by_id := state.by_container_id.get(container.id):
        return by_id
    return state.pod_entries.get(container.pod_uid) or state.default


def due_cpus(
    node_state: NodeState, state: CpuState, pod: PodRecord, container: Container, actual: Pin
) -> CpuSet:
    """The CPUs that the container should be on. They are its actual ones if a convention explains those."""
    cpus = expected_cpus(state, container)
    if cpus == actual.cpus:
        return cpus
    own = EMPTY if cpus == state.default else cpus
    reserved = actual.cpus - assigned_cpus(state) if node_state.reserved is None else node_state.reserved
    return actual.cpus if explained(pod, container.name, own, actual.cpus, reserved) else cpus


def running(pods: Records, pins: Mapping[str, Pin]) -> Iterator[tuple[PodRecord, Container, Pin]]:
    for pod in pods.values():
        if pod.unconfirmed:
            continue
        for container in pod.containers:
            if container.state is State.RUNNING and (pin := pins.get(container.id)):
                yield pod, container, pin


@rule(Severity.INFO, Severity.WARNING)
def cpuset_drift(
    node_state: NodeState, cpu_state: CpuState, pods: Records, pins: Mapping[str, Pin]
) -> Iterator[Finding]:
    """A container's effective cpuset is not the one assigned, or (info) cannot be judged."""
    if not cpu_state.pins:
        return
    for pod, container, actual in running(pods, pins):
        if container.id in node_state.foreign or (pod.forgotten and node_state.pinner.drops_force_deleted):
            continue
        cpus = due_cpus(node_state, cpu_state, pod, container, actual)
        if node_state.topology:
            cpus &= node_state.topology.online  # The kernel leaves offline CPUs out of an effective set.
        mems = _expected_mems(node_state, container)
        if cpus and cpus != actual.cpus:
            wrong = f"runs on {cpu_list(actual.cpus)} but should be on {cpu_list(cpus)}"
        elif mems and actual.mems and mems != actual.mems:
            wrong = f"takes memory from NUMA nodes {actual.mems} but should take it from {mems}"
        else:
            continue
        yield finding(
            f"Container {container.name} of pod {pod_name(pod)} {wrong}.",
            node_state.pinner.remedy
            or _REMEDY + ("." if placed_by_runtime(pod, container.name) else _REPAIR),
            pod,
            container=container.name,
            cpus=actual.cpus,
            subject=container.id,
            warn=True,
            symptoms=_symptoms(cpus, actual),
        )
    if node_state.health.get("cgroups"):
        raise CannotTellError
    for pod in pods.values():
        without_cgroup = [c.name for c in pod.containers if c.state is State.RUNNING and c.id not in pins]
        if without_cgroup and not pod.ending:
            yield finding(
                f"The CPUs of container {some(without_cgroup)} of pod {pod_name(pod)} cannot be judged: it "
                "has no process in a cgroup of its own, as under gVisor or Kata.",
                "Read cpuset.cpus.effective of the sandbox's cgroup: the pod can run on all of those CPUs.",
                pod,
                subject="unjudged",
            )


def _symptoms(expected: CpuSet, actual: Pin) -> Iterator[Hashable]:
    """The ways in which the cpuset is wrong, each of which is timed by itself.

    Under churn a container is often a tick behind the shared pool, but in a new way each time. It is stuck if
    its cpuset stands still while wrong, or if one CPU stays on the wrong side of it.
    """
    yield actual
    yield from (("extra", cpu) for cpu in actual.cpus - expected)
    yield from (("missing", cpu) for cpu in expected - actual.cpus)


def _expected_mems(node_state: NodeState, container: Container) -> CpuSet:
    """The NUMA nodes that the agent has granted. kubelet's are not judged, since nothing restores them."""
    if not (node_state.pinner.restores_mems and node_state.memory_state and node_state.topology):
        return EMPTY
    blocks = node_state.memory_state.entries.get(container.pod_uid, {}).get(container.name)
    return union(block.nodes for block in blocks) & node_state.topology.memory_nodes if blocks else EMPTY
