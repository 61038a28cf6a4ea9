"""A diagnosis in words, with only those remedies under which the model admits the pod."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from corewarden.admission import Admitted, Detail, Node, Rejected, admit, without_pinned_init
from corewarden.admission.demand import CPU, requested, requested_by_pod, resized
from corewarden.admission.packing import around
from corewarden.explain.advice import leak_cure, whole_cores
from corewarden.explain.amounts import free_in_words, in_words
from corewarden.explain.causes import Diagnosis, cpu_multiple
from corewarden.explain.edits import Advice, Edit, Objection, container_name, listed, rollout, workload_name
from corewarden.explain.phrases import cpu_list, pod_name
from corewarden.explain.search import leakers_in_the_way, looser_setting, pods_in_the_way, smaller_requests
from corewarden.formats.quantity import parse_millis
from corewarden.model.findings import Cause
from corewarden.model.pods import Pod
from corewarden.model.policy import Scope
from corewarden.model.records import PodRecord, Records

_ELSEWHERE = "keep the workload off this node"


@dataclass(frozen=True, slots=True)
class _Case:
    node: Node
    pod: Pod
    diagnosis: Diagnosis
    records: Records
    objection: Objection | None

    def record(self, uid: str) -> PodRecord:
        return self.records.get(uid) or PodRecord(uid)


def explain_refusal(
    node: Node, pod: Pod, diagnosis: Diagnosis, records: Records, objection: Objection | None = None
) -> Advice:
    """`records` give the names of the node's other pods."""
    case = _Case(node, pod, diagnosis, records, objection)
    advice = _BY_CAUSE[diagnosis.cause](case)
    if diagnosis.doubts:
        doubt = f"Whether it then fits also depends on {listed(diagnosis.doubts)}."
        return replace(advice, remedy=f"{advice.remedy} {doubt}")
    return advice


def plugin_remedy(resources: Sequence[str]) -> str:
    plugin = f"the device plugin for {listed(resources)}" if resources else "the device plugin"
    return f"Check that {plugin} runs on this node and that its devices are healthy: its log says why not."


def round_to_cores(node: Node, pod: Pod, threads: int, objection: Objection | None = None) -> Advice:
    """The advice for CPUs that are not whole cores, with a count that has room on the node."""

    def fits(edits: Sequence[Edit]) -> bool:
        changed = pod
        for edit in edits:
            changed = resized(changed, edit.container.name, CPU, parse_millis(edit.value))
        return not isinstance(admit(node, changed), Rejected)

    advice = whole_cores(pod, threads, objection, fits)
    return replace(advice, remedy=advice.remedy + rollout(pod))


def _device_plugin(case: _Case) -> Advice:
    resources = case.diagnosis.resources
    if case.diagnosis.verdict.detail is Detail.NO_HEALTHY_DEVICES:
        return Advice(case.diagnosis.verdict.message, plugin_remedy(resources))
    summary = f"{_need(case)} It would fit if every device of {listed(resources)} were healthy."
    return Advice(summary, plugin_remedy(resources))


def _partial_cores(case: _Case) -> Advice:
    return round_to_cores(case.node, case.pod, cpu_multiple(case.node), case.objection)


def _leak(case: _Case) -> Advice:
    uids = leakers_in_the_way(case.node, case.pod)
    if not uids:
        summary = f"{_need(case)} The CPUs that it lacks are leaked, and some belong to no pod."
        return Advice(summary, "Have kubelet take them back, as the unowned_cpus finding describes.")
    summary = f"{_need(case)} The CPUs that it lacks are leaked: {listed(_keeps(case, uid) for uid in uids)}."
    worst = case.record(uids[0])
    if not (worst.live and worst.spec):
        return Advice(summary, "Have kubelet free them, as the stale_assignment finding describes.")
    remedy, command = leak_cure(worst.spec, worst.spec.inits)
    remedy = f"End the leak. {remedy}{rollout(worst.spec)}"
    if len(uids) > 1:
        remedy += " The other leaks must end too, and each has a finding of its own."
    return Advice(summary, remedy, command)


def _keeps(case: _Case, uid: str) -> str:
    record, cpus = case.record(uid), cpu_list(case.node.leaked[uid])
    if not record.live:
        return f"pod {pod_name(record)} has ended but still holds {cpus}"
    if not record.init_finished:
        return f"pod {pod_name(record)} holds {cpus} for an init container, and will keep them"
    return f"pod {pod_name(record)} keeps {cpus} idle for a finished init container"


def _own_init(case: _Case) -> Advice:
    pod, verdict = case.pod, case.diagnosis.verdict
    if any(container.name == verdict.container for container in pod.inits):
        why = "An init container need not be pinned."
    elif verdict.detail is Detail.NO_FREE_CORES:
        why = "Its own init containers take theirs first, and kubelet does not count those as free again."
    elif verdict.container and verdict.detail is Detail.ALIGNMENT:
        why = (
            "Its own init containers are placed first, and kubelet ties later containers to their NUMA nodes."
        )
    else:
        why = "It would fit if its own init containers were not pinned."
    remedy, command = leak_cure(pod, pod.inits, case.objection)
    return Advice(f"{_need(case)} {why}", remedy + rollout(pod), command)


def _too_large(case: _Case) -> Advice:
    empty = case.node.emptied()
    summary = f"{_need(case)} kubelet would refuse it even on the empty node"
    if has := free_in_words(empty, case.diagnosis.resources):
        summary += f", where {has}"
    ways = list(_changes_to_the_pod(case, case.node))
    condition = ""
    if not ways and (ways := list(_changes_to_the_pod(case, empty))):
        condition = " Other pods must also make room for it."
    remedy = f"{_either(ways, 'use larger nodes')}{condition}"
    return Advice(f"{summary}.", remedy + _unusable_siblings(case))


def _no_room(case: _Case) -> Advice:
    uids = pods_in_the_way(case.node, case.pod, case.diagnosis.resources)
    summary, ways = _need(case), list(_changes_to_the_pod(case, case.node))
    if uids:
        summary += f" In its way: {listed(_holds(case, uid) for uid in uids)}."
        ways.insert(0, f"move {listed(f'pod {pod_name(case.record(uid))}' for uid in uids)} off this node")
    return Advice(summary, _either(ways, _ELSEWHERE) + _unusable_siblings(case))


def _holds(case: _Case, uid: str) -> str:
    name, resources = pod_name(case.record(uid)), case.diagnosis.resources
    held = case.node.holdings(uid)
    if amounts := {resource: held[resource] for resource in resources if resource in held} or held:
        return f"pod {name} holds {in_words(amounts)}{_spanning(case, uid)}"
    return f"pod {name}"


def _spanning(case: _Case, uid: str) -> str:
    """A clause for a pod whose memory spans NUMA nodes, where memory is at fault."""
    held = case.node.memory.entries.get(uid, {}) if case.node.memory else {}
    for block in (block for blocks in held.values() for block in blocks):
        if len(block.nodes) > 1 and block.resource in case.diagnosis.resources:
            return f" across NUMA nodes {block.nodes}, which kubelet then gives out only together"
    return ""


def _changes_to_the_pod(case: _Case, node: Node) -> Iterator[str]:
    """Each is an order, in lower case and without a full stop."""
    pod = case.pod
    for container, resource, amount in smaller_requests(node, pod, case.diagnosis.resources):
        asks = f"{container_name(container)} of {workload_name(pod)}"
        yield f"give {asks} at most {in_words({resource: amount})}"
    unpinned = without_pinned_init(pod)
    if unpinned != pod and isinstance(admit(node, unpinned), Admitted):
        yield "lower each init container's CPUs by 1m"
    if setting := looser_setting(node, pod):
        yield f"run it where {setting}"


def _either(ways: Sequence[str], otherwise: str) -> str:
    sentence = ", or ".join([*ways, otherwise])
    return f"{sentence[0].upper()}{sentence[1:]}."


def _unusable_siblings(case: _Case) -> str:
    """Sentences on CPUs that the scheduler counts and `full-pcpus-only` cannot use, if there are any."""
    topology, reserved = case.node.topology, case.node.reserved
    if not (topology and reserved and case.diagnosis.verdict.detail is Detail.NO_FREE_CORES):
        return ""
    cores = around(topology.cores, reserved)
    if cores == reserved:
        return ""
    return (
        f" full-pcpus-only cannot use {cpu_list(cores - reserved)}, whose sibling threads are reserved. With "
        f"reservedSystemCPUs: {cores}, the scheduler would stop counting them."
    )


def _need(case: _Case) -> str:
    """Sentences on what the pod asks for, and at which step kubelet refuses that."""
    pod, verdict, policy = case.pod, case.diagnosis.verdict, case.node.policy
    if container := pod.container(verdict.container):
        subject = f"Its {container_name(container)} needs"
        amounts = {resource: requested(container, resource) for resource in verdict.resources}
    else:
        subject = "It needs"
        if policy.topology_scope is Scope.POD and len(pod.containers) > 1:
            subject = "Under topologyManagerScope pod, its containers together need"
        amounts = {resource: requested_by_pod(pod, resource) for resource in verdict.resources}
    if verdict.detail is Detail.NODE_FULL or not all(amounts.values()):
        return verdict.message
    if verdict.detail is Detail.ALIGNMENT:
        under = (
            f"topology policy {policy.topology_policy}" if policy.topology_policy else "the topology policy"
        )
        return f"{subject} {in_words(amounts)}, and {under} accepts no set of NUMA nodes for that."
    return f"{subject} {in_words(amounts)}. {verdict.message}"


_BY_CAUSE = {
    Cause.DEVICE_PLUGIN: _device_plugin,
    Cause.PARTIAL_CORES: _partial_cores,
    Cause.LEAK: _leak,
    Cause.OWN_INIT: _own_init,
    Cause.TOO_LARGE: _too_large,
    Cause.NO_ROOM: _no_room,
}
