"""One managing agent relieves another, and containers that started in a gap are reported."""

from contextlib import closing

import pytest

from corewarden.agent.handover import DEPARTING, HandOver
from corewarden.demo.sim.manifest import app, best_effort, guaranteed
from corewarden.manage.succession import readiness_lock
from tests.agent.harness import ALL_CPUS, wait_for
from tests.deploy.chart import render
from tests.leaving.test_departure import first_releases, template

DB = guaranteed("db", app("app", 2))
PODS = "/api/v1/namespaces/corewarden/pods"


class RecordingApi:
    """Answers for the old agent's pod, and keeps what is written."""

    def __init__(self, pod):
        self.pod, self.patches = pod, []

    def request(self, method, path, body=None, **_):
        if method == "PATCH":
            self.patches.append((path, body))
        return {"items": [self.pod]}


def old_pod(**metadata):
    return {"metadata": metadata, "spec": template()["spec"], "status": {}}


@pytest.fixture
def settings(make_node):
    return make_node().settings(daemon_set="corewarden/corewarden", hand_over_pod="old")


def test_a_deleted_agent_takes_its_pod_out_of_the_daemon_set(settings):
    api = RecordingApi(old_pod(deletionGracePeriodSeconds=180))
    assert HandOver(settings, api).make_way(template())
    assert api.patches == [
        (f"{PODS}/old/status", {"metadata": {"labels": {"app.kubernetes.io/name": DEPARTING}}})
    ]


@pytest.mark.parametrize(
    ("metadata", "successor"),
    [
        ({}, template),
        ({"deletionGracePeriodSeconds": 30}, template),
        ({"deletionGracePeriodSeconds": 180}, lambda: template("audit", "")),
        ({"deletionGracePeriodSeconds": 180}, lambda: first_releases(MODE="manage")),
        ({"deletionGracePeriodSeconds": 180}, lambda: template(priorityClassName="system-cluster-critical")),
        (
            {"deletionGracePeriodSeconds": 180},
            lambda: render(mode="manage", host={"stateDir": "/other"})["DaemonSet"]["spec"]["template"],
        ),
    ],
    ids=["only restarted", "short grace", "audit", "0.1.0", "would preempt", "another ledger"],
)
def test_it_awaits_no_successor_that_cannot_overlap(settings, metadata, successor):
    api = RecordingApi(old_pod(**metadata))
    assert not HandOver(settings, api).make_way(successor())
    assert not api.patches


def test_it_leaves_when_the_successor_is_ready_or_called_off(settings):
    settings.state_dir.mkdir(parents=True, exist_ok=True)
    hand_over = HandOver(settings, RecordingApi(old_pod(deletionGracePeriodSeconds=600)))
    assert hand_over.make_way(template())
    hand_over.await_successor(lambda: False)
    assert not hand_over.succeeded.is_set()
    with closing(readiness_lock(settings.state_dir)) as readiness:
        readiness.take()
        hand_over.await_successor(lambda: True)
    assert hand_over.succeeded.is_set()


def test_the_successor_waits_without_writing_and_then_moves_nothing(make_node, manage):
    node = make_node()
    old = manage(node)
    web, db = old.run(best_effort("web")), old.run(DB)
    old.look()
    held = db.cpus()
    node.cgroups.take_writes()

    new = manage(node, hand_over_pod="new")
    readiness = readiness_lock(new.settings.state_dir)
    new.look(), new.look()
    assert new.agent.standby and readiness.held()
    old.stop()
    new.look(), new.look()
    assert not new.agent.standby and not readiness.held()
    assert (db.cpus(), web.cpus(), node.cgroups.take_writes()) == (held, ALL_CPUS - held, [])
    assert new.scrape().total("unpinned_starts_total") == 0


def test_a_container_that_started_in_a_gap_is_counted_and_gets_one_event(make_node, manage):
    node = make_node()
    rig = manage(node)
    rig.run(guaranteed("before", app("app", 1)))
    rig.look()
    rig.stop()
    node.run(DB), node.run(best_effort("web"))
    rig.start()
    rig.look(), rig.look()
    assert rig.scrape().total("unpinned_starts_total") == 1

    def notices():
        return [each for each in node.cluster.events.values() if each["reason"] == "StartedUnpinned"]

    [notice] = wait_for(notices)
    assert notice["involvedObject"]["name"] == "db" and "started on 8 CPUs" in notice["message"]
    assert not rig.warnings


def test_what_ran_before_the_first_start_has_met_no_gap(make_node, manage):
    node = make_node()
    node.run(DB)
    rig = manage(node)
    rig.look(), rig.look()
    assert rig.scrape().total("unpinned_starts_total") == 0
