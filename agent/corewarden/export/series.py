"""What a Report shows to Prometheus. What cannot be told has no series."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import Any

from corewarden.model.fences import FenceState
from corewarden.model.findings import Audit, Reason
from corewarden.model.leftovers import OrphanState
from corewarden.model.nodestate import NodeState
from corewarden.model.records import PodRecord
from corewarden.model.report import Report
from corewarden.pods.pinned import pools, running_pinned
from corewarden.rules.declare import RULES

# A family has a name, a meaning, its labels' names, and a value for each tuple of labels.
# The name of a counter ends in `_total`.
Family = tuple[str, str, str, Mapping[Any, float]]
Sums = Counter[tuple[str, ...]]


def report_series(report: Report, ended_at: float) -> Iterator[Family]:
    yield "last_reconcile_timestamp_seconds", "When the last pass ended.", "", {(): ended_at}
    yield from _leaks(report.audit)
    yield from _findings(report.audit)
    yield from _fences(report.node_state)
    yield from _node(report.node_state, report.audit)
    yield from _agent(report)
    yield from _containers(report.node_state, report.audit)


def _leaks(audit: Audit) -> Iterator[Family]:
    # The series are summed by pod, because a deleted pod and its successor can have one name.
    if audit.leaks is not None:
        total, by_pod = Sums({(reason,): 0 for reason in Reason}), Sums()
        for leak in audit.leaks:
            total[leak.reason,] += len(leak.cpus)
            if leak.pod_uid:
                by_pod[leak.namespace, leak.pod or leak.pod_uid, leak.reason] += len(leak.cpus)
        yield "leaked_exclusive_cpus", "Exclusive CPUs that no container can use.", "reason", total
        yield "pod_leaked_exclusive_cpus", "Leaked CPUs that a pod holds.", "namespace pod reason", by_pod
    if audit.unaccounted is not None:
        over = Sums()
        for each in audit.unaccounted:
            over[each.namespace, each.pod or each.pod_uid] += each.count
        meaning = "Exclusive CPUs that are held although the scheduler thinks them free."
        yield "unaccounted_exclusive_cpus", meaning, "", {(): audit.unaccounted_cpus}
        meaning = "CPUs that a pod holds beyond its need."
        yield "pod_unaccounted_exclusive_cpus", meaning, "namespace pod", over


def _findings(audit: Audit) -> Iterator[Family]:
    counts = Sums({(kind, severity): 0 for kind in audit.judged for severity in RULES[kind].severities})
    counts.update((f.kind, f.severity) for f in audit.findings)
    by_pod = Sums((f.namespace, f.pod, f.kind, f.severity) for f in audit.findings if f.pod and not f.example)
    yield "rule_up", "0 while a rule fails.", "kind", {(kind,): kind not in audit.failed for kind in RULES}
    yield "findings", "Open findings.", "kind severity", counts
    yield "pod_findings", "Open findings that concern a pod.", "namespace pod kind severity", by_pod
    refused = Sums()
    for group in audit.rejected or ():
        refused[group.namespace, str(group.workload or "others"), group.reason] += group.count
    meaning = "Pods that kubelet rejected and the apiserver still lists."
    yield "rejected_pods", meaning, "namespace workload reason", refused
    latest = {
        (group.namespace, str(group.workload or "others"), group.reason): group.newest.changed_at
        for group in audit.rejected or ()
        if group.newest.changed_at
    }
    meaning = "When kubelet last rejected one of those pods."
    yield "last_rejection_timestamp_seconds", meaning, "namespace workload reason", latest
    if audit.orphans is not None:
        states = {(state,): list(audit.orphans.values()).count(state) for state in OrphanState}
        yield "orphaned_pod_cgroups", "Pod cgroups without a pod.", "state", states


def _fences(node_state: NodeState) -> Iterator[Family]:
    standing = [fence for fence in node_state.fences or () if fence.state is FenceState.STANDING]
    fenced = {(fence.pod.namespace, str(fence.pod.workload)): 1 for fence in standing}
    yield "fenced_workloads", "1 while a fence keeps a workload off the node.", "namespace workload", fenced
    waiting = {(fence.pod.namespace, str(fence.pod.workload)) for fence in standing if not fence.idle}
    idle = {workload: workload not in waiting for workload in fenced}
    yield "fenced_workloads_idle", "1 while no pod of a fenced workload waits.", "namespace workload", idle


def _node(node_state: NodeState, audit: Audit) -> Iterator[Family]:
    if node_state.topology and (by_pool := pools(node_state, audit)):
        nodes = {str(node): cpus for node, cpus in node_state.topology.numa_nodes.items() if cpus}
        sizes = {(pool, n): len(cpus & own) for pool, cpus in by_pool.items() for n, own in nodes.items()}
        yield "cpus", "Online CPUs by pool.", "pool numa_node", sizes
    if node_state.pods is not None:
        entries = Sums()
        for manager, state in ("cpu", node_state.kubelet_cpu), ("memory", node_state.kubelet_memory):
            if state:
                entries.update({(manager, "live"): 0, (manager, "stale"): 0})
                for uid, containers in state.entries.items():
                    live = uid in node_state.pods and node_state.pods[uid].live
                    entries[manager, "live" if live else "stale"] += len(containers)
        if by_id := node_state.kubelet_cpu and node_state.kubelet_cpu.by_container_id:
            known = {c.id for record in node_state.pods.values() for c in record.containers}
            entries.update(("cpu", "live" if cid in known else "stale") for cid in by_id)
        yield "kubelet_checkpoint_entries", "Containers in kubelet's checkpoints.", "manager state", entries
    if (dying := node_state.dying_cgroups) is not None:
        yield "dying_cgroups", "Removed cgroups that the kernel has not freed.", "", {(): dying}


def _agent(report: Report) -> Iterator[Family]:
    up = {(source,): not down for source, down in report.node_state.health.items()}
    yield "source_up", "Whether the last pass could read a source.", "source", up
    parts = {(part,): not why for part, why in report.node_state.shield.parts.items()}
    yield "shield_up", "0 while a part of the shield cannot be applied or undone.", "part", parts
    yield "map_entries", "Entries in the agent's own maps.", "map", {(m,): n for m, n in report.maps.items()}
    meaning = "Ended pods of which the node or the apiserver still shows something."
    yield "ended_pods", meaning, "", {(): report.ended_pods}
    if runtime := report.node_state.runtime:
        objects = {("sandboxes",): len(runtime.sandboxes), ("containers",): len(runtime.containers)}
        yield "runtime_objects", "What the container runtime lists.", "kind", objects


def _containers(node_state: NodeState, audit: Audit) -> Iterator[Family]:
    labels, pods, contention = "namespace pod container", node_state.pods or {}, node_state.contention or {}
    own = {(c.namespace, c.pod, c.container, str(c.cpus)): len(c.cpus) for c in audit.containers or ()}
    yield "container_exclusive_cpus", "CPUs that a container has to itself.", f"{labels} cpus", own
    exposed = {(kind,): len(reached) for kind, reached in (audit.exposed or {}).items()}
    yield "exposed_exclusive_cpus", "Exclusive CPUs that others may run on.", "to", exposed
    # A series must not repeat, and a pod that was deleted by force can share its name with its successor.
    measured = [c for c, _ in running_pinned(node_state) if c.id in contention]
    named = {(*pods[c.pod_uid].identity[1:], c.name): contention[c.id] for c in measured}
    used = {
        (*pods[c.pod_uid].identity[1:], c.name, _workload(pods[c.pod_uid])): contention[c.id].used
        for c in measured
    }
    known = {name: seconds for name, seconds in used.items() if seconds is not None}
    yield "container_cpu_usage_seconds_total", "CPU time that it has used.", f"{labels} workload", known
    waited = {name: each.waited for name, each in named.items() if each.waited is not None}
    yield "container_cpu_wait_seconds_total", "CPU time that it lost to others.", labels, waited
    held = {name: each.throttled for name, each in named.items() if each.throttled is not None}
    yield "container_cpu_throttled_seconds_total", "CPU time that its quota withheld.", labels, held


def _workload(pod: PodRecord) -> str:
    return str(pod.spec.workload) if pod.spec and pod.spec.workload else ""
