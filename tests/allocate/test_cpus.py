from itertools import combinations
from random import Random

import pytest

from corewarden.admission.packing import reserved_by_quantity
from corewarden.allocate.cpus import check_options, select_cpus
from corewarden.model.cpuset import EMPTY, CpuSet, union
from corewarden.model.errors import InputError
from corewarden.model.policy import CpuOption, TopologyPolicy
from tests.allocate.machines import (
    OPTION_SETS,
    SAVED,
    machine,
    random_machine,
    random_subset,
    saved_machine,
    without,
)

FULL, NUMA = CpuOption.FULL_PCPUS_ONLY, CpuOption.DISTRIBUTE_ACROSS_NUMA
SPREAD, SOCKET = CpuOption.DISTRIBUTE_ACROSS_CORES, CpuOption.ALIGN_BY_SOCKET
UNCORE = CpuOption.PREFER_UNCORE_CACHE

# Nodes 0-7, 8-15 (socket 0) and 16-23, 24-31 (socket 1); an L3 group is four CPUs, a core two.
BOX = machine(sockets=2, nodes=4, caches=8, cores=16)
HYBRID = without(machine(cores=6), CpuSet.parse("9,11"))  # four cores of two threads, then 8 and 10


def pick(free, count, *options, keep="", nodes="", on=BOX):
    chosen = select_cpus(
        on,
        CpuSet.parse(free),
        count,
        frozenset(options),
        keep=CpuSet.parse(keep),
        prefer_nodes=CpuSet.parse(nodes),
    )
    return None if chosen is None else str(chosen)


@pytest.mark.parametrize(
    ("why", "free", "count", "expected"),
    [
        ("a whole socket", "1-31", 16, "16-31"),
        ("a whole node, in the fuller socket", "0-15,17-31", 8, "24-31"),
        ("a whole L3 group", "1-7", 4, "4-7"),
        ("a whole core before stray threads", "1,3,6-7", 2, "6-7"),
        ("a stray thread before breaking a core", "0-3,5", 1, "5"),
        ("the fullest node", "0-7,10-15", 2, "10-11"),
        ("the fullest socket before the fullest node", "0-7,14-15,16-19,24-27", 2, "16-17"),
        ("a node, a core and a thread", "1-15", 11, "1-3,8-15"),
        ("nothing", "0-3", 0, ""),
        ("too few", "0-3", 5, None),
        ("CPUs that are not online", "30-40", 3, None),
    ],
)
def test_packs_the_largest_pieces_from_the_fullest_place(why, free, count, expected):
    assert pick(free, count) == expected, why


def test_whole_node_comes_before_whole_sockets_where_it_holds_several():
    assert pick("4-15", 8, on=machine(sockets=4, nodes=2)) == "8-15"


def test_preferred_nodes_are_emptied_before_spilling():
    assert pick("0-31", 2, nodes="2") == "16-17"
    assert pick("0-7,17-19", 5, nodes="2") == "0-1,17-19"


def test_growth_takes_siblings_then_the_same_cache_then_the_same_node():
    free = "0-1,8-12,14-15"
    assert [pick(free, n, keep="13") for n in (1, 2, 4, 6)] == ["13", "12-13", "12-15", "8-9,12-15"]


def test_shrinking_keeps_whole_cores_on_one_node():
    assert pick("1-3,8-15", 8) == "8-15"
    assert pick("1-4", 2) == "2-3"


def test_full_pcpus_only_never_splits_a_core():
    assert pick("0-31", 3, FULL) is None
    assert pick("1,3-5", 4, FULL) is None
    assert pick("1,3-7", 4, FULL) == "4-7"
    assert pick("0-4,6-7", 4, FULL, keep="5") == "4-7"


def test_full_pcpus_only_adds_up_cores_of_different_sizes():
    assert pick("0-3,8", 4, FULL, on=HYBRID) == "0-3"
    assert pick("0-3,8", 3, FULL, on=HYBRID) == "0-1,8"
    assert pick("0-3", 3, FULL, on=HYBRID) is None


@pytest.mark.parametrize(
    ("free", "count", "options", "shares"),
    [
        ("0-31", 8, [], [8, 0, 0, 0]),
        ("2-31", 2, [], [0, 2, 0, 0]),  # as in kubelet, the emptiest node
        ("0-31", 10, [], [5, 5, 0, 0]),
        ("0-31", 10, [FULL], [6, 4, 0, 0]),
        ("0-31", 20, [], [7, 7, 6, 0]),
        ("0-7,12-19,28-31", 12, [], [4, 0, 4, 4]),  # 8 + 4 would do, but unevenly
        ("0-9", 10, [], [8, 2, 0, 0]),  # no even split exists
        ("0-7,10-23,26-31", 10, [], [5, 0, 5, 0]),
        ("0-7,10-23,26-31", 10, [SOCKET], [5, 5, 0, 0]),
    ],
)
def test_distribute_across_numa_uses_the_fewest_nodes_evenly(free, count, options, shares):
    chosen = CpuSet.parse(pick(free, count, NUMA, *options))
    assert [len(chosen & node) for node in BOX.numa_nodes.values()] == shares


def test_distribute_across_numa_counts_what_is_kept():
    assert pick("0-23,28-31", 12, NUMA, keep="24-27") in ("0-5,24-29", "16-21,24-29")


def test_distribute_across_cores_takes_one_thread_of_each():
    small = machine(cores=4)
    assert pick("0-7", 3, SPREAD, on=small) == "0,2,4"
    assert pick("0-7", 5, SPREAD, on=small) == "0-2,4,6"
    assert pick("1-7", 2, SPREAD, on=small) == "2,4"
    assert pick("1-7", 4, SPREAD, keep="0", on=small) == "0,2,4,6"


def test_align_by_socket_spills_within_the_socket():
    assert pick("0-1,22-31", 4, nodes="2") == "0-1,22-23"
    assert pick("0-1,22-31", 4, SOCKET, nodes="2") == "22-25"


def test_uncore_option_fits_a_request_into_one_cache():
    two_caches = machine(caches=2)
    assert pick("6-13", 4, on=two_caches) == "6-9"
    assert pick("6-13", 4, UNCORE, on=two_caches) == "8-11"
    assert pick("6-13", 8, UNCORE, on=two_caches) == "6-13"


def test_exactly_the_options_that_kubelet_refuses_are_refused():
    for size in range(len(CpuOption) + 1):
        for options in map(frozenset, combinations(CpuOption, size)):
            if options - {CpuOption.STRICT_RESERVATION} in OPTION_SETS:
                check_options(options)
            else:
                with pytest.raises(InputError, match="exclude each other"):
                    check_options(options)
    with pytest.raises(InputError, match=r"align-by-socket.*single-numa-node"):
        check_options({SOCKET}, TopologyPolicy.SINGLE_NUMA_NODE)


def test_default_reservation_takes_whole_cores_first():
    assert reserved_by_quantity(without(BOX, CpuSet([0])), 4) == CpuSet.parse("1-4")
    assert reserved_by_quantity(BOX, 99) == BOX.online


def test_default_reservation_follows_siblings_on_a_real_machine():
    assert reserved_by_quantity(saved_machine("xeon-112"), 3) == CpuSet.parse("0-1,56")


def whole_core_sums(topology, cpus):
    sums = {0}
    for core in topology.cores:
        if core <= cpus:
            sums |= {total + len(core) for total in sums}
    return sums


def check_one_selection(rng, topology):
    options = rng.choice(OPTION_SETS)
    free = random_subset(rng, topology)
    keep = union(rng.sample(topology.cores, rng.choice([0, 0, 1, 2])))
    if FULL not in options:
        keep = CpuSet(cpu for cpu in keep if rng.random() < 0.7)
    free -= keep
    missing = rng.choice([rng.randint(0, 8), rng.randint(0, len(free) + 1)])
    nodes = CpuSet(node for node in topology.numa_nodes if rng.random() < 0.3)

    chosen = select_cpus(topology, free, len(keep) + missing, options, keep=keep, prefer_nodes=nodes)

    def enough(pool):
        return missing in whole_core_sums(topology, pool) if FULL in options else missing <= len(pool)

    case = f"{topology} {free=} {keep=} {missing=} {nodes=} {options} {chosen=}"
    assert (chosen is not None) == enough(free), case
    if chosen is not None:
        assert len(chosen) == len(keep) + missing, case
        assert keep <= chosen <= keep | free, case
        if FULL in options:
            assert all(core <= chosen or core.isdisjoint(chosen) for core in topology.cores), case
        if keep == EMPTY and enough(free & topology.cpus_of(nodes)):
            assert topology.nodes_of(chosen) <= nodes, case


def test_selection_is_exact_on_random_machines():
    rng = Random(1)
    for _ in range(3000):
        check_one_selection(rng, random_machine(rng))


@pytest.mark.parametrize("name", SAVED)
def test_selection_is_exact_on_real_machines(name):
    rng, topology = Random(name), saved_machine(name)
    for _ in range(150):
        check_one_selection(rng, topology)


@pytest.mark.parametrize("name", SAVED)
def test_a_nodes_worth_is_one_node_on_real_machines(name):
    topology = saved_machine(name)
    size = min(len(cpus) for cpus in topology.numa_nodes.values() if cpus)
    assert select_cpus(topology, topology.online, size, frozenset()) in topology.numa_nodes.values()
