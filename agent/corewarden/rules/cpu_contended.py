from collections import Counter
from collections.abc import Iterator, Mapping

from corewarden.explain.phrases import cpu_list, finding, pod_name
from corewarden.model.cpuset import CpuSet
from corewarden.model.errors import CannotTellError
from corewarden.model.findings import Finding, Severity
from corewarden.model.neighbours import CONTENDED, Contention
from corewarden.model.nodestate import NodeState
from corewarden.model.records import PodRecord, Records
from corewarden.model.runtime import Container, Pin
from corewarden.model.state import CpuState
from corewarden.pods.pinned import running_pinned
from corewarden.pods.platforms import placed_by_runtime
from corewarden.rules.declare import rule

_NAMED = 3
# A candidate is named if it uses this much of a CPU, or fires this many times a second.
_BUSY_CGROUP, _BUSY_INTERRUPT = 0.01, 100


@rule(Severity.WARNING)
def cpu_contended(
    node_state: NodeState, cpu_state: CpuState, pods: Records, contention: Mapping[str, Contention]
) -> Iterator[Finding]:
    """An exclusive container is losing over 5% of one CPU to others."""
    running = running_pinned(node_state)
    for container, cpus in running:
        if (own := contention.get(container.id)) is None or own.losing is None or own.losing <= CONTENDED:
            continue
        pod, pins = pods[container.pod_uid], node_state.pins or {}
        if _shares_by_design(cpu_state, pod, container, cpus, pins):
            continue
        candidates = [
            f"container {c.name} of pod {pod_name(other)}"
            for other in pods.values()
            for c in other.active
            if c.id != container.id and c.id in pins and not pins[c.id].cpus.isdisjoint(cpus)
        ][:_NAMED]
        busy = sorted((c for c in own.candidates if c.use >= _BUSY_CGROUP), key=lambda c: -c.suspicion)
        candidates += (f"{each.name} ({each.use:.2f} CPUs in all)" for each in busy[:_NAMED])
        fired = Counter(own.interrupts).most_common(_NAMED)
        candidates += (f"interrupt {name} ({n:.0f}/s)" for name, n in fired if n >= _BUSY_INTERRUPT)
        yield finding(
            f"Container {container.name} of pod {pod_name(pod)} is losing {own.losing:.0%} of one CPU to "
            f"others on its {cpu_list(cpus)}. Candidates: {', '.join(candidates) or 'kernel threads'}.",
            "The kernel does not say who it was: confirm with `ps -eLo psr,pcpu,cgroup,comm` on the node, "
            "then keep it off: --shield host does that for the node's own processes, and irq for interrupts.",
            pod,
            container=container.name,
            cpus=cpus,
        )
    if running and all(c.id not in contention or contention[c.id].waited is None for c, _ in running):
        raise CannotTellError


def _shares_by_design(
    state: CpuState, pod: PodRecord, container: Container, cpus: CpuSet, pins: Mapping[str, Pin]
) -> bool:
    """True if the container is meant to share CPUs. Its pressure then counts its waits on those too."""
    if placed_by_runtime(pod, container.name) and container.id in pins and pins[container.id].cpus != cpus:
        return True
    siblings = state.entries.get(pod.uid, {}) if pod.uid in state.pod_entries else {}
    return any(c.name != container.name and siblings.get(c.name) == cpus for c in pod.active)
