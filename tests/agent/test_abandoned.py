"""A container that was created and never started holds CPUs only while it may yet start."""

import pytest

from corewarden.demo.sim.manifest import app, best_effort, guaranteed
from tests.agent.harness import ALL_CPUS, LEAKER, ledger
from tests.runtime.wire import WAIT

DB = guaranteed("db", app("app", 2))


def cut_off(rig, manifest, name):
    pod = rig.node.create(manifest)
    pod.step()
    rig.look()
    pod.abandon(name)
    rig.look()
    return pod


@pytest.fixture(params=[False, True], ids=["cri", "nri"])
def rig(request, make_node, manage):
    made = manage(make_node(nri=request.param))
    if request.param:
        made.node.nri.timeout = WAIT
        made.look()
        made.node.nri.wait_for_plugin()
    return made


@pytest.mark.parametrize("retried", [False, True])
def test_a_deleted_pods_cpus_come_back_before_garbage_collection(rig, retried):
    web, db = rig.run(best_effort("web")), cut_off(rig, DB, "app")
    if retried:
        rig.follow(db)
    assert len(web.cpus()) == 6
    db.delete()
    while db.in_api:
        db.step()
    assert not rig.outlast_grace().audit.unusual
    assert web.cpus() == ALL_CPUS


def test_an_init_containers_surplus_comes_back(rig):
    web, db = rig.run(best_effort("web")), rig.follow(cut_off(rig, LEAKER, "warm"))
    assert len(db.cpus()) == 1
    assert web.cpus() == ALL_CPUS - db.cpus()


def test_a_force_deleted_pod_keeps_its_cpus_while_the_container_may_start(rig):
    db = cut_off(rig, DB, "app").delete(force=True)
    rig.outlast_grace()
    assert len(ledger(rig.node)[db.uid]["app"]) == 2


def test_audit_sees_kubelets_leak_behind_an_abandoned_init_container(make_node, audit):
    rig = audit(make_node(policy="static"))
    db = rig.follow(cut_off(rig, LEAKER, "warm"))
    rig.outlast_grace()
    held = rig.node.kubelet.cpu.entries[db.uid]
    assert rig.scrape().total("leaked_exclusive_cpus") == len(held["warm"] - held["app"]) > 0
