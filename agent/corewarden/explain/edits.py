"""Changes to a workload's resources: in words, and as a command that can be pasted."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from itertools import islice, product

from corewarden.explain.patches import NO_ROLLOUT, PATCHABLE, finishes_rollout, patch_command
from corewarden.formats.injectors import INJECTORS
from corewarden.model.pods import ContainerSpec, Pod, Role

_MOST_CHOICES = 256  # So many combinations of values and alternatives are tried.
_ONE_AT_A_TIME = (
    " The command replaces its pods, taking down at most one replica at a time, and leaves its update "
    "strategy as it was."
)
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
        allowed = first_accepted(edits, lambda choice: not objection(choice))
        if allowed is None:
            return Change(edits, instruction(pod, edits), f" First allow that value: {why}.", "")
        edits, notes = allowed, f" That allows for the namespace's limits: {why}."
    command = ""
    if injected := _injected(edits):
        notes += injected
    elif not any(edit.example for edit in edits):
        command = patch_command(pod, _by_container(edits))
    if command and finishes_rollout(pod):
        notes += _ONE_AT_A_TIME
    return Change(edits, instruction(pod, edits), notes, command)


def first_accepted(edits: Sequence[Edit], accepts: Callable[[Sequence[Edit]], bool]) -> Sequence[Edit] | None:
    """The edits as they are if that is accepted, or else with some of their alternatives."""
    options = [
        [edit, replace(edit, value=edit.alternative)] if edit.alternative else [edit] for edit in edits
    ]
    return next(filter(accepts, islice(product(*options), _MOST_CHOICES)), None)


def _injected(edits: Sequence[Edit]) -> str:
    """A sentence for each webhook that adds one of the edited containers."""
    names: dict[str, list[str]] = {}
    for container in _by_container(edits):
        if container.injector in INJECTORS:
            names.setdefault(container.injector, []).append(container.name)
    return "".join(
        f" {injector} injects {listed(own)}, so the template cannot be patched: set those resources in "
        f"{INJECTORS[injector].settings}."
        for injector, own in names.items()
    )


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
    if (group, kind) in NO_ROLLOUT or kind == "Pod":
        return " Then recreate the pod."
    if (group, kind) not in PATCHABLE:
        return f" An operator makes the pod from that {kind}, so set the resources there, and not in the pod."
    return ""
