"""One run of kubelet's admission: the topology manager's scopes over the three hint providers."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from dataclasses import replace

from corewarden.admission.cpumanager import CpuManager, take_by_topology
from corewarden.admission.demand import (
    CPU,
    MEMORY,
    Demand,
    container_demand,
    managed_at_pod_level,
    pod_demand,
    pod_level_demand,
    starves_shared_containers,
)
from corewarden.admission.devicemanager import DeviceManager
from corewarden.admission.hints import Hints, Mask
from corewarden.admission.memorymanager import MemoryManager
from corewarden.admission.merge import Hint, merge
from corewarden.admission.node import Node
from corewarden.admission.packing import Layout, layout_of
from corewarden.admission.verdict import (
    EMPTY_POD_SHARED_POOL_ERROR,
    TOPOLOGY_AFFINITY_ERROR,
    UNEXPECTED_ADMISSION_ERROR,
    Admitted,
    Detail,
    Missing,
    Placement,
    RefusalError,
    Rejected,
    UndecidedError,
    Unknown,
    Verdict,
)
from corewarden.admission.versions import Change
from corewarden.admission.worlds import World
from corewarden.memo import remember_last
from corewarden.model.cpuset import EMPTY, CpuSet
from corewarden.model.pods import ContainerSpec, Pod
from corewarden.model.policy import CpuOption, Scope, TopologyPolicy
from corewarden.model.state import CpuState, DeviceState, MemoryState
from corewarden.model.topology import Topology
from corewarden.pods.assignments import assigned_cpus

_STRICT = TopologyPolicy.RESTRICTED, TopologyPolicy.SINGLE_NUMA_NODE
_FIRST_RESOURCES = "pods", CPU, MEMORY, "ephemeral-storage"  # kubelet tests them in this order.
_CPU_GAPS = {Missing.CPU_STATE, Missing.RESERVED_CPUS, Missing.LAYOUT}


class Kubelet:
    """Admits pods one after another, in one world.

    With `restarting`, kubelet has just started and the pods are those that were running. With `more_follow`,
    later pods are admitted too, so every random choice matters.
    """

    def __init__(
        self, node: Node, world: World, *, restarting: bool = False, more_follow: bool = False
    ) -> None:
        self._node, self._world, self._more_follow = node, world, more_follow
        self._topology = topology = node.topology or _flat(node.cpus)
        self._machine = CpuSet(topology.numa_nodes).bits
        cpus, memory = node.cpus, node.memory
        self._pins_cpus = cpus.pins if cpus else node.policy.cpu_policy != "none"
        self._pins_memory = (memory.policy if memory else node.policy.memory_policy) != "None"
        layout = layout_of(topology)
        self._cpus = CpuManager(world, layout, cpus or CpuState("none"), self._reserved(layout))
        self._memory = MemoryManager(world, memory or MemoryState("None"))
        self._devices = DeviceManager(
            world, node.devices or DeviceState(), self._machine, restarting=restarting
        )
        self._admitted: dict[str, Pod] = {}
        self._requested: Counter[str] | None = Counter() if restarting else None
        self._gap_refuses: dict[Missing, bool] = {}
        # The following describe the pod that is being admitted.
        self._container = ""
        self._hints: dict[str, Hint] = {}
        self._gaps: list[Missing] = []

    def _reserved(self, layout: Layout) -> CpuSet:
        node = self._node
        count = min(node.policy.reserved_count, len(layout.online))
        if node.policy.reserved is not None or not (count and node.cpus and node.cpus.pins):
            return node.policy.reserved or EMPTY
        if node.topology is None:
            return CpuSet(list(node.cpus.default)[:count])
        return take_by_topology(self._world, layout, layout.online, count)

    def node(self) -> Node:
        """The node with the pods admitted so far."""
        node = self._node
        return replace(
            node,
            cpus=node.cpus and self._cpus.state(),
            memory=node.memory and self._memory.state(),
            devices=node.devices and self._devices.state(),
            pods={**node.pods, **self._admitted},
        )

    def admit(self, pod: Pod) -> Verdict:
        for manager in self._cpus, self._memory, self._devices:
            manager.begin(pod)
        self._container, self._hints, self._gaps = "", {}, []
        try:
            self._allocate_pod(pod)
            self._container = ""
            self._require_room(pod)
        except RefusalError as error:
            return Rejected(error.reason, self._container, error.resources, error.detail)
        except UndecidedError as error:
            return Unknown((error.missing,))
        self._admitted[pod.uid] = pod
        containers = {c.name: self._placement(pod, c) for c in pod.containers}
        certain = all(each.cpus is not None and each.memory is not None for each in containers.values())
        return Admitted(containers, self.node, () if certain else tuple(self._gaps))

    def _allocate_pod(self, pod: Pod) -> None:
        each = {c.name: self._managed(container_demand(pod, c, self._world)) for c in pod.containers}
        budget = self._managed(pod_level_demand(pod)) if pod.pod_level else Demand()
        if self._cpus.holds_pod_set or self._memory.holds_pod_set:
            if not self._world.has(Change.RESTORES_POD_LEVEL):
                raise UndecidedError(Missing.POD_LEVEL_RESTART)
        elif budget.resources and managed_at_pod_level(pod, self._world) and self._in_pod_scope():
            self._allocate_from_budget(pod, each, budget)
        elif any(demand.resources for demand in each.values()):
            self._allow_for_gaps(list(each.values()))
            self._allocate_containers(pod, each)

    def _managed(self, demand: Demand) -> Demand:
        """The part of a demand that a manager acts on."""
        unseen = self._node.devices is None
        return Demand(
            demand.cpus if self._pins_cpus else 0,
            demand.memory if self._pins_memory else {},
            {name: count for name, count in demand.devices.items() if unseen or self._devices.manages(name)},
        )

    @property
    def _policy(self) -> TopologyPolicy:
        return self._world.topology_policy.value()

    def _in_pod_scope(self) -> bool:
        return self._policy is not TopologyPolicy.NONE and self._world.scope.value() is Scope.POD

    def _allow_for_gaps(self, demands: list[Demand]) -> None:
        """Notes what is missing of the node's state, and lets kubelet refuse the pod in one run if it could.

        The other run goes on without hints, and still finds a plain shortage.
        """
        node, world, gaps = self._node, self._world, self._gaps
        wants_cpus = any(demand.cpus for demand in demands)
        wants_memory = any(demand.memory for demand in demands)
        if wants_cpus and node.cpus is None:
            gaps.append(Missing.CPU_STATE)
        elif wants_cpus and node.policy.reserved is None and not node.policy.reserved_count:
            gaps.append(Missing.RESERVED_CPUS)
        if wants_memory and node.memory is None:
            gaps.append(Missing.MEMORY_STATE)
        if node.devices is None and any(demand.devices for demand in demands):
            gaps.append(Missing.DEVICE_STATE)
        fatal = list(gaps)
        if node.topology is None:
            gaps.append(Missing.LAYOUT)
            moves_memory = wants_memory and self._policy is TopologyPolicy.BEST_EFFORT
            if (
                self._policy in _STRICT
                or moves_memory
                or (wants_cpus and world.option(CpuOption.FULL_PCPUS_ONLY))
            ):
                fatal.append(Missing.LAYOUT)
        for gap in fatal:
            # One answer serves for every pod, or the runs would double with each of them.
            if gap not in self._gap_refuses:
                self._gap_refuses[gap] = world.maybe(gap)
            if self._gap_refuses[gap]:
                one_reason = self._policy not in _STRICT and gap not in _CPU_GAPS
                raise RefusalError(Detail.UNSEEN, reason=UNEXPECTED_ADMISSION_ERROR if one_reason else "")

    @property
    def _hints_unknown(self) -> bool:
        return bool(self._gaps) and self._policy is not TopologyPolicy.NONE

    def _allocate_containers(self, pod: Pod, each: Mapping[str, Demand]) -> None:
        pod_hint = None
        # For a pod of one container, the two scopes come to the same.
        if len(each) > 1 and self._in_pod_scope():
            pod_hint = self._best_hint(pod_demand(pod, each), lambda asked: self._pod_hints(pod, each, asked))
        for index, container in enumerate(pod.containers):
            self._container = container.name
            demand = each[container.name]
            if not demand.resources:
                continue
            hint = pod_hint or self._container_hint(container, demand)
            self._hints[container.name] = hint
            later = [] if pod_hint else [each[c.name] for c in pod.containers[index + 1 :]]
            self._allocate_devices(container, demand, hint, later)
            if demand.cpus and self._node.cpus:
                self._cpus.allocate(container, demand.cpus, hint.mask)
            if demand.memory and self._node.memory and not self._hints_unknown:
                self._memory.allocate(pod, container, demand.memory, hint)

    def _allocate_devices(
        self, container: ContainerSpec, demand: Demand, hint: Hint, later: list[Demand]
    ) -> None:
        if self._node.devices is None:
            return
        aligns = self._policy is not TopologyPolicy.NONE and not self._gaps
        for resource, count in demand.devices.items():
            asked_again = self._more_follow or any(resource in other.devices for other in later)
            self._devices.allocate(container, resource, count, hint.mask, follow=aligns and asked_again)

    def _allocate_from_budget(self, pod: Pod, each: Mapping[str, Demand], budget: Demand) -> None:
        """Allocates pod-level resources in scope `pod`, where the pod gets one set of CPUs and of memory."""
        budget = replace(budget, devices=pod_demand(pod, each).devices)
        self._allow_for_gaps([budget])
        counts = {name: own.cpus for name, own in each.items()}
        starved = (
            [CPU] if budget.cpus and starves_shared_containers(pod, budget.cpus, _nonzero(counts)) else []
        )
        for resource, size in budget.memory.items():
            shares = {name: own.memory.get(resource, 0) for name, own in each.items() if own.memory}
            if starves_shared_containers(pod, size, shares):
                starved.append(resource)
        if starved:
            # Its hints are empty, so a strict policy refuses it before the managers can say why.
            reason = TOPOLOGY_AFFINITY_ERROR if self._policy in _STRICT else EMPTY_POD_SHARED_POOL_ERROR
            raise RefusalError(Detail.EMPTY_POD_POOL, *starved, reason=reason)
        hint = self._best_hint(budget, lambda asked: self._pod_hints(pod, each, asked))
        self._hints = dict.fromkeys(each, hint)
        if budget.cpus and self._node.cpus:
            self._cpus.allocate_pod(pod, counts, budget.cpus, hint.mask)
        if budget.memory and self._node.memory and not self._hints_unknown:
            self._memory.allocate_pod(budget.memory, hint)
        # Such a pod gets its devices only as its containers start, so a lack of them refuses nothing.
        with suppress(RefusalError):
            for container in pod.containers:
                self._allocate_devices(container, each[container.name], hint, [])

    def _container_hint(self, container: ContainerSpec, demand: Demand) -> Hint:
        def provide(asked: Demand) -> list[Hints]:
            cpus = [self._cpus.hints(container.name, asked.cpus)] if asked.cpus else []
            return cpus + self._other_hints([container], asked)

        return self._best_hint(demand, provide)

    def _pod_hints(self, pod: Pod, each: Mapping[str, Demand], asked: Demand) -> list[Hints]:
        counts = {name: own.cpus for name, own in each.items()}
        cpus = [self._cpus.pod_hints(counts, asked.cpus)] if asked.cpus else []
        return cpus + self._other_hints(list(pod.containers), asked)

    def _other_hints(self, containers: list[ContainerSpec], asked: Demand) -> list[Hints]:
        names = [container.name for container in containers]
        found = [self._devices.hints(names, resource, count) for resource, count in asked.devices.items()]
        if asked.memory and not any(container.fractional_memory for container in containers):
            found.append(self._memory.hints(names, asked.memory))
        return [hints for hints in found if hints]

    def _best_hint(self, demand: Demand, provide: Callable[[Demand], list[Hints]]) -> Hint:
        policy = self._policy
        if policy is TopologyPolicy.NONE or self._gaps:
            return Hint()
        providers = provide(demand)
        if hint := merge(providers, self._machine, policy, self._break_tie):
            return hint

        def refused(resources: list[str]) -> bool:
            return merge(provide(demand.only(resources)), self._machine, policy) is None

        aligned = [r for r in demand.resources if any(r in hints.resources for hints in providers)]
        raise RefusalError(Detail.ALIGNMENT, *_at_fault(aligned, refused), reason=TOPOLOGY_AFFINITY_ERROR)

    def _break_tie(self, candidates: Iterator[Mask]) -> Mask | None:
        """The lowest mask, or under `prefer-closest-numa-nodes` the one whose nodes are closest together."""
        lowest = next(candidates, None)
        if lowest is None or not any(self._world.prefer_closest.values):
            return lowest
        closest = min(lowest, *candidates, lowest, key=self._total_distance)
        return self._world.prefer_closest.decide(lambda preferred: closest if preferred else lowest)

    def _total_distance(self, mask: Mask) -> int:
        nodes = list(CpuSet.from_bits(mask))
        return sum(self._topology.distance(one, other) for one in nodes for other in nodes)

    def _require_room(self, pod: Pod) -> None:
        """Repeats the scheduler's test of the pods' requests, as kubelet does after its managers."""
        allocatable = self._node.allocatable
        if allocatable is None:
            return
        if self._requested is None:
            self._requested = Counter(_requests_of(self._node.pods))
        requests = pod.effective_requests
        for resource in dict.fromkeys((*_FIRST_RESOURCES, *requests)):
            # A node that lists no huge pages of a size has none. Any other resource is then not counted.
            most = allocatable.get(resource, 0 if resource.startswith("hugepages-") else None)
            if most is not None and 0 < requests.get(resource, 0) > most - self._requested[resource]:
                raise RefusalError(Detail.NODE_FULL, resource, reason=f"OutOf{resource}")
        self._requested.update(requests)

    def _placement(self, pod: Pod, container: ContainerSpec) -> Placement:
        name = container.name
        cpus: CpuSet | None = self._cpus.held.get(name, EMPTY)
        memory: CpuSet | None = self._memory.nodes_of(name)
        hint: CpuSet | None = CpuSet.from_bits(self._hints.get(name, Hint()).mask or 0)
        devices = self._devices.certain_ids(name)
        if self._gaps:
            demand = self._managed(container_demand(pod, container, self._world))
            if (cpus or demand.cpus) and (self._hints_unknown or _CPU_GAPS.intersection(self._gaps)):
                cpus = None
            if (demand.memory or pod.pod_level) and self._pins_memory and (self._hints_unknown or not memory):
                memory = None
            if self._hints_unknown:
                hint, devices = None, dict.fromkeys(demand.devices)
        return Placement(cpus, None if cpus is None else self._topology.nodes_of(cpus), memory, devices, hint)


def _nonzero(counts: Mapping[str, int]) -> dict[str, int]:
    return {name: count for name, count in counts.items() if count}


def _at_fault(resources: list[str], refused: Callable[[list[str]], bool]) -> list[str]:
    """The resources that are refused each by itself, or else a smallest set that is refused together."""
    if len(resources) == 1:
        return resources
    if alone := [resource for resource in resources if refused([resource])]:
        return alone
    for resource in reversed(resources):
        others = [other for other in resources if other != resource]
        if refused(others):
            resources = others
    return resources


@remember_last
def _requests_of(pods: Mapping[str, Pod]) -> Counter[str]:
    total: Counter[str] = Counter()
    for pod in pods.values():
        total.update(pod.effective_requests)
    return total


@remember_last
def _flat(state: CpuState | None) -> Topology:
    """A stand-in for an unknown layout, which serves only to count CPUs."""
    online = (state.default | assigned_cpus(state) if state else EMPTY) or CpuSet([0])
    return Topology(online, tuple(CpuSet([cpu]) for cpu in online), (online,), (online,), {0: online})
