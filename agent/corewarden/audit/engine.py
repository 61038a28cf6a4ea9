"""Runs every rule whose sources are there. What is not judged is unknown, never clean."""

from collections.abc import Callable, Iterable
from dataclasses import replace

from corewarden.audit import leaks
from corewarden.audit.drift import cpuset_drift
from corewarden.audit.holdings import Holdings, holdings
from corewarden.audit.memory import last_admission, stale_memory
from corewarden.audit.numa import numa_misaligned
from corewarden.audit.overlap import double_booked, intruded
from corewarden.audit.pinning import competing_writer, shared_pool_empty, unpinned_containers
from corewarden.audit.teardown import teardown_rules
from corewarden.audit.validity import checkpoint_invalid
from corewarden.model.books import CpuBooks
from corewarden.model.findings import Audit, Finding, Kind, Leak, Reason, Severity
from corewarden.model.leftovers import Leftovers
from corewarden.model.snapshot import Snapshot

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
    books, pods = snapshot.cpu_books, snapshot.pods
    result = Audit()
    verdicts = _node_rules(snapshot)
    held: Holdings = {}
    if books and not books.pins:
        verdicts |= dict.fromkeys(_PINNING_KINDS, ())
        result = replace(result, leaks=(), unaccounted=())
    elif books:
        verdicts[Kind.SHARED_POOL_EMPTY] = shared_pool_empty(snapshot, books)
        unowned = leaks.unowned_cpus(snapshot, books)
        if unowned is not None:
            verdicts[Kind.UNOWNED_CPUS] = [leaks.unowned(snapshot, unowned)] if unowned else []
        if pods is not None:
            held = holdings(books, pods)
            leaked = tuple(leaks.pod_leaks(held))
            verdicts |= _pod_rules(snapshot, books, held, leaked)
            result = replace(result, unaccounted=leaks.unaccounted(held))
            if unowned is not None or snapshot.offline:
                result = replace(
                    result, leaks=(*leaked, Leak(Reason.UNOWNED, unowned)) if unowned else leaked
                )
    if books and pods is not None and snapshot.topology:
        verdicts[Kind.NUMA_MISALIGNED] = numa_misaligned(snapshot, snapshot.topology, held, pods)
    if snapshot.memory_books and pods is not None:
        verdicts[Kind.STALE_MEMORY_ASSIGNMENT] = stale_memory(snapshot, snapshot.memory_books, pods)
        result = replace(result, last_admission=last_admission(snapshot.memory_books, pods))
    findings = tuple(each for found in verdicts.values() for each in found)
    return replace(result, findings=findings, judged=frozenset(verdicts))


def audit(snapshot: Snapshot, book_rules: Callable[[Snapshot], Audit] = audit_books) -> Audit:
    """`book_rules` is shown nothing that changes with time alone, so it may remember its last answer."""
    teardown = teardown_rules(snapshot)
    books = book_rules(replace(snapshot, now=0.0, leftovers=Leftovers(), teardowns={}))
    findings = by_severity([*teardown.findings, *books.findings])
    return replace(books, findings=findings, judged=teardown.judged | books.judged, orphans=teardown.orphans)


def by_severity(findings: Iterable[Finding]) -> tuple[Finding, ...]:
    return tuple(sorted(findings, key=lambda f: (_RANK[f.severity], f.kind, f.namespace, f.pod, f.key)))


def _node_rules(snapshot: Snapshot) -> Verdicts:
    verdicts: Verdicts = {}
    refusals = list(checkpoint_invalid(snapshot))
    books = snapshot.kubelet_cpu
    if refusals or (
        books and (snapshot.offline or not books.pins or leaks.unowned_cpus(snapshot, books) is not None)
    ):
        verdicts[Kind.CHECKPOINT_INVALID] = refusals
    if snapshot.rival or snapshot.pods is not None or not snapshot.managing:
        verdicts[Kind.COMPETING_WRITER] = competing_writer(snapshot)
    return verdicts


def _pod_rules(snapshot: Snapshot, books: CpuBooks, held: Holdings, leaked: Iterable[Leak]) -> Verdicts:
    pods, pins = snapshot.pods or {}, snapshot.pins
    overlaps = list(double_booked(snapshot, held))
    verdicts: Verdicts = {
        Kind.STALE_ASSIGNMENT: [leaks.stale_assignment(snapshot, h) for h in held.values() if not h.pod.live],
        Kind.INIT_CONTAINER_LEAK: [
            leaks.init_container_leak(snapshot, held[leak.pod_uid], leak.cpus)
            for leak in leaked
            if leak.reason is Reason.INIT_CONTAINER
        ],
        Kind.UNPINNED_CONTAINER: unpinned_containers(snapshot, books, held, pods),
    }
    if pins is not None:
        verdicts[Kind.CPUSET_DRIFT] = cpuset_drift(snapshot, books, pods, pins)
        overlaps += intruded(snapshot, books, held, pods, pins)
    if overlaps or pins is not None or snapshot.offline:
        verdicts[Kind.CPU_OVERLAP] = overlaps
    return verdicts
