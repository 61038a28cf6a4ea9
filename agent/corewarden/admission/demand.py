"""What a pod asks of kubelet's resource managers."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace

from corewarden.admission.versions import Change
from corewarden.admission.worlds import World
from corewarden.model.pods import ContainerSpec, Pod, Role

CPU = "cpu"
MEMORY = "memory"


@dataclass(frozen=True, slots=True)
class Demand:
    """What one container or pod asks for. A request of 0 is kept, because kubelet makes hints for it."""

    cpus: int = 0
    memory: Mapping[str, int] = field(default_factory=dict)  # This includes huge pages.
    devices: Mapping[str, int] = field(default_factory=dict)

    @property
    def resources(self) -> list[str]:
        return [*([CPU] if self.cpus else []), *self.memory, *self.devices]

    def only(self, resources: list[str]) -> "Demand":
        return Demand(
            self.cpus if CPU in resources else 0,
            {name: size for name, size in self.memory.items() if name in resources},
            {name: count for name, count in self.devices.items() if name in resources},
        )


def managed_at_pod_level(pod: Pod, world: World) -> bool:
    """True if the pod has pod-level resources, and kubelet's managers act on those."""
    return pod.pod_level and world.has(Change.POD_LEVEL_MANAGERS) and world.pod_level_managers.value()


def container_demand(pod: Pod, container: ContainerSpec, world: World) -> Demand:
    if not (pod.pod_level and pod.guaranteed):
        return Demand(container.exclusive_cpus, container.memory, container.devices)
    if world.has(Change.SKIPS_POD_LEVEL) and not (container.guaranteed and managed_at_pod_level(pod, world)):
        return Demand(devices=container.devices)
    memory = {name: size for name, size in container.requests.items() if name != "ephemeral-storage"}
    return Demand(_whole(container.milli_cpu), memory, container.devices)


def pod_demand(pod: Pod, each: Mapping[str, Demand]) -> Demand:
    """The most that the containers use at one time."""

    def peaks(amounts: Callable[[Demand], Mapping[str, int]], asking: list[ContainerSpec]) -> dict[str, int]:
        resources = dict.fromkeys(resource for c in asking for resource in amounts(each[c.name]))
        return {r: pod.peak({name: amounts(own).get(r, 0) for name, own in each.items()}) for r in resources}

    # kubelet overlooks a size of huge page that no app container asks for.
    apps = [c for c in pod.containers if c.role is Role.APP]
    return Demand(
        pod.peak({name: own.cpus for name, own in each.items()}),
        peaks(lambda own: own.memory, apps),
        peaks(lambda own: own.devices, list(pod.containers)),
    )


def pod_level_demand(pod: Pod) -> Demand:
    """The CPUs and memory of `spec.resources` that kubelet pins for the pod as a whole."""
    if not pod.guaranteed:
        return Demand()
    return Demand(_whole(pod.pod_milli_cpu), {name: size for name, size in pod.pod_memory.items() if size})


def starves_shared_containers(pod: Pod, budget: int, exclusive: Mapping[str, int]) -> bool:
    """True if a container that has no share of its own would find nothing left of the pod's budget."""
    used = 0
    for container in pod.containers:
        if container.role is not Role.INIT:
            used += exclusive.get(container.name, 0)
        elif container.name not in exclusive and used >= budget:
            return True
    return used >= budget and any(c.name not in exclusive for c in pod.long_running)


def _whole(millis: int) -> int:
    return 0 if millis % 1000 else millis // 1000


def is_partial(cpus: int, threads_per_core: int) -> bool:
    """True if `full-pcpus-only` refuses this many CPUs on any node, however empty."""
    return cpus % threads_per_core != 0


def partial_cores(pod: Pod, threads_per_core: int) -> list[ContainerSpec]:
    """The containers whose CPUs are not whole cores."""
    return [c for c in pod.containers if is_partial(c.exclusive_cpus, threads_per_core)]


def without_pinned_init(pod: Pod) -> Pod:
    """The pod with each whole-CPU init container lowered by 1m, so that it runs in the shared pool."""

    def lowered(container: ContainerSpec) -> ContainerSpec:
        if container.role is not Role.INIT or not _whole(container.milli_cpu):
            return container
        return replace(container, milli_cpu=container.milli_cpu - 1, exclusive_cpus=0)

    return replace(pod, containers=tuple(map(lowered, pod.containers)))


def requested(container: ContainerSpec, resource: str) -> int:
    """What a container asks of a manager, in whole CPUs, bytes or devices."""
    if resource == CPU:
        return container.exclusive_cpus
    return container.devices.get(resource) or container.memory.get(resource, 0)


def requested_by_pod(pod: Pod, resource: str) -> int:
    """The most that the pod's containers ask of a manager at one time."""
    return pod.peak({container.name: requested(container, resource) for container in pod.containers})


def resized(pod: Pod, name: str, resource: str, amount: int) -> Pod:
    """The Guaranteed pod with one container's request changed. CPUs are in thousandths here."""

    def changed(container: ContainerSpec) -> ContainerSpec:
        if container.name != name:
            return container
        if resource == CPU:
            return replace(container, milli_cpu=amount, exclusive_cpus=_whole(amount))
        if resource in container.devices:
            return replace(container, devices={**container.devices, resource: amount})
        memory, requests = ({**own, resource: amount} for own in (container.memory, container.requests))
        return replace(container, memory=memory, requests=requests, fractional_memory=False)

    return replace(pod, containers=tuple(map(changed, pod.containers)))
