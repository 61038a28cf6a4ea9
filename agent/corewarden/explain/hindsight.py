"""The node as it was when kubelet rejected a pod, as far as the node and kubelet's words still show that."""

import re
from dataclasses import replace

from corewarden.admission import Node
from corewarden.admission.demand import CPU, requested_by_pod
from corewarden.admission.verdict import SMT_ALIGNMENT_ERROR, TOPOLOGY_AFFINITY_ERROR
from corewarden.explain.phrases import utc
from corewarden.model.cpuset import EMPTY, CpuSet, union
from corewarden.model.nodestate import NodeState
from corewarden.model.pods import Pod, Rejection
from corewarden.model.policy import CpuOption, TopologyPolicy
from corewarden.pods.assignments import Assignment, assignments
from corewarden.pods.leaks import misleads

# Before 1.29 the message has no figures.
_TOO_FEW = re.compile(r"not enough cpus available(?:.*requested=([0-9]{1,9}), available=([0-9]{1,9}))?")


def shows_pinning(pod: Pod) -> bool:
    """True if the pod was refused in words that only the `static` policy uses."""
    refusal = pod.rejection
    return bool(refusal and (refusal.reason == SMT_ALIGNMENT_ERROR or _TOO_FEW.search(refusal.message)))


def node_then(now: Node, node_state: NodeState, pod: Pod) -> Node:
    """The node without the pods created since, and with the leaks that kubelet had at the time."""
    since = utc(pod.changed_at) if pod.changed_at else None
    later = [uid for uid, other in now.pods.items() if since and other.created > since]
    node = now.without([pod.uid, *later])
    if node_state.kubelet_cpu is None:
        return node
    leaks = {}
    for key, held in assignments(node_state.kubelet_cpu, node_state.pods or {}).items():
        if not held.pod.live and _had_ended(held, pod, node_state):
            leaks[key] = held.cpus
        elif key in node.pods and not held.pod.init_finished and misleads(held):
            # kubelet assigns all at admission, so the harm begins while the init containers still run.
            leaks[key] = _only_for_init(held)
    return node.with_leaks({key: cpus for key, cpus in leaks.items() if cpus})


def _had_ended(held: Assignment, rejected: Pod, node_state: NodeState) -> bool:
    """True if the holder had ended before the rejection, so that its entry outlived that admission."""
    spec = held.pod.spec
    if held.earlier_run:
        return True
    if spec and spec.rejection:  # A refused pod holds what it got until the next admission.
        return False
    if spec and spec.finished:
        return not rejected.changed_at or spec.changed_at <= rejected.changed_at
    # Nothing tells when a pod was deleted. But while it ran the scheduler counted its CPUs, so only their
    # place could then have got another pod refused.
    assert rejected.rejection
    return not node_state.doubt and rejected.rejection.reason != TOPOLOGY_AFFINITY_ERROR


def _only_for_init(held: Assignment) -> CpuSet:
    assert held.pod.spec
    return held.cpus - union(held.containers.get(c.name, EMPTY) for c in held.pod.spec.long_running)


def possible_nodes(node: Node, rejection: Rejection) -> list[Node]:
    """The node under each value that kubelet's words leave open for a setting that is not known."""
    policy = node.policy
    if rejection.reason == SMT_ALIGNMENT_ERROR and policy.cpu_options is None:
        policy = replace(policy, cpu_options=frozenset([CpuOption.FULL_PCPUS_ONLY]))
    if policy.topology_policy is None and rejection.reason == TOPOLOGY_AFFINITY_ERROR:
        strict = TopologyPolicy.SINGLE_NUMA_NODE, TopologyPolicy.RESTRICTED
        return [replace(node, policy=replace(policy, topology_policy=each)) for each in strict]
    return [replace(node, policy=policy)]


def with_likely_reservation(node: Node, pod: Pod, node_state: NodeState) -> Node:
    """The node with a number of reserved CPUs, where none is known, as in saved files.

    The `static` policy reserves at least one. If kubelet was short of CPUs beside a leak that misled the
    scheduler, its figures tell how many more it must have held back.
    """
    if not (node.cpus and node.cpus.pins) or node.policy.reserved is not None or node.policy.reserved_count:
        return node
    assert pod.rejection
    count = 1
    held = assignments(node_state.kubelet_cpu or node.cpus, node_state.pods or {})
    misled = any(misleads(held[key]) for key in node.leaked.keys() & held.keys())
    if misled and (found := _TOO_FEW.search(pod.rejection.message)):
        short = max(int(found[1]) - int(found[2]), 1) if found[1] else 1
        asked = requested_by_pod(pod, CPU)
        count = max(count, len(node.cpus.default) - (asked - short))
    return replace(node, policy=replace(node.policy, reserved_count=count))
