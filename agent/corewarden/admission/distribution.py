"""kubelet's `takeByTopologyNUMADistributed`: even shares from the fewest NUMA nodes that allow them."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from corewarden.admission.packing import Accumulator, Layout, ranked, take_packed
from corewarden.admission.verdict import Detail, Missing, RefusalError, UndecidedError
from corewarden.admission.versions import Behaviour, Change
from corewarden.model.cpuset import EMPTY, CpuSet, union
from corewarden.model.policy import CpuOption

_MAX_TRIALS = 20_000


def take_distributed(
    layout: Layout,
    free: CpuSet,
    count: int,
    options: frozenset[CpuOption],
    behaviour: Behaviour,
    hint_width: int = 0,
) -> CpuSet | None:
    """`count` of the free CPUs, or None if there are too few."""
    step = layout.threads_per_core if CpuOption.FULL_PCPUS_ONLY in options else 1
    if count % step or not 0 < count <= len(free):
        return take_packed(layout, free, count, behaviour=behaviour)
    search = _Search(Accumulator(layout, free, count, behaviour), step, options, behaviour)
    steps_in_node = _divide_up(_divide_up(len(layout.online), step), len(layout.nodes))
    fewest = _divide_up(count // step, steps_in_node)
    most = min(count // step, len(search.nodes))
    if Change.DISTRIBUTION_FIXED in behaviour and fewest < hint_width <= most:
        fewest = hint_width
    for width in range(fewest, most + 1):
        if best := search.best(width):
            return search.take(*best)
    return take_packed(layout, free, count, behaviour=behaviour)


def _divide_up(amount: int, size: int) -> int:
    return -(-amount // size)


@dataclass(frozen=True, slots=True)
class _Slice:
    """A Go slice. Others can share its array, and change what it holds."""

    array: list[int]
    length: int = 0

    @property
    def items(self) -> list[int]:
        return self.array[: self.length]

    def append(self, item: int, *, copy: bool) -> "_Slice":
        array = self.array
        if self.length == len(array):
            array = array + [0] * max(self.length, 1)
        elif copy:
            array = list(array)
        array[self.length] = item
        return _Slice(array, self.length + 1)


class _Search:
    """The search for the best NUMA nodes, which are named by their place in kubelet's ranking."""

    def __init__(
        self, cpus: Accumulator, step: int, options: frozenset[CpuOption], behaviour: Behaviour
    ) -> None:
        self._cpus, self._step = cpus, step
        self._fixed = Change.DISTRIBUTION_FIXED in behaviour
        self._clips_share = Change.DISTRIBUTES_BY_SOCKET in behaviour
        self._by_socket = self._clips_share and CpuOption.ALIGN_BY_SOCKET in options
        self.nodes = ranked(cpus.down_to(cpus.layout.nodes), cpus.free)
        self._free = [len(node & cpus.free) for node in self.nodes]
        self._trials = 0

    def best(self, width: int) -> tuple[list[int], list[int]] | None:
        """The nodes that leave the machine best balanced, and those of them that give the remainder."""
        best: tuple[_Slice, _Slice] | None = None
        best_balance, best_in_one_socket = math.inf, False
        for combination in self._combinations(range(len(self.nodes)), width, _Slice([])):
            if best_balance == 0 and (best_in_one_socket or not self._by_socket):
                break
            chosen = combination.items
            share = self._share(chosen, clip=self._by_socket)
            if sum(self._in_steps(self._free[node]) for node in chosen) < self._cpus.count:
                continue
            if any(self._free[node] < share for node in chosen):
                continue
            balance, givers = self._best_remainder(chosen, share)
            in_one_socket = self._by_socket and self._in_one_socket(chosen)
            better = balance < best_balance if in_one_socket == best_in_one_socket else in_one_socket
            if better:
                best, best_balance, best_in_one_socket = (combination, givers), balance, in_one_socket
        return (best[0].items, best[1].items) if best else None

    def take(self, chosen: list[int], givers: list[int]) -> CpuSet:
        share = self._share(chosen, clip=self._clips_share)
        for node in chosen:
            self._take_from(node, share)
        left = [len(node & self._cpus.free) for node in self.nodes]
        for node in self._deal(left, givers, self._cpus.count - share * len(chosen)):
            self._take_from(node, self._step)
        if self._cpus.missing:
            raise RefusalError(Detail.UNEVEN_DISTRIBUTION, "cpu")
        return self._cpus.taken

    def _take_from(self, node: int, count: int) -> None:
        cpus = self._cpus
        here = self.nodes[node] & cpus.free
        cpus.take(take_packed(cpus.layout, here, count, behaviour=cpus.behaviour) or EMPTY)

    def _share(self, chosen: list[int], *, clip: bool) -> int:
        share = self._cpus.count // len(chosen)
        if clip:
            share = min(share, *(self._free[node] for node in chosen))
        return self._in_steps(share)

    def _in_steps(self, count: int) -> int:
        return count - count % self._step

    def _in_one_socket(self, chosen: list[int]) -> bool:
        cpus = union(self.nodes[node] for node in chosen)
        return any(cpus <= socket for socket in self._cpus.layout.sockets)

    def _best_remainder(self, chosen: list[int], share: int) -> tuple[float, _Slice]:
        left = [free - share if node in chosen else free for node, free in enumerate(self._free)]
        remainder = self._cpus.count - share * len(chosen)
        if not remainder:
            return _deviation(left), _Slice([])
        able = [node for node in chosen if left[node] >= self._step]
        best_balance, best = math.inf, _Slice([])
        for size in range(len(able), 0, -1):
            for givers in self._combinations(able, size, _Slice([])):
                spare = [left[node] for node in givers.items]
                if sum(map(self._in_steps, spare) if self._fixed else spare) < remainder:
                    continue
                after = list(left)
                self._deal(after, givers.items, remainder)
                if (balance := _deviation(after)) < best_balance:
                    best_balance, best = balance, givers
        return best_balance, best

    def _deal(self, left: list[int], givers: list[int], remainder: int) -> list[int]:
        """The nodes that give a step of CPUs each, in turn. What they give is taken out of `left`."""
        turns: list[int] = []
        while remainder:
            able = [node for node in givers if left[node] >= self._step]
            if not able:
                raise UndecidedError(Missing.KUBELET_HANGS)
            for node in able[: remainder // self._step]:
                left[node] -= self._step
                remainder -= self._step
                turns.append(node)
        return turns

    def _combinations(self, items: Sequence[int], size: int, start: _Slice) -> Iterator[_Slice]:
        """Yields the combinations of `size` items as kubelet does.

        Before 1.38, a later combination of four or more overwrites the end of one that kubelet kept.
        """
        if size == 0:
            self._trials += 1
            if self._trials > _MAX_TRIALS:
                raise UndecidedError(Missing.TOO_MANY_NODES)
            yield start
            return
        for index in range(len(items) - size + 1):
            longer = start.append(items[index], copy=self._fixed)
            yield from self._combinations(items[index + 1 :], size - 1, longer)


def _deviation(counts: list[int]) -> float:
    """The standard deviation, with kubelet's rounding, which decides ties."""
    mean = _to_thousandths(sum(counts) / len(counts))
    return _to_thousandths(math.sqrt(sum((count - mean) ** 2 for count in counts) / len(counts)))


def _to_thousandths(value: float) -> float:
    return math.floor(value * 1000 + 0.5) / 1000
