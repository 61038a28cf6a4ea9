"""kubelet's `takeByTopologyNUMAPacked`: CPUs in the largest whole pieces that fit."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import islice, zip_longest

from corewarden.admission.versions import Behaviour, Change
from corewarden.memo import remember_last
from corewarden.model.cpuset import EMPTY, CpuSet, union
from corewarden.model.policy import CpuOption
from corewarden.model.topology import Topology

Level = tuple[CpuSet, ...]


@dataclass(frozen=True, slots=True, eq=False)
class Layout:
    """The CPUs as kubelet groups them. Each level is in the order of kubelet's ids.

    Equal machines share one object, so it is cheap as the key of a cache.
    """

    online: CpuSet
    node_ids: tuple[int, ...]  # These are the NUMA nodes that have CPUs.
    nodes: Level
    sockets: Level
    caches: Level
    cores: Level

    @property
    def levels(self) -> tuple[Level, Level]:
        """The outer level and the inner one."""
        if len(self.sockets) >= len(self.nodes):
            return self.nodes, self.sockets
        return self.sockets, self.nodes

    @property
    def threads_per_core(self) -> int:
        """The mean, rounded down, which is 1 on a machine whose cores differ."""
        return self.mean_size(self.cores)

    def mean_size(self, level: Level) -> int:
        return len(self.online) // len(level)


@remember_last
def layout_of(topology: Topology) -> Layout:
    return _layout(
        tuple(sorted((node, cpus) for node, cpus in topology.numa_nodes.items() if cpus)),
        _by_id(topology.sockets, topology.socket_ids),
        _by_id(topology.l3_groups, topology.l3_ids),
        topology.cores,
    )


def _by_id(groups: Level, ids: Sequence[int]) -> Level:
    if len(ids) != len(groups):
        return groups
    return tuple(groups[index] for index in sorted(range(len(groups)), key=ids.__getitem__))


@lru_cache(maxsize=16)
def _layout(numbered: tuple[tuple[int, CpuSet], ...], sockets: Level, caches: Level, cores: Level) -> Layout:
    nodes = tuple(cpus for _, cpus in numbered)
    # cAdvisor does not count a cache that is as large as its NUMA node, and kubelet then uses the socket.
    if all(cache in nodes for cache in caches):
        caches = sockets
    return Layout(union(nodes), tuple(node for node, _ in numbered), nodes, sockets, caches, cores)


def around(groups: Iterable[CpuSet], cpus: CpuSet) -> CpuSet:
    """All CPUs that share a group with any of these."""
    return union(group for group in groups if not group.isdisjoint(cpus))


def ranked(levels: Sequence[Level], free: CpuSet) -> list[CpuSet]:
    """The last level's groups that have a free CPU: the fullest first, within the fullest parent first."""
    order, free_bits = [free], free.bits
    for level in levels:
        parents, order = order, []
        for parent in parents:
            here = parent.bits & free_bits
            children = [group for group in level if group.bits & here]
            order += sorted(children, key=lambda group: (group.bits & free_bits).bit_count())
    return list(dict.fromkeys(order))  # An L3 group can span several parents, and so can appear twice.


class Accumulator:
    """One selection in progress: `taken` grows out of `free` until it has `count` CPUs."""

    def __init__(self, layout: Layout, free: CpuSet, count: int, behaviour: Behaviour) -> None:
        self.layout, self.free, self.count, self.taken = layout, free, count, EMPTY
        self.behaviour = behaviour

    @property
    def missing(self) -> int:
        return self.count - len(self.taken)

    def take(self, cpus: CpuSet) -> None:
        self.taken |= cpus
        self.free -= cpus

    def is_free(self, group: CpuSet, level: Level) -> bool:
        """True if kubelet calls the group free.

        Before 1.38, a socket or a core is free if it has as many free CPUs as the average one has CPUs.
        """
        by_mean = Change.FREE_BY_OWN_SIZE not in self.behaviour
        if by_mean and (level is self.layout.sockets or level is self.layout.cores):
            return len(group & self.free) == self.layout.mean_size(level)
        return group <= self.free

    def take_whole(self, *levels: Level) -> None:
        """Takes each free group of the last level that is no larger than what is still missing."""
        if not self.missing:
            return
        for group in ranked(levels, self.free):
            if len(group) <= self.missing and self.is_free(group, levels[-1]):
                self.take(group)
                if not self.missing:
                    return

    def take_nodes_and_sockets(self) -> None:
        outer, inner = self.layout.levels
        self.take_whole(outer)
        self.take_whole(outer, inner)

    def take_cores(self) -> None:
        self.take_whole(*self.layout.levels, self.layout.cores)

    def take_threads(self, order: Iterable[int]) -> None:
        if self.missing:
            self.take(CpuSet(islice(order, self.missing)))

    def packed_threads(self) -> Iterable[int]:
        for core in ranked([*self.layout.levels, self.layout.cores], self.free):
            yield from core & self.free

    def down_to(self, level: Level) -> tuple[Level, ...]:
        """The levels by which kubelet ranks the sockets, or the NUMA nodes."""
        outer, inner = self.layout.levels
        return (outer,) if level is outer else (outer, inner)


def take_packed(
    layout: Layout,
    free: CpuSet,
    count: int,
    options: frozenset[CpuOption] = frozenset(),
    behaviour: Behaviour = frozenset(),
) -> CpuSet | None:
    """`count` of the free CPUs, or None if there are too few."""
    if count > len(free):
        return None
    cpus = Accumulator(layout, free, count, behaviour)
    cpus.take_nodes_and_sockets()
    if CpuOption.PREFER_UNCORE_CACHE in options:
        _take_caches(cpus, behaviour)
    if CpuOption.DISTRIBUTE_ACROSS_CORES in options:
        cpus.take_threads(_spread_threads(cpus, behaviour))
    else:
        cpus.take_cores()
        cpus.take_threads(cpus.packed_threads())
    return cpus.taken


def _take_caches(cpus: Accumulator, behaviour: Behaviour) -> None:
    layout = cpus.layout
    levels = (*cpus.down_to(layout.nodes), layout.caches)
    order = ranked(levels, cpus.free)
    whole_first = Change.UNCORE_WHOLE_FIRST in behaviour
    if whole_first:
        cpus.take_whole(*levels)
    for cache in order:
        if not whole_first and cpus.missing >= layout.mean_size(layout.caches):
            cpus.take_whole(*levels)
        if not cpus.missing:
            return
        _take_part_of_cache(cpus, cache, odd_too=Change.UNCORE_TAKES_ODD in behaviour)


def _take_part_of_cache(cpus: Accumulator, cache: CpuSet, *, odd_too: bool) -> None:
    """Takes the free CPUs of the cache's lowest cores, if they come to exactly what is missing."""
    threads = cpus.layout.threads_per_core
    needed = -(-cpus.missing // threads) if odd_too else cpus.missing // threads
    here = cache & cpus.free
    cores = [core for core in cpus.layout.cores if not core.isdisjoint(here)]
    found = list(union(cores[:needed]) & cpus.free)
    if odd_too and threads > 1 and cpus.missing % 2 and len(found) > cpus.missing:
        found.pop()
    if len(found) == cpus.missing:
        cpus.take(CpuSet(found))


def _spread_threads(cpus: Accumulator, behaviour: Behaviour) -> Iterable[int]:
    layout = cpus.layout
    for socket in ranked(cpus.down_to(layout.sockets), cpus.free):
        here = socket & cpus.free
        if Change.SPREADS_BY_CORE in behaviour:
            for turn in zip_longest(*(core & here for core in ranked([layout.cores], here))):
                yield from (cpu for cpu in turn if cpu is not None)
        else:
            yield from here


def reserved_by_quantity(topology: Topology, count: int) -> CpuSet:
    """The CPUs that kubelet reserves when it is given only their number, and no policy option."""
    layout = layout_of(topology)
    return take_packed(layout, layout.online, min(max(count, 0), len(layout.online))) or EMPTY
