"""Leaked and unaccounted CPUs."""

from collections.abc import Iterator

from corewarden.model.cpuset import EMPTY, CpuSet, union
from corewarden.model.findings import Finding, Kind, Leak, Reason, Unaccounted
from corewarden.model.snapshot import Snapshot
from corewarden.model.state import CpuState
from corewarden.rules.assignments import Assignment, Assignments, assigned_cpus
from corewarden.rules.phrases import (
    CHECK_AGENT,
    cpu_count,
    cpu_list,
    doubted,
    fate,
    finding,
    identity,
    pod_name,
    reset,
)


def idle_init_cpus(held: Assignment) -> CpuSet:
    """CPUs that, in this pod, only finished init containers hold."""
    if not (held.pod.spec and held.pod.init_finished):
        return EMPTY
    inits = {c.name for c in held.pod.spec.inits}
    return held.cpus - held.whole_pod - union(v for name, v in held.containers.items() if name not in inits)


def excess(held: Assignment) -> int:
    """How many more CPUs the pod holds than the scheduler counts for it."""
    if not held.pod.live:
        return len(held.cpus)
    return max(0, len(held.cpus) - held.pod.spec.effective_request) if held.pod.spec else 0


def unaccounted(assignments: Assignments) -> tuple[Unaccounted, ...]:
    return tuple(Unaccounted(n, *identity(held.pod)) for held in assignments.values() if (n := excess(held)))


def pod_leaks(assignments: Assignments) -> Iterator[Leak]:
    """Each CPU counts once, under the first reason that fits."""
    counted = EMPTY
    for held in assignments.values():
        if not held.pod.live and (cpus := held.cpus - counted):
            yield Leak(Reason.STALE_ASSIGNMENT, cpus, *identity(held.pod))
            counted |= cpus
    idle = [(held, idle_init_cpus(held)) for held in assignments.values() if held.pod.live]
    counted |= union(held.cpus - cpus for held, cpus in idle)
    for held, cpus in idle:
        if cpus := cpus - counted:
            yield Leak(Reason.INIT_CONTAINER, cpus, *identity(held.pod))
            counted |= cpus


def unowned_cpus(snapshot: Snapshot, state: CpuState) -> CpuSet | None:
    """Online, and in no entry, pool or reservation. None where that cannot be told."""
    if snapshot.topology is None:
        return None
    missing = snapshot.topology.online - state.default - assigned_cpus(state)
    if snapshot.reserved is None:
        return None if missing else EMPTY  # a strict reservation would explain them
    return missing - snapshot.reserved


def stale_assignment(snapshot: Snapshot, held: Assignment) -> Finding:
    pod = held.pod
    summary = f"Pod {pod_name(pod)} {fate(pod, snapshot)} but still holds {cpu_list(held.cpus)}."
    remedy = (
        "A running kubelet frees these within seconds, so check that it runs and read its log. An older one "
        "keeps the CPUs of the pod that it admitted last until it admits another, so start any pod here. "
        f"If the entry stays, {reset('cpu_manager_state')}."
    )
    if snapshot.offline:
        remedy = f"First save both files again, from this node and all namespaces. {remedy}"
    return finding(
        Kind.STALE_ASSIGNMENT,
        summary if pod.spec else doubted(summary, snapshot),
        CHECK_AGENT if snapshot.managing else remedy,
        pod,
        container=next(iter(held.containers)) if len(held.containers) == 1 else "",
        cpus=held.cpus,
        symptoms=held.cpus,
    )


def init_container_leak(snapshot: Snapshot, held: Assignment, cpus: CpuSet) -> Finding:
    names = sorted(name for name, own in held.containers.items() if not own.isdisjoint(cpus))
    hidden = excess(held)
    effect = (
        f"The pod holds {cpu_count(hidden)} more than the scheduler counts, so a pod that seems to fit here "
        "can be rejected."
        if hidden
        else "The scheduler counts them, so no pod is rejected for it."
    )
    remedy = (
        "Give the init container a fractional CPU request equal to its limit, such as 900m, so that it runs "
        "in the shared pool, and recreate the pod. kubelet frees these CPUs only when the pod ends."
    )
    return finding(
        Kind.INIT_CONTAINER_LEAK,
        f"Pod {pod_name(held.pod)} keeps {cpu_list(cpus)} idle for its finished init "
        f"container{'s' * (len(names) > 1)} {', '.join(names)}. {effect}",
        CHECK_AGENT if snapshot.managing else remedy,
        held.pod,
        container=names[0],
        cpus=cpus,
        warn=hidden > 0,
        symptoms=cpus,
    )


def unowned(snapshot: Snapshot, cpus: CpuSet) -> Finding:
    remedy = f"kubelet takes in new CPUs only with a new checkpoint: {reset('cpu_manager_state')}."
    return finding(
        Kind.UNOWNED_CPUS,
        f"No container can use {cpu_list(cpus)}: online, but in no assignment, pool or reservation.",
        CHECK_AGENT if snapshot.managing else remedy,
        cpus=cpus,
        symptoms=cpus,
    )
