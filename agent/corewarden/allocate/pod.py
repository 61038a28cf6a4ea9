"""Places one pod's containers, so that together they never hold more than the pod's effective request."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace

from corewarden.allocate.cpus import select_cpus
from corewarden.allocate.hints import best_hint
from corewarden.allocate.memory import free_memory, grant_memory, pod_memory
from corewarden.model.cpuset import EMPTY, CpuSet, union
from corewarden.model.ledger import Entry, Hint, NodeBytes
from corewarden.model.pods import ContainerSpec, Pod, Role
from corewarden.model.policy import CpuOption, Policy, Scope, TopologyPolicy
from corewarden.model.records import Records
from corewarden.model.topology import Topology

# The keys are a pod UID and then a container name. The values are NUMA nodes.
Locations = Mapping[str, Mapping[str, Sequence[int]]]


@dataclass(frozen=True, slots=True)
class Machine:
    """All that placement needs to know of the node."""

    topology: Topology
    policy: Policy
    reserved: CpuSet
    reserved_memory: int = 0
    interfaces: Mapping[str, int | str] = field(default_factory=dict)  # See `NodeState.interfaces`.
    outside: CpuSet = EMPTY  # The `kubepods` cgroup lacks these online CPUs.
    devices: Locations = field(default_factory=dict)  # A NUMA node is listed once for each device on it.
    # Most of a running container's memory is on these nodes.
    resident: Locations = field(default_factory=dict)

    @property
    def usable(self) -> CpuSet:
        """The CPUs on which pods can run."""
        return self.topology.online - self.outside

    @property
    def assignable(self) -> CpuSet:
        """The CPUs that may be exclusive."""
        return self.usable - self.reserved

    def near(self, spec: Pod, container: ContainerSpec | None = None) -> list[int]:
        """The NUMA nodes that a container, or else the whole pod, should be on. The best comes first."""
        interface = self.interfaces.get(spec.near_interface)
        if isinstance(interface, int) and interface in self.topology.numa_nodes:
            return [interface]
        for locations in self.devices, self.resident:
            by_name = locations.get(spec.uid, {})
            nodes = list(by_name.get(container.name, ())) if container else []
            # The CPUs of an init container pass to the others. In an inferred spec, any may be one.
            if not nodes and (container is None or container.role is Role.INIT or spec.inferred):
                nodes = [node for own in by_name.values() for node in own]
            counts = Counter(node for node in sorted(nodes) if node in self.topology.numa_nodes)
            if counts:
                return [node for node, _ in counts.most_common()]
        return []

    def has_devices(self, spec: Pod, container: ContainerSpec) -> bool:
        return bool(self.devices.get(spec.uid, {}).get(container.name))


def wanted_memory(container: ContainerSpec, policy: Policy) -> dict[str, int]:
    return {kind: size for kind, size in container.memory.items() if size} if policy.pin_memory else {}


def granted(grant: NodeBytes) -> dict[str, int]:
    total: Counter[str] = Counter()
    for sizes in grant.values():
        total.update(sizes)
    return dict(+total)


def _pinned(entry: Entry) -> int:
    return sum(map(len, entry.cpus.values()))


class Placement:
    def __init__(
        self, spec: Pod, entry: Entry, others: Mapping[str, Entry], records: Records, machine: Machine
    ) -> None:
        self._spec, self._entry, self._machine = spec, entry, machine
        self._topology, self._policy = machine.topology, machine.policy
        # This pod could have these CPUs if it held nothing yet.
        self._open = machine.assignable - union(e.held for e in others.values())
        self._others_memory = [
            pod_memory(records[uid].spec if uid in records else None, e.memory)
            for uid, e in others.items()
            if e.memory
        ]

    def fill(self, due: list[ContainerSpec]) -> Entry:
        counts = {c.name: c.exclusive_cpus for c in self._spec.containers}
        need = self._spec.peak(counts)
        pod_hint = self._pod_hint(due) if self._policy.scope is Scope.POD else None
        for container in self._in_order(due, need):
            self._place(container, pod_hint)
        first, inits = self._entry, [c for c in self._spec.inits if c in due or c.name in self._entry.cpus]
        if inits and (len(first.held) > need or self._short(due)):
            # Init containers that are placed last take all they can from the others, which always fits.
            long_running = {
                name: own for name, own in first.cpus.items() if all(c.name != name for c in inits)
            }
            self._entry = replace(first, cpus=long_running)
            for container in [*self._short([c for c in due if c not in inits]), *inits]:
                self._place(container, pod_hint)
            if len(first.held) <= need and _pinned(self._entry) <= _pinned(first):
                self._entry = first  # The second attempt gained nothing, so no container moves.
        return self._entry

    def _in_order(self, due: list[ContainerSpec], need: int) -> list[ContainerSpec]:
        """The containers with the hardest to fit first, because the first one decides where the pod lies."""
        others = sorted(due, key=lambda c: c.role is Role.INIT)
        with_devices = [c for c in others if self._machine.has_devices(self._spec, c)]
        others = [c for c in others if c not in with_devices]
        if need > sum(c.exclusive_cpus for c in self._spec.long_running):
            others.sort(key=lambda c: -c.exclusive_cpus)
        return with_devices + others

    def _hint(
        self,
        near: list[int],
        *,
        cpus: int,
        memory: Mapping[str, int],
        free_cpus: CpuSet,
        free_memory: NodeBytes,
        required: CpuSet,
    ) -> Hint:
        if len(near) > 1:
            # A hint can prefer only one node, so the search is kept to these nodes if they have the CPUs.
            beside = free_cpus & self._topology.cpus_of(CpuSet(near) | required)
            if select_cpus(self._topology, beside, cpus, self._policy.options):
                free_cpus = beside
        return best_hint(
            self._topology,
            self._policy,
            cpus=cpus,
            memory=memory,
            free_cpus=free_cpus,
            free_memory=free_memory,
            required=required,
            near=near[0] if near else None,
            reserved_memory=self._machine.reserved_memory,
        )

    def _short(self, containers: list[ContainerSpec]) -> list[ContainerSpec]:
        return [c for c in containers if len(self._entry.cpus.get(c.name, EMPTY)) < c.exclusive_cpus]

    def _pod_hint(self, due: list[ContainerSpec]) -> Hint:
        members = [c for c in self._spec.containers if c.role is not Role.INIT or c in due]
        wants = {c.name: wanted_memory(c, self._policy) for c in members}
        kinds = {kind for want in wants.values() for kind in want}
        return self._hint(
            self._machine.near(self._spec),
            cpus=self._spec.peak({c.name: c.exclusive_cpus for c in members}),
            memory={kind: self._spec.peak({n: w.get(kind, 0) for n, w in wants.items()}) for kind in kinds},
            free_cpus=self._open,
            free_memory=self._free_memory({}),
            required=self._topology.nodes_of(self._entry.held),
        )

    def _place(self, container: ContainerSpec, pod_hint: Hint | None) -> None:
        name, count, entry = container.name, container.exclusive_cpus, self._entry
        own = entry.cpus.get(name, EMPTY)
        beside = {c.name for c in self._spec.containers if self._spec.concurrent(name, c.name)}
        # An inferred spec can lack a container that holds CPUs, and that one may be running.
        beside |= {other for other in entry.cpus if self._spec.container(other) is None}
        # The pod's CPUs that are idle while this container runs are used up before any new one is taken.
        reusable = entry.held - own - union(cpus for other, cpus in entry.cpus.items() if other in beside)
        if len(own | reusable) >= count:
            keep, available = own, reusable
        else:
            keep, available = own | reusable, self._open - entry.held
        want = wanted_memory(container, self._policy)
        room = self._free_memory({other: g for other, g in entry.memory.items() if other in beside})
        # Pages that a running container already has stay within reach.
        settled = CpuSet(entry.memory.get(name, ())) or (
            entry.hints[name].nodes if own and name in entry.hints else EMPTY
        )
        hint = pod_hint or self._hint(
            self._machine.near(self._spec, container),
            cpus=count,
            memory=want,
            free_cpus=keep | available,
            free_memory=room,
            required=self._topology.nodes_of(keep) | (settled if want else EMPTY),
        )
        if len(own) < count:
            own = self._select(count, keep, available, hint) or own
        cpus = {**entry.cpus, name: own} if own else entry.cpus
        memory = dict(entry.memory)
        if granted(memory.get(name, {})) != want:
            memory.pop(name, None)
            nodes = hint.nodes | self._topology.nodes_of(own) | settled
            if want and (grant := grant_memory(self._topology, room, want, nodes)):
                memory[name] = grant
        if (cpus, memory) != (entry.cpus, entry.memory):
            used = self._topology.nodes_of(own) | CpuSet(memory.get(name, ()))
            spilled = self._policy.topology in _STRICT and not used <= hint.nodes
            hint = replace(hint, nodes=used or hint.nodes, admissible=hint.admissible and not spilled)
            self._entry = Entry(cpus, memory, {**entry.hints, name: hint})

    def _select(self, count: int, keep: CpuSet, available: CpuSet, hint: Hint) -> CpuSet | None:
        chosen = select_cpus(
            self._topology, available, count, self._policy.options, keep=keep, prefer_nodes=hint.nodes
        )
        strict = CpuOption.STRICT_RESERVATION in self._policy.options
        pool_needs_one = strict or self._machine.reserved.isdisjoint(self._machine.usable)
        if chosen and pool_needs_one and not self._open - self._entry.held - chosen:
            return None
        return chosen

    def _free_memory(self, own: Mapping[str, NodeBytes]) -> NodeBytes:
        held = [*self._others_memory, pod_memory(self._spec, own)]
        return free_memory(self._topology, held, self._machine.reserved_memory)


_STRICT = TopologyPolicy.RESTRICTED, TopologyPolicy.SINGLE_NUMA_NODE
