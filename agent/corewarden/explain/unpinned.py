"""Why containers that qualify for exclusive CPUs get none, though their own resources are in order."""

from collections.abc import Sequence

from corewarden.explain.edits import Advice, container_name, listed, workload_name
from corewarden.explain.phrases import cpu_count
from corewarden.model.pods import ContainerSpec, Pod


def left_out_by_pod_level(pod: Pod) -> list[ContainerSpec]:
    """The apps and sidecars that ask for whole CPUs as pinned ones do, in a pod that has `spec.resources`."""
    if not pod.pod_level:
        return []
    return [c for c in pod.long_running if c.guaranteed and c.milli_cpu % 1000 == 0]


def pod_level_advice(pod: Pod, containers: Sequence[ContainerSpec], subject: str = "The pod") -> Advice:
    remedy = f"In {workload_name(pod)}, remove the pod's own resources field"
    if lacking := [container_name(c) for c in pod.containers if not c.guaranteed]:
        remedy += f", and give {listed(lacking)} equal requests and limits for CPU and memory"
    return Advice(
        f"{subject} has pod-level spec.resources, so its {_in_the_pool(containers)}. kubelet pins nothing in "
        "such a pod without the feature gate PodLevelResourceManagers, which 1.36 adds.",
        f"{remedy}.",
    )


def policy_none_advice(containers: Sequence[ContainerSpec], subject: str) -> Advice:
    return Advice(
        f"{subject} qualifies for exclusive CPUs, but kubelet's CPU manager policy is none, so its "
        f"{_in_the_pool(containers)}.",
        "If it should be pinned, run it on a node whose cpuManagerPolicy is static, or switch this node to "
        "that policy or to corewarden's manage mode.",
    )


def _in_the_pool(containers: Sequence[ContainerSpec]) -> str:
    each = (f"{container_name(c)} has its {cpu_count(c.milli_cpu // 1000)}" for c in containers)
    return f"{listed(each)} in the shared pool"
