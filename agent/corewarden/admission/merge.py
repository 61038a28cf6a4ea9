"""The topology manager's choice of one hint from those of all providers.

kubelet tries every combination of one hint from each resource, which is 255 to the fifth power for five
resources on 8 NUMA nodes. The same answer takes far less. A preferred result is one mask that every resource
prefers, so only masks of one width need a test. Other results matter only under `best-effort`, and there the
resources are combined two at a time.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import lru_cache

from corewarden.admission.hints import Hints, Mask, bits, masks
from corewarden.admission.verdict import Missing, UndecidedError
from corewarden.model.policy import TopologyPolicy

# It picks one of several masks of equal width, which come in ascending order.
TieBreak = Callable[[Iterator[Mask]], Mask | None]

_MAX_SHARED_NODES = 12


@dataclass(frozen=True, slots=True)
class Hint:
    mask: Mask | None = None  # None means any NUMA node.
    preferred: bool = False


def lowest(candidates: Iterator[Mask]) -> Mask | None:
    return next(candidates, None)


def merge(
    providers: Sequence[Hints], machine: Mask, policy: TopologyPolicy, pick: TieBreak = lowest
) -> Hint | None:
    """The best hint, or None if the policy refuses it. Resources with no preference are left out."""
    if policy is TopologyPolicy.SINGLE_NUMA_NODE:
        mask = _best_preferred(providers, machine, lowest, widest=1)
        if mask is None:
            return None
        return Hint(None if mask == machine else mask, preferred=True)
    mask = _best_preferred(providers, machine, pick, widest=machine.bit_count())
    if mask is not None:
        return Hint(mask, preferred=True)
    if policy is TopologyPolicy.RESTRICTED:
        return None
    return Hint(_best_other([hints for hints in providers if not hints.empty], machine, pick))


def _best_preferred(providers: Sequence[Hints], machine: Mask, pick: TieBreak, widest: int) -> Mask | None:
    if not providers:
        return machine
    shared = machine
    for hints in providers:
        shared &= hints.reach & ~hints.useless
    for width in range(1, min(widest, shared.bit_count()) + 1):
        if all(hints.also_preferred or hints.width == width for hints in providers):
            found = (m for m in masks(shared, width) if all(hints.preferred(m) for hints in providers))
            if (best := pick(found)) is not None:
                return best
    return None


def _best_other(providers: Sequence[Hints], machine: Mask, pick: TieBreak) -> Mask:
    """The best result that is not preferred.

    It is as wide as the neediest resource if possible, otherwise narrower, and otherwise wider.
    """
    if not providers:
        return machine
    shared = machine
    for hints in providers:
        shared &= hints.reach
    narrowest = [hints.narrowest() or 0 for hints in providers]
    target = max(mask.bit_count() for mask in narrowest)
    results = _Results(providers, shared)
    widest = shared.bit_count()
    for width in [*range(min(target, widest), 0, -1), *range(target + 1, widest + 1)]:
        if (best := pick(filter(results.includes, masks(shared, width)))) is not None:
            return best
    return machine


class _Results:
    """Every intersection of one feasible mask from each resource.

    The shared nodes are numbered from 0, and a family of masks over them is an integer that has bit `m`
    set for each member `m`.
    """

    def __init__(self, providers: Sequence[Hints], shared: Mask) -> None:
        nodes = bits(shared)
        if len(nodes) > _MAX_SHARED_NODES:
            raise UndecidedError(Missing.TOO_MANY_NODES)
        subsets = [0]
        for node in nodes:
            subsets += [subset | node for subset in subsets]
        self._index = {subset: index for index, subset in enumerate(subsets)}
        self._family = 1 << self._index[shared]
        for hints in providers:
            own = self._seen_through(hints, shared)
            for _ in hints.resources:
                self._family = _intersections(self._family, own, len(nodes))

    def includes(self, mask: Mask) -> bool:
        return bool(self._family >> self._index[mask] & 1)

    def _seen_through(self, hints: Hints, shared: Mask) -> int:
        """What remains of the feasible masks within the shared nodes."""
        family = 0
        for group in hints.groups:
            family |= 1 << self._index[group & shared]
        outside = hints.nodes & ~shared
        for subset, index in self._index.items():
            if subset and not subset & ~hints.nodes and hints.suffices(subset | outside):
                family |= 1 << index
        return family


def _intersections(one: int, other: int, nodes: int) -> int:
    """The family of every `a & b`, with `a` from one family and `b` from the other."""
    having = _having(nodes)

    def within(members: int, cut: int, undecided: int) -> int:
        """The intersections for `members`, which agree on all but the lowest `undecided` nodes.

        `cut` is `other` without the nodes that the members lack.
        """
        if not members:
            return 0
        if not undecided:
            return cut
        node = undecided - 1
        half = 1 << node
        without_node = cut & ~having[node] | (cut & having[node]) >> half
        return within(members >> half, cut, node) | within(members & (1 << half) - 1, without_node, node)

    return within(one, other, nodes)


@lru_cache(maxsize=_MAX_SHARED_NODES + 1)
def _having(nodes: int) -> list[int]:
    """For each node, the family of all masks that have it."""
    return [sum(1 << mask for mask in range(1 << nodes) if mask >> node & 1) for node in range(nodes)]
