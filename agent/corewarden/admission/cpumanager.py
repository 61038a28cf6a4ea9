"""The CPU manager's `static` policy."""

from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache

from corewarden.admission.demand import CPU, is_partial, starves_shared_containers
from corewarden.admission.distribution import take_distributed
from corewarden.admission.hints import Hints, Mask, covers, least_width
from corewarden.admission.packing import Layout, around, take_packed
from corewarden.admission.verdict import (
    EMPTY_POD_SHARED_POOL_ERROR,
    SMT_ALIGNMENT_ERROR,
    Detail,
    Missing,
    RefusalError,
    UndecidedError,
)
from corewarden.admission.versions import Behaviour, Change
from corewarden.admission.worlds import World
from corewarden.model.cpuset import EMPTY, CpuSet, union
from corewarden.model.pods import ContainerSpec, Pod, Role
from corewarden.model.policy import CpuOption
from corewarden.model.state import CpuState


def cpu_hints(layout: Layout, free: CpuSet, reusable: CpuSet, count: int, *, by_socket: bool) -> Hints:
    """The CPU manager's hints. A mask is feasible if it holds every reusable CPU, and enough in all."""
    nodes = dict(zip(layout.node_ids, layout.nodes, strict=True))
    usable = free | reusable
    enough = covers({node: (len(cpus & usable),) for node, cpus in nodes.items()}, (count,))
    tied = nodes_of(layout, reusable)
    width = _idle_width(layout, count)
    nodes_in_socket = len(layout.nodes) // len(layout.sockets)

    def spans_fewest_sockets(mask: Mask) -> bool:
        cpus = cpus_of(layout, mask)
        return sum(not socket.isdisjoint(cpus) for socket in layout.sockets) == -(-width // nodes_in_socket)

    return Hints(
        (CPU,),
        nodes=nodes_of(layout, layout.online),
        suffices=lambda mask: not tied & ~mask and enough(mask),
        width=width,
        also_preferred=spans_fewest_sockets if by_socket and nodes_in_socket else None,
    )


@lru_cache(maxsize=256)
def _idle_width(layout: Layout, count: int) -> int:
    sizes = {node: (len(cpus),) for node, cpus in zip(layout.node_ids, layout.nodes, strict=True)}
    return least_width(sizes, (count,))


def nodes_of(layout: Layout, cpus: CpuSet) -> Mask:
    pairs = zip(layout.node_ids, layout.nodes, strict=True)
    return sum(1 << node for node, own in pairs if not own.isdisjoint(cpus))


def cpus_of(layout: Layout, mask: Mask) -> CpuSet:
    return union(own for node, own in zip(layout.node_ids, layout.nodes, strict=True) if mask >> node & 1)


@lru_cache(maxsize=1024)
def cached_take(
    layout: Layout, free: CpuSet, count: int, options: frozenset[CpuOption], behaviour: Behaviour, width: int
) -> CpuSet | Detail | Missing:
    """kubelet's `takeByTopology`. A failure is a value too, so that it can be cached and compared."""
    try:
        if CpuOption.DISTRIBUTE_ACROSS_NUMA in options:
            cpus = take_distributed(layout, free, count, options, behaviour, width)
        else:
            cpus = take_packed(layout, free, count, options, behaviour)
    except RefusalError as error:
        return error.detail
    except UndecidedError as error:
        return error.missing
    return Detail.CPU_SHORTAGE if cpus is None else cpus


def take_by_topology(world: World, layout: Layout, free: CpuSet, count: int, hint_width: int = 0) -> CpuSet:
    if not count:
        return EMPTY

    def take(options: frozenset[CpuOption], behaviour: Behaviour) -> CpuSet | Detail | Missing:
        return cached_take(layout, free, count, options, behaviour, hint_width)

    world.cpu_options.decide(lambda options: tuple(take(options, each) for each in world.version.values))
    result = world.version.decide(lambda behaviour: take(world.cpu_options.values[0], behaviour))
    if isinstance(result, Detail):
        raise RefusalError(result, CPU)
    if isinstance(result, Missing):
        raise UndecidedError(result)
    return result


class CpuManager:
    def __init__(self, world: World, layout: Layout, state: CpuState, reserved: CpuSet) -> None:
        self._world, self._layout, self._reserved = world, layout, reserved
        self._before = state
        self._default = state.default & layout.online
        self._entries, self._pod_entries = dict(state.entries), dict(state.pod_entries)
        self._uid, self._reusable = "", EMPTY

    def state(self) -> CpuState:
        return replace(
            self._before, default=self._default, entries=self._entries, pod_entries=self._pod_entries
        )

    def begin(self, pod: Pod) -> None:
        self._uid, self._reusable = pod.uid, EMPTY

    @property
    def held(self) -> Mapping[str, CpuSet]:
        """The present pod's CPUs, by container."""
        return self._entries.get(self._uid, {})

    @property
    def holds_pod_set(self) -> bool:
        return self._uid in self._pod_entries

    @property
    def _free(self) -> CpuSet:
        return self._default - self._reserved

    def hints(self, container: str, count: int) -> Hints:
        if (held := self.held.get(container)) is None:
            return self._hints(self._free, self._reusable, count)
        if len(held) != count:
            return Hints((CPU,))
        return self._hints(held, EMPTY, count)

    def pod_hints(self, counts: Mapping[str, int], total: int) -> Hints:
        held = {name: cpus for name, cpus in self.held.items() if name in counts}
        if any(len(cpus) != counts[name] for name, cpus in held.items()):
            return Hints((CPU,))
        assigned = union(held.values())
        if len(assigned) == total:
            return self._hints(assigned, EMPTY, total)
        return self._hints(self._free, assigned, total)

    def _hints(self, free: CpuSet, reusable: CpuSet, count: int) -> Hints:
        by_socket = self._sockets_differ and self._world.option(CpuOption.ALIGN_BY_SOCKET)
        return cpu_hints(self._layout, free, reusable, count, by_socket=by_socket)

    @property
    def _sockets_differ(self) -> bool:
        """True if there are more NUMA nodes than sockets, without which `align-by-socket` changes nothing."""
        return len(self._layout.nodes) > len(self._layout.sockets)

    def allocate(self, container: ContainerSpec, count: int, hint: Mask | None) -> None:
        cpus = self.held.get(container.name)
        if cpus is None or not self._world.has(Change.KEEPS_ASSIGNED_CPUS):
            self._require_whole_cores(count)
        if cpus is None:
            cpus = self._allocate(count, hint)
            self._entries[self._uid] = {**self.held, container.name: cpus}
        if container.role is Role.INIT:
            self._reusable |= cpus
        else:
            self._reusable -= cpus

    def allocate_pod(self, pod: Pod, counts: Mapping[str, int], total: int, hint: Mask | None) -> None:
        """Gives the pod one set. Its exclusive containers divide that, and the others share the rest."""
        if starves_shared_containers(pod, total, {name: count for name, count in counts.items() if count}):
            raise RefusalError(Detail.EMPTY_POD_POOL, CPU, reason=EMPTY_POD_SHARED_POOL_ERROR)
        self._require_whole_cores(total)
        self._pod_entries[self._uid] = pool = self._allocate(total, hint)
        own: dict[str, CpuSet] = {}
        for container in pod.containers:
            if count := counts[container.name]:
                own[container.name] = take_by_topology(self._world, self._layout, pool, count)
                if container.role is not Role.INIT:
                    pool -= own[container.name]
            elif container.role is Role.INIT:
                own[container.name] = pool
        self._entries[self._uid] = {c.name: own.get(c.name, pool) for c in pod.containers}

    def _require_whole_cores(self, count: int) -> None:
        if is_partial(count, self._layout.threads_per_core):
            detail = Detail.PARTIAL_CORES
        # Reusable CPUs do not count here, and the free thread of a half-used core does.
        elif count > len(self._default - _reserved_cores(self._layout, self._reserved)):
            detail = Detail.NO_FREE_CORES
        else:
            return
        if self._world.option(CpuOption.FULL_PCPUS_ONLY):
            raise RefusalError(detail, CPU, reason=SMT_ALIGNMENT_ERROR)

    def _allocate(self, count: int, hint: Mask | None) -> CpuSet:
        """Takes as many CPUs as possible from the hint's NUMA nodes, and the rest from anywhere."""
        world, layout = self._world, self._layout
        usable = self._free | self._reusable
        cpus = EMPTY
        if hint is not None:
            aligned = cpus_of(layout, hint)
            if self._sockets_differ and world.option(CpuOption.ALIGN_BY_SOCKET):
                aligned = around(layout.sockets, aligned)
            aligned &= usable
            cpus = take_by_topology(world, layout, aligned, min(count, len(aligned)), hint.bit_count())
        cpus |= take_by_topology(world, layout, usable - cpus, count - len(cpus))
        self._default -= cpus
        return cpus


@lru_cache(maxsize=16)
def _reserved_cores(layout: Layout, reserved: CpuSet) -> CpuSet:
    return around(layout.cores, reserved)
