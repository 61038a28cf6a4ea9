from collections.abc import Iterator, Mapping

from corewarden.explain.phrases import cpu_list, finding, pod_name
from corewarden.model.cpuset import EMPTY, CpuSet
from corewarden.model.errors import CannotTellError
from corewarden.model.findings import Finding, Severity
from corewarden.model.neighbours import QUEUED, Contention
from corewarden.model.nodestate import NodeState
from corewarden.model.records import Records
from corewarden.pods.pinned import running_pinned
from corewarden.rules.declare import rule

ONE_CPU = 0.8  # In a large container, it is enough if one CPU has a queue for this share of the time.


@rule(Severity.INFO)
def threads_piled(
    node_state: NodeState, pods: Records, contention: Mapping[str, Contention]
) -> Iterator[Finding]:
    """A container's threads queue on some of its CPUs while others of its own are idle."""
    running = running_pinned(node_state)
    if running and not any(each.busy and each.queued is not None for each in contention.values()):
        raise CannotTellError
    for container, cpus in running:
        own = contention.get(container.id)
        if own is None or not own.queued:
            continue
        if own.queued < QUEUED and own.queued_cpus(cpus) < ONE_CPU:
            continue
        # If the threads could move, each CPU would be busy for as long as some of them queue.
        busy = {cpu: share for cpu, share in own.busy.items() if cpu in cpus}
        idle = CpuSet(cpu for cpu, share in busy.items() if share < max(own.queued, QUEUED) / 2)
        crowded = CpuSet(busy) - idle
        if not (idle and crowded):
            continue
        pod = pods[container.pod_uid]
        yield finding(
            f"The threads of container {container.name} of pod {pod_name(pod)} queue on {cpu_list(crowded)} "
            f"for {min(own.queued_cpus(cpus), 1):.0%} of the time, and leave its {cpu_list(idle)} "
            f"{1 - max(busy[cpu] for cpu in idle):.0%} idle.",
            _remedy(cpus & (node_state.isolated or EMPTY)),
            pod,
            container=container.name,
            cpus=crowded,
        )


def _remedy(isolated: CpuSet) -> str:
    if isolated:
        return (
            f"The kernel's isolcpus covers its {cpu_list(isolated)}, and no thread is balanced onto or off "
            "those. Let the program pin one thread to each CPU, or remove isolcpus."
        )
    return (
        "Usually the program sets its own affinity, which `taskset -acp PID` shows: check its arguments, "
        "OMP_PROC_BIND and the like. Otherwise the kernel balances no load there, as under isolcpus, an "
        "isolated cpuset partition or CRI-O's cpu-load-balancing.crio.io annotation."
    )
