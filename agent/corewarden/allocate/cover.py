"""The smallest sets of NUMA nodes that together meet a demand for several resources.

This is a set cover, so the search has a budget. Up to 8 nodes it always finishes within it. Beyond the
budget the answer is greedy: it always meets the demand, and is the smallest when only one resource binds.
"""

from collections.abc import Iterable, Iterator, Mapping
from itertools import accumulate, islice

Amounts = tuple[int, ...]  # There is one amount for each resource.
Cover = tuple[int, ...]  # These are the ids of NUMA nodes or sockets.

_MAX_STEPS = 1000
_MAX_COVERS = 128


def narrowest(supply: Mapping[int, Amounts], demand: Amounts) -> list[Cover]:
    """The smallest covers that the search finds, or none if the whole supply is too little."""
    if not any(demand):
        return [()]
    if any(remaining(demand, supply.values())):
        return []
    search = _Search(supply, demand)
    for width in range(1, len(supply) + 1):
        if found := list(islice(search.covers(0, width, demand), _MAX_COVERS)):
            return found
        if search.steps > _MAX_STEPS:
            break
    return [_greedy(supply, demand)]


def first_fit(supply: Mapping[int, Amounts], demand: Amounts, order: Iterable[int]) -> Cover:
    """Takes ids in this order until the demand is met, and then drops those that later ones made needless."""
    chosen, left = [], demand
    for each in order:
        if not any(left):
            break
        chosen.append(each)
        left = _less(left, supply[each])
    spare = [sum(supply[each][r] for each in chosen) - wanted for r, wanted in enumerate(demand)]
    for each in chosen[::-1]:
        if all(amount <= extra for amount, extra in zip(supply[each], spare, strict=True)):
            chosen.remove(each)
            spare = [extra - amount for amount, extra in zip(supply[each], spare, strict=True)]
    return tuple(chosen)


def remaining(demand: Amounts, supplies: Iterable[Amounts]) -> Amounts:
    for supply in supplies:
        demand = _less(demand, supply)
    return demand


def _less(demand: Amounts, supply: Amounts) -> Amounts:
    return tuple(wanted - has if wanted > has else 0 for wanted, has in zip(demand, supply, strict=True))


def _worth(supply: Amounts, demand: Amounts) -> float:
    return sum(min(has, wanted) / wanted for has, wanted in zip(supply, demand, strict=True) if wanted)


def _greedy(supply: Mapping[int, Amounts], demand: Amounts) -> Cover:
    order: list[int] = []
    unused, left = dict(supply), demand
    while any(left):
        _, best = max((_worth(amounts, left), each) for each, amounts in unused.items())
        order.append(best)
        left = _less(left, unused.pop(best))
    by_one_resource = (
        [each for _, each in sorted((-amounts[r], each) for each, amounts in supply.items())]
        for r in range(len(demand))
    )
    return min((first_fit(supply, demand, ids) for ids in (order, *by_one_resource)), key=len)


class _Search:
    """A depth-first search, which leaves a branch once its richest nodes cannot supply some resource."""

    def __init__(self, supply: Mapping[int, Amounts], demand: Amounts) -> None:
        self.steps = 0
        self._supply = supply
        useful = (each for each in sorted(supply) if _worth(supply[each], demand))
        self._ids = sorted(useful, key=lambda each: -_worth(supply[each], demand))
        # `_most[start][resource][n - 1]` is the most that n of the ids from `start` on can supply.
        self._most = [
            [
                list(accumulate(sorted((supply[each][r] for each in self._ids[start:]), reverse=True)))
                for r in range(len(demand))
            ]
            for start in range(len(self._ids))
        ]

    def covers(self, start: int, width: int, demand: Amounts) -> Iterator[Cover]:
        for index in range(start, len(self._ids) - width + 1):
            self.steps += 1
            if self.steps > _MAX_STEPS:
                return
            if any(most[width - 1] < wanted for most, wanted in zip(self._most[index], demand, strict=True)):
                return
            each = self._ids[index]
            left = _less(demand, self._supply[each])
            if width > 1:
                yield from ((each, *rest) for rest in self.covers(index + 1, width - 1, left))
            elif not any(left):
                yield (each,)
