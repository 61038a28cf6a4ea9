"""Why kubelet refuses a pod. Each cause is found by asking the model about a changed node or pod."""

from dataclasses import dataclass

from corewarden.admission import (
    Admitted,
    Detail,
    Missing,
    Node,
    Rejected,
    Unknown,
    Verdict,
    admit,
    without_pinned_init,
)
from corewarden.admission.demand import CPU, partial_cores
from corewarden.model.findings import Cause
from corewarden.model.pods import Pod
from corewarden.model.policy import CpuOption


@dataclass(frozen=True, slots=True)
class Diagnosis:
    cause: Cause
    resources: tuple[str, ...]
    verdict: Rejected
    # The change removes this refusal. Whether the pod is then admitted also depends on these.
    doubts: tuple[Missing, ...] = ()


def diagnose(node: Node, pod: Pod, verdict: Rejected) -> Diagnosis:
    """The first cause that holds for a pod that the model refuses on this node."""
    if unhealthy := _unhealthy_resources(node, pod, verdict):
        return Diagnosis(Cause.DEVICE_PLUGIN, unhealthy, verdict)
    if partial_cores(pod, cpu_multiple(node)):
        return Diagnosis(Cause.PARTIAL_CORES, (CPU,), verdict)

    without_leaks = node.without_leaks()
    if without_leaks.cpus != node.cpus and not isinstance(after := admit(without_leaks, pod), Rejected):
        return Diagnosis(Cause.LEAK, (CPU,), verdict, _doubts(after))
    unpinned = without_pinned_init(pod)
    if unpinned != pod and not isinstance(after := admit(node, unpinned), Rejected):
        return Diagnosis(Cause.OWN_INIT, (CPU,), verdict, _doubts(after))
    when_empty = admit(node.emptied(), pod)
    if isinstance(when_empty, Rejected):
        return Diagnosis(Cause.TOO_LARGE, when_empty.resources, when_empty)
    return Diagnosis(Cause.NO_ROOM, verdict.resources, verdict, _doubts(when_empty))


def cpu_multiple(node: Node) -> int:
    """What each exclusive container's CPUs must be a multiple of, as far as is known."""
    pins = node.cpus is None or node.cpus.pins
    if pins and node.topology and CpuOption.FULL_PCPUS_ONLY in (node.policy.cpu_options or ()):
        return node.topology.threads_per_core
    return 1


def _doubts(verdict: Verdict) -> tuple[Missing, ...]:
    return verdict.missing if isinstance(verdict, Unknown) else ()


def _unhealthy_resources(node: Node, pod: Pod, verdict: Rejected) -> tuple[str, ...]:
    """The resources at fault whose plugin is absent, or whose unhealthy devices the pod lacks."""
    if verdict.detail is Detail.NO_HEALTHY_DEVICES:
        return verdict.resources
    pools = node.devices.pools if node.devices else {}
    found = []
    for resource in pools.keys() & verdict.resources:
        pool = pools[resource]
        if not (pool.unhealthy or pool.unlisted):
            continue
        # Nothing tells where an unlisted device lies, so the answer must hold for each NUMA node with one.
        places = {each for nodes in pool.healthy.values() for each in nodes} if pool.unlisted else set()
        if all(isinstance(admit(node.healed(resource, each), pod), Admitted) for each in places or {0}):
            found.append(resource)
    return tuple(sorted(found))
