"""Manage mode beside a kubelet whose policy is none. The truth is read from the cgroup files."""

import itertools

import pytest

from corewarden.demo.sim.cgroups import Layout
from corewarden.demo.sim.machine import Shape
from corewarden.demo.sim.manifest import app, best_effort, burstable, guaranteed
from corewarden.model.cpuset import CpuSet
from corewarden.model.policy import TopologyPolicy
from corewarden.settings import MemoryPolicy
from tests.agent.harness import ALL_CPUS, LEAKER, files, ledger

LAYOUTS = [
    Layout(*each) for each in itertools.product((1, 2), ("systemd", "cgroupfs"), ("containerd", "cri-o"))
]


def overwrite(node, pod, cpus):
    (node.cgroups.folder(pod.containers["app"].id) / "cpuset.cpus").write_text(cpus)


@pytest.mark.parametrize("layout", LAYOUTS, ids=str)
def test_the_pods_that_kubelet_rejects_all_run(make_node, manage, layout):
    rig = manage(make_node(layout=layout))
    web, db = rig.run(best_effort("web")), rig.run(LEAKER)
    assert len(db.cpus()) == 1
    assert web.cpus() == ALL_CPUS - db.cpus()
    cache = rig.run(guaranteed("cache", app("app", 3)))
    assert len(cache.cpus()) == 3
    assert cache.cpus().isdisjoint(db.cpus())
    assert web.cpus() == ALL_CPUS - db.cpus() - cache.cpus()
    assert 0 in web.cpus()
    assert not rig.outlast_grace().audit.unusual
    assert rig.scrape().total("leaked_exclusive_cpus") == 0


def test_only_whole_cpus_in_a_guaranteed_pod_are_exclusive(make_node, manage):
    rig = manage(make_node())
    loose = rig.run(burstable("api", app("app", 2)))
    mixed = rig.run(guaranteed("mixed", app("app", 2), app("helper", 1.5)))
    assert len(mixed.cpus()) == 2
    assert loose.cpus() == mixed.cpus("helper") == ALL_CPUS - mixed.cpus()


def test_a_large_machine_gives_whole_cores_of_one_numa_node(make_node, manage):
    shape = Shape(numa_nodes=4, cores=32, interleaved=True)
    cpus = manage(make_node(shape=shape, reserved="0,128")).run(guaranteed("db", app("app", 16))).cpus()
    assert len([core for core in map(shape.core, range(128)) if core <= cpus]) == 8
    assert any(cpus <= shape.node(node) for node in range(4))
    assert 0 not in cpus


def test_neighbours_leave_before_the_owner_arrives(make_node, manage):
    node = make_node()
    rig = manage(node)
    neighbours = [rig.run(best_effort(name)) for name in "abc"]
    owner = node.run(guaranteed("db", app("app", 2)))
    node.cgroups.take_writes()
    rig.look()
    *first, last = (
        each for each in node.cgroups.take_writes() if each.container_id in node.runtime.containers
    )
    assert {write.container_id for write in first} == {pod.containers["app"].id for pod in neighbours}
    assert last.container_id == owner.containers["app"].id


def test_the_ledger_is_on_disk_before_the_write_that_it_justifies(make_node, manage, monkeypatch):
    node = make_node()
    rig = manage(node)
    rig.run(best_effort("web"))
    seen, update = [], node.runtime.update
    monkeypatch.setattr(node.runtime, "update", lambda *args: (seen.append(ledger(node)), update(*args)))
    owner = node.run(guaranteed("db", app("app", 2)))
    rig.look()
    assert seen == [{owner.uid: {"app": owner.cpus()}}] * 2


def test_with_nri_a_container_starts_on_its_cpus(make_node, manage):
    node = make_node(nri=True)
    rig = manage(node)
    rig.look()
    node.nri.wait_for_plugin()
    web, db = rig.run(best_effort("web")), rig.run(LEAKER)
    assert len(db.containers["warm"].started_on) == 4
    assert db.containers["app"].started_on == db.cpus() == ALL_CPUS - web.cpus()
    assert rig.run(best_effort("late")).containers["app"].started_on == web.cpus()


def test_an_overwritten_cpuset_is_undone_within_a_pass(make_node, manage):
    node = make_node()
    rig = manage(node)
    db = rig.run(LEAKER)
    own = db.cpus()
    overwrite(node, db, "0-7")
    rig.look()
    assert db.cpus() == own


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize(("updates", "result"), [("refuse", "failed"), ("ignore", "mismatch")])
def test_the_cgroup_is_written_when_the_runtime_does_not_do_it(make_node, manage, version, updates, result):
    node = make_node(layout=Layout(version))
    node.runtime.updates = updates
    rig = manage(node)
    assert len(rig.run(guaranteed("db", app("app", 2))).cpus()) == 2
    assert rig.scrape().total("cpuset_writes_total", via="cri", result=result) == 1
    assert rig.scrape().total("cpuset_writes_total", via="cgroup", result="ok") == 1


def test_a_finished_job_and_deleted_pods_give_everything_back(make_node, manage):
    node = make_node()
    rig = manage(node)
    rig.look()
    before = rig.maps
    web, db = rig.run(best_effort("web")), rig.run(LEAKER)
    job = rig.run(guaranteed("job", app("app", 2), restart_policy="Never"))
    assert len(web.cpus()) == 5
    job.exit()
    rig.look()
    assert len(web.cpus()) == 7, "though the Job's pod is still in the apiserver"
    node.remove(db, job)
    rig.look()
    assert web.cpus() == ALL_CPUS
    node.remove(web)
    rig.look()
    assert rig.maps == before
    assert ledger(node) == {}


def test_a_force_deleted_pod_keeps_its_cpus_while_it_runs(make_node, manage):
    rig = manage(make_node())
    old = rig.run(guaranteed("old", app("app", 6))).delete(force=True)
    new = rig.run(guaranteed("new", app("app", 6)))
    assert new.cpus() == ALL_CPUS - old.cpus()
    assert ("unpinned_container", "new") in {(f.kind, f.pod) for f in rig.outlast_grace().audit.unusual}
    rig.follow(old)
    assert len(new.cpus()) == 6


def test_a_static_pod_outlives_its_mirror(make_node, manage):
    node = make_node()
    rig = manage(node)
    pod = rig.run(guaranteed("etcd-sim", app("app", 2), static=True))
    own = pod.cpus()
    node.cluster.delete_pod(pod.api_uid)
    rig.outlast_grace()
    assert ledger(node) == {pod.uid: {"app": own}}
    pod.recreate_mirror()
    rig.follow(pod.delete())
    rig.outlast_grace()
    assert ledger(node) == {}


def test_a_container_that_is_still_listed_after_its_cgroup_went_raises_nothing(make_node, manage):
    """containerd does this for some seconds when a pod is deleted."""
    node = make_node()
    rig = manage(node)
    web, db = rig.run(best_effort("web")), rig.run(LEAKER).delete()
    node.cgroups.remove_container(db.containers["app"].id)
    rig.look()
    assert not rig.look(5).unconfirmed.unusual
    assert rig.scrape().total("source_up", source="cgroups") == 1
    rig.follow(db)
    assert web.cpus() == ALL_CPUS


def test_nothing_is_freed_while_the_runtime_lists_nothing(make_node, manage):
    node = make_node()
    rig = manage(node)
    pod = rig.run(guaranteed("db", app("app", 2))).delete()
    node.runtime.lists_nothing = True
    rig.outlast_grace()
    assert ledger(node) == {pod.uid: {"app": pod.cpus()}}


@pytest.mark.parametrize("nri", [False, True])
def test_a_settled_node_costs_no_writes(make_node, manage, nri):
    node = make_node(nri=nri)
    rig = manage(node)
    rig.run(best_effort("web"))
    rig.run(LEAKER)
    rig.outlast_grace()
    if nri:
        node.nri.wait_for_plugin()

    def cost():
        return files(node), node.runtime.server.calls["UpdateContainerResources"]

    before = cost()
    for _ in range(20):
        rig.look(rig.settings.interval)
    rig.stop()
    assert cost() == before
    assert node.api.requests.keys() == {"get nodes", "list pods", "watch pods"}
    assert node.api.requests["list pods"] == node.api.requests["watch pods"] == 1


def test_dry_run_counts_what_it_would_write_and_writes_nothing(make_node, manage):
    node = make_node(nri=True)
    pods = node.run(best_effort("web")), node.run(LEAKER)
    before = files(node)
    rig = manage(node, dry_run=True)
    rig.outlast_grace()
    assert files(node) == before
    results = {result: n for result, n in rig.scrape().by("cpuset_writes_total", "result").items() if n}
    assert results.keys() == {"dry_run"}
    late = rig.run(guaranteed("cache", app("app", 2)))
    assert {pod.cpus() for pod in (*pods, late)} == {ALL_CPUS}
    assert not node.runtime.server.calls["UpdateContainerResources"]


def test_it_stops_writing_when_kubelet_turns_static_under_it(make_node, manage):
    node = make_node()
    rig = manage(node)
    db = rig.run(LEAKER)
    node.kubelet.set_policy("static")
    overwrite(node, db, "2-3")
    assert "competing_writer" in {finding.kind for finding in rig.outlast_grace().audit.unusual}
    assert db.cpus() == CpuSet([2, 3])


def test_memory_that_fits_no_numa_node_once_reserved_may_span_two(make_node, manage):
    node = make_node()
    rig = manage(node, memory_policy=MemoryPolicy.STATIC, topology_policy=TopologyPolicy.RESTRICTED)
    pod = rig.run(guaranteed("db", app("app", 0.5, node.machine.shape.memory - (1 << 20))))
    assert len(node.cgroups.read(pod.containers["app"].id).mems) == 2
    assert "numa_misaligned" not in {f.kind for f in rig.outlast_grace().audit.unusual}
