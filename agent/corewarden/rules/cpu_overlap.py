from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from corewarden.explain.phrases import cpu_list, finding, pod_name, reset
from corewarden.model.cpuset import CpuSet, union
from corewarden.model.errors import CannotTellError, first_of
from corewarden.model.findings import Finding, Severity
from corewarden.model.nodestate import NodeState
from corewarden.model.pods import Role, Status
from corewarden.model.records import Records
from corewarden.model.runtime import Pin
from corewarden.model.state import CpuState
from corewarden.pods.assignments import Assignment, Assignments, assignments
from corewarden.rules.cpuset_drift import due_cpus, running
from corewarden.rules.declare import rule


@dataclass(frozen=True, slots=True)
class _Claim:
    held: Assignment
    container: str  # It is empty for a pod-level set.
    cpus: CpuSet

    def __str__(self) -> str:
        pod = f"pod {pod_name(self.held.pod)}"
        return f"container {self.container} of {pod}" if self.container else pod

    def clashes_with(self, other: "_Claim") -> bool:
        spec = self.held.pod.spec
        return other.held is not self.held or (
            spec is not None and spec.concurrent(self.container, other.container)
        )


@rule(Severity.CRITICAL)
def cpu_overlap(node_state: NodeState, cpu_state: CpuState, pods: Records) -> Iterator[Finding]:
    """Two live containers can run on one exclusive CPU."""
    assigned = assignments(cpu_state, pods)
    yield from _assigned_twice(node_state, assigned)
    yield from _drifted_onto(node_state, cpu_state, assigned, pods, node_state.pins or {})
    if (
        cpu_state.pins
        and not node_state.offline
        and (node_state.pins is None or node_state.health.get("cgroups"))
    ):
        raise CannotTellError


def _assigned_twice(node_state: NodeState, assigned: Assignments) -> Iterator[Finding]:
    remedy = (
        "Recreate one of the pods, which frees its CPUs. "
        f"If kubelet does it again, {reset('cpu_manager_state')}."
    )
    earlier: defaultdict[int, list[_Claim]] = defaultdict(list)
    for claim in (claim for held in assigned.values() for claim in _claims(held)):
        clashes = {}
        for cpu in claim.cpus:
            if clash := next((other for other in earlier[cpu] if claim.clashes_with(other)), None):
                clashes[cpu] = clash
            earlier[cpu].append(claim)
        if clashes:
            others = " and ".join(dict.fromkeys(map(str, clashes.values())))
            yield finding(
                f"The assignments give {cpu_list(CpuSet(clashes))} to {claim} and also to {others}.",
                node_state.pinner.remedy or remedy,
                claim.held.pod,
                container=claim.container,
                cpus=CpuSet(clashes),
                symptoms=clashes,
            )


def _claims(held: Assignment) -> Iterator[_Claim]:
    """What the pod's live containers hold. An app that has exited may restart; a finished init is done."""
    pod = held.pod
    if not (pod.live and pod.spec):
        return
    if held.whole_pod:
        yield _Claim(held, "", held.cpus)
        return
    active = {c.name for c in pod.active}
    for c in pod.spec.containers:
        finished = pod.init_finished or c.status is Status.SUCCEEDED
        done = c.role is Role.INIT and c.name not in active and finished
        if c.name in held.containers and not done:
            yield _Claim(held, c.name, held.containers[c.name])


def _drifted_onto(
    node_state: NodeState, state: CpuState, assigned: Assignments, pods: Records, pins: Mapping[str, Pin]
) -> Iterator[Finding]:
    """Pinned containers whose CPUs another container has drifted onto."""
    owners, drifted = [], []
    for pod, container, pin in running(pods, pins):
        held = assigned.get(pod.uid)
        due = due_cpus(node_state, state, pod, container, pin)
        if held and due == pin.cpus and container.name in held.containers:
            owners.append((pod, container, held.containers[container.name]))
        # kubelet never moves a debug container, which is not in the spec. That is drift, and pages no one.
        elif (extra := pin.cpus - due) and pod.spec and pod.spec.container(container.name):
            drifted.append((pod, container, extra))
    reached = union(extra for _, _, extra in drifted)
    for pod, container, own in owners:
        if not (cpus := own & reached):
            continue
        others = [(other, c) for other, c, extra in drifted if not extra.isdisjoint(own)]
        who = first_of([f"container {c.name} of pod {pod_name(other)}" for other, c in others], 1)
        remedy = "Repair the cpuset_drift of the other containers."
        if all(other.forgotten for other, _ in others):
            remedy = "The other pod was deleted by force and has not stopped yet. This ends when it does."
        yield finding(
            f"Container {container.name} of pod {pod_name(pod)} should have {cpu_list(cpus)} to itself, but "
            f"{who} can run there too.",
            node_state.pinner.remedy or remedy,
            pod,
            container=container.name,
            cpus=cpus,
            subject=container.id,
            symptoms=cpus,
        )
