"""The device manager, for the resources of device plugins."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import islice

from corewarden.admission.hints import Hints, Mask, bits, first_mask, least_width
from corewarden.admission.verdict import Detail, Missing, RefusalError, UndecidedError
from corewarden.admission.versions import Change
from corewarden.admission.worlds import World
from corewarden.model.cpuset import EMPTY
from corewarden.model.pods import ContainerSpec, Pod, Role, Status
from corewarden.model.state import DevicePool, DeviceState

Ids = frozenset[str]
# It counts the devices on each set of NUMA nodes. Devices on the same nodes are alike to kubelet.
Kinds = Mapping[Mask, int]

_NONE: Ids = frozenset()
_MAX_SPLITS = 256


def _touches(kinds: Kinds, count: int) -> Callable[[Mask], bool]:
    """A test of whether a mask touches at least `count` devices."""
    pairs = list(kinds.items())
    return lambda mask: sum([number for nodes, number in pairs if nodes & mask]) >= count


def _reach(kinds: Iterable[Mask]) -> Mask:
    reach = 0
    for nodes in kinds:
        reach |= nodes
    return reach


def _least_width(kinds: Kinds, count: int) -> int:
    """The fewest NUMA nodes that touch `count` devices."""
    if all(nodes.bit_count() <= 1 for nodes in kinds):
        return least_width({n.bit_length() - 1: (number,) for n, number in kinds.items() if n}, (count,))
    # Of several NUMA nodes that touch the same devices, one is enough to try.
    distinct = {tuple(bool(nodes & node) for nodes in kinds): node for node in bits(_reach(kinds))}
    return first_mask(sum(distinct.values()), _touches(kinds, count)).bit_count()


def _splits(sizes: list[int], count: int) -> Iterator[tuple[int, ...]]:
    """Every way to take `count` things from piles of these sizes."""
    if not sizes:
        yield ()
        return
    for taken in range(min(count, sizes[0]), max(count - sum(sizes[1:]), 0) - 1, -1):
        for rest in _splits(sizes[1:], count - taken):
            yield (taken, *rest)


class DeviceManager:
    def __init__(self, world: World, state: DeviceState, machine: Mask, *, restarting: bool) -> None:
        self._world, self._before, self._machine, self._restarting = world, state, machine, restarting
        self._entries = dict(state.entries)
        self._used: dict[str, set[str]] = {}
        for held in state.entries.values():
            for by_resource in held.values():
                for resource, ids in by_resource.items():
                    self._used.setdefault(resource, set()).update(ids)
        self._uid = ""
        self._reusable: dict[str, Ids] = {}
        self._random: set[str] = set()  # kubelet has picked some devices of these resources at random.

    def state(self) -> DeviceState:
        return replace(self._before, entries=self._entries)

    def begin(self, pod: Pod) -> None:
        self._uid, self._reusable = pod.uid, {}

    def manages(self, resource: str) -> bool:
        return resource in self._before.pools or resource in self._used

    @property
    def _held(self) -> Mapping[str, Mapping[str, Ids]]:
        return self._entries.get(self._uid, {})

    def certain_ids(self, container: str) -> dict[str, Ids | None]:
        held = self._held.get(container, {})
        return {resource: None if resource in self._random else ids for resource, ids in held.items()}

    def _pool(self, resource: str) -> DevicePool:
        """The resource's devices. A kubelet that has just started knows none until the plugin registers."""
        if self._restarting and not self._world.plugins_are_back.value():
            return DevicePool()
        return self._before.pools.get(resource) or DevicePool()

    def _free(self, resource: str) -> Ids:
        return frozenset(self._pool(resource).healthy.keys() - self._used.get(resource, _NONE))

    def _by_kind(self, resource: str, ids: Iterable[str]) -> dict[Mask, list[str]]:
        pool = self._pool(resource)
        kinds: dict[Mask, list[str]] = {}
        for each in sorted(ids):
            nodes = pool.healthy.get(each) or pool.unhealthy.get(each, EMPTY)
            kinds.setdefault(nodes.bits, []).append(each)
        return kinds

    def _kinds(self, resource: str, ids: Iterable[str]) -> Kinds:
        return {nodes: len(alike) for nodes, alike in self._by_kind(resource, ids).items()}

    def hints(self, containers: Iterable[str], resource: str, count: int) -> Hints | None:
        """The hints for one container, or for all of a pod's. None means no preference."""
        pool = self._pool(resource)
        known = Counter(nodes.bits for nodes in (*pool.healthy.values(), *pool.unhealthy.values()))
        if not _reach(known):
            # If no device at all is known, nothing shows whether the plugin's devices have NUMA nodes.
            if pool.unlisted and not known and self._world.maybe(Missing.UNHEALTHY_DEVICES):
                return Hints((resource,)) if count else None
            return None
        held = _NONE.union(*(self._held.get(name, {}).get(resource, _NONE) for name in containers))
        if held and len(held) != count:
            return Hints((resource,))
        reusable = _NONE if held else self._reusable.get(resource, _NONE)
        tied = [nodes for nodes in self._kinds(resource, reusable) if nodes]
        enough = _touches(self._kinds(resource, held or self._free(resource) | reusable), count)
        if not enough(self._machine):
            return Hints((resource,))
        nodes = self._machine
        with_devices = _reach(known) & nodes
        if with_devices not in (0, nodes) and self._world.has(Change.HINTS_ONLY_DEVICE_NODES):
            nodes = with_devices
        # Unhealthy devices count towards the preferred width, and any NUMA node could have the unlisted ones.
        widths = range(_least_width(known, count), _least_width(known, count - pool.unlisted) - 1, -1)
        return Hints(
            (resource,),
            nodes=nodes,
            suffices=lambda mask: enough(mask) and all(mask & own for own in tied),
            width=self._world.choose(Missing.UNHEALTHY_DEVICES, widths),
            useless=nodes & ~with_devices if count else 0,
        )

    def allocate(
        self, container: ContainerSpec, resource: str, count: int, hint: Mask | None, *, follow: bool
    ) -> None:
        """Gives the container its devices.

        `follow` is true if a later step depends on which NUMA nodes a random choice falls on.
        """
        held = self._held.get(container.name, {})
        ids = held.get(resource, _NONE)
        if ids and len(ids) != count:
            raise RefusalError(Detail.CHANGED_REQUEST, resource)
        if not (self._restarting and container.status is Status.RUNNING):
            healthy = self._pool(resource).healthy
            if not healthy or not ids <= healthy.keys():
                raise RefusalError(Detail.NO_HEALTHY_DEVICES, resource)
            if count and not ids:
                ids = self._choose(resource, count, hint, follow=follow)
                self._used.setdefault(resource, set()).update(ids)
                self._entries[self._uid] = {**self._held, container.name: {**held, resource: ids}}
        reusable = self._reusable.get(resource, _NONE)
        self._reusable[resource] = reusable | ids if container.role is Role.INIT else reusable - ids

    def _choose(self, resource: str, count: int, hint: Mask | None, *, follow: bool) -> Ids:
        """Chooses the init containers' devices first, then those on the hint's NUMA nodes, then any."""
        reusable, free = self._reusable.get(resource, _NONE), self._free(resource)
        if len(reusable) + len(free) < count:
            raise RefusalError(Detail.DEVICE_SHORTAGE, resource)
        healthy = self._pool(resource).healthy
        aligned = frozenset(each for each in free if healthy[each].bits & (hint or 0))
        chosen = _NONE
        # A plugin that states a preference can put a device without a NUMA node before an unaligned one.
        for group in reusable, aligned, free - aligned:
            needed = count - len(chosen)
            if len(group) <= needed:
                chosen |= group
            elif needed:
                chosen |= self._any_of(resource, group, needed, follow=follow)
        return chosen

    def _any_of(self, resource: str, group: Ids, count: int, *, follow: bool) -> Ids:
        self._random.add(resource)
        piles = list(self._by_kind(resource, group).values())
        splits = list(islice(_splits([len(pile) for pile in piles], count), _MAX_SPLITS if follow else 1))
        if len(splits) == _MAX_SPLITS:
            raise UndecidedError(Missing.DEVICE_CHOICE)
        split = self._world.choose(Missing.DEVICE_CHOICE, splits)
        return frozenset(each for pile, taken in zip(piles, split, strict=True) for each in pile[:taken])
