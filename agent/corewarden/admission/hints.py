"""A hint provider's answer, as a test on sets of NUMA nodes.

kubelet lists every set that could serve a request. The model only tests the sets that it needs. As in
kubelet, a set is a bit mask, and of two equally narrow masks the smaller number wins.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate

from corewarden.admission.verdict import Missing, UndecidedError

Mask = int
Amounts = tuple[int, ...]  # There is one amount for each resource.

_MAX_MASKS = 13_000  # This is enough for any width on 16 NUMA nodes.


@dataclass(frozen=True, slots=True)
class Hints:
    """The masks that can serve a request. With none, it is kubelet's empty list."""

    resources: tuple[str, ...]  # Memory and huge pages share one list, which counts once for each of them.
    nodes: Mask = 0
    # It tests whether a mask within `nodes` is feasible. If one is, so is every wider one.
    suffices: Callable[[Mask], bool] = lambda _: False
    groups: tuple[Mask, ...] = ()  # These masks are feasible too.
    width: int = 0  # A feasible mask is preferred if it has this many nodes.
    also_preferred: Callable[[Mask], bool] | None = None  # A mask that passes is preferred at any width.
    useless: Mask = 0  # These nodes are in no preferred mask, and in no narrowest one.

    @property
    def empty(self) -> bool:
        return not self.groups and not self.feasible(self.nodes)

    @property
    def reach(self) -> Mask:
        """The mask within which every feasible mask lies."""
        reach = self.nodes
        for group in self.groups:
            reach |= group
        return reach

    def feasible(self, mask: Mask) -> bool:
        return mask in self.groups or (mask != 0 and not mask & ~self.nodes and self.suffices(mask))

    def preferred(self, mask: Mask) -> bool:
        if mask.bit_count() != self.width and not (self.also_preferred and self.also_preferred(mask)):
            return False
        return self.feasible(mask)

    def narrowest(self, including: Mask = 0) -> Mask | None:
        """The feasible mask with the fewest nodes, of those that include the given ones."""
        found = [group for group in self.groups if not including & ~group]
        if not including & ~self.nodes and self.feasible(self.nodes):
            found.append(first_mask(self.nodes & ~self.useless, self.suffices, including, self.width))
        return min(found, key=lambda mask: (mask.bit_count(), mask), default=None)


def bits(mask: Mask) -> list[Mask]:
    """A mask for each of its nodes, ascending."""
    found = []
    while mask:
        found.append(mask & -mask)
        mask &= mask - 1
    return found


def masks(nodes: Mask, width: int) -> Iterator[Mask]:
    """Every mask of `width` of these nodes, ascending. Raises UndecidedError once there are too many."""
    for tried, mask in enumerate(_masks(bits(nodes), width)):
        if tried == _MAX_MASKS:
            raise UndecidedError(Missing.TOO_MANY_NODES)
        yield mask


def _masks(nodes: Sequence[Mask], width: int) -> Iterator[Mask]:
    if width == 0:
        yield 0
    elif width == 1:
        yield from nodes
    else:
        for highest in range(width - 1, len(nodes)):
            for rest in _masks(nodes[:highest], width - 1):
                yield nodes[highest] | rest


def first_mask(nodes: Mask, suffices: Callable[[Mask], bool], including: Mask = 0, at_least: int = 1) -> Mask:
    """The narrowest mask that suffices and has `at_least` nodes, or all the nodes if no fewer do."""
    others = nodes & ~including
    for added in range(max(at_least - including.bit_count(), 0), others.bit_count()):
        for mask in masks(others, added):
            if suffices(mask | including):
                return mask | including
    return nodes | including


def covers(supply: Mapping[int, Amounts], demand: Amounts) -> Callable[[Mask], bool]:
    """A test of whether a mask's NUMA nodes together have enough of each resource."""
    columns = [
        (wanted, [(1 << node, amounts[index]) for node, amounts in supply.items() if amounts[index]])
        for index, wanted in enumerate(demand)
    ]

    def test(mask: Mask) -> bool:
        for wanted, column in columns:
            if sum([amount for node, amount in column if node & mask]) < wanted:
                return False
        return True

    return test


def least_width(supply: Mapping[int, Amounts], demand: Amounts) -> int:
    """kubelet's `minAffinitySize`: the fewest NUMA nodes that have it all, or else the number of nodes."""
    enough = covers(supply, demand)
    least, picks = 1, []
    for index, wanted in enumerate(demand):
        richest = sorted(supply, key=lambda node: -supply[node][index])
        totals = accumulate(supply[node][index] for node in richest)
        needed = next((count for count, total in enumerate(totals, start=1) if total >= wanted), None)
        if needed is None:
            return len(supply)
        least = max(least, needed)
        picks.append(richest)
    # The nodes that are richest in one resource usually have enough of the others too.
    if any(enough(sum(1 << node for node in richest[:least])) for richest in picks):
        return least
    useful = sum(1 << node for node, amounts in supply.items() if any(amounts))
    return first_mask(useful, enough, at_least=least).bit_count()
