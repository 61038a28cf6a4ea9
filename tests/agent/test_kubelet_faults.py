"""The agent is free of kubelet's faults in what it keeps. Each test fails when its rule is taken out."""

import pytest

from corewarden.demo.sim.manifest import app, best_effort, burstable, guaranteed, init
from tests.agent.harness import ALL_CPUS, LEAKER, ledger, wait_for


@pytest.mark.parametrize(("mode", "policy"), [("audit", "none"), ("audit", "static"), ("manage", "none")])
def test_no_map_keeps_a_pod_that_is_gone(request, make_node, mode, policy):
    node = make_node(policy)
    rig = request.getfixturevalue(mode)(node)
    rig.look()
    for manifest in (best_effort("web"), burstable("api", init("migrate", 1), app("app", 1)), LEAKER):
        pod = rig.run(manifest)
        pod.exit("app", 1)
        rig.follow(pod)
        assert rig.maps["containers"] == len(node.runtime.containers)
        rig.follow(pod.delete())
    assert not rig.look().node_state.pods
    assert set(rig.maps.values()) == {0}
    assert rig.scrape().total("ended_pods") == 0


def test_a_containers_stop_removes_nothing(make_node, manage):
    rig = manage(make_node())
    pod = rig.run(LEAKER)
    before = rig.maps
    pod.exit("app", 1)
    rig.outlast_grace()
    assert rig.maps == before


def test_a_finished_init_container_gives_back_the_surplus(make_node, manage):
    node = make_node()
    rig = manage(node)
    web = rig.run(best_effort("web"))
    db = rig.follow(node.create(LEAKER), until="warm")
    borrowed = db.cpus("warm")
    assert len(borrowed) == 4
    assert web.cpus() == ALL_CPUS - borrowed
    rig.follow(db)
    assert db.cpus() <= borrowed
    assert len(web.cpus()) == 7


def test_an_init_container_that_runs_again_borrows_again(make_node, manage):
    rig = manage(make_node())
    web, db = rig.run(best_effort("web")), rig.run(LEAKER)
    cache = rig.run(guaranteed("cache", app("app", 3)))
    own, theirs = db.cpus(), cache.cpus()
    db.kill_sandbox()
    rig.follow(db, until="warm")
    assert len(db.cpus("warm")) == 4
    assert db.cpus("warm").isdisjoint(web.cpus() | theirs)
    rig.follow(db)
    assert (db.cpus(), cache.cpus(), web.cpus()) == (own, theirs, ALL_CPUS - own - theirs)


@pytest.mark.parametrize("death", ["container", "sandbox", "container and agent"])
def test_a_restarted_container_keeps_its_cpus(make_node, manage, death):
    node = make_node()
    rig = manage(node)
    web = rig.run(best_effort("web"))
    first, db = rig.run(guaranteed("first", app("app", 2))), rig.run(guaranteed("db", app("app", 2)))
    own = db.cpus()
    node.remove(first)  # a fresh allocation would now choose other CPUs
    db.kill_sandbox() if death == "sandbox" else db.exit("app", 1)
    if death == "container and agent":
        rig.restart()
    rig.outlast_grace()
    assert web.cpus() == ALL_CPUS - own
    assert rig.follow(db).cpus() == own


def test_the_sweep_runs_before_an_allocation(make_node, manage):
    node = make_node()
    rig = manage(node)
    node.remove(rig.run(guaranteed("old", app("app", 7))))
    new = node.run(guaranteed("new", app("app", 7)))
    rig.look()
    assert len(new.cpus()) == 7


@pytest.mark.parametrize("source", ["apiserver", "cri"])
def test_nothing_is_swept_until_all_sources_have_synced(make_node, manage, source):
    node = make_node()
    rig = manage(node)
    db = rig.run(guaranteed("db", app("app", 2)))
    before = ledger(node)
    # What the remaining source shows would, alone, look like the pod's end.
    if source == "apiserver":
        db.kill_sandbox()
        node.api.stop()
    else:
        db.delete(force=True)
        node.runtime.stop()
    rig.restart()
    wait_for(lambda: rig.agent.watcher.version)
    assert not rig.outlast_grace(wait=False).synced
    assert ledger(node) == before


def test_a_hint_goes_with_its_containers_last_id(make_node, manage):
    node = make_node()
    rig = manage(node)
    job = rig.run(guaranteed("job", app("app", 1), app("once", 1), restart_policy="OnFailure"))
    job.exit("once", 1)
    rig.follow(job).exit("once", 0)
    first, second = (c for c in node.runtime.containers.values() if c.member.name == "once")
    node.runtime.remove_container(first)
    rig.look()
    assert rig.maps["topology_hints"] == 2, "the restarted container still has an ID"
    node.runtime.remove_container(second)
    rig.look()
    assert rig.maps["topology_hints"] == 1


def test_a_hint_stays_while_a_restart_is_due(make_node, manage):
    node = make_node()
    rig = manage(node)
    pod = rig.run(guaranteed("db", app("app", 1)))
    pod.exit("app", 1)
    node.runtime.remove_container(pod.containers["app"])
    rig.outlast_grace()
    assert rig.maps["topology_hints"] == 1


def test_an_emptied_pod_entry_goes_too(make_node, manage):
    node = make_node()
    rig = manage(node)
    pod = rig.follow(node.create(guaranteed("db", init("warm", 2), app("app", 0.5))), until="warm")
    assert rig.maps["topology_hints"] == 1
    node.runtime.remove_container(rig.follow(pod).containers["warm"])
    rig.look()
    assert rig.maps["topology_hints"] == 0
    assert ledger(node) == {}
