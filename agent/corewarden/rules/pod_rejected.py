from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import chain
from typing import TYPE_CHECKING

from corewarden.admission import Node
from corewarden.explain.edits import workload_name
from corewarden.explain.fence import cleanup_command, with_fencing
from corewarden.explain.phrases import plural, utc
from corewarden.memo import remember_last
from corewarden.model.fences import Fence
from corewarden.model.findings import Finding, Severity
from corewarden.model.nodestate import NodeState
from corewarden.model.pods import Pod
from corewarden.model.records import Records
from corewarden.model.rejections import Rejected, group_rejected
from corewarden.rules.declare import rule, total

if TYPE_CHECKING:
    from corewarden.explain.rejection import Explanation

RECENT = 3600.0


@rule(Severity.INFO, Severity.WARNING)
def pod_rejected(
    node_state: NodeState, pods: Records, terminal: Mapping[str, Pod], wall_time: float
) -> Iterator[Finding]:
    """kubelet refused a workload's pods over CPUs, memory, devices or topology."""
    groups = _with_fenced(rejected(node_state, pods, terminal), node_state.fences or ())
    fenced = {(fence.pod.namespace, fence.pod.workload) for fence in node_state.fences or ()}
    explanations = _explained(node_state, groups)
    for group, explanation in zip(groups, explanations, strict=True):
        pod, advice = group.newest, explanation.advice
        recent = not pod.changed_at or wall_time - pod.changed_at <= RECENT
        warns = recent and not _may_be_an_eviction(pod, node_state)
        yield Finding(
            "",
            Severity.WARNING if warns or (group.namespace, group.workload) in fenced else Severity.INFO,
            f"{_headline(group)} {advice.summary}",
            advice.remedy,
            namespace=pod.namespace,
            pod=pod.name,
            subject=f"{group.namespace}/{group.workload}/{group.reason}",
            workload=group.workload,
            command=advice.command,
            cleanup=cleanup_command(pod) if group.workload and group.count > 1 else "",
            example=pod,
            cause=explanation.cause,
            resources=explanation.resources,
            count=group.count,
        )


@remember_last  # The rule runs in every pass, and each explanation asks the model several questions.
def _explained(node_state: NodeState, groups: tuple[Rejected, ...]) -> list["Explanation"]:
    if not groups:
        return []
    from corewarden.explain.rejection import explain_rejection  # Most agents never need it.

    now = Node.of(node_state)
    explanations = []
    for group in groups:
        found = explain_rejection(group.newest, node_state, now)
        explanations.append(replace(found, advice=with_fencing(found.advice, group, node_state, now)))
    return explanations


def _may_be_an_eviction(pod: Pod, node_state: NodeState) -> bool:
    """True if the pod ended without a reason, and none of kubelet's managers is seen to act on it."""
    if pod.rejection is None or pod.rejection.reason:
        return False
    cpus, memory = node_state.kubelet_cpu, node_state.kubelet_memory
    pinned = (cpus is None or cpus.pins) and any(each.exclusive_cpus for each in pod.containers)
    has_numa_memory = memory is not None and memory.policy == "Static"
    return not (pinned or has_numa_memory or any(each.devices for each in pod.containers))


def _with_fenced(groups: tuple[Rejected, ...], fences: Iterable[Fence]) -> tuple[Rejected, ...]:
    """Adds the fenced workloads whose failed pods have been deleted."""
    known = {(group.namespace, group.workload) for group in groups}
    for pod in (fence.pod for fence in fences):
        if pod.rejection and (pod.namespace, pod.workload) not in known:
            known.add((pod.namespace, pod.workload))
            groups += (Rejected(pod.namespace, pod.workload, pod.rejection.reason, 1, pod),)
    return groups


@total("pod_rejected")
def rejected(node_state: NodeState, pods: Records, terminal: Mapping[str, Pod]) -> tuple[Rejected, ...]:
    others = (
        r.spec for r in pods.values() if r.spec and r.spec.rejection and r.in_api and r.uid not in terminal
    )
    listed = _groups(terminal, tuple(others))
    if not node_state.erased:
        return listed
    erased = {(group.namespace, group.workload) for group in node_state.erased}
    return (
        *node_state.erased,
        *(group for group in listed if (group.namespace, group.workload) not in erased),
    )


@remember_last  # There can be thousands, and they seldom change.
def _groups(terminal: Mapping[str, Pod], others: tuple[Pod, ...]) -> tuple[Rejected, ...]:
    return group_rejected(chain(terminal.values(), others))


def _headline(group: Rejected) -> str:
    pod, count = group.newest, f"{group.count} {plural('pod', group.count)}"
    if group.workload is None:
        whose = f"{count} of further workloads, such as {workload_name(pod)},"
    elif (group.workload.kind, group.workload.name) == ("Pod", pod.name):
        whose = workload_name(pod)
    else:
        whose = f"{count} of {workload_name(pod)}"
    reason = f" with {group.reason}" if group.reason else ""
    when = f" at {utc(pod.changed_at)}" if pod.changed_at else ""
    if when and group.count > 1:
        when = f", the latest{when}"
    return f"kubelet rejected {whose}{reason}{when}."
