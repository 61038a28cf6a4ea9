from collections.abc import Iterator

from corewarden.explain.phrases import cpu_count, cpu_list, doubted, finding, pod_name
from corewarden.model.cpuset import EMPTY
from corewarden.model.findings import Finding, Severity
from corewarden.model.nodestate import NodeState
from corewarden.model.policy import CpuOption
from corewarden.model.records import Records
from corewarden.model.runtime import State
from corewarden.model.state import CpuState
from corewarden.pods.assignments import Assignments, assignments
from corewarden.rules.declare import rule

_RECREATE = "Recreate the pod: kubelet assigns exclusive CPUs only when it admits one."


@rule(Severity.WARNING)
def unpinned_container(node_state: NodeState, cpu_state: CpuState, pods: Records) -> Iterator[Finding]:
    """A container runs without the exclusive CPUs that it is due."""
    if not cpu_state.pins:
        return
    assigned = assignments(cpu_state, pods)
    same_node = any(held.pod.spec for held in assigned.values())
    for pod in pods.values():
        if not (pod.spec and pod.spec.guaranteed) or (
            pod.forgotten and node_state.pinner.drops_force_deleted
        ):
            continue
        held = assigned.get(pod.uid)
        running = {c.name for c in pod.containers if c.state is State.RUNNING}
        for c in pod.spec.containers:
            if not c.exclusive_cpus or c.name not in running:
                continue
            entry = cpu_state.entries.get(pod.uid, {}).get(c.name, cpu_state.default)
            if cpu_state.platform and entry <= cpu_state.platform:
                continue
            has = held.containers.get(c.name, EMPTY) if held else EMPTY
            # The agent leaves a container what it has when it loses a CPU or cannot grow.
            if has and (len(has) >= c.exclusive_cpus or node_state.pinner.assigns_once):
                continue
            why, remedy = "", _RECREATE
            if not node_state.pinner.assigns_once:
                why, remedy = _shortage(node_state, cpu_state, assigned, c.exclusive_cpus - len(has))
            summary = (
                f"Container {c.name} of pod {pod_name(pod)} is due {cpu_count(c.exclusive_cpus)} of its own "
                f"but {f'has only {cpu_list(has)}' if has else 'runs with no assignment'}.{why}"
            )
            if not same_node:
                summary = doubted(summary, node_state)
            yield finding(summary, remedy, pod, container=c.name, cpus=has)


def _shortage(node_state: NodeState, state: CpuState, assigned: Assignments, count: int) -> tuple[str, str]:
    """Why the agent may not have pinned a container, and what to do about it."""
    if node_state.rival:
        return " The agent has stopped writing.", "Resolve the competing_writer finding."
    free = state.default - (node_state.reserved or EMPTY)
    if len(free) < count:
        why = f" Only {len(free)} of the unreserved CPUs are free."
        ending = next((held for held in assigned.values() if held.pod.ending), None)
        if ending:
            return (
                f"{why} Pod {pod_name(ending.pod)} is ending and still holds {cpu_list(ending.cpus)}.",
                "It is pinned once that pod's containers have stopped. Find out why they have not.",
            )
        if stopped := next((h for h in assigned.values() if h.pod.static and not h.pod.active), None):
            return (
                f"{why} Static pod {pod_name(stopped.pod)} has stopped but holds {cpu_list(stopped.cpus)}.",
                "If its manifest changed or went, they come free a grace period after its sandbox does.",
            )
        return why, (
            "It is pinned when CPUs come free. Make the Node's allocatable CPU fit in the CPUs outside "
            "--reserved-cpus, by raising kubelet's reservation or lowering the agent's."
        )
    if CpuOption.FULL_PCPUS_ONLY in node_state.policy.options:
        return (
            " Under full-pcpus-only it needs free whole cores that add up to exactly that.",
            "Request a multiple of the threads in a core. It is then pinned when whole cores are free.",
        )
    if len(free) == count == len(state.default):
        return (
            " That would leave the shared pool empty.",
            "Request fewer CPUs, or move a pinned pod elsewhere.",
        )
    return "", node_state.pinner.remedy or _RECREATE
