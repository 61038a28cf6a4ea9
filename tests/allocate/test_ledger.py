import pytest

from corewarden.allocate.pod import Machine
from corewarden.model.cpuset import EMPTY, CpuSet
from corewarden.model.ledger import Hint
from corewarden.model.policy import CpuOption, Policy, Scope, TopologyPolicy
from tests.allocate.ledgers import Books, container
from tests.allocate.machines import machine

SINGLE = TopologyPolicy.SINGLE_NUMA_NODE


def two_nodes(reserved: str = "0-1", **policy) -> Books:
    """CPUs 0-7 and 8-15, with 16 GiB each. eth1 is on the second node."""
    interfaces = {"eth1": 1, "eth9": "there is no such interface"}
    return Books(
        Machine(machine(sockets=2, nodes=2), Policy(**policy), CpuSet.parse(reserved), 0, interfaces)
    )


@pytest.mark.parametrize("policy", TopologyPolicy)
def test_near_interface_draws_cpus_and_memory_under_every_policy(policy):
    books = two_nodes(topology=policy, pin_memory=True)
    books.add("plain", container("app", 2))
    books.add("net", container("app", 2), near="eth1")
    assert (books.nodes("plain"), books.nodes("net"), books.mems("net")) == ([0], [1], [1])


def test_unknown_or_crowded_interface_does_not_cost_a_pod_its_cpus():
    books = two_nodes()
    books.add("unknown", container("app", 2), near="eth9")
    books.add("first", container("app", 6), near="eth1")
    books.add("second", container("app", 4), near="eth1")
    assert [books.nodes(uid) for uid in ("unknown", "first", "second")] == [[0], [1], [0]]


@pytest.mark.parametrize(("scope", "nodes"), [(Scope.CONTAINER, [[0], [1]]), (Scope.POD, [[1], [1]])])
def test_pod_scope_keeps_containers_together(scope, nodes):
    books = two_nodes(topology=SINGLE, scope=scope)
    books.add("pod", container("app", 4), container("other", 4))
    assert [books.nodes("pod"), books.nodes("pod", "other")] == nodes
    assert books.hint("pod").admissible


def test_a_pod_that_kubelet_would_reject_is_placed_and_marked():
    books = two_nodes(topology=SINGLE)
    books.add("pod", container("app", 10))
    assert len(books.cpus("pod")) == 10
    assert books.hint("pod") == Hint(CpuSet([0, 1]), admissible=False)


def test_init_container_borrows_returns_and_borrows_again():
    books = two_nodes(pin_memory=True)
    books.add("pod", container("init", 8, gib=8), container("app", 1))
    app = books.cpus("pod")
    assert app <= books.cpus("pod", "init") == CpuSet.parse("8-15")
    books.change("pod", init_finished=True)
    assert (books.ledger.exclusive, books.mems("pod", "init")) == (app, [])
    books.change("pod", init_finished=False)
    assert books.cpus("pod") == app <= books.cpus("pod", "init") == CpuSet.parse("8-15")


def test_a_sidecar_between_two_init_containers_finds_its_cpu_on_a_full_node():
    books = two_nodes(reserved="0-5,11-15")
    books.add(
        "pod", container("init0", 5), container("sidecar", 1), container("init1", 2), container("app", 3)
    )
    assert [len(books.cpus("pod", name)) for name in ("init0", "sidecar", "init1", "app")] == [5, 1, 2, 3]


def test_a_sidecar_grows_into_what_the_init_containers_borrowed():
    books = two_nodes(reserved="0-11")
    books.add(
        "pod", container("init0", 4), container("sidecar", 1), container("init1", 2), container("app", 1)
    )
    books.resize("pod", container("sidecar", 2))
    assert [len(books.cpus("pod", name)) for name in ("init0", "sidecar", "init1", "app")] == [4, 2, 2, 1]


def test_resize_keeps_the_cpus_that_it_can():
    books = two_nodes()
    books.add("pod", container("app", 3), near="eth1")
    before = books.cpus("pod")
    books.resize("pod", container("app", 6))
    assert before <= books.cpus("pod") == CpuSet.parse("8-13")
    books.resize("pod", container("app", 2))
    assert books.cpus("pod") in books.whole.cores
    assert books.cpus("pod") <= CpuSet.parse("8-13")
    books.resize("pod", container("app", 1.5))
    assert books.ledger.exclusive == EMPTY


def test_shrinking_onto_one_node_ends_the_misalignment():
    books = two_nodes(topology=SINGLE)
    books.add("pod", container("app", 10))
    books.resize("pod", container("app", 4))
    assert books.hint("pod") == Hint(CpuSet(books.nodes("pod")), admissible=True)


def test_shrinking_stays_near_the_interface():
    books = two_nodes()
    books.add("pod", container("app", 12), near="eth1")
    books.resize("pod", container("app", 2))
    assert books.nodes("pod") == [1]


def test_growth_that_must_wait_keeps_its_cpus_and_follows_when_there_is_room():
    books = two_nodes()
    books.add("pod", container("app", 2))
    books.add("hog", container("app", 12))
    before = books.cpus("pod")
    books.resize("pod", container("app", 4))
    assert books.cpus("pod") == before
    books.change("hog", live=False)
    assert before <= books.cpus("pod")
    assert len(books.cpus("pod")) == 4


def test_memory_that_outgrows_its_node_gains_another():
    books = two_nodes(pin_memory=True)
    books.add("pod", container("app", 2, gib=10))
    books.resize("pod", container("app", 2, gib=20))
    assert (books.nodes("pod"), books.mems("pod")) == ([0], [0, 1])


def test_only_the_owner_of_an_offline_cpu_moves_and_nobody_when_it_returns():
    books = two_nodes()
    books.add("owner", container("app", 2))
    books.add("neighbour", container("app", 2))
    before, neighbour = books.cpus("owner"), books.cpus("neighbour")
    lost = CpuSet([max(before)])
    books.set_offline(lost)
    assert before & books.cpus("owner") == before - lost
    assert (len(books.cpus("owner")), books.nodes("owner"), books.cpus("neighbour")) == (2, [0], neighbour)
    settled = books.ledger
    books.set_offline(EMPTY)
    assert books.ledger == settled


def test_full_pcpus_only_leaves_an_odd_request_shared():
    books = two_nodes(options=frozenset({CpuOption.FULL_PCPUS_ONLY}))
    books.add("pod", container("app", 3), container("even", 2))
    assert books.ledger.exclusive == books.cpus("pod", "even") in books.whole.cores
