from collections.abc import Iterator
from dataclasses import replace

from corewarden.explain.phrases import cpu_count, cpu_list, finding, pod_name
from corewarden.model.cpuset import CpuSet
from corewarden.model.findings import Finding, Severity
from corewarden.model.nodestate import NodeState
from corewarden.model.pods import ContainerSpec
from corewarden.model.records import PodRecord, Records
from corewarden.model.state import CpuState
from corewarden.pods.assignments import assignments
from corewarden.rules.declare import rule

_RECREATE = (
    "Recreate the pod, because kubelet assigns exclusive CPUs only when it admits one. Resize pinned pods "
    "by replacing them."
)
# StarlingX's kubelet adds the CPUs of this device plugin to a container's assignment.
_ISOLATED_CPUS = "windriver.com/isolcpus"


@rule(Severity.WARNING)
def wrong_cpu_count(node_state: NodeState, cpu_state: CpuState, pods: Records) -> Iterator[Finding]:
    """A container holds another number of exclusive CPUs than it now asks for."""
    for held in assignments(cpu_state, pods).values():
        pod, spec = held.pod, held.pod.spec
        if spec is None or not spec.guaranteed or spec.pod_level or pod.ending or not pod.live:
            continue
        for container in spec.long_running:
            cpus = held.containers.get(container.name)
            if not cpus or len(cpus) == container.exclusive_cpus or _ISOLATED_CPUS in container.devices:
                continue
            # Manage mode adds the missing CPUs when it can, and unpinned_container says why it cannot.
            if len(cpus) < container.exclusive_cpus and not node_state.pinner.assigns_once:
                continue
            yield _finding(node_state, pod, container, cpus)


def _finding(node_state: NodeState, pod: PodRecord, container: ContainerSpec, cpus: CpuSet) -> Finding:
    asks = cpu_count(container.exclusive_cpus) if container.exclusive_cpus else f"{container.milli_cpu}m"
    if len(cpus) * 1000 > container.milli_cpu:
        effect = "The scheduler thinks the difference free, so a pod that seems to fit here can be rejected."
    else:
        effect = "It cannot use the rest of its request."
    summary = (
        f"Container {container.name} of pod {pod_name(pod)} asks for {asks} but holds {len(cpus)} "
        f"({cpu_list(cpus)}), as after a resize in place. {effect}"
    )
    remedy = node_state.pinner.remedy or _RECREATE
    if not (node_state.pinner.remedy or container.exclusive_cpus):
        remedy = "Recreate the pod, because kubelet frees exclusive CPUs only when their pod ends."
    return replace(finding(summary, remedy, pod, container=container.name, cpus=cpus), resources=("cpu",))
