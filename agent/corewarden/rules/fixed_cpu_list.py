from collections.abc import Iterator
from dataclasses import replace

from corewarden.explain.advice import fixed_list_advice
from corewarden.explain.edits import container_name
from corewarden.explain.phrases import cpu_list, finding, pod_name
from corewarden.model.cpuset import EMPTY, CpuSet
from corewarden.model.findings import Finding, Severity
from corewarden.model.nodestate import NodeState
from corewarden.model.pods import ContainerSpec, Status
from corewarden.model.records import Records
from corewarden.rules.declare import rule


@rule(Severity.INFO, Severity.WARNING)
def fixed_cpu_list(node_state: NodeState, pods: Records) -> Iterator[Finding]:
    """A container with huge pages names its CPUs in DPDK's arguments."""
    for pod in pods.values():
        if pod.spec is None or pod.ending:
            continue
        for container in pod.spec.containers:
            if not container.fixed_cpus:
                continue
            given = _given_cpus(node_state, pod.uid, container)
            broken = bool(given) and not container.fixed_cpus <= given and _is_failing(container)
            effect = f"It is given {cpu_list(given)}, and is failing." if broken else ""
            advice = fixed_list_advice(
                container, f"{container_name(container)} of pod {pod_name(pod)}", effect
            )
            found = finding(
                advice.summary,
                advice.remedy,
                pod,
                container=container.name,
                cpus=container.fixed_cpus,
                warn=broken,
            )
            yield replace(found, resources=("cpu",), usual=not broken)


def _given_cpus(node_state: NodeState, uid: str, container: ContainerSpec) -> CpuSet:
    """The CPUs that the container may run on. Empty if nothing confines it, or if that is unknown."""
    state = node_state.cpu_state
    if state is None or not state.pins:
        return EMPTY
    return state.entries.get(uid, {}).get(container.name) or state.default


def _is_failing(container: ContainerSpec) -> bool:
    """True if it has exited with an error, or waits to be started again."""
    waits = container.status is Status.WAITING and bool(container.previous_id)
    return waits or container.status is Status.FAILED
