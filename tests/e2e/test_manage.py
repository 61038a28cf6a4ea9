"""Manage mode through CRI alone, as on a runtime without NRI."""

import pytest

from tests.e2e.agent import MANAGE, NO_NRI
from tests.e2e.node import ALL
from tests.e2e.pods import container, job, leaky, pinned, pod
from tests.e2e.waiting import until

FLAGS = (*MANAGE, *NO_NRI)


@pytest.fixture(autouse=True)
def _managed(agent):
    agent.run(*FLAGS, policy="none")


@pytest.mark.smoke
@pytest.mark.also_on("bookworm")
def test_the_init_containers_surplus_goes_to_the_next_pod(node, agent):
    node.start(pod("web"), leaky())
    first = node.await_partition({"leaky": 1})
    assert len(node.cpus("web")) == 7

    node.start(pinned("db", 3))
    assert node.await_partition({"leaky": 1, "db": 3})["leaky"] == first["leaky"]
    scrape = agent.settle()
    assert scrape.total("leaked_exclusive_cpus") == 0
    assert not scrape.warnings


def test_cpus_outlive_the_container_the_sandbox_and_the_agent(node, agent):
    # Were the app's CPU given out afresh, it would get the one that `early` leaves free.
    node.start(pod("web"), pinned("early", 1))
    node.await_partition({"early": 1})
    node.start(leaky())
    own = node.await_partition({"early": 1, "leaky": 1})["leaky"]
    node.delete("early")

    for kill in (node.kill_container, node.kill_sandbox):
        run = node.running("leaky")
        kill("leaky")
        node.await_running("leaky", after=run)
        assert node.await_partition({"leaky": 1}) == {"leaky": own}

    agent.settle()
    updates = node.runtime_updates()
    agent.kill()
    agent.start(*FLAGS)
    agent.settle()
    assert node.assert_partition({"leaky": 1}) == {"leaky": own}
    assert node.runtime_updates() == updates


def test_an_overwritten_cpuset_is_undone_within_a_pass(node, agent):
    node.start(pinned("db", 2))
    own = node.await_partition({"db": 2})["db"]
    agent.settle()

    node.overwrite_cpus("db", ALL)
    # The first pass to end may have read the cgroup before the write.
    for _ in range(2):
        agent.next_pass()
    assert node.cpus("db") == own


def test_every_cpu_and_map_entry_comes_back(node, agent):
    before = agent.settle().by("map_entries", "map")
    with agent.file_writes() as writes:
        node.start(pod("web"), pinned("db", 2))
        node.create(job("batch", container(cpu=3)))
        worker = until("the Job's pod", lambda: [p for p, _ in node.containers() if p.startswith("batch")])[0]
        node.await_partition({"db": 2, worker: 3})
    assert writes, "the ledger was written, so the trace should show it"

    node.await_running(worker)
    node.finish(worker)
    node.await_job("batch")
    node.await_partition({"db": 2})

    agent.settle()
    updates = node.runtime_updates()
    with agent.file_writes() as writes:
        agent.settle()
    assert (writes, node.runtime_updates()) == ([], updates), "a settled node costs no writes"

    node.delete("db")
    until("every CPU to be shared", lambda: node.cpus("web") == ALL)
    node.clear()
    until("the maps to empty", lambda: agent.scrape().by("map_entries", "map") == before)
