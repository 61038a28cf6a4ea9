from dataclasses import replace
from random import Random

from corewarden.allocate.memory import free_memory, grant_memory, pod_memory
from corewarden.model.cpuset import EMPTY, CpuSet
from corewarden.model.pods import ContainerSpec, Pod, Role
from tests.allocate.machines import GI, machine, random_machine

HUGE = "hugepages-2Mi"
BOX = machine(sockets=2, nodes=4)


def plain(*sizes):
    return {node: {"memory": size} for node, size in enumerate(sizes) if size is not None}


def test_grant_stays_on_its_node_when_it_fits():
    assert grant_memory(BOX, plain(9, 9, 5, 9), {"memory": 5}, CpuSet([2])) == {2: {"memory": 5}}


def test_grant_widens_to_the_nearest_node():
    assert grant_memory(BOX, plain(9, 9, 4, 2), {"memory": 5}, CpuSet([2])) == plain(None, None, 4, 1)


def test_grant_names_the_cpus_node_even_if_it_is_full_and_skips_other_full_ones():
    assert grant_memory(BOX, plain(9, 0, 0, 0), {"memory": 5}, CpuSet([2])) == plain(5, None, 0)


def test_grant_reaches_for_huge_pages():
    free = {**plain(9, 9, 9), 3: {"memory": 9, HUGE: 4}}
    grant = grant_memory(BOX, free, {"memory": 2, HUGE: 4}, CpuSet([0]))
    assert grant == {0: {"memory": 2, HUGE: 0}, 3: {"memory": 0, HUGE: 4}}


def test_a_node_without_memory_is_never_granted():
    box = replace(BOX, memory=plain(9, 9, 0, 9))
    assert grant_memory(box, box.memory, {"memory": 1}, CpuSet([2])) == {3: {"memory": 1}}


def test_no_grant_where_memory_is_short_or_unknown():
    assert grant_memory(BOX, plain(1, 1, 1, 1), {"memory": 5}, CpuSet([0])) is None
    assert grant_memory(BOX, BOX.memory, {HUGE: 1}, CpuSet([0])) is None
    assert grant_memory(replace(BOX, memory={}), {}, {}, CpuSet([0])) is None


def test_a_grant_is_never_empty():
    assert grant_memory(BOX, BOX.memory, {}, EMPTY) == {0: {}}


def test_reservation_is_shared_by_size_and_holdings_are_taken_off():
    box = replace(BOX, memory=plain(300, 100, 0))
    assert free_memory(box, [plain(5), plain(5, 500)], 40) == plain(260, 0, 0)


def test_huge_pages_are_not_reserved_twice():
    box = replace(BOX, memory={0: {"memory": 100, HUGE: 30}})
    assert free_memory(box, [], 30 + 10) == {0: {"memory": 90, HUGE: 30}}


def test_holdings_on_what_has_gone_are_ignored():
    assert free_memory(BOX, [{9: {"memory": 1}, 0: {HUGE: 1}}], 0) == BOX.memory


def test_init_container_reuses_its_successors_memory_but_not_an_earlier_sidecars():
    roles = {"side": Role.SIDECAR, "init": Role.INIT, "app": Role.APP}
    pod = Pod("uid", "ns", "name", tuple(ContainerSpec(name, role) for name, role in roles.items()))
    grants = {"side": plain(1), "init": plain(8, 2), "app": plain(3, 5)}
    assert pod_memory(pod, grants) == plain(9, 5)
    assert pod_memory(pod, {**grants, "stranger": plain(1)}) == plain(10, 5)
    assert pod_memory(None, grants) == plain(12, 7)


def test_grants_fill_a_machine_exactly_and_never_overcommit_a_node():
    rng = Random(3)
    for _ in range(100):
        topology = random_machine(rng)
        reserved = rng.randrange(4 * GI)
        left, held = 16 * GI * len(topology.memory) - reserved, []
        while left:
            free = free_memory(topology, held, reserved)
            home = CpuSet([rng.choice(list(topology.memory))])
            assert grant_memory(topology, free, {"memory": left + 1}, home) is None
            size = min(left, rng.randrange(1, 20 * GI))
            grant = grant_memory(topology, free, {"memory": size}, home)
            assert home <= CpuSet(grant)
            assert sum(sizes["memory"] for sizes in grant.values()) == size
            assert all(sizes["memory"] <= free[node]["memory"] for node, sizes in grant.items())
            held.append(grant)
            left -= size
