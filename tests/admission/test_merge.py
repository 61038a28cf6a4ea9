"""The model's hints and merge against plain ones, which list every mask and try every combination."""

from collections.abc import Callable, Iterator
from functools import reduce
from itertools import product
from operator import and_
from random import Random

import pytest

from corewarden.admission.cpumanager import cpu_hints
from corewarden.admission.devicemanager import DeviceManager
from corewarden.admission.hints import Hints
from corewarden.admission.memorymanager import MemoryManager
from corewarden.admission.merge import Hint, merge
from corewarden.admission.packing import layout_of
from corewarden.admission.worlds import Path, World
from corewarden.model.cpuset import EMPTY, CpuSet, union
from corewarden.model.policy import KubeletPolicy, TopologyPolicy
from corewarden.model.state import DevicePool, DeviceState, MemoryBlock, MemoryState
from corewarden.model.topology import Topology
from tests.admission.nodes import GPU, container, pod

Listed = list[tuple[int, bool]]  # each feasible mask, and whether it is preferred
Provided = tuple[Hints | None, list[Listed]]  # the model's hints, and kubelet's list for each resource
HUGE = "hugepages-2Mi"
POLICIES = TopologyPolicy.BEST_EFFORT, TopologyPolicy.RESTRICTED, TopologyPolicy.SINGLE_NUMA_NODE


def subsets(nodes: CpuSet) -> list[CpuSet]:
    return [CpuSet.from_bits(mask) for mask in range(1, nodes.bits + 1) if not mask & ~nodes.bits]


def listing(nodes: CpuSet, could: Callable[[CpuSet], bool], can: Callable[[CpuSet], bool]) -> Listed:
    """`could` tests a mask on the empty machine, and `can` on the machine as it is."""
    least = min((len(mask) for mask in subsets(nodes) if could(mask)), default=len(nodes))
    return [(mask.bits, len(mask) == least) for mask in subsets(nodes) if can(mask)]


def some_of(rng: Random, items: CpuSet, share: float) -> CpuSet:
    return CpuSet(each for each in items if rng.random() < share)


def world(minor: int) -> World:
    return World(KubeletPolicy(version=(1, minor)), Path([]))


def random_machine(rng: Random, most: int) -> Topology:
    """NUMA ids can be sparse, nodes differ in size, and the last may have no CPU."""
    ids = sorted(rng.sample(range(most + 1), rng.randint(1, most)))
    sizes = [rng.choice([2, 4, 4]) for _ in ids]
    if len(ids) > 1 and rng.random() < 0.3:
        sizes[-1] = 0
    nodes = {node: CpuSet(range(4 * node, 4 * node + size)) for node, size in zip(ids, sizes, strict=True)}
    own = [cpus for cpus in nodes.values() if cpus]
    sockets = tuple(union(own[start : start + 2]) for start in range(0, len(own), 2))
    distances = {one: {other: 10 if one == other else rng.choice([12, 20]) for other in ids} for one in ids}
    cores = tuple(CpuSet([cpu]) for cpu in union(own))
    return Topology(union(own), cores, sockets, sockets, nodes, distances=distances)


def random_cpus(rng: Random, machine: Topology) -> Provided:
    free = some_of(rng, machine.online, rng.choice([0.5, 0.9]))
    reusable = some_of(rng, machine.online - free, rng.choice([0, 0, 0.3]))
    count, by_socket = rng.randint(1, 7), rng.random() < 0.3
    nodes = machine.nodes_of(machine.online)

    def could(mask: CpuSet) -> bool:
        return len(machine.cpus_of(mask)) >= count

    def can(mask: CpuSet) -> bool:
        return reusable <= machine.cpus_of(mask) and len(machine.cpus_of(mask) & (free | reusable)) >= count

    listed = listing(nodes, could, can)
    if by_socket:
        least = min((len(mask) for mask in subsets(nodes) if could(mask)), default=len(nodes))
        fewest = -(-least // (len(nodes) // len(machine.sockets)))
        for index, (mask, _) in enumerate(listed):
            cpus = machine.cpus_of(CpuSet.from_bits(mask))
            if sum(not socket.isdisjoint(cpus) for socket in machine.sockets) == fewest:
                listed[index] = mask, True
    return cpu_hints(layout_of(machine), free, reusable, count, by_socket=by_socket), [listed]


def random_memory(rng: Random, machine: Topology) -> Provided:
    nodes = CpuSet(machine.numa_nodes)
    sizes = {"memory": rng.randint(1, 9), **({HUGE: rng.randint(0, 3)} if rng.random() < 0.4 else {})}
    whole = {node: {"memory": rng.choice([0, 4, 6, 8]), HUGE: rng.choice([0, 2])} for node in nodes}
    blocks = tuple(MemoryBlock("memory", 0, rng.choice(subsets(nodes))) for _ in range(rng.choice([0, 1, 2])))
    cells = {node: block.nodes for block in blocks for node in block.nodes}
    free = {
        node: {name: rng.randint(0, size) if node in cells else size for name, size in own.items()}
        for node, own in whole.items()
    }

    def has(tables: dict[int, dict[str, int]], mask: CpuSet) -> bool:
        return all(sum(tables[node][name] for node in mask) >= size for name, size in sizes.items())

    def can(mask: CpuSet) -> bool:
        return has(free, mask) and all(cells.get(node, mask) == mask for node in mask)

    listed = listing(nodes, lambda mask: has(whole, mask), can)
    state = MemoryState("Static", {"other": {"app": blocks}}, allocatable=whole, free=free, groups=cells)
    return MemoryManager(world(34), state).hints(["app"], sizes), [listed] * len(sizes) if listed else []


def random_devices(rng: Random, machine: Topology) -> Provided:
    nodes, minor = CpuSet(machine.numa_nodes), rng.choice([34, 37])
    places = [EMPTY, rng.choice(subsets(nodes)), *(CpuSet([node]) for node in nodes for _ in range(2))]
    devices = {f"d{index}": rng.choice(places) for index in range(rng.randint(1, 7))}
    state_of = {name: rng.choice(["free"] * 5 + ["used", "unhealthy", "reusable"]) for name in devices}

    def having(*states: str) -> dict[str, CpuSet]:
        return {name: own for name, own in devices.items() if state_of[name] in states}

    pool = DevicePool(having("free", "used", "reusable"), having("unhealthy"))
    asking = pod(container("init", 1), container("app", 1))
    entries = {
        "other": {"app": {GPU: frozenset(having("used"))}},
        asking.uid: {"init": {GPU: frozenset(having("reusable"))}},
    }
    manager = DeviceManager(world(minor), DeviceState({GPU: pool}, entries), nodes.bits, restarting=False)
    manager.begin(asking)
    if having("reusable"):
        manager.allocate(asking.containers[0], GPU, len(having("reusable")), None, follow=False)
    count = rng.choice([0, 1, 1, 2, 2, 3])

    def touches(mask: CpuSet, among: dict[str, CpuSet]) -> bool:
        return sum(not own.isdisjoint(mask) for own in among.values()) >= count

    def can(mask: CpuSet) -> bool:
        tied = all(not own.isdisjoint(mask) for own in having("reusable").values() if own)
        return tied and touches(mask, having("free", "reusable"))

    listed = listing(union(devices.values()) if minor == 37 else nodes, lambda m: touches(m, devices), can)
    return manager.hints(["app"], GPU, count), [listed] if any(devices.values()) else []


def merge_every_combination(
    lists: list[Listed], machine: int, policy: TopologyPolicy, cost: Callable[[int], int]
) -> Hint | None:
    single = policy is TopologyPolicy.SINGLE_NUMA_NODE
    if single:
        lists = [[(mask, True) for mask, best in own if best and mask.bit_count() == 1] for own in lists]
        if not all(lists):
            return None
    results = set()
    for choice in product(*(own for own in lists if own)):
        chosen = {mask for mask, _ in choice}
        preferred = all(lists) and len(chosen) <= 1 and all(best for _, best in choice)
        results.add((reduce(and_, chosen, machine), preferred))
    target = max((min(mask.bit_count() for mask, _ in own) for own in lists if own), default=0)

    def rank(result: tuple[int, bool]) -> tuple[int, ...]:
        mask, preferred = result
        width = mask.bit_count()
        fit = (0, width) if preferred else (1, -width) if width <= target else (2, width)
        return (*fit, 0 if single else cost(mask), mask)

    mask, preferred = min((each for each in results if each[0]), key=rank, default=(machine, False))
    if not preferred and policy is not TopologyPolicy.BEST_EFFORT:
        return None
    return Hint(None if single and mask == machine else mask, preferred)


@pytest.mark.parametrize(("most_nodes", "most_providers", "rounds"), [(4, 4, 400), (6, 2, 100)])
def test_the_merge_is_that_of_every_combination(most_nodes: int, most_providers: int, rounds: int) -> None:
    seen = set()
    for seed in range(rounds):
        rng = Random(seed)
        machine = random_machine(rng, most_nodes)
        makers = [random_cpus, random_memory, random_devices, random_devices]
        provided = [make(rng, machine) for make in rng.sample(makers, rng.randint(1, most_providers))]
        closest = rng.random() < 0.5

        def cost(mask: int, machine: Topology = machine, closest: bool = closest) -> int:
            nodes = list(CpuSet.from_bits(mask)) if closest else []
            return sum(machine.distance(one, other) for one in nodes for other in nodes)

        def pick(masks: Iterator[int]) -> int | None:
            return min(masks, key=cost, default=None)

        everywhere = CpuSet(machine.numa_nodes).bits
        for policy in POLICIES:
            lists = [listed for _, own in provided for listed in own]
            expected = merge_every_combination(lists, everywhere, policy, cost)
            found = merge([hints for hints, _ in provided if hints], everywhere, policy, pick)
            assert found == expected, (seed, policy, lists)
            seen.add(expected and (expected.preferred, (expected.mask or 0).bit_count()))
    assert seen >= {None, (True, 1), (True, 2), (False, 1), (False, 2), (False, 3)}
