from collections.abc import Callable, Iterator, Mapping
from functools import cache, partial

from corewarden.admission import Node, Rejected, admit
from corewarden.admission.demand import CPU, resized
from corewarden.admission.packing import around
from corewarden.explain.phrases import cpu_list, finding, pod_name
from corewarden.model.cpuset import CpuSet
from corewarden.model.errors import CannotTellError
from corewarden.model.findings import Finding, Severity
from corewarden.model.neighbours import SIBLING_BUSY, Contention
from corewarden.model.nodestate import NodeState
from corewarden.model.records import PodRecord, Records
from corewarden.model.topology import Topology
from corewarden.pods.pinned import running_pinned
from corewarden.rules.declare import rule


@rule(Severity.INFO)
def sibling_busy(
    node_state: NodeState, topology: Topology, pods: Records, contention: Mapping[str, Contention]
) -> Iterator[Finding]:
    """Others keep the sibling thread of an exclusive CPU busy."""
    running = running_pinned(node_state)
    if running and not any(each.busy for each in contention.values()):
        raise CannotTellError
    node = cache(partial(Node.of, node_state))  # It walks every pod, and most passes never need it.
    for container, cpus in running:
        if container.id not in contention:
            continue
        shares = contention[container.id].busy
        busy = {cpu: share for cpu, share in shares.items() if share >= SIBLING_BUSY and cpu not in cpus}
        if not busy:
            continue
        pod, siblings = pods[container.pod_uid], CpuSet(busy)
        slowed = cpus & around(topology.cores, siblings)
        yield finding(
            f"Container {container.name} of pod {pod_name(pod)} shares the core of its {cpu_list(slowed)} "
            f"with {cpu_list(siblings)}, which others keep {max(busy.values()):.0%} busy. The threads of a "
            "core share its execution units and caches.",
            _remedy(node_state, node, pod, container.name, len(cpus), topology.threads_per_core),
            pod,
            container=container.name,
            cpus=slowed,
        )


def _remedy(
    node_state: NodeState, node: Callable[[], Node], pod: PodRecord, container: str, count: int, threads: int
) -> str:
    option = "--cpu-policy-options full-pcpus-only"
    if node_state.pinner.assigns_once:
        option = "kubelet's CPU manager policy option full-pcpus-only"
    guarantee = f"{option} makes sure of whole cores"
    if count % threads == 0:
        return f"Recreate the pod where enough whole cores are free: {guarantee}."
    fewer = count - count % threads
    for rounded in filter(None, (fewer + threads, fewer)):
        if pod.spec and not isinstance(
            admit(node(), resized(pod.spec, container, CPU, 1000 * rounded)), Rejected
        ):
            return f"Ask for whole cores, with a request and limit of cpu: {rounded}. Then {guarantee}."
    return f"Ask for whole cores, on a node that has room for them. Then {guarantee}."
