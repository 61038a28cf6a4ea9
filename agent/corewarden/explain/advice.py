"""What follows from a pod's spec alone. The agent says it of running pods, and `lint` of manifests."""

from collections.abc import Iterable, Iterator

from corewarden.explain.edits import Advice, Edit, container_name, instruction, listed, patch_command, unpin
from corewarden.explain.phrases import cpu_count
from corewarden.model.pods import ContainerSpec, Demotion, Pod, QosGap, Role
from corewarden.model.quantity import parse_millis

_EXAMPLES = {"cpu": "100m", "memory": "128Mi"}
ALMOST_COUNTED = (
    "The scheduler counts all but a fraction of a CPU, so it takes several such pods on a node to get "
    "another rejected."
)


def leak_cure(pod: Pod, inits: Iterable[ContainerSpec]) -> tuple[str, str]:
    """The remedy and the command."""
    edits = [unpin(c) for c in inits if c.exclusive_cpus]
    if not edits:  # the checkpoint and the spec disagree
        return "Recreate the pod, with a fractional CPU request and limit for each init container.", ""
    runs = "they run" if len(edits) > 1 else "it runs"
    remedy = f"{instruction(pod, edits)}, so that {runs} in the shared pool and the pod stays Guaranteed."
    return remedy, patch_command(pod, edits)


def most_held(pod: Pod) -> int:
    """The most CPUs that kubelet can come to hold for a pod.

    It may give a container the CPUs of the init containers before it, but does not prefer them. Its choice
    depends on the count and on what is free or reusable, and only a lasting container changes that. So until
    then, equal counts get the same CPUs.
    """
    total = 0
    counts: set[int] = set()
    for container in pod.containers:
        counts.add(container.exclusive_cpus)
        if container.exclusive_cpus and container.role is not Role.INIT:
            total, counts = total + sum(counts), set()
    return total + sum(counts)


def partial_cores(pod: Pod, threads: int) -> list[ContainerSpec]:
    """The containers for which `full-pcpus-only` refuses the pod."""
    return [c for c in pod.containers if c.exclusive_cpus % threads]


def whole_cores(pod: Pod, threads: int) -> Advice:
    odd = partial_cores(pod, threads)
    asks = listed(f"{container_name(c)} asks for {cpu_count(c.exclusive_cpus)}" for c in odd)
    edits = [
        unpin(c) if c.role is Role.INIT else Edit(c, "cpu", _rounded_up(c.milli_cpu, threads)) for c in odd
    ]
    other = ""
    if any(c.role is not Role.INIT for c in odd):
        other = f" Any multiple of {threads} will do, or a fractional value, which runs in the shared pool."
    return Advice(
        f"Its {asks}, which is not a whole number of cores: full-pcpus-only admits only multiples of "
        f"{threads}, the threads in a core.",
        f"{instruction(pod, edits)}.{other}",
        patch_command(pod, edits),
    )


def _rounded_up(millis: int, multiple: int) -> str:
    return str(-(-millis // (1000 * multiple)) * multiple)


def lost_class(pod: Pod, demotion: Demotion, multiple: int, subject: str = "The pod") -> Advice:
    """`multiple` is the threads in a core under `full-pcpus-only`, and otherwise 1."""
    by_name = {c.name: c for c in pod.containers}
    whole = [by_name[name] for name in demotion.containers]
    unpinned = [c for c in whole if c.role is not Role.INIT]
    faults: dict[str, list[str]] = {}
    for gap in demotion.gaps:
        faults.setdefault(gap.container, []).append(_fault(gap))
    edits = [_close(gap, by_name[gap.container], multiple) for gap in demotion.gaps]
    odd = [c for c in unpinned if c.milli_cpu % (1000 * multiple)]
    edits += (Edit(c, "cpu", _rounded_up(c.milli_cpu, multiple)) for c in odd)
    if not pod.pin_init:
        edits += (unpin(c) for c in whole if c.role is Role.INIT)
    order = {name: index for index, name in enumerate(by_name)}
    edits.sort(key=lambda edit: order[edit.container.name])
    asks = (f"{container_name(c)} has its {cpu_count(c.milli_cpu // 1000)}" for c in unpinned)
    why = "; ".join(_faults(by_name, faults))
    remedy = f"{instruction(pod, edits)}."
    if examples := dict.fromkeys(edit.value for edit in edits if edit.example):
        remedy += f" In place of {listed(examples)}, use what it needs."
    if any(edit.container.role is Role.INIT and edit.value.endswith("999m") for edit in edits):
        remedy += " An init container with whole CPUs would leak them."
    if any(edit.container.role is not Role.INIT and edit.value.endswith("999m") for edit in edits):
        remedy += " A fractional value keeps a container in the shared pool."
    if odd:
        remedy += f" full-pcpus-only admits only multiples of {multiple} CPUs."
    return Advice(
        f"{subject} is not Guaranteed, so its {listed(asks)} in the shared pool: {why}.",
        remedy,
        patch_command(pod, edits),
    )


def _faults(by_name: dict[str, ContainerSpec], faults: dict[str, list[str]]) -> Iterator[str]:
    for name, own in list(faults.items())[:4]:
        yield f"{container_name(by_name[name])} has {' and '.join(own)}"
    if len(faults) > 4:
        yield f"and so on in {len(faults) - 4} more"


def _fault(gap: QosGap) -> str:
    if not gap.limit:
        return f"no limits.{gap.resource}"
    return f"requests.{gap.resource} {gap.request or 0} against a limit of {gap.limit}"


def _close(gap: QosGap, container: ContainerSpec, multiple: int) -> Edit:
    """The request rises to the limit, so that nothing is throttled or killed that was not before.

    Where there is no limit, the request is only an example of one.
    """
    value = gap.limit or gap.request
    if not value:
        return Edit(container, gap.resource, _EXAMPLES[gap.resource], example=True)
    if gap.resource == "cpu" and not (millis := parse_millis(value)) % 1000:
        # Whole CPUs would now be pinned, which a container with a fractional request never asked for.
        if container.role is Role.INIT or container.milli_cpu % 1000 or not container.milli_cpu:
            value = f"{millis - 1}m"
        else:
            value = _rounded_up(millis, multiple)
    return Edit(container, gap.resource, value, example=not gap.limit)
