"""Manage mode when the pod, the machine or its own state changes."""

import json

import pytest

from tests.e2e.agent import MANAGE, STATE_DIR
from tests.e2e.node import ALL, NUMA
from tests.e2e.pods import pinned, pod
from tests.e2e.waiting import eventually, until

FLAGS = (*MANAGE, "--memory-policy", "static", "--topology-policy", "single-numa-node")


@pytest.fixture
def held(node, agent):
    """The CPUs of two pinned pods that run beside a shared one."""
    agent.run(*FLAGS, policy="none")
    agent.await_nri()
    node.start(pod("web"), pinned("db", 2), pinned("cache", 1))
    return node.await_partition({"db": 2, "cache": 1})


def test_memory_comes_from_the_numa_node_of_the_cpus(node, held):
    node.start(pinned("big", 3))
    for name, cpus in node.await_partition({"db": 2, "cache": 1, "big": 3}).items():
        home = {number for number, members in NUMA.items() if cpus & members}
        assert node.running(name).mems == home
        assert len(home) == 1 or name == "big"  # the last may have found no node with room
    assert node.running("web").mems == set(NUMA)


def test_a_container_resized_in_place_keeps_the_cpus_it_can(node, held):
    def resize(count):
        cpu = {"cpu": str(count)}
        patch = {"spec": {"containers": [{"name": "app", "resources": {"requests": cpu, "limits": cpu}}]}}
        node.kubectl("patch", "pod", "db", "--subresource", "resize", "-p", json.dumps(patch))
        return node.await_partition({"db": count, "cache": 1})

    run = node.running("db")
    grown = resize(3)
    shrunk = resize(1)
    assert held["db"] < grown["db"] > shrunk["db"]
    assert held["cache"] == grown["cache"] == shrunk["cache"]
    assert node.running("db").id == run.id


def test_only_its_owner_moves_when_a_cpu_goes_offline(node, held):
    lost = max(held["db"])
    switch = f"/sys/devices/system/cpu/cpu{lost}/online"
    node.sh(f"echo 0 >{switch}")
    try:
        moved = node.await_partition({"db": 2, "cache": 1})
    finally:
        node.sh(f"echo 1 >{switch}")
    assert held["db"] - moved["db"] == {lost}
    assert moved["cache"] == held["cache"]

    assert node.await_partition({"db": 2, "cache": 1}) == moved
    assert lost in node.cpus("web")


def test_a_damaged_ledger_is_kept_and_rebuilt_without_a_move(node, agent, held):
    # Leave a hole, into which a fresh allocation would move someone.
    node.start(pinned("late", 2))
    node.await_partition({"db": 2, "cache": 1, "late": 2})
    node.delete("db")
    node.await_partition({"cache": 1, "late": 2})
    agent.settle()
    before = node.containers()

    agent.kill()
    node.sh(f"echo torn >{STATE_DIR}/ledger.json")
    agent.start(*FLAGS)
    assert not agent.settle().warnings
    assert node.containers() == before
    assert node.sh(f"grep -lx torn {STATE_DIR}/*").split() not in ([], [f"{STATE_DIR}/ledger.json"])
    assert node.uid("late") in node.sh(f"cat {STATE_DIR}/ledger.json")


def test_release_undoes_every_pin_but_not_under_a_running_agent(node, agent, held):
    code, _, errors = agent.command("release")
    assert code == 2, errors
    assert node.assert_partition({"db": 2, "cache": 1}) == held

    agent.stop()
    code, _, errors = agent.command("release")
    assert code == 0, errors
    assert {(run.cpus, run.mems) for run in node.containers().values()} == {(ALL, frozenset(NUMA))}
    assert "ledger.json" not in node.sh(f"ls {STATE_DIR}").split()


def test_a_busy_node_is_adopted_and_a_rival_writer_reported(node, agent):
    agent.remove()
    node.use_policy("none")
    node.start(pod("web"), pinned("db", 2))
    agent.start(*MANAGE)
    own = node.await_partition({"db": 2})["db"]

    def overwritten_and_reported():
        node.overwrite_cpus("db", ALL)
        return "competing_writer" in agent.next_pass().findings

    until("the rival to be reported", overwritten_and_reported)

    @eventually
    def the_pin_returns_once_the_rival_stops():
        assert node.cpus("db") == own


def test_manage_mode_stands_down_beside_the_static_policy_and_then_refuses_to_start(node, agent):
    agent.run(*MANAGE, policy="none")
    agent.await_nri()
    node.use_policy("static")
    until("the rival to be reported", lambda: "competing_writer" in agent.scrape().findings)
    writes = agent.scrape().total("cpuset_writes_total")
    node.start(pinned("db", 2))
    assert node.started_on("db") == node.assigned("db")["app"]
    assert agent.next_pass().total("cpuset_writes_total") == writes

    agent.remove()
    code, _, errors = agent.command("run", *MANAGE)
    assert code == 2
    assert "cpuManagerPolicy" in errors
    assert "Traceback" not in errors
