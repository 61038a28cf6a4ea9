"""The memory manager's `Static` policy, for memory and huge pages."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import replace

from corewarden.admission.demand import MEMORY
from corewarden.admission.hints import Hints, Mask, covers, least_width
from corewarden.admission.merge import Hint
from corewarden.admission.verdict import Detail, RefusalError
from corewarden.admission.versions import Change
from corewarden.admission.worlds import World
from corewarden.model.cpuset import EMPTY, CpuSet, union
from corewarden.model.pods import ContainerSpec, Pod, Role
from corewarden.model.state import WHOLE_POD, MemoryBlock, MemoryState

Sizes = Mapping[str, int]  # It maps resources to bytes.
Tables = Mapping[int, Sizes]  # The keys are NUMA nodes.
Blocks = tuple[MemoryBlock, ...]


def idle_width(allocatable: Tables, sizes: Sizes) -> int:
    """How many NUMA nodes a preferred hint has: the fewest that could serve this on an empty machine."""
    return least_width(_supply(allocatable, sizes), tuple(sizes.values()))


def _supply(tables: Tables, sizes: Sizes) -> dict[int, tuple[int, ...]]:
    return {node: tuple(own.get(resource, 0) for resource in sizes) for node, own in tables.items()}


def _blocks(entries: Iterable[Mapping[str, Blocks]]) -> list[MemoryBlock]:
    return [block for held in entries for blocks in held.values() for block in blocks]


def groups_in_use(state: MemoryState) -> dict[int, CpuSet]:
    """For each NUMA node that has a block, the only set of nodes with which it can serve more."""
    found = {node: block.nodes for block in _blocks(state.entries.values()) for node in block.nodes}
    return {node: state.groups.get(node) or nodes for node, nodes in found.items()}


def released(state: MemoryState, uids: Iterable[str]) -> MemoryState:
    """The state without these pods. Each block returns its bytes to its lowest NUMA nodes first."""
    gone = {uid: state.entries[uid] for uid in uids if uid in state.entries}
    if not gone:
        return state
    free = {node: dict(sizes) for node, sizes in state.free.items()}
    for block in _blocks(gone.values()):
        size = block.size
        for node in block.nodes:
            if block.resource in free.get(node, {}):
                assigned = state.allocatable[node][block.resource] - free[node][block.resource]
                returned = max(min(size, assigned), 0)
                free[node][block.resource] += returned
                size -= returned
    kept = {uid: held for uid, held in state.entries.items() if uid not in gone}
    used = union(block.nodes for block in _blocks(kept.values()))
    groups = {node: group if node in used else CpuSet([node]) for node, group in state.groups.items()}
    return replace(state, entries=kept, free=free, groups=groups)


class MemoryManager:
    def __init__(self, world: World, state: MemoryState) -> None:
        self._world, self._before = world, state
        self._free = {node: dict(sizes) for node, sizes in state.free.items()}
        self._groups = {node: group.bits for node, group in groups_in_use(state).items()}
        self._entries = dict(state.entries)
        self._uid = ""
        self._reusable: Counter[tuple[Mask, str]] = Counter()

    def state(self) -> MemoryState:
        groups = {node: CpuSet.from_bits(self._groups.get(node, 1 << node)) for node in self._free}
        return replace(self._before, entries=self._entries, free=self._free, groups=groups)

    def begin(self, pod: Pod) -> None:
        self._uid, self._reusable = pod.uid, Counter()

    @property
    def _held(self) -> Mapping[str, Blocks]:
        return self._entries.get(self._uid, {})

    @property
    def holds_pod_set(self) -> bool:
        return WHOLE_POD in self._held

    def nodes_of(self, container: str) -> CpuSet:
        blocks = self._held.get(container) or self._held.get(WHOLE_POD)
        return blocks[0].nodes if blocks else EMPTY

    def hints(self, containers: Iterable[str], sizes: Sizes) -> Hints | None:
        """The hints for one container, or for all of a pod's. None means no preference."""
        blocks = next((self._held[name] for name in containers if name in self._held), None)
        if blocks is None:
            hints = self._hints(sizes)
            # With no feasible mask kubelet returns no lists at all, which the merge reads as no preference.
            return None if hints.empty else hints
        if {block.resource: block.size for block in blocks} != sizes:
            return None
        nodes = blocks[0].nodes
        return Hints(tuple(sizes), groups=(nodes.bits,), width=len(nodes))

    def _hints(self, sizes: Sizes) -> Hints:
        """The feasible masks. Unused NUMA nodes combine freely, but one in use serves only its group."""
        allocatable = _supply(self._before.allocatable, sizes)
        free = _supply(self._free, sizes)
        demand = tuple(sizes.values())
        could_hold = covers(allocatable, demand)

        def group_serves(group: Mask) -> bool:
            beyond_reusable = tuple(size - self._reusable[group, name] for name, size in sizes.items())
            return (
                not self._mixes_groups(group) and could_hold(group) and covers(free, beyond_reusable)(group)
            )

        return Hints(
            tuple(sizes),
            nodes=sum(1 << node for node in self._free if node not in self._groups),
            suffices=covers(free, demand),
            groups=tuple(filter(group_serves, set(self._groups.values()))),
            width=idle_width(self._before.allocatable, sizes),
            useless=sum(1 << node for node, own in allocatable.items() if any(demand) and not any(own)),
        )

    def _mixes_groups(self, mask: Mask) -> bool:
        return any(mask >> node & 1 and group != mask for node, group in self._groups.items())

    def allocate(self, pod: Pod, container: ContainerSpec, sizes: Sizes, hint: Hint) -> None:
        if container.fractional_memory:
            raise RefusalError(Detail.FRACTIONAL_MEMORY, MEMORY)
        blocks = self._held.get(container.name)
        if blocks is None:
            blocks = self._assign(sizes, hint)
            self._entries[self._uid] = {**self._without_reused(pod, blocks), container.name: blocks}
        for block in blocks:
            key = block.nodes.bits, block.resource
            if container.role is Role.INIT:
                self._reusable[key] = max(self._reusable[key], block.size)
            else:
                self._reusable[key] = max(self._reusable[key] - block.size, 0)

    def allocate_pod(self, sizes: Sizes, hint: Hint) -> None:
        self._entries[self._uid] = {WHOLE_POD: self._assign(sizes, hint)}

    def _assign(self, sizes: Sizes, hint: Hint) -> Blocks:
        mask = self._final_mask(sizes, hint)
        nodes = CpuSet.from_bits(mask)
        self._groups.update(dict.fromkeys(nodes, mask))
        for resource, size in sizes.items():
            needed = max(size - self._reusable[mask, resource], 0)
            for node in nodes:
                if taken := min(needed, self._free.get(node, {}).get(resource, 0)):
                    self._free[node][resource] -= taken
                    needed -= taken
        return tuple(MemoryBlock(resource, size, nodes) for resource, size in sizes.items())

    def _final_mask(self, sizes: Sizes, hint: Hint) -> Mask:
        """The hint's NUMA nodes, or the narrowest feasible set that includes them if they have too little."""
        mask = hint.mask
        if mask is None or not covers(_supply(self._free, sizes), tuple(sizes.values()))(mask):
            hints = self._hints(sizes)
            mask = hints.narrowest(including=mask or 0)
            if mask is None or (hint.preferred and not hints.preferred(mask)):
                raise RefusalError(Detail.MEMORY_SHORTAGE, *self._lacking(sizes, hint))
        # kubelet lets a single NUMA node through, even one that belongs to a wider group.
        if mask.bit_count() > 1 and self._mixes_groups(mask) and self._world.has(Change.GUARDS_MEMORY_GROUPS):
            raise RefusalError(Detail.MEMORY_GROUP, *self._lacking(sizes, Hint()))
        return mask

    def _lacking(self, sizes: Sizes, hint: Hint) -> list[str]:
        """The resources that no feasible mask has even by themselves, or else all that are asked for."""
        asked = [resource for resource, size in sizes.items() if size]
        alone = [r for r in asked if self._hints({r: sizes[r]}).empty]
        if not alone and hint.mask is not None:
            alone = [r for r in asked if not covers(_supply(self._free, {r: 0}), (sizes[r],))(hint.mask)]
        return alone or asked

    def _without_reused(self, pod: Pod, blocks: Blocks) -> dict[str, Blocks]:
        """The pod's entries, with the bytes that these new blocks reuse taken off its init containers'."""
        held = dict(self._held)
        left = {(block.nodes, block.resource): block.size for block in blocks}
        for init in pod.inits:
            shrunk = []
            for block in held.get(init.name, ()):
                key = block.nodes, block.resource
                reused = min(block.size, left.get(key, 0))
                left[key] = left.get(key, 0) - reused
                shrunk.append(replace(block, size=block.size - reused))
            if shrunk:
                held[init.name] = tuple(shrunk)
        return held
