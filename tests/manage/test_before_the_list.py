"""A restarted agent pins from its ledger and from NRI's requests, before the apiserver has listed any pod."""

import pytest

from corewarden.agent.loop import Agent
from corewarden.demo.sim.manifest import app, burstable, guaranteed, init, sidecar
from corewarden.settings import Mode
from tests.agent.harness import ALL_CPUS, Rig, ledger, wait_for
from tests.runtime.wire import WAIT

DB = guaranteed("db", app("app", 2))


@pytest.fixture
def node(make_node, monkeypatch):
    monkeypatch.setattr("corewarden.manage.nrihandler.BUDGET", WAIT / 2)
    monkeypatch.setattr("corewarden.agent.loop.FIRST_LIST_WAIT", 0)
    made = make_node(nri=True)
    made.nri.timeout = WAIT
    return made


@pytest.fixture
def rig(node):
    made = Rig(node, mode=Mode.MANAGE)
    made.look()
    node.nri.wait_for_plugin()
    yield made
    made.stop()


def restart_without_a_list(rig):
    """No pass runs either."""
    rig.node.api.hold_lists()
    rig.restart()
    rig.node.nri.wait_for_plugin()


def list_arrives(rig):
    rig.node.api.hold_lists(False)
    return rig.outlast_grace()


def started_on(pod, name="app"):
    return pod.containers[name].started_on


def test_the_plugin_registers_while_start_still_waits_for_the_list(node, rig, monkeypatch):
    rig.stop()
    node.api.hold_lists()
    agent = Agent(rig.settings)
    monkeypatch.setattr(agent.watcher, "start", node.nri.wait_for_plugin)
    with agent:
        assert node.nri.connected


def test_a_new_pod_is_pinned_beside_the_old_and_the_list_moves_no_one(node, rig):
    web, old = rig.run(burstable("web", app("app", 0.5))), rig.run(DB)
    restart_without_a_list(rig)
    new = node.run(DB)
    assert len(started_on(new) - old.cpus()) == 2
    assert web.cpus() == ALL_CPUS - old.cpus() - started_on(new)
    assert ledger(node)[new.uid] == {"app": started_on(new)}

    node.cgroups.take_writes()
    list_arrives(rig)
    apps = {pod.containers["app"].id for pod in (web, old, new)}
    assert [write for write in node.cgroups.take_writes() if write.container_id in apps] == []
    assert rig.warnings == []


def test_a_restarted_container_gets_its_cpus_from_the_ledger(node, rig):
    db = rig.run(DB)
    own = db.cpus()
    restart_without_a_list(rig)
    db.exit(code=1)
    assert started_on(db.settle()) == own


@pytest.mark.parametrize("manifest", [burstable("web", app("app", 2)), guaranteed("web", app("app", 1.5))])
def test_a_container_that_is_not_exclusive_starts_in_the_shared_pool(node, rig, manifest):
    db = rig.run(DB)
    restart_without_a_list(rig)
    assert started_on(node.run(manifest)) == ALL_CPUS - db.cpus()


def test_an_app_reuses_its_init_containers_cpus_and_the_list_returns_the_rest(node, rig):
    restart_without_a_list(rig)
    pod = node.run(guaranteed("db", sidecar("proxy", 1), init("warm", 4), app("app", 2)))
    proxy, warm, own = (started_on(pod, name) for name in ("proxy", "warm", "app"))
    assert (len(proxy), len(warm - proxy), len(own & warm)) == (1, 4, 2)
    list_arrives(rig)
    assert ledger(node)[pod.uid] == {"proxy": proxy, "app": own}


def test_a_container_does_not_take_the_cpus_of_one_that_an_earlier_agent_inferred(node, rig):
    restart_without_a_list(rig)
    pod = node.create(guaranteed("db", app("first", 2), app("app", 2))).settle(until="first")
    restart_without_a_list(rig)
    assert len(started_on(pod.settle()) - pod.cpus("first")) == 2


def test_pods_that_come_and_go_without_the_apiserver_do_not_use_up_the_cpus(node, rig):
    web = rig.run(burstable("web", app("app", 0.5)))
    restart_without_a_list(rig)
    for _ in range(5):
        db = node.run(DB)
        assert len(started_on(db)) == 2
        rig.look(wait=False)
        node.remove(db)
        rig.look(wait=False)
    assert (ledger(node), web.cpus()) == ({}, ALL_CPUS)


def test_a_pod_that_a_lagging_watch_has_not_shown_is_pinned_and_not_taken_for_deleted(node, rig, monkeypatch):
    monkeypatch.setattr(rig.agent.watcher, "wait_until", lambda *_: False)
    node.api.hold_watches()
    rig.now += 0.125
    db = node.run(DB)
    assert len(started_on(db)) == 2
    assert not rig.look(wait=False).node_state.pods[db.uid].gone
    node.api.hold_watches(False)
    wait_for(lambda: rig.look().node_state.pods[db.uid].in_api)
    assert db.cpus() == started_on(db)
