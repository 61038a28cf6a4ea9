from collections.abc import Iterator, Mapping, Sequence

from corewarden.explain.phrases import cpu_list, finding
from corewarden.model.cpuset import CpuSet, union
from corewarden.model.errors import some
from corewarden.model.findings import Finding, Severity
from corewarden.model.neighbours import Affinity, HostWorkload
from corewarden.model.nodestate import NodeState
from corewarden.model.records import Records
from corewarden.model.shield import Part
from corewarden.model.state import CpuState
from corewarden.pods.pinned import running_pinned
from corewarden.rules.declare import rule, total


@total("cpu_exposed")
def exposed(
    node_state: NodeState, cpu_state: CpuState, pods: Records, outsiders: Sequence[Affinity]
) -> Mapping[HostWorkload, CpuSet]:
    """The exclusive CPUs that each kind of host workload may run on. A kind that is unknown has no entry."""
    within = _within(node_state, outsiders)
    if node_state.shows_interrupts is False:
        del within[HostWorkload.IRQ]
    return {kind: union(each.cpus for each in found) for kind, found in within.items()}


@rule(Severity.INFO, usual=True)
def cpu_exposed(
    node_state: NodeState, cpu_state: CpuState, pods: Records, outsiders: Sequence[Affinity]
) -> Iterator[Finding]:
    """Host processes, pause containers or interrupts may run on exclusive CPUs."""
    within = {kind: found for kind, found in _within(node_state, outsiders).items() if found}
    if cpus := union(each.cpus for found in within.values() for each in found):
        who = "; ".join(_words(kind, [each.name for each in found]) for kind, found in within.items())
        parts, advice = [Part(kind) for kind in within], ""
        if off := ",".join(part for part in parts if part not in node_state.shield.parts):
            advice += f" --shield {off} keeps them off."
        if on := ",".join(part for part in parts if part in node_state.shield.parts):
            advice += f" docs/shield.md says what --shield {on} leaves, and the log whether it works."
        if Part.IRQ in parts:
            advice += " Only the kernel can move some interrupts, such as a disk's queues."
        yield finding(
            f"Others may run on exclusive {cpu_list(cpus)}: {who}.",
            f"This is usual, and cpu_contended tells whether it does harm.{advice}",
            cpus=cpus,
        )


def _words(kind: HostWorkload, names: list[str]) -> str:
    if kind is HostWorkload.HOST:
        return f"the host's {some(names)}"
    if kind is HostWorkload.IRQ:
        return f"interrupt {some(names)}"
    helpers = {"conmon" if name == "conmon" else "other pods' pause containers" for name in names}
    return " and ".join(sorted(helpers))


def _within(node_state: NodeState, outsiders: Sequence[Affinity]) -> dict[HostWorkload, list[Affinity]]:
    """Each outsider, cut down to the exclusive CPUs that it reaches. A pod's own pause container is none."""
    by_pod: dict[str, CpuSet] = {}
    for container, own in running_pinned(node_state):
        by_pod[container.pod_uid] = by_pod.get(container.pod_uid, own) | own
    exclusive = union(by_pod.values())
    found: dict[HostWorkload, list[Affinity]] = {kind: [] for kind in HostWorkload}
    for each in outsiders:
        if cpus := (each.cpus & exclusive) - by_pod.get(each.name, CpuSet()):
            found[each.kind].append(Affinity(each.kind, each.name, cpus))
    return found
