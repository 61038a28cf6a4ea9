"""Whether a fence would end a workload's rejections, and what its finding says of that."""

import shlex
from collections.abc import Iterable
from dataclasses import replace
from enum import Enum, auto

from corewarden.admission import Admitted, Node, Unknown, admit
from corewarden.admission.verdict import UNEXPECTED_ADMISSION_ERROR
from corewarden.explain.edits import Advice
from corewarden.explain.hindsight import possible_nodes
from corewarden.model.fences import FENCEABLE, Fence, FenceState
from corewarden.model.findings import Finding, Severity
from corewarden.model.nodestate import NodeState
from corewarden.model.pods import Pod
from corewarden.model.rejections import Rejected


class Outlook(Enum):
    """What kubelet would do with the workload's next pod."""

    FITS = auto()
    NO_ROOM = auto()
    TOO_LARGE = auto()  # It would be refused on the empty node too.
    MAY_BE_TOO_LARGE = auto()  # It would be refused here, and the answer for a new node is unknown.
    UNKNOWN = auto()


_IN_VAIN = (
    "A Pending pod would then make an autoscaler add nodes in vain. --fence-too-large (the chart's "
    "fence.tooLarge) fences it all the same."
)
_WHY_UNFENCED = {
    Outlook.TOO_LARGE: "It is not fenced, because a node with only its DaemonSets' and static pods would "
    f"refuse it too. {_IN_VAIN}",
    Outlook.MAY_BE_TOO_LARGE: f"It is not fenced, because an empty node may refuse it too. {_IN_VAIN}",
    Outlook.UNKNOWN: "It is not fenced, because it cannot be told whether its next pod would be refused.",
}


def outlook(node: Node, pod: Pod) -> Outlook:
    """Takes a rejected pod, since kubelet's reason can rule out values of a setting that is unknown."""
    assert pod.rejection
    # The scheduler itself keeps a pod from a node whose totals are used up, so they are left out.
    nodes = possible_nodes(replace(node, allocatable=None), pod.rejection)
    outlooks = {_outlook(each, pod) for each in nodes}
    if len(outlooks) == 1:
        return outlooks.pop()
    return Outlook.UNKNOWN if outlooks & {Outlook.FITS, Outlook.UNKNOWN} else Outlook.MAY_BE_TOO_LARGE


def _outlook(node: Node, pod: Pod) -> Outlook:
    verdict = admit(node, pod)
    if isinstance(verdict, Admitted):
        return Outlook.FITS
    if isinstance(verdict, Unknown):
        return Outlook.UNKNOWN
    when_new = admit(_as_new(node), pod)
    if isinstance(when_new, Admitted):
        return Outlook.NO_ROOM
    if not isinstance(when_new, Unknown):
        return Outlook.TOO_LARGE
    # A plain shortage comes after the tests of alignment and of whole cores, so the pod has passed those.
    is_shortage = pod.rejection and pod.rejection.reason == UNEXPECTED_ADMISSION_ERROR
    return Outlook.NO_ROOM if is_shortage else Outlook.MAY_BE_TOO_LARGE


def _as_new(node: Node) -> Node:
    """The node that an autoscaler would add. It has healthy devices, and the pods that every node has."""
    staying = {uid for uid, pod in node.pods.items() if _is_on_every_node(pod) and node.holdings(uid)}
    node = node.without(node.holders() - staying) if staying else node.emptied()
    for resource in node.devices.pools if node.devices else {}:
        node = node.healed(resource, 0)
    return node


def _is_on_every_node(pod: Pod) -> bool:
    return pod.static or (pod.controller is not None and pod.controller.kind == "DaemonSet")


def why_no_fence(pod: Pod) -> str:
    """Why a fence could not help this pod's workload, or empty if it could."""
    controller = pod.controller
    if pod.static or controller is None:
        return "no controller makes the pod again"
    if controller.kind == "DaemonSet":
        return "a DaemonSet's pod has no other node to go to"
    if controller.names_node:
        return "its pods name their node, and so bypass the scheduler"
    if (controller.group, controller.kind) not in FENCEABLE:
        return f"corewarden cannot tell which pods are of this {controller.kind}'s present revision"
    return ""


def fence_of(pod: Pod, fences: Iterable[Fence] | None, running: Iterable[Pod]) -> Fence | None:
    """The agent's own account of the workload's fence, or else what the node's pods show."""
    if pod.controller is None:
        return None
    key = pod.controller.key
    if fences is not None:
        return next((f for f in fences if f.pod.controller and f.pod.controller.key == key), None)
    if any(other.fence_of == key and not other.finished for other in running):
        return Fence(pod, FenceState.STANDING)
    return None


def with_fencing(advice: Advice, group: Rejected, node_state: NodeState, node: Node) -> Advice:
    """The advice about a workload's rejections, with what a fence does or could do about them."""
    pod = group.newest
    fence = fence_of(pod, node_state.fences, node.pods.values())
    if fence:
        remedy = f"{_state_in_words(fence)} {advice.remedy}"
    elif group.workload:
        note = _without_a_fence(pod, outlook(node, pod), repairing=node_state.fences is not None)
        remedy = f"{advice.remedy} {note}".rstrip()
    else:
        return advice
    return replace(advice, remedy=remedy)


def fence_notice(fence: Fence) -> Finding:
    """What the workload's Event says."""
    pod = fence.pod
    return Finding(
        "fence_failed" if fence.state is FenceState.FAILED else "workload_fenced",
        Severity.WARNING,
        f"kubelet on node {pod.node_name} rejects this workload's pods. {_state_in_words(fence)}",
        f"`corewarden cluster -l kubernetes.io/hostname={pod.node_name}` gives the cause.",
        namespace=pod.namespace,
        subject=f"{pod.uid}/{fence.since}",
        workload=pod.workload,
        workload_uid=fence.workload_uid,
        example=pod,
    )


def _state_in_words(fence: Fence) -> str:
    if fence.state is FenceState.STANDING:
        return "A fence keeps this revision off the node, so its pods go elsewhere or stay Pending."
    if fence.state is FenceState.DRY_RUN:
        return "Without --dry-run, a fence would keep this revision off the node."
    return f"A fence could not be placed, so the rejections go on: {fence.problem.rstrip('.')}."


def _without_a_fence(pod: Pod, expected: Outlook, *, repairing: bool) -> str:
    """What a finding without a fence says of one. `repairing` tells that `--repair rejections` is on."""
    if expected is Outlook.FITS or (expected is Outlook.UNKNOWN and not repairing):
        return ""
    if why := why_no_fence(pod):
        return f"No fence applies, because {why}."
    if repairing:
        return _WHY_UNFENCED.get(expected, "")
    if expected is Outlook.NO_ROOM:
        return "Meanwhile, --repair rejections (the chart's repair: [rejections]) stops the loop."
    return ""


def cleanup_command(pod: Pod) -> str:
    """Deletes the Failed pods that this revision has left on the node. Empty if no label marks them."""
    controller = pod.controller
    if controller is None or not controller.revision or controller.kind == "StatefulSet":
        return ""  # A StatefulSet deletes its own.
    fields = f"--field-selector=status.phase=Failed,spec.nodeName={pod.node_name}"
    labels = f"--selector={controller.revision_label}={controller.revision}"
    return shlex.join(("kubectl", "delete", "pods", f"--namespace={pod.namespace}", fields, labels))
