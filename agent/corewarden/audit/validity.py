"""The reasons for which kubelet would refuse its own checkpoints at its next start."""

from collections.abc import Iterator, Mapping

from corewarden.audit.holdings import assigned_cpus, holdings
from corewarden.audit.words import cpu_list, finding, pod_name, reset
from corewarden.model.books import CpuBooks, MemoryBooks
from corewarden.model.cpuset import EMPTY, CpuSet
from corewarden.model.findings import Finding, Kind
from corewarden.model.records import PodRecord
from corewarden.model.snapshot import Snapshot
from corewarden.model.topology import Topology

_FLAGS = "unless a flag overrides the file"


def checkpoint_invalid(snapshot: Snapshot) -> Iterator[Finding]:
    config = snapshot.kubelet_config
    for manager, why in snapshot.damaged.items():
        yield _refusal(manager, "content", f"it cannot be parsed. {why.rstrip('.')}")
    for manager, books, policy in (
        ("cpu", snapshot.kubelet_cpu, config.cpu_policy),
        ("memory", snapshot.kubelet_memory, config.memory_policy),
    ):
        if books is None:
            continue
        if books.defects:
            yield _refusal(manager, "content", "; ".join(books.defects))
        if policy and policy != books.policy:
            why = f"it is of policy {books.policy}, and config.yaml now says {policy} ({_FLAGS})"
            yield _refusal(manager, "policy", why)
    if snapshot.kubelet_cpu and snapshot.kubelet_cpu.pins:
        yield from _static_cpu(snapshot, snapshot.kubelet_cpu)
    if snapshot.kubelet_memory and snapshot.topology:
        yield from _machine_changed(snapshot.kubelet_memory, snapshot.topology)


def _static_cpu(snapshot: Snapshot, books: CpuBooks) -> Iterator[Finding]:
    assigned = assigned_cpus(books)
    if not books.default:
        # With nothing assigned either, kubelet starts afresh.
        if assigned:
            yield _refusal("cpu", "empty", "it has assignments and an empty default set")
        return
    for held in holdings(books, snapshot.pods or {}).values() if assigned & books.default else ():
        if both := held.cpus & books.default:
            why = f"it has {cpu_list(both)} both in the default set and assigned to pod {pod_name(held.pod)}"
            yield _refusal("cpu", "overlap", why, both, held.pod)
    known = books.default | assigned
    # In manage mode `reserved` is the agent's own.
    in_force = None if snapshot.managing else snapshot.reserved
    reserved = snapshot.kubelet_config.reserved or in_force
    if reserved is not None:
        yield from _reservation(
            books, assigned, reserved, in_force, snapshot.kubelet_config.strict_reservation
        )
    if snapshot.topology:
        if offline := known - snapshot.topology.online:
            yield _refusal("cpu", "offline", f"it lists {cpu_list(offline)}, not online now", offline)
        if reserved is not None and (unlisted := snapshot.topology.online - known - reserved):
            yield _refusal("cpu", "unlisted", f"it leaves out online {cpu_list(unlisted)}", unlisted)


def _reservation(
    books: CpuBooks, assigned: CpuSet, reserved: CpuSet, in_force: CpuSet | None, strict: bool | None
) -> Iterator[Finding]:
    if strict is None:
        # Only a strict reservation lies wholly outside the books.
        strict = (in_force or reserved).isdisjoint(books.default | assigned)
    if strict and (listed := reserved & (books.default | assigned)):
        why = f"it hands out reserved {cpu_list(listed)} under strict-cpu-reservation"
        yield _refusal("cpu", "reserved", why, listed)
    if not strict and (missing := reserved - books.default):
        why = f"its default set lacks {cpu_list(missing)}, reserved or brought online since kubelet started"
        yield _refusal("cpu", "reserved", why, missing)


def _machine_changed(books: MemoryBooks, topology: Topology) -> Iterator[Finding]:
    if books.policy != "Static":
        return
    for node, then in books.machine.items():
        now = topology.memory.get(node, {})
        if not any(now.values()):
            continue  # sysfs may simply not tell
        before, after = (then.get("memory", 0), _huge(then)), (sum(now.values()), _huge(now))
        if before != after:
            why = (
                f"it gives NUMA node {node} {before[0]} bytes with {before[1]} in huge pages, and the node "
                f"now has {after[0]} with {after[1]}"
            )
            yield _refusal("memory", f"node {node}", why)


def _huge(sizes: Mapping[str, int]) -> int:
    return sum(size for resource, size in sizes.items() if resource != "memory")


def _refusal(
    manager: str, subject: str, why: str, cpus: CpuSet = EMPTY, pod: PodRecord | None = None
) -> Finding:
    file = f"{manager}_manager_state"
    return finding(
        Kind.CHECKPOINT_INVALID,
        f"kubelet will refuse {file} at its next start: {why}.",
        f"Do not restart kubelet or reboot yet. Undo the change that caused this, or {reset(file)}.",
        pod,
        cpus=cpus,
        subject=f"{manager} {subject}",
        symptoms=cpus,  # an allocation is two writes, and a read can fall between them
    )
