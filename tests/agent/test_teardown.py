"""The real agent on the simulated node."""

from contextlib import ExitStack

import pytest

from corewarden.agent.loop import Agent
from corewarden.demo.sim.cgroups import Layout
from corewarden.demo.sim.manifest import app, burstable, guaranteed, init
from corewarden.export.condition import TYPE
from corewarden.model.cpuset import CpuSet
from corewarden.model.leftovers import Phase
from corewarden.settings import Repair

WAIT = 30


class Driver:
    def __init__(self, node, **overrides):
        self.node, self.now = node, 1000.0
        self.agent = Agent(node.settings(**overrides), clock=lambda: self.now)

    def after(self, *waits):
        """One pass after each wait, once the watch has caught up. Returns the last pass's findings."""
        for seconds in waits:
            assert self.agent.watcher.wait_until(self._caught_up, WAIT)
            self.now += seconds
            report = self.agent.run_pass()
        return report.audit.unusual

    def _caught_up(self):
        view = self.agent.watcher.view()
        truth = {p.uid: (p.phase, bool(p.deleted_at)) for p in self.node.pods.values() if p.in_api}
        return (
            view
            and {uid: (p.phase, p.deleting) for uid, p in {**view.pods, **view.terminal}.items()} == truth
        )

    def metric(self, name, **labels):
        return self.agent.metrics.registry.get_sample_value(f"corewarden_{name}", labels)

    def stop(self):
        self.agent.close()
        self.agent._notifier._thread.join()


@pytest.fixture
def start(make_node):  # asks for make_node so that agents stop before their nodes
    with ExitStack() as stack:

        def start(node, **overrides):
            driver = Driver(node, **overrides)
            stack.enter_context(driver.agent)
            driver.after(0)
            return driver

        yield start


def test_a_stuck_unmount_is_named_and_every_phase_is_timed(make_node, start):
    node = make_node()
    pod = node.run(burstable("web", app("app", 0.1), volume=True))
    agent = start(node)
    pod.delete()
    agent.after(0)
    pod.step()
    assert not agent.after(4, 25, 1, 29)
    [finding] = agent.after(1)
    assert (finding.kind, finding.pod) == ("stuck_teardown", "web")
    assert str(pod.volume) in finding.summary
    for seconds in 1, 2, 3:
        pod.step()
        assert not agent.after(seconds)
    assert [agent.metric("pod_teardown_seconds_sum", phase=phase) for phase in Phase] == [4, 57, 2, 3]
    pod.settle()
    agent.after(1)
    assert (agent.agent.report.node_state.teardowns, agent.agent.report.ended_pods) == ({}, 0)


def test_a_finished_job_that_stays_raises_nothing_and_writes_nothing(make_node, start):
    node = make_node("static")
    pod = node.run(guaranteed("job", app("app", 1), restart_policy="Never", volume=True))
    agent = start(node)
    pod.exit()
    node.settle()
    assert not agent.after(1, 60, 60, 600)
    agent.stop()
    assert not node.cluster.events
    assert node.cluster.condition(TYPE) is None


@pytest.mark.parametrize("layout", [Layout(), Layout(1, "cgroupfs")])
@pytest.mark.usefixtures("cgroupfs_rmdir")
def test_an_orphan_is_throttled_and_kept_until_its_volume_is_unmounted(make_node, start, layout):
    node = make_node(layout=layout)
    pod = node.run(burstable("web", app("app", 0.1), volume=True))
    agent = start(node, repair=frozenset({Repair.POD_CGROUPS}))
    pod.delete(force=True).step()
    name, least = ("cpu.weight", 1) if layout.version == 2 else ("cpu.shares", 2)
    weight = node.cgroups.root / ("" if layout.version == 2 else "cpu") / pod.cgroup / name
    agent.after(0, 29)
    assert int(weight.read_text()) > least
    assert [finding.kind for finding in agent.after(1, 100)] == ["orphaned_pod_cgroup"]
    assert int(weight.read_text()) == least
    assert agent.metric("orphaned_pod_cgroups", state="has_volumes") == 1
    pod.step()
    assert not agent.after(1, 1)
    assert not node.cgroups.exists(pod.cgroup)
    assert not weight.parent.exists()
    assert agent.metric("repairs_total", repair="pod-cgroups", result="ok") == 2


@pytest.mark.parametrize("repair", [frozenset(), frozenset({Repair.DRIFT})])
def test_drift_is_repaired_only_when_asked(make_node, start, repair):
    node = make_node("static")
    pod = node.run(guaranteed("db", app("app", 2)))
    agent, own, wrong = start(node, repair=repair), pod.cpus(), CpuSet([0])
    (node.cgroups.folder(pod.containers["app"].id) / "cpuset.cpus").write_text(str(wrong))
    agent.after(0, 29)
    assert pod.cpus() == wrong
    assert bool(agent.after(1, 1)) is not bool(repair)
    assert pod.cpus() == (own if repair else wrong)


def test_a_leak_gets_one_event_and_one_patch_across_a_restart(make_node, start):
    node = make_node("static")
    pod = node.run(guaranteed("db", init("warm", 4), app("app", 1)))
    for _ in range(2):
        agent = start(node)
        agent.after(30, 10, 100)
        agent.stop()
    [event] = node.cluster.events.values()
    assert (event["reason"], event["involvedObject"]["uid"]) == ("InitContainerLeak", pod.api_uid)
    assert node.cluster.condition(TYPE)["status"] == node.cluster.condition("Ready")["status"] == "True"
    assert node.api.requests["patch nodes/status"] == 1


def test_a_file_in_a_volume_keeps_the_folder_of_a_deleted_pod(make_node, start):
    node = make_node()
    pod = node.run(burstable("web", app("app", 0.1), volume=True))
    agent = start(node)
    (pod.volume / "vol_data.json").touch()
    pod.delete().settle()
    assert not agent.after(0, 29)
    assert [(finding.kind, finding.pod) for finding in agent.after(1)] == [("orphaned_pod_folder", "web")]
    assert agent.metric("findings", kind="orphaned_pod_folder", severity="warning") == 1
    (pod.volume / "vol_data.json").unlink()
    pod.clean_folder()
    assert not pod.folder.exists()
    assert not agent.after(1, 1)
    assert not agent.agent.report.node_state.pods
