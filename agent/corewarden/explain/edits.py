"""Changes to a workload's resources: in words, and as a command that can be pasted."""

import json
import re
import shlex
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import islice, product

from corewarden.model.pods import ContainerSpec, Pod, Role

_TEMPLATE = ("spec", "template", "spec")
# A change to their template leaves the pods as they are.
_NO_ROLLOUT = (("apps", "ReplicaSet"), ("", "ReplicationController"))
# Where kubectl can change the pod template. A Job's is immutable.
_PATCHABLE = {
    **dict.fromkeys(_NO_ROLLOUT, _TEMPLATE),
    ("apps", "Deployment"): _TEMPLATE,
    ("apps", "StatefulSet"): _TEMPLATE,
    ("apps", "DaemonSet"): _TEMPLATE,
    ("batch", "CronJob"): ("spec", "jobTemplate", *_TEMPLATE),
}
_MOST_CHOICES = 256  # of values and alternatives to try against LimitRanges
_NAME = re.compile(r"[a-z0-9][a-z0-9.-]*")
_ROLES = {Role.INIT: "init container", Role.SIDECAR: "sidecar", Role.APP: "container"}


@dataclass(frozen=True, slots=True)
class Edit:
    """A value to give both a container's request and its limit."""

    container: ContainerSpec
    resource: str
    value: str
    example: bool = False  # only the workload's owner knows the right value
    alternative: str = ""  # a value that would do too, where a LimitRange refuses the first


# Says why the apiserver would refuse the pod with these edits, or "" if it would not.
Objection = Callable[[Sequence[Edit]], str]


@dataclass(frozen=True, slots=True)
class Change:
    """Edits as they are offered to the operator."""

    edits: Sequence[Edit]
    instruction: str  # a sentence without its full stop
    notes: str  # whole sentences to end the remedy with, each after a space
    command: str


@dataclass(frozen=True, slots=True)
class Advice:
    """What a finding says. The agent and `lint` share it."""

    summary: str
    remedy: str
    command: str = ""


def unpin(container: ContainerSpec) -> Edit:
    """The least change that moves a container to the shared pool and leaves its pod Guaranteed."""
    return Edit(container, "cpu", f"{container.milli_cpu - 1}m", alternative=f"{container.milli_cpu + 1}m")


def offer(pod: Pod, edits: Sequence[Edit], objection: Objection | None = None) -> Change:
    """The edits in words and as a command, with the values that the namespace's LimitRanges allow."""
    notes = ""
    if objection and (why := objection(edits)):
        allowed = _allowed_alternative(edits, objection)
        if allowed is None:
            return Change(edits, instruction(pod, edits), f" First allow that value: {why}.", "")
        edits, notes = allowed, f" That allows for the namespace's limits: {why}."
    return Change(edits, instruction(pod, edits), notes, patch_command(pod, edits))


def _allowed_alternative(edits: Sequence[Edit], objection: Objection) -> Sequence[Edit] | None:
    options = [
        [edit, replace(edit, value=edit.alternative)] if edit.alternative else [edit] for edit in edits
    ]
    for choice in islice(product(*options), _MOST_CHOICES):
        if not objection(choice):
            return choice
    return None


def container_name(container: ContainerSpec) -> str:
    return f"{_ROLES[container.role]} {container.name}"


def workload_name(pod: Pod) -> str:
    workload = pod.workload
    kind, name = (workload.kind, workload.name) if workload else ("Pod", pod.name)
    kind = kind if kind != "Pod" else "static pod" if pod.static else "pod"
    guess = " (a guess from the pod's name)" if workload and workload.guessed else ""
    return f"{kind} {'/'.join(filter(None, (pod.namespace, name)))}{guess}"


def listed(items: Iterable[str], limit: int = 4) -> str:
    """'a, b and c', or 'a, b and 5 more'."""
    words = list(items)
    if len(words) > limit:
        words[limit - 1 :] = [f"{len(words) - limit + 1} more"]
    return " and ".join(filter(None, (", ".join(words[:-1]), *words[-1:])))


def instruction(pod: Pod, edits: Sequence[Edit]) -> str:
    """A sentence without its full stop, so that a reason can follow."""
    changes = (
        f"{container_name(container)} a request and limit of {listed(f'{r}: {v}' for r, v in own.items())}"
        for container, own in _by_container(edits).items()
    )
    return f"In {workload_name(pod)}, give {listed(changes, limit=8)}"


def _by_container(edits: Iterable[Edit]) -> dict[ContainerSpec, dict[str, str]]:
    amounts: dict[ContainerSpec, dict[str, str]] = {}
    for edit in edits:
        amounts.setdefault(edit.container, {})[edit.resource] = edit.value
    return amounts


def rollout(pod: Pod) -> str:
    """What else a change takes before running pods have it, as a sentence to append."""
    group, kind = (pod.workload.group, pod.workload.kind) if pod.workload else ("", "Pod")
    if pod.static:
        return " Its manifest is a file on the node."
    if (group, kind) == ("batch", "Job"):
        return " A Job's template cannot be changed, so create the Job anew."
    rolls = (group, kind) in _PATCHABLE and (group, kind) not in _NO_ROLLOUT
    return "" if rolls else " Then recreate the pod."


def patch_command(pod: Pod, edits: Sequence[Edit]) -> str:
    """Empty where the template cannot be patched, or a value is not known.

    The edits must be in the pod's order, since a strategic merge reorders the containers to match them.
    """
    workload = pod.workload
    path = _PATCHABLE.get((workload.group, workload.kind)) if workload else None
    if not (workload and path and edits) or any(edit.example for edit in edits):
        return ""
    if not all(_NAME.fullmatch(name) for name in (workload.name, pod.namespace or "default")):
        return ""
    lists: dict[str, list[object]] = {}
    for container, own in _by_container(edits).items():
        key = "containers" if container.role is Role.APP else "initContainers"
        entry = {"name": container.name, "resources": {"requests": own, "limits": own}}
        lists.setdefault(key, []).append(entry)
    patch: object = lists
    for key in reversed(path):
        patch = {key: patch}
    scope = ("-n", pod.namespace) if pod.namespace else ()
    body = json.dumps(patch, separators=(",", ":"))
    return shlex.join(("kubectl", "patch", workload.kind.lower(), workload.name, *scope, "-p", body))
