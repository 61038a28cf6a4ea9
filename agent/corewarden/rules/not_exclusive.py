from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial

from corewarden.admission import Node, Rejected, admit
from corewarden.explain.advice import left_out_by_pod_level, lost_class, pod_level_advice, policy_none_advice
from corewarden.explain.edits import Advice, rollout
from corewarden.explain.phrases import finding, pod_name
from corewarden.model.findings import Cause, Finding, Severity
from corewarden.model.nodestate import NodeState
from corewarden.model.pods import ContainerSpec, Demotion, Pod
from corewarden.model.records import PodRecord, Records
from corewarden.model.state import CpuState
from corewarden.rules.declare import rule


@rule(Severity.INFO)
def not_exclusive(node_state: NodeState, cpu_state: CpuState, pods: Records) -> Iterator[Finding]:
    """A container asks for whole CPUs but its pod's resources or the node's policy leave it unpinned."""
    node = cache(partial(Node.of, node_state))  # It walks every pod, and most passes never need it.
    for pod in pods.values():
        # A dump can hold pods that are on no node yet.
        if pod.spec is None or not pod.spec.node_name or pod.ending:
            continue
        if not cpu_state.pins:
            yield from _policy_none(node_state, pod, pod.spec)
        elif pod.spec.pod_level:
            yield from _pod_level(node_state, cpu_state, pod, pod.spec)
        else:
            yield from _lost_class(node_state, node, pod, pod.spec)


def _lost_class(
    node_state: NodeState, node: Callable[[], Node], pod: PodRecord, spec: Pod
) -> Iterator[Finding]:
    if spec.demotion is None:
        return
    advice = lost_class(spec, spec.demotion, node_state.cpu_multiple, f"Pod {pod_name(pod)}")
    advice = replace(advice, remedy=advice.remedy + rollout(spec))
    verdict = admit(node(), _as_guaranteed(spec, spec.demotion, node_state.cpu_multiple))
    if isinstance(verdict, Rejected):  # The command would replace a pod that runs with one that does not.
        remedy = "Leave it as it is, or use another node: this one would refuse it as a Guaranteed pod."
        advice = Advice(advice.summary, f"{remedy} {verdict.message}")
    resources = tuple(dict.fromkeys(gap.resource for gap in spec.demotion.gaps))
    yield replace(_finding(advice, pod, spec.demotion.gaps[0].container, Cause.QOS), resources=resources)


def _as_guaranteed(spec: Pod, demotion: Demotion, multiple: int) -> Pod:
    """The pod after the advised change, which rounds CPUs up to whole cores and pins no init container."""
    containers = []
    for each in spec.containers:
        pinned = each.name in demotion.containers and each in spec.long_running
        cpus = -(-each.milli_cpu // (1000 * multiple)) * multiple if pinned else 0
        memory = {name: size for name, size in each.requests.items() if name != "ephemeral-storage"}
        containers.append(replace(each, exclusive_cpus=cpus, memory=memory, guaranteed=True))
    return replace(spec, guaranteed=True, containers=tuple(containers))


def _pod_level(node_state: NodeState, state: CpuState, pod: PodRecord, spec: Pod) -> Iterator[Finding]:
    if pod.uid in state.entries or pod.uid in state.pod_entries:
        return
    if node_state.pinner.assigns_once and node_state.kubelet_policy.pod_level_managers:
        return
    if containers := left_out_by_pod_level(spec):
        advice = pod_level_advice(spec, containers, f"Pod {pod_name(pod)}")
        advice = replace(advice, remedy=advice.remedy + rollout(spec))
        yield _finding(advice, pod, containers[0].name, Cause.POD_LEVEL_RESOURCES)


def _policy_none(node_state: NodeState, pod: PodRecord, spec: Pod) -> Iterator[Finding]:
    qualifying = [c for c in spec.long_running if c.exclusive_cpus]
    if containers := [c for c in qualifying if not _pinned_by_others(node_state, pod, c)]:
        advice = policy_none_advice(containers, f"Pod {pod_name(pod)}")
        # Most nodes run this policy, so `check` must not wait for the finding.
        yield replace(_finding(advice, pod, containers[0].name, Cause.POLICY_NONE), usual=True)


def _pinned_by_others(node_state: NodeState, pod: PodRecord, container: ContainerSpec) -> bool:
    """True if it runs on just the number of CPUs that it asks for, as under an NRI plugin that pins."""
    pins = node_state.pins or {}
    runs = (pins[c.id] for c in pod.active if c.name == container.name and c.id in pins)
    return any(len(pin.cpus) == container.exclusive_cpus for pin in runs)


def _finding(advice: Advice, pod: PodRecord, container: str, cause: Cause) -> Finding:
    found = finding(advice.summary, advice.remedy, pod, container=container, command=advice.command)
    return replace(found, cause=cause, resources=("cpu",))
