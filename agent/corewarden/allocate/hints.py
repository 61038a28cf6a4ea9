"""Topology hints: on which NUMA nodes a container's CPUs, memory and huge pages are found together."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass

from corewarden.admission.cpumanager import cpu_hints
from corewarden.admission.hints import least_width
from corewarden.admission.packing import layout_of
from corewarden.admission.verdict import UndecidedError
from corewarden.allocate.cover import Amounts, first_fit, narrowest, remaining
from corewarden.allocate.memory import allocatable_memory
from corewarden.model.cpuset import EMPTY, CpuSet, union
from corewarden.model.ledger import Hint, NodeBytes
from corewarden.model.policy import CpuOption, Policy, TopologyPolicy
from corewarden.model.topology import Topology

# These limits keep a hint cheap on a machine with dozens of NUMA nodes.
_MAX_SOCKETS_SEARCHED = 8
_MAX_SEEDS = 8
_MAX_DISTANCE_ROWS = 4


def best_hint(
    topology: Topology,
    policy: Policy,
    *,
    cpus: int,
    memory: Mapping[str, int],
    free_cpus: CpuSet,
    free_memory: NodeBytes,
    required: CpuSet = EMPTY,
    near: int | None = None,
    reserved_memory: int = 0,
) -> Hint:
    """The narrowest set of NUMA nodes that includes `required` and has all the CPUs and memory.

    Among equally narrow sets, the one nearest to `near` wins. If the machine is short of memory, the hint
    covers only the CPUs. If it is short of CPUs, the hint covers those that are free.
    """
    free_cpus &= topology.online
    if CpuOption.FULL_PCPUS_ONLY in policy.options:
        free_cpus = topology.whole_cores(free_cpus)
    # A kernel without NUMA does not say where its memory is.
    memory = {name: size for name, size in memory.items() if size > 0 and topology.memory}
    supply = {
        node: (len(own & free_cpus), *(free_memory.get(node, {}).get(name, 0) for name in memory))
        for node, own in topology.numa_nodes.items()
    }
    cpus_short, *memory_short = remaining((cpus, *memory.values()), supply.values())
    demand = (cpus - cpus_short, *(0 if any(memory_short) else size for size in memory.values()))
    required &= CpuSet(supply)
    near = near if near in supply else None
    nodes = _Request(topology, policy, supply, demand, free_cpus, required, near).best()
    if policy.topology in (TopologyPolicy.NONE, TopologyPolicy.BEST_EFFORT) or not (cpus or memory):
        return Hint(nodes)
    if cpus_short or any(memory_short):
        return Hint(nodes, admissible=False)
    if policy.topology is TopologyPolicy.SINGLE_NUMA_NODE:
        return Hint(nodes, admissible=len(nodes) == 1)
    try:
        fits = not memory or _memory_preferred(allocatable_memory(topology, reserved_memory), nodes, memory)
        return Hint(nodes, admissible=fits and (not cpus or _cpus_preferred(topology, policy, nodes, cpus)))
    except UndecidedError:  # The machine has too many NUMA nodes to tell, so nothing is reported.
        return Hint(nodes)


def _memory_preferred(idle: NodeBytes, nodes: CpuSet, memory: Mapping[str, int]) -> bool:
    """True if an idle machine would need just as many NUMA nodes, which is kubelet's test."""
    sizes = {node: tuple(own.get(name, 0) for name in memory) for node, own in idle.items()}
    return len(nodes) == least_width(sizes, tuple(memory.values()))


def _cpus_preferred(topology: Topology, policy: Policy, nodes: CpuSet, cpus: int) -> bool:
    by_socket = CpuOption.ALIGN_BY_SOCKET in policy.options
    hints = cpu_hints(layout_of(topology), topology.online, EMPTY, cpus, by_socket=by_socket)
    return len(nodes) == hints.width or bool(hints.also_preferred and hints.also_preferred(nodes.bits))


def _sockets_spanned(topology: Topology, nodes: CpuSet) -> int:
    cpus = topology.cpus_of(nodes)
    return sum(not socket.isdisjoint(cpus) for socket in topology.sockets)


@dataclass(frozen=True, slots=True)
class _Request:
    """One search for a hint. In `supply` and `demand` the CPUs come first, then each kind of memory."""

    topology: Topology
    policy: Policy
    supply: Mapping[int, Amounts]
    demand: Amounts
    free_cpus: CpuSet
    required: CpuSet
    near: int | None

    def best(self) -> CpuSet:
        candidates = [nodes for area in self._areas() for nodes in self._candidates(area)]
        for cost in self._costs():
            if len(candidates) > 1:
                costs = [cost(nodes) for nodes in candidates]
                least = min(costs)
                candidates = [nodes for nodes, own in zip(candidates, costs, strict=True) if own == least]
        return min(candidates, key=list)

    def _areas(self) -> list[CpuSet]:
        """Where to search: the whole machine, or under align-by-socket each set of the fewest sockets."""
        machine = [CpuSet(self.supply)]
        if CpuOption.ALIGN_BY_SOCKET not in self.policy.options or not self.demand[0]:
            return machine
        sockets = [self.topology.nodes_of(socket) for socket in self.topology.sockets]
        if sum(map(len, sockets)) != len(union(sockets)) or len(sockets) == len(union(sockets)):
            return machine  # No socket is made of several nodes.
        base = self.required | union(nodes for nodes in sockets if not nodes.isdisjoint(self.required))
        totals = {
            index: tuple(map(sum, zip(*(self.supply[node] for node in nodes), strict=True)))
            for index, nodes in enumerate(sockets)
            if nodes.isdisjoint(base)
        }
        covers = narrowest(totals, self._beyond(base))
        if not covers:
            return machine  # The demand needs the memory of a NUMA node that is in no socket.
        areas = sorted((base | union(sockets[i] for i in cover) for cover in covers), key=self._from_near)
        return areas[: max(1, _MAX_SOCKETS_SEARCHED // max(1, len(covers[0])))]

    def _candidates(self, area: CpuSet) -> list[CpuSet]:
        supply = {node: self.supply[node] for node in area - self.required}
        demand = self._beyond(self.required)
        covers = narrowest(supply, demand)
        if len(covers[0]) > 1:
            # On a large machine the search sees only some covers, so add a few compact ones.
            seeds = _sample(list(supply), _MAX_SEEDS) + list(self.required)[:1]
            seeds += [] if self.near is None else [self.near]
            covers += [first_fit(supply, demand, self._outwards(seed, supply)) for seed in seeds]
        return list(dict.fromkeys(self.required | CpuSet(cover) for cover in covers))

    def _outwards(self, seed: int, nodes: Iterable[int]) -> list[int]:
        return sorted(nodes, key=lambda node: self.topology.distance(seed, node))

    def _beyond(self, nodes: CpuSet) -> Amounts:
        return remaining(self.demand, (self.supply[node] for node in nodes))

    def _from_near(self, nodes: CpuSet) -> int:
        near = self.near
        if near is None or near in nodes:
            return 0
        return min((self.topology.distance(near, node) for node in nodes), default=0)

    def _costs(self) -> Iterable[Callable[[CpuSet], int]]:
        """Yields the costs by which candidates are compared, the most important first."""
        topology, options, cpus = self.topology, self.policy.options, self.demand[0]
        distribute = CpuOption.DISTRIBUTE_ACROSS_NUMA in options

        def free(nodes: CpuSet) -> CpuSet:
            return topology.cpus_of(nodes) & self.free_cpus

        yield len
        yield self._from_near
        # A node without CPUs is slower memory, such as CXL.
        yield lambda nodes: sum(not topology.numa_nodes[node] for node in nodes)
        if distribute:
            yield lambda nodes: any(self.supply[node][0] < cpus // len(nodes) for node in nodes)
        yield lambda nodes: _sockets_spanned(topology, nodes)
        yield lambda nodes: _spread(topology, list(nodes))
        if not cpus:
            return
        if CpuOption.PREFER_UNCORE_CACHE in options:
            yield lambda nodes: _caches_needed(topology, free(nodes), cpus)
        in_cores = cpus - cpus % topology.threads_per_core
        whole = topology.whole_cores(self.free_cpus)
        yield lambda nodes: max(0, in_cores - len(free(nodes) & whole))
        yield lambda nodes: -len(free(nodes)) if distribute else len(free(nodes))


def _sample(nodes: list[int], most: int) -> list[int]:
    return nodes[:: max(1, -(-len(nodes) // most))]


def _spread(topology: Topology, nodes: list[int]) -> int:
    return sum(topology.distance(one, other) for one in _sample(nodes, _MAX_DISTANCE_ROWS) for other in nodes)


def _caches_needed(topology: Topology, free: CpuSet, cpus: int) -> int:
    sizes = sorted(len(group & free) for group in topology.l3_groups)
    needed = 0
    while cpus > 0:
        cpus -= sizes.pop()
        needed += 1
    return needed
