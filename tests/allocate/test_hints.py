from dataclasses import replace
from itertools import combinations
from random import Random

import pytest

from corewarden.allocate import cover
from corewarden.allocate.hints import best_hint
from corewarden.model.cpuset import EMPTY, CpuSet
from corewarden.model.ledger import Hint
from corewarden.model.policy import CpuOption, Policy, TopologyPolicy
from tests.allocate.machines import GI, SAVED, machine, random_machine, random_subset, saved_machine

NONE, BEST_EFFORT, RESTRICTED, SINGLE = TopologyPolicy
HUGE = "hugepages-2Mi"
BOX = machine(sockets=2, nodes=4, caches=8, cores=16)  # 8 CPUs and 16 GiB a node


def hint(cpus, free="0-31", *, policy=RESTRICTED, options=(), memory=None, left=None, on=BOX, **more):
    return best_hint(
        on,
        Policy(frozenset(options), policy),
        cpus=cpus,
        memory=memory or {},
        free_cpus=CpuSet.parse(free),
        free_memory=left or on.memory,
        **more,
    )


def on(nodes, admissible=True):
    return Hint(CpuSet.parse(nodes), admissible)


def test_the_fullest_node_with_room_is_chosen():
    assert hint(4, "0-9,20-31") == on("2")


def test_whole_cores_beat_a_fuller_node_of_stray_threads():
    assert hint(2, "1,3,8-15") == on("1")


@pytest.mark.parametrize(
    ("policy", "scattered", "large"),
    [(NONE, True, True), (BEST_EFFORT, True, True), (RESTRICTED, False, True), (SINGLE, False, False)],
)
def test_policies_differ_only_in_what_they_admit(policy, scattered, large):
    assert hint(6, "4-11", policy=policy) == on("0-1", scattered)
    assert hint(12, policy=policy) == on("0-1", large)


def test_huge_pages_draw_the_cpus_to_their_node():
    box = replace(BOX, memory={**BOX.memory, 3: {"memory": 8 * GI, HUGE: 8 * GI}})
    assert hint(2, memory={"memory": GI, HUGE: GI}, on=box) == on("3")
    assert hint(2, "16-23", memory={"memory": GI, HUGE: GI}, on=box) == on("2-3", False)


def test_restricted_wants_cpus_and_memory_equally_wide_as_kubelet_does():
    assert hint(2, memory={"memory": 20 * GI}) == on("0-1", False)
    assert hint(10, memory={"memory": 20 * GI}) == on("0-1")
    assert hint(0, memory={"memory": 20 * GI}) == on("0-1")


def test_near_is_a_preference_that_never_widens():
    assert hint(4, near=3) == on("3")
    assert hint(4, "0-25", near=3) == on("2")
    assert hint(12, near=3) == on("2-3")
    assert hint(4, near=77) == on("0")


def test_required_nodes_stay():
    assert hint(4, required=CpuSet([3]), near=0) == on("3")
    assert hint(4, "0-25", required=CpuSet([3])) == on("2-3", False)


def test_a_short_machine_gives_the_best_there_is():
    assert hint(6, "0-1,30-31") == on("0,3", False)
    assert hint(2, "8-15", memory={"memory": 99 * GI}) == on("1", False)
    assert hint(2, "") == on("", False)


def test_nothing_asked_is_nothing_wrong():
    assert hint(0, policy=SINGLE) == on("")


def test_unknown_memory_does_not_count_against_a_pod():
    assert hint(2, memory={"memory": GI}, on=replace(machine(), memory={})) == on("0")


def test_full_pcpus_only_counts_whole_cores():
    assert hint(4, "1-4,6,8-11", options=[CpuOption.FULL_PCPUS_ONLY], near=0) == on("1")


def test_align_by_socket_admits_any_nodes_of_one_socket():
    assert hint(6, "4-11", options=[CpuOption.ALIGN_BY_SOCKET]) == on("0-1")
    assert hint(6, "12-19", options=[CpuOption.ALIGN_BY_SOCKET]) == on("1-2", False)


def test_align_by_socket_prefers_one_socket_to_fewer_nodes():
    box, free = machine(sockets=2, nodes=6, cores=24), "0-3,8-9,16-17,24-27"
    assert hint(8, free, on=box) == on("0,3", False)
    assert hint(8, free, on=box, options=[CpuOption.ALIGN_BY_SOCKET]) == on("0-2")


def test_distribution_gets_nodes_that_split_evenly():
    assert hint(10, "0-9,18-23", options=[CpuOption.DISTRIBUTE_ACROSS_NUMA]) == on("0,2")


def test_uncore_option_prefers_a_node_with_room_in_one_cache():
    assert hint(4, "2-5,8-15") == on("0")
    assert hint(4, "2-5,8-15", options=[CpuOption.PREFER_UNCORE_CACHE]) == on("1")


def test_nodes_without_cpus_are_a_last_resort():
    xeon = saved_machine("xeon-112")
    assert hint(0, "0-111", memory={"memory": GI}, on=xeon) == on("0")
    assert hint(4, "2,6,58,62", memory={"memory": 100 * GI}, on=xeon).nodes == CpuSet([2, 5])


def has(topology, nodes, cpus, free_cpus, memory, free_memory):
    return len(topology.cpus_of(CpuSet(nodes)) & free_cpus) >= cpus and all(
        sum(free_memory.get(node, {}).get(name, 0) for node in nodes) >= size for name, size in memory.items()
    )


def check_against_every_subset(rng, topology):
    """The oracle is kubelet's method: list each resource's hints, and look for one that all prefer."""
    ids = list(topology.numa_nodes)
    subsets = [nodes for width in range(1, len(ids) + 1) for nodes in combinations(ids, width)]
    total = {node: {"memory": 16, HUGE: rng.choice([0, 8])} for node in ids}
    left = {node: {name: rng.randint(0, size) for name, size in total[node].items()} for node in ids}
    topology = replace(topology, memory=total)
    free = random_subset(rng, topology)
    cpus = rng.randint(1, max(1, len(topology.online) // rng.choice([2, 8])))
    memory = rng.choice([{}, {"memory": rng.randint(1, 30)}, {"memory": 4, HUGE: rng.randint(1, 9)}])
    required = CpuSet(rng.sample(ids, rng.choice([0, 0, 1])))
    policy, near = rng.choice([RESTRICTED, SINGLE]), rng.choice([None, *ids])

    got = hint(
        cpus, str(free), policy=policy, memory=memory, left=left, on=topology, required=required, near=near
    )

    case = f"{topology} {cpus=} {free=} {memory=} {left=} {required=} {near=} {policy} {got}"
    fitting = [s for s in subsets if required <= CpuSet(s) and has(topology, s, cpus, free, memory, left)]
    assert required <= got.nodes, case
    if not fitting:
        assert not got.admissible, case
        return
    best = [nodes for nodes in fitting if len(nodes) == len(fitting[0])]
    assert tuple(got.nodes) in best, case
    assert near in got.nodes if any(near in nodes for nodes in best) else True, case
    widths = {min(len(s) for s in subsets if has(topology, s, cpus, topology.online, {}, {}))}
    if memory:
        widths.add(min(len(s) for s in subsets if has(topology, s, 0, EMPTY, memory, total)))
    if policy is SINGLE:
        widths.add(1)
    assert got.admissible == any(widths == {len(nodes)} for nodes in fitting), case


def test_hints_match_exhaustive_search_on_random_machines():
    rng = Random(2)
    for _ in range(1000):
        check_against_every_subset(rng, random_machine(rng))


@pytest.mark.parametrize("name", SAVED)
def test_hints_match_exhaustive_search_on_real_machines(name):
    rng, topology = Random(name), saved_machine(name)
    for _ in range(40):
        check_against_every_subset(rng, topology)


@pytest.mark.parametrize("nodes", [16, 32, 64])
def test_many_nodes_need_no_enumeration(nodes):
    """At 64 nodes, trying the subsets of even one width would never end."""
    rng, topology = Random(nodes), machine(sockets=4, nodes=nodes, cores=128)
    for _ in range(10):
        free = random_subset(rng, topology)
        left = {node: {"memory": rng.randint(0, 16), HUGE: rng.randint(0, 16)} for node in range(nodes)}
        cpus = len(free) // 2
        memory = {name: sum(sizes[name] for sizes in left.values()) // 2 for name in ("memory", HUGE)}
        got = list(hint(cpus, str(free), memory=memory, left=left, on=topology).nodes)
        assert has(topology, got, cpus, free, memory, left)
        assert not any(has(topology, s, cpus, free, memory, left) for s in combinations(got, len(got) - 1))

        richest = sorted((len(own & free) for own in topology.numa_nodes.values()), reverse=True)
        width = len(hint(cpus, str(free), on=topology).nodes)
        assert sum(richest[: width - 1]) < cpus <= sum(richest[:width])


def test_many_nodes_still_keep_to_the_near_socket():
    assert hint(64, "0-255", on=machine(sockets=4, nodes=64, cores=128), near=50) == on("48-63")


def test_an_exhausted_search_still_covers(monkeypatch):
    monkeypatch.setattr(cover, "_MAX_STEPS", 0)
    [found] = cover.narrowest({0: (3, 3), 1: (6, 0), 2: (0, 6), 3: (1, 1)}, (6, 6))
    assert sorted(found) == [1, 2]
