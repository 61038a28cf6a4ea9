"""Runs every rule whose sources are there. What is not judged is unknown, never clean."""

from collections.abc import Callable, Iterable
from dataclasses import replace

from corewarden.model.findings import Audit, Finding, Kind, Leak, Reason, Severity
from corewarden.model.leftovers import Leftovers
from corewarden.model.snapshot import Snapshot
from corewarden.model.state import CpuState
from corewarden.pods.teardown import teardown_rules
from corewarden.rules import leaks
from corewarden.rules.assignments import Assignments, assignments
from corewarden.rules.checkpoint_invalid import checkpoint_invalid
from corewarden.rules.cpu_overlap import double_booked, intruded
from corewarden.rules.cpuset_drift import cpuset_drift
from corewarden.rules.numa_misaligned import numa_misaligned
from corewarden.rules.stale_memory_assignment import last_admission, stale_memory
from corewarden.rules.unpinned_container import competing_writer, shared_pool_empty, unpinned_containers

Verdicts = dict[Kind, Iterable[Finding]]  # a kind is a key only if it could be judged

_PINNING_KINDS = (
    Kind.INIT_CONTAINER_LEAK,
    Kind.STALE_ASSIGNMENT,
    Kind.UNOWNED_CPUS,
    Kind.CPUSET_DRIFT,
    Kind.CPU_OVERLAP,
    Kind.UNPINNED_CONTAINER,
    Kind.SHARED_POOL_EMPTY,
)
_RANK = {Severity.CRITICAL: 0, Severity.WARNING: 1, Severity.INFO: 2}


def audit_books(snapshot: Snapshot) -> Audit:
    """Every rule but those of teardown."""
    state, pods = snapshot.cpu_state, snapshot.pods
    result = Audit()
    verdicts = _node_rules(snapshot)
    held: Assignments = {}
    if state and not state.pins:
        verdicts |= dict.fromkeys(_PINNING_KINDS, ())
        result = replace(result, leaks=(), unaccounted=())
    elif state:
        verdicts[Kind.SHARED_POOL_EMPTY] = shared_pool_empty(snapshot, state)
        unowned = leaks.unowned_cpus(snapshot, state)
        if unowned is not None:
            verdicts[Kind.UNOWNED_CPUS] = [leaks.unowned(snapshot, unowned)] if unowned else []
        if pods is not None:
            held = assignments(state, pods)
            leaked = tuple(leaks.pod_leaks(held))
            verdicts |= _pod_rules(snapshot, state, held, leaked)
            result = replace(result, unaccounted=leaks.unaccounted(held))
            if unowned is not None or snapshot.offline:
                result = replace(
                    result, leaks=(*leaked, Leak(Reason.UNOWNED, unowned)) if unowned else leaked
                )
    if state and pods is not None and snapshot.topology:
        verdicts[Kind.NUMA_MISALIGNED] = numa_misaligned(snapshot, snapshot.topology, held, pods)
    if snapshot.memory_state and pods is not None:
        verdicts[Kind.STALE_MEMORY_ASSIGNMENT] = stale_memory(snapshot, snapshot.memory_state, pods)
        result = replace(result, last_admission=last_admission(snapshot.memory_state, pods))
    findings = tuple(each for found in verdicts.values() for each in found)
    return replace(result, findings=findings, judged=frozenset(verdicts))


def audit(snapshot: Snapshot, book_rules: Callable[[Snapshot], Audit] = audit_books) -> Audit:
    """`book_rules` is shown nothing that changes with time alone, so it may remember its last answer."""
    teardown = teardown_rules(snapshot)
    state = book_rules(replace(snapshot, now=0.0, leftovers=Leftovers(), teardowns={}))
    findings = by_severity([*teardown.findings, *state.findings])
    return replace(state, findings=findings, judged=teardown.judged | state.judged, orphans=teardown.orphans)


def by_severity(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    return tuple(sorted(findings, key=lambda f: (_RANK[f.severity], f.kind, f.namespace, f.pod, f.key)))


def _node_rules(snapshot: Snapshot) -> Verdicts:
    verdicts: Verdicts = {}
    refusals = list(checkpoint_invalid(snapshot))
    state = snapshot.kubelet_cpu
    if refusals or (
        state and (snapshot.offline or not state.pins or leaks.unowned_cpus(snapshot, state) is not None)
    ):
        verdicts[Kind.CHECKPOINT_INVALID] = refusals
    if snapshot.rival or snapshot.pods is not None or not snapshot.managing:
        verdicts[Kind.COMPETING_WRITER] = competing_writer(snapshot)
    return verdicts


def _pod_rules(snapshot: Snapshot, state: CpuState, held: Assignments, leaked: Iterable[Leak]) -> Verdicts:
    pods, pins = snapshot.pods or {}, snapshot.pins
    overlaps = list(double_booked(snapshot, held))
    verdicts: Verdicts = {
        Kind.STALE_ASSIGNMENT: [leaks.stale_assignment(snapshot, h) for h in held.values() if not h.pod.live],
        Kind.INIT_CONTAINER_LEAK: [
            leaks.init_container_leak(snapshot, held[leak.pod_uid], leak.cpus)
            for leak in leaked
            if leak.reason is Reason.INIT_CONTAINER
        ],
        Kind.UNPINNED_CONTAINER: unpinned_containers(snapshot, state, held, pods),
    }
    if pins is not None:
        verdicts[Kind.CPUSET_DRIFT] = cpuset_drift(snapshot, state, pods, pins)
        overlaps += intruded(snapshot, state, held, pods, pins)
    if overlaps or pins is not None or snapshot.offline:
        verdicts[Kind.CPU_OVERLAP] = overlaps
    return verdicts
