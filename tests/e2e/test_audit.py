"""Audit mode beside a real kubelet: it shows the leak, and nothing else."""

import json

import pytest

from tests.e2e.agent import STATE_DIR, USUAL_GRACE
from tests.e2e.node import ALL, NAME, parse_cpus
from tests.e2e.pods import container, job, leaky, pinned, pod
from tests.e2e.waiting import eventually, sampling, until

NO_LEAK = {"stale_assignment": 0, "init_container": 0, "unowned": 0}


def leaked(scrape):
    return scrape.by("leaked_exclusive_cpus", "reason")


def maps(scrape):
    return scrape.by("map_entries", "map")


def test_pods_come_and_go_under_policy_none(node, agent):
    agent.run(*USUAL_GRACE, policy="none")
    before = maps(agent.scrape())
    updates = node.runtime_updates()

    with sampling(agent.scrape) as scrapes, agent.file_writes() as writes:
        node.start(leaky(), pinned("db", 2), pod("web", hostNetwork=False))
        until("the pods to be counted", lambda: maps(agent.scrape())["pods"] == before["pods"] + 3)
        list(agent.passes(35))
        assert {run.cpus for run in node.containers().values()} == {ALL}
        node.delete("leaky", "db", "web")
        until("the maps to empty", lambda: maps(agent.scrape()) == before)

    assert [leaked(s) for s in scrapes] == [NO_LEAK] * len(scrapes)
    assert set().union(*(s.findings for s in scrapes)) == {"not_exclusive"}
    assert not any(s.warnings for s in scrapes)
    assert all(set(s.by("source_up", "source").values()) == {1} for s in scrapes)
    assert not writes
    assert node.runtime_updates() == updates


def test_ordinary_pods_raise_no_warning_under_policy_static(node, agent):
    agent.run(*USUAL_GRACE, policy="static")
    before = maps(agent.scrape())

    with sampling(agent.scrape) as scrapes, agent.file_writes() as writes:
        node.sh("cat >/etc/kubernetes/manifests/fixed.json", stdin=json.dumps(pinned("fixed", 1)))
        node.create(job("batch", container(cpu=2, run="true")), job("chore", container(run="true")))
        node.start(pinned("db", 2), pod("web"), pod("half", container(cpu="500m")))
        node.await_job("batch")
        node.await_job("chore")
        node.await_partition({"db": 2, f"fixed-{NAME}": 1})

        # After one more tick kubelet has sent all it will, so any further update would be the agent's.
        list(agent.passes(15))
        updates = node.runtime_updates()
        list(agent.passes(20))
        assert node.runtime_updates() == updates
        entries = agent.scrape().by("kubelet_checkpoint_entries", "state", manager="cpu")
        assert entries == {"live": len(node.cpu_state()["entries"]), "stale": 0}

        node.clear()
        until("the maps to empty", lambda: maps(agent.scrape()) == before)

    assert [leaked(s) for s in scrapes] == [NO_LEAK] * len(scrapes)
    assert not set().union(*(s.warnings for s in scrapes))
    assert not writes
    assert not node.sh(f"ls -d {STATE_DIR}", check=False)


@pytest.mark.smoke
@pytest.mark.also_on("forky", "bookworm")
def test_gauge_equals_the_cpus_that_only_the_init_container_holds(node, agent):
    agent.run(*USUAL_GRACE, policy="static")
    node.start(leaky())
    held = node.assigned("leaky")
    idle = held["warm"] - held["app"]
    assert len(idle) >= 3
    assert idle.isdisjoint(parse_cpus(node.cpu_state()["defaultCpuSet"]))

    @eventually
    def the_leak_is_shown():
        scrape = agent.scrape()
        assert leaked(scrape) == NO_LEAK | {"init_container": len(idle)}
        assert scrape.by("pod_leaked_exclusive_cpus", "pod", namespace="default") == {"leaky": len(idle)}
        assert scrape.total("unaccounted_exclusive_cpus") == len(held["warm"] | held["app"]) - 4
        assert scrape.total("cpus", pool="leaked") == len(idle)
        assert scrape.total("cpus") == len(ALL)
        assert scrape.findings == {"init_container_leak"}
        assert set(scrape.by("source_up", "source").values()) == {1}

    node.delete("leaky")
    if node.suite == "bookworm":
        # Kubelet 1.30 sweeps all but the pod that it admitted last, so this leak is a real one too.
        stale = NO_LEAK | {"stale_assignment": len(held["warm"] | held["app"])}
        until("the stale entry to be shown", lambda: leaked(agent.scrape()) == stale)
        assert node.cpu_state()["entries"]
        node.start(pod("next"))

    @eventually
    def the_leak_is_gone():
        assert "entries" not in node.cpu_state()
        scrape = agent.scrape()
        assert leaked(scrape) == NO_LEAK
        assert not scrape.select("pod_leaked_exclusive_cpus")


def test_a_stopped_runtime_is_reported_and_is_no_leak(node, agent):
    agent.run(*USUAL_GRACE, policy="static")
    node.start(pinned("db", 2))
    pid = agent.pid()

    with sampling(agent.scrape) as scrapes:
        node.sh("systemctl stop containerd")
        until("CRI to be down", lambda: agent.scrape().total("source_up", source="cri") == 0)
        blind = list(agent.passes(35))[-1]
        assert agent.alive()
        node.sh("systemctl start containerd")
        until("CRI to be up", lambda: agent.scrape().total("source_up", source="cri") == 1)
        until("the gauge to return", lambda: leaked(agent.scrape()) == NO_LEAK)

    assert agent.pid() == pid
    assert not blind.select("runtime_objects")
    assert not any(s.total("leaked_exclusive_cpus") or s.warnings for s in scrapes)
