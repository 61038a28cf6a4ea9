"""Why kubelet rejected a pod: its own words, and the model's answer for the node as it then was."""

import re
from dataclasses import dataclass, replace

from corewarden.admission import Admitted, Detail, Missing, Node, Rejected, Unknown, admit
from corewarden.admission.demand import CPU, MEMORY, partial_cores
from corewarden.admission.verdict import TOPOLOGY_AFFINITY_ERROR
from corewarden.explain.amounts import free_in_words
from corewarden.explain.causes import Diagnosis, diagnose
from corewarden.explain.edits import Advice, listed
from corewarden.explain.hindsight import node_then, possible_nodes, shows_pinning, with_likely_reservation
from corewarden.explain.refusal import explain_refusal, plugin_remedy, round_to_cores
from corewarden.model.findings import Cause
from corewarden.model.nodestate import NodeState
from corewarden.model.pods import Pod, Rejection

_PREFACE = re.compile(r"^Pod (was rejected: )?")
_THREADS = re.compile(r"cpus per core = ([1-9][0-9]{0,3})", re.IGNORECASE)
_PLUGIN_ABSENT = re.compile(r"no healthy devices|no longer healthy|unregistered device")
_PLUGIN_FAILING = re.compile(
    r"rpc error|rpc failed|unknown Device Plugin|endpoint not found|changed request for resource"
    r"|no containers return",
    re.IGNORECASE,
)
_TOO_FEW_DEVICES = "requested number of devices unavailable"
_PASSED = "If no more are rejected, delete the failed pods. Otherwise read kubelet's log from that time."


@dataclass(frozen=True, slots=True)
class Explanation:
    cause: Cause
    resources: tuple[str, ...]
    advice: Advice  # Its summary goes on from a sentence that names the pod's workload.


def explain_rejection(pod: Pod, node_state: NodeState, now: Node) -> Explanation:
    """The first cause that holds. `now` is the model's view of `node_state`."""
    rejection = pod.rejection
    assert rejection
    if _PLUGIN_ABSENT.search(rejection.message) or _PLUGIN_FAILING.search(rejection.message):
        return _device_plugin(pod, rejection)
    then = with_likely_reservation(node_then(now, node_state, pod), pod, node_state)
    if _TOO_FEW_DEVICES in rejection.message and not _lacks_free_devices(then, pod):
        return _device_plugin(pod, rejection)
    if rejection.ran:
        return _readmission(pod, rejection, now)
    nodes = possible_nodes(then, rejection)
    threads = _THREADS.search(rejection.message)
    if threads and partial_cores(pod, int(threads[1])):
        return Explanation(Cause.PARTIAL_CORES, (CPU,), round_to_cores(nodes[0], pod, int(threads[1])))

    answers = [_ask_the_model(node, pod, rejection) for node in nodes]
    first = answers[0]
    if len({each.cause if isinstance(each, Diagnosis) else None for each in answers}) > 1:
        return _unknown(pod, rejection, now, Unknown((Missing.TOPOLOGY_POLICY,)).message)
    if isinstance(first, str):
        return _unknown(pod, rejection, now, first)
    if len(nodes) > 1:  # The text must not name one of the policies that are possible.
        nodes[0] = replace(nodes[0], policy=replace(nodes[0].policy, topology_policy=None))
    advice = explain_refusal(nodes[0], pod, first, node_state.pods or {})
    summary = advice.summary + _assumed_reservation(now, then)
    if first.cause is not Cause.TOO_LARGE:
        summary += _free_now(now, first.resources)
    return Explanation(first.cause, first.resources, replace(advice, summary=summary))


def _ask_the_model(node: Node, pod: Pod, rejection: Rejection) -> Diagnosis | str:
    """The diagnosis, or else a sentence on why the node does not account for the rejection."""
    verdict = admit(node, pod)
    if isinstance(verdict, Unknown):
        return verdict.message
    if node.cpus and not node.cpus.pins and shows_pinning(pod):
        return "kubelet's CPU manager policy is none now, so it pins no CPUs."
    if isinstance(verdict, Admitted) or verdict.detail is Detail.NODE_FULL:
        return "The node as it is now does not account for that: room may have come free since."
    diagnosis = diagnose(node, pod, verdict)
    # A pod that could not be aligned may be too large for any NUMA node.
    if diagnosis.cause is Cause.NO_ROOM and diagnosis.doubts and rejection.reason == TOPOLOGY_AFFINITY_ERROR:
        return Unknown(diagnosis.doubts).message
    return diagnosis


def _lacks_free_devices(node: Node, pod: Pod) -> bool:
    """True if the model finds too few devices as well, so that it can tell whether they are unhealthy."""
    verdict = admit(node, pod)
    return isinstance(verdict, Rejected) and verdict.detail is Detail.DEVICE_SHORTAGE


def _device_plugin(pod: Pod, rejection: Rejection) -> Explanation:
    asked = _device_resources(pod)
    resources = _named_in(rejection, asked) or asked
    state = "failed" if _PLUGIN_FAILING.search(rejection.message) else "was absent, or had unhealthy devices"
    summary = f"The device plugin for {listed(resources) or 'its devices'} {state}. {_quote(rejection)}"
    if rejection.ran:
        summary += " That is usual after a reboot, when kubelet admits its pods before the plugin registers."
    remedy = f"{plugin_remedy(resources)} {_recreate(pod)}"
    return Explanation(Cause.DEVICE_PLUGIN, resources, Advice(summary, remedy))


def _readmission(pod: Pod, rejection: Rejection, now: Node) -> Explanation:
    summary = "It was running, and a restarted kubelet refused to admit it again."
    if rejection.message:
        summary += f" {_quote(rejection)}"
    else:
        summary += " Its status gives no reason, and some evictions look the same. The pod's Events tell."
    successor = admit(now, pod)
    remedy = _recreate(pod)
    if isinstance(successor, Rejected):
        remedy = f"This node would refuse a new pod too. {successor.message}"
    if "not enough free physical CPUs" in rejection.message:
        summary += " Before 1.37, full-pcpus-only counts a pod's own cores as taken when it admits it again."
    remedy += " Before the next restart, `corewarden preflight` names the pods that it would end."
    resources = _blamed_by_kubelet(pod, rejection)
    if not resources and isinstance(successor, Rejected):
        resources = successor.resources
    return Explanation(Cause.READMISSION, resources, Advice(summary, remedy))


def _unknown(pod: Pod, rejection: Rejection, now: Node, why: str) -> Explanation:
    asked = {CPU, *(resource for c in pod.containers for resource in (*c.memory, *c.devices))}
    summary = f"The cause cannot be told. {_quote(rejection)} {why}{_free_now(now, tuple(asked))}"
    return Explanation(Cause.UNKNOWN, _blamed_by_kubelet(pod, rejection), Advice(summary, _PASSED))


def _blamed_by_kubelet(pod: Pod, rejection: Rejection) -> tuple[str, ...]:
    if shows_pinning(pod):
        return (CPU,)
    if "[memorymanager]" in rejection.message:
        return (MEMORY,)
    return _named_in(rejection, _device_resources(pod))


def _device_resources(pod: Pod) -> tuple[str, ...]:
    return tuple(dict.fromkeys(resource for c in pod.containers for resource in c.devices))


def _named_in(rejection: Rejection, resources: tuple[str, ...]) -> tuple[str, ...]:
    words = {word.rstrip(".") for word in re.findall(r"[\w./-]+", rejection.message)}
    return tuple(resource for resource in resources if resource in words)


def _quote(rejection: Rejection) -> str:
    words = _PREFACE.sub("", rejection.message).strip()
    return f'kubelet said: "{words}".' if words else "kubelet gave no message."


def _recreate(pod: Pod) -> str:
    if pod.controller or pod.static:
        return "Once its successor runs, delete the ended pod."
    return "Nothing restarts a bare pod, so recreate it."


def _free_now(now: Node, resources: tuple[str, ...]) -> str:
    free = free_in_words(now, resources)
    return f" Free now: {free}." if free else ""


def _assumed_reservation(now: Node, then: Node) -> str:
    count = then.policy.reserved_count
    if count <= 1 or count == now.policy.reserved_count:
        return ""
    return f" That takes {count} CPUs to be reserved, as kubelet's figures imply: --reserved-cpus would tell."
