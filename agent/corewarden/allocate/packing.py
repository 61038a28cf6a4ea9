"""Takes CPUs out of one pool, in the largest whole pieces that fit.

The order is kubelet's, from the model of admission. Unlike kubelet, this adds up real cores of any size.
"""

from collections.abc import Sequence
from collections.abc import Set as AbstractSet
from itertools import islice

from corewarden.admission.packing import Level, ranked
from corewarden.model.cpuset import EMPTY, CpuSet
from corewarden.model.policy import CpuOption
from corewarden.model.topology import Topology


class Packer:
    """One selection in progress: `taken` grows out of `free` until it has `count` CPUs."""

    def __init__(
        self, topology: Topology, options: AbstractSet[CpuOption], free: CpuSet, taken: CpuSet, count: int
    ) -> None:
        self.topology, self.options = topology, options
        self.free, self.taken, self.count = free, taken, count
        self.nodes = tuple(cpus for _, cpus in sorted(topology.numa_nodes.items()) if cpus)
        sockets = topology.sockets
        self._levels: list[Level] = (
            [sockets, self.nodes] if len(sockets) < len(self.nodes) else [self.nodes, sockets]
        )
        self._whole_only = CpuOption.FULL_PCPUS_ONLY in options
        self._cores_by_size: dict[int, CpuSet] = {}
        if self._whole_only:
            for core in topology.cores:
                self._cores_by_size[len(core)] = self._cores_by_size.get(len(core), EMPTY) | core

    @property
    def missing(self) -> int:
        return self.count - len(self.taken)

    def take(self, cpus: CpuSet) -> None:
        self.taken |= cpus
        self.free -= cpus

    def can_supply(self, pool: CpuSet, count: int) -> bool:
        """True if the pool can give exactly `count` CPUs. Under full-pcpus-only, pass only whole cores."""
        if not self._whole_only:
            return len(pool) >= count
        # Cores differ in size on hybrid parts and beside an offline thread, so this is a subset sum.
        sums = 1
        for size, cpus in self._cores_by_size.items():
            for _ in range(min(len(cpus & pool), count) // size):
                sums |= sums << size
        return bool(sums >> count & 1)

    def usable(self, pool: CpuSet) -> CpuSet:
        pool &= self.free
        return self.topology.whole_cores(pool) if self._whole_only and pool else pool

    def pack(self, pool: CpuSet, count: int) -> None:
        """Takes `count` CPUs from the pool, or as many as it has."""
        pool = self.usable(pool)
        if not pool or not count:
            return
        goal = len(self.taken) + count
        outer, inner = self._levels
        self._take_whole([outer], pool, goal)
        self._take_whole([outer, inner], pool, goal)
        if CpuOption.DISTRIBUTE_ACROSS_CORES in self.options:
            self._take_threads(self._spread(pool & self.free), goal)
            return
        self._take_whole([outer, inner, self.topology.l3_groups], pool, goal)
        if CpuOption.PREFER_UNCORE_CACHE in self.options:
            pool = self._one_cache(pool & self.free, goal - len(self.taken))
        self._take_whole([outer, inner, self.topology.cores], pool, goal)
        if not self._whole_only and len(self.taken) < goal:
            pool &= self.free
            cores = ranked([outer, inner, self.topology.cores], pool)
            self._take_threads([cpu for core in cores for cpu in core & pool], goal)

    def _take_whole(self, levels: Sequence[Level], pool: CpuSet, goal: int) -> None:
        pool &= self.free
        if len(self.taken) == goal:
            return
        suffices = self.can_supply(pool, goal - len(self.taken))
        for group in ranked(levels, pool):
            rest = goal - len(self.taken) - len(group)
            if rest < 0 or not group <= pool:
                continue
            if self._whole_only:
                if levels[-1] is not self.topology.cores and self.usable(group) != group:
                    continue  # A virtual machine can put one core's threads on two nodes.
                if suffices and not self.can_supply(pool - group, rest):
                    continue
                if not self.can_supply(self.free - group, self.missing - len(group)):
                    continue
            self.take(group)
            pool -= group

    def _take_threads(self, order: list[int], goal: int) -> None:
        self.take(CpuSet(islice(order, goal - len(self.taken))))

    def _one_cache(self, pool: CpuSet, count: int) -> CpuSet:
        """The free CPUs of the fullest L3 group that has room, or the whole pool if no group has."""
        caches = (
            self.usable(group & pool) for group in ranked([*self._levels, self.topology.l3_groups], pool)
        )
        return next((cache for cache in caches if self.can_supply(cache, count)), pool)

    def _spread(self, pool: CpuSet) -> list[int]:
        """Orders the CPUs socket by socket, with one thread of every core before a second of any.

        Idle cores come first.
        """
        order: list[int] = []
        for socket in ranked([self.topology.sockets], pool):
            here = socket & pool
            turns = [
                (turn, len(core - self.free), position, cpu)
                for position, core in enumerate(ranked([self.nodes, self.topology.cores], here))
                for turn, cpu in enumerate(core & here, start=len(core & self.taken))
            ]
            order += [cpu for *_, cpu in sorted(turns)]
        return order
