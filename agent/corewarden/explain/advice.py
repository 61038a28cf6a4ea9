"""What follows from a pod's spec alone. The agent says it of running pods, and `lint` of manifests."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace

from corewarden.admission.demand import partial_cores
from corewarden.explain.edits import (
    Advice,
    Edit,
    Objection,
    container_name,
    first_accepted,
    listed,
    offer,
    unpin,
    workload_name,
)
from corewarden.explain.phrases import cpu_count, cpu_list
from corewarden.formats.quantity import parse_millis
from corewarden.model.pods import ContainerSpec, Demotion, Pod, QosGap, Role

_EXAMPLES = {"cpu": "100m", "memory": "128Mi"}
ALMOST_COUNTED = (
    "The scheduler counts all but a fraction of a CPU, so it takes several such pods on a node to get "
    "another rejected."
)


def leak_cure(
    pod: Pod, inits: Iterable[ContainerSpec], objection: Objection | None = None
) -> tuple[str, str]:
    """The remedy and the command that keep these init containers from being pinned."""
    edits = [unpin(c) for c in inits if c.exclusive_cpus]
    if not edits:  # the checkpoint and the spec disagree
        return "Recreate the pod, with a fractional CPU request and limit for each init container.", ""
    change = offer(pod, edits, objection)
    runs = "they run" if len(edits) > 1 else "it runs"
    reason = f"so that {runs} in the shared pool and the pod stays Guaranteed"
    return f"{change.instruction}, {reason}.{change.notes}", change.command


def whole_cores(
    pod: Pod,
    threads: int,
    objection: Objection | None = None,
    fits: Callable[[Sequence[Edit]], bool] = lambda _: True,
) -> Advice:
    """The advice for a pod that `full-pcpus-only` refuses, on cores of so many threads.

    `fits` tells whether the node has room for the pod once it has these edits.
    """
    odd = partial_cores(pod, threads)
    asks = listed(f"{container_name(c)} asks for {cpu_count(c.exclusive_cpus)}" for c in odd)
    summary = (
        f"Its {asks}, which is not a whole number of cores: full-pcpus-only admits only multiples of "
        f"{threads}, the threads in a core."
    )
    rounded = [unpin(c) if c.role is Role.INIT else _to_whole_cores(c, c.milli_cpu, threads) for c in odd]
    edits = first_accepted(rounded, fits)
    if edits is None:
        no_room = f"{workload_name(pod)} must ask for whole cores, and this node has no room for that either."
        return Advice(summary, f"To be pinned, {no_room}")
    change = offer(pod, edits, objection)
    other = ""
    if any(c.role is not Role.INIT for c in odd):
        other = " A fractional value would run in the shared pool."
    return Advice(summary, f"{change.instruction}.{other}{change.notes}", change.command)


def _to_whole_cores(container: ContainerSpec, millis: int, threads: int) -> Edit:
    """Round up to whole cores. The alternative rounds down, unless that leaves none."""
    cores = millis / (1000 * threads)
    fewer = str(math.floor(cores) * threads) if cores >= 1 else ""
    return Edit(container, "cpu", str(math.ceil(cores) * threads), alternative=fewer)


def lost_class(
    pod: Pod, demotion: Demotion, multiple: int, subject: str = "The pod", objection: Objection | None = None
) -> Advice:
    """The advice for a pod that asks for whole CPUs and is not Guaranteed.

    `multiple` is the number of threads in a core under `full-pcpus-only`, and otherwise 1.
    """
    by_name = {c.name: c for c in pod.containers}
    whole = [by_name[name] for name in demotion.containers]
    unpinned = [c for c in whole if c.role is not Role.INIT]
    odd = [c for c in unpinned if c.milli_cpu % (1000 * multiple)]

    edits = [_close(gap, by_name[gap.container], multiple) for gap in demotion.gaps]
    edits += (_to_whole_cores(c, c.milli_cpu, multiple) for c in odd)
    if not pod.pin_init:
        edits += (unpin(c) for c in whole if c.role is Role.INIT)
    order = {name: index for index, name in enumerate(by_name)}
    edits.sort(key=lambda edit: order[edit.container.name])
    change = offer(pod, edits, objection)
    if fixed := [c for c in unpinned if c.fixed_cpus]:
        change = replace(change, notes=_first_free_the_list(fixed), command="")

    remedy = f"{change.instruction}.{_reasons_for_values(change.edits)}"
    if odd:
        remedy += f" full-pcpus-only admits only multiples of {multiple} CPUs."
    asks = listed(f"{container_name(c)} has its {cpu_count(c.milli_cpu // 1000)}" for c in unpinned)
    why = "; ".join(_faults(by_name, demotion.gaps))
    summary = f"{subject} is not Guaranteed, so its {asks} in the shared pool: {why}."
    return Advice(summary, remedy + change.notes, change.command)


def _first_free_the_list(containers: Sequence[ContainerSpec]) -> str:
    named = listed(f"{container_name(c)} name {cpu_list(c.fixed_cpus)}" for c in containers)
    return (
        f" First change its DPDK arguments (fixed_cpu_list): those of {named}, and once it is pinned to "
        "others it fails at its start."
    )


def fixed_list_advice(container: ContainerSpec, subject: str, effect: str = "") -> Advice:
    """The advice for a container whose DPDK arguments name CPUs. `effect` says what has come of that."""
    effect = effect or "kubelet chooses a pinned container's CPUs, and the program fails on any others."
    return Advice(
        f"The DPDK arguments of {subject} name {cpu_list(container.fixed_cpus)}. {effect}",
        "Take the list from the container's own cpuset when it starts, as in `-l $(cat "
        "/sys/fs/cgroup/cpuset.cpus.effective)` in a shell, or leave the option out.",
    )


def _reasons_for_values(edits: Sequence[Edit]) -> str:
    """Sentences that explain the values which a reader would not expect."""
    reasons = ""
    if examples := dict.fromkeys(edit.value for edit in edits if edit.example):
        reasons += f" In place of {listed(examples)}, use what it needs."
    almost_whole = {edit.container.role for edit in edits if edit.value.endswith(("999m", "001m"))}
    if Role.INIT in almost_whole:
        reasons += " An init container with whole CPUs would leak them."
    if almost_whole - {Role.INIT}:
        reasons += " A fractional value keeps a container in the shared pool."
    return reasons


def _faults(by_name: dict[str, ContainerSpec], gaps: Iterable[QosGap]) -> Iterator[str]:
    """What keeps the pod from being Guaranteed, as a clause for each of the first few containers."""
    faults: dict[str, list[str]] = {}
    for gap in gaps:
        faults.setdefault(gap.container, []).append(_fault(gap))
    for name, own in list(faults.items())[:4]:
        yield f"{container_name(by_name[name])} has {' and '.join(own)}"
    if len(faults) > 4:
        yield f"and so on in {len(faults) - 4} more"


def _fault(gap: QosGap) -> str:
    if not gap.limit:
        return f"no limits.{gap.resource}"
    return f"requests.{gap.resource} {gap.request or 0} against a limit of {gap.limit}"


def _close(gap: QosGap, container: ContainerSpec, multiple: int) -> Edit:
    """The edit that makes a request and its limit equal.

    The request rises to the limit, so that nothing is throttled or killed that was not before. Where there is
    no limit, the request is only an example of one.
    """
    value = gap.limit or gap.request
    if not value:
        return Edit(container, gap.resource, _EXAMPLES[gap.resource], example=True)
    millis = parse_millis(value)
    if gap.resource != "cpu" or millis % 1000:
        edit = Edit(container, gap.resource, value)
    elif container.role is Role.INIT or container.milli_cpu % 1000 or not container.milli_cpu:
        # Whole CPUs would now be pinned, which a container with a fractional request never asked for.
        edit = Edit(container, "cpu", f"{millis - 1}m", alternative=f"{millis + 1}m")
    else:
        edit = _to_whole_cores(container, millis, multiple)
    return replace(edit, example=not gap.limit)


def left_out_by_pod_level(pod: Pod) -> list[ContainerSpec]:
    """The apps and sidecars that ask for whole CPUs as pinned ones do, in a pod that has `spec.resources`."""
    if not pod.pod_level:
        return []
    return [c for c in pod.long_running if c.guaranteed and c.milli_cpu % 1000 == 0]


def pod_level_advice(pod: Pod, containers: Sequence[ContainerSpec], subject: str = "The pod") -> Advice:
    remedy = f"In {workload_name(pod)}, remove the pod's own resources field"
    if lacking := [container_name(c) for c in pod.containers if not c.guaranteed]:
        remedy += f", and give {listed(lacking)} equal requests and limits for CPU and memory"
    return Advice(
        f"{subject} has pod-level spec.resources, so its {_in_the_pool(containers)}. kubelet pins nothing in "
        "such a pod without the feature gate PodLevelResourceManagers, which 1.36 adds.",
        f"{remedy}.",
    )


def policy_none_advice(containers: Sequence[ContainerSpec], subject: str) -> Advice:
    return Advice(
        f"{subject} qualifies for exclusive CPUs, but kubelet's CPU manager policy is none, so its "
        f"{_in_the_pool(containers)}.",
        "If it should be pinned, run it on a node whose cpuManagerPolicy is static, or switch this node to "
        "that policy or to corewarden's manage mode.",
    )


def _in_the_pool(containers: Sequence[ContainerSpec]) -> str:
    each = (f"{container_name(c)} has its {cpu_count(c.milli_cpu // 1000)}" for c in containers)
    return f"{listed(each)} in the shared pool"
