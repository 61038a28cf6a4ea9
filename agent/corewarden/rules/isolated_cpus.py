from collections.abc import Iterator

from corewarden.explain.phrases import cpu_list, finding, pod_name
from corewarden.model.cpuset import CpuSet
from corewarden.model.findings import Finding, Severity
from corewarden.model.nodestate import NodeState
from corewarden.model.records import Records
from corewarden.model.state import CpuState
from corewarden.pods.assignments import assignments
from corewarden.rules.declare import rule

_UNBALANCED = "The kernel does not balance threads onto or off an isolated CPU"
_REMEDY = (
    "Remove isolcpus from the kernel's command line, and keep the host off exclusive CPUs with --shield. "
    "Or reserve the isolated CPUs under strict-cpu-reservation, which keeps every pod off them."
)


@rule(Severity.INFO)
def isolated_cpus(
    node_state: NodeState, cpu_state: CpuState, isolated: CpuSet, pods: Records
) -> Iterator[Finding]:
    """CPUs that the kernel isolates are in the shared pool, or are only a part of a container's own."""
    # Under policy none the default set is empty, and every container may use every CPU.
    shared = isolated & cpu_state.default if cpu_state.pins else isolated
    if shared:
        summary = (
            f"Ordinary pods may run on {cpu_list(shared)}, which the kernel isolates: the shared pool takes "
            f"no account of isolcpus. {_UNBALANCED}, so those that land there pile up and disturb what it "
            "was isolated for."
        )
        yield finding(summary, _REMEDY, cpus=shared)
    for held in assignments(cpu_state, pods).values():
        if not (held.pod.live and held.pod.spec):
            continue
        for container in held.pod.spec.long_running:
            cpus = held.containers.get(container.name)
            if cpus and cpus & isolated and cpus - isolated:
                summary = (
                    f"Container {container.name} of pod {pod_name(held.pod)} has isolated "
                    f"{cpu_list(cpus & isolated)} and ordinary {cpu_list(cpus - isolated)}. {_UNBALANCED}, "
                    "so it uses them all only if it pins its own threads."
                )
                yield finding(summary, _REMEDY, held.pod, container=container.name, cpus=cpus & isolated)
