"""Static pods whose spec the apiserver never shows. The truth is read from the cgroup files."""

import pytest

from corewarden.demo.sim.cgroups import Layout
from corewarden.demo.sim.manifest import app, best_effort, burstable, guaranteed, init, sidecar
from corewarden.model.cpuset import CpuSet, union
from corewarden.model.runtime import Run
from corewarden.settings import MemoryPolicy
from tests.agent.harness import ALL_CPUS, files, ledger
from tests.runtime.wire import WAIT

ALONE = {"static": True, "mirrored": False}
DB = guaranteed("db", app("app", 2), **ALONE)
WARM = guaranteed("warm", init("load", 4), app("app", 1), **ALONE)
PAIR = guaranteed("pair", app("one", 2), app("two", 1), **ALONE)


@pytest.fixture(params=[True, False], ids=["NRI", "no NRI"])
def nri(request):
    return request.param


@pytest.fixture
def node(make_node, nri, monkeypatch):
    monkeypatch.setattr("corewarden.manage.nrihandler.BUDGET", WAIT / 2)
    monkeypatch.setattr("corewarden.manage.nrihandler.MIRROR_WAIT", 0)
    made = make_node(nri=nri)
    made.nri.timeout = WAIT
    return made


@pytest.fixture
def rig(node, manage, nri):
    made = manage(node)
    made.look()
    if nri:
        node.nri.wait_for_plugin()
    return made


@pytest.fixture
def web(rig):
    return rig.run(best_effort("web"))


def held(node, pod):
    return union(ledger(node).get(pod.uid, {}).values())


def follow_within(rig, pod, request, until=""):
    """After each of kubelet's steps, every container is alone on its CPUs and the pod within its request."""
    while until not in pod.running() and pod.step():
        rig.look()
        sizes = {name: len(pod.cpus(name)) for name in pod.running()}
        assert sizes == {name: pod.manifest.member(name).millis // 1000 for name in sizes}
        assert len(union(map(pod.cpus, sizes))) == sum(sizes.values())
        assert len(held(rig.node, pod)) <= request
    return pod


def test_it_is_pinned_costs_nothing_once_settled_and_gives_its_cpus_back(node, rig, web, nri):
    db = rig.run(DB)
    assert len(db.cpus()) == 2
    assert web.cpus() == ALL_CPUS - db.cpus()
    assert db.containers["app"].started_on == (db.cpus() if nri else ALL_CPUS)
    before = files(node), node.runtime.server.calls["ContainerStatus"]
    assert not rig.outlast_grace().audit.unusual
    assert (files(node), node.runtime.server.calls["ContainerStatus"]) == before
    rig.follow(db.delete())
    rig.outlast_grace()
    assert web.cpus() == ALL_CPUS
    assert rig.maps["pods"] == 1


def test_only_whole_cpus_in_a_guaranteed_pod_are_exclusive(node, rig):
    rig.run(burstable("loose", app("app", 2), **ALONE))
    mixed = rig.run(guaranteed("mixed", app("over", 1.001), app("under", 0.999), app("app", 1), **ALONE))
    assert ledger(node) == {mixed.uid: {"app": mixed.cpus()}}


@pytest.mark.parametrize(
    ("members", "request_", "long_running"),
    [
        ((init("load", 4), app("app", 1)), 4, 1),
        ((init("a", 5), init("b", 6), app("app", 2), app("log", 1)), 6, 3),
        ((init("a", 3), sidecar("proxy", 1), init("b", 4), app("app", 2)), 5, 3),
    ],
)
def test_init_containers_borrow_in_each_sandbox(node, rig, web, members, request_, long_running):
    pod = follow_within(rig, node.create(guaranteed("db", *members, **ALONE)), request_)
    own = pod.cpus()
    assert len(ALL_CPUS - web.cpus()) == long_running
    pod.kill_sandbox()
    follow_within(rig, pod, request_)
    assert pod.cpus() == own
    assert len(ALL_CPUS - web.cpus()) == long_running
    assert not rig.outlast_grace().audit.unusual


def test_an_init_container_that_ended_while_the_agent_was_down_returns_its_surplus(node, rig, web):
    pod = rig.follow(node.create(WARM), until="load")
    rig.stop()
    pod.settle()
    rig.start()
    rig.look()
    assert len(pod.cpus()) == 1
    assert web.cpus() == ALL_CPUS - pod.cpus()


@pytest.mark.parametrize("code", [0, 1])
def test_an_app_keeps_its_cpus_between_runs_through_a_restart_of_the_agent(node, rig, code):
    pod = rig.run(PAIR)
    before = ledger(node)
    pod.exit("one", code)
    rig.look()
    rig.restart()
    rig.outlast_grace()
    assert ledger(node) == before
    assert rig.follow(pod).cpus("one") == before[pod.uid]["one"]


@pytest.mark.parametrize("api", ["up", "down"])
def test_an_app_that_was_taken_for_an_init_container_gets_cpus_of_its_own(node, rig, api):
    pod = rig.follow(node.create(PAIR), until="one")
    if api == "down":
        node.api.stop()
    pod.exit("one")
    pod._start(pod.manifest.member("two"))  # kubelet's back-off holds the first one up
    rig.look(wait=False)
    own = pod.cpus("two")
    pod.settle()
    rig.look(wait=False)
    assert (len(pod.cpus("one")), pod.cpus("two")) == (2, own)
    assert pod.cpus("one").isdisjoint(own)


def test_a_mirror_that_comes_later_moves_nothing(node, rig, web):
    pod = rig.run(WARM)
    node.cgroups.take_writes()
    pod.recreate_mirror()
    report = rig.outlast_grace()
    assert not report.node_state.pods[pod.uid].spec.inferred
    assert not report.audit.unusual
    assert not node.cgroups.take_writes()


def test_a_lost_ledger_is_rebuilt_with_it(node, rig, web):
    pod = rig.run(WARM)
    before = ledger(node)
    rig.stop()
    (rig.settings.state_dir / "ledger.json").unlink()
    rig.start()
    rig.look()
    assert ledger(node) == before == {pod.uid: {"app": pod.cpus()}}


def test_one_that_finds_no_cpus_is_reported(node, manage):
    rig = manage(node, reserved_cpus=CpuSet(range(7)))
    rig.run(DB)
    assert [(f.kind, f.pod) for f in rig.outlast_grace().audit.unusual] == [("unpinned_container", "db")]


@pytest.mark.parametrize("layout", [Layout(1, "cgroupfs"), Layout(2, "systemd", "cri-o")], ids=str)
def test_its_memory_is_pinned_too(make_node, manage, layout):
    node = make_node(layout=layout)
    rig = manage(node, memory_policy=MemoryPolicy.STATIC)
    loose, db = rig.run(burstable("loose", app("app", 2), **ALONE)), rig.run(DB)
    assert len(node.cgroups.read(db.containers["app"].id).mems) == 1
    assert loose.cpus() == ALL_CPUS - db.cpus()


def test_shares_tell_the_request_exactly():
    for millis in range(2, 256_000, 7):
        run = Run(millis * 1024 // 1000)
        assert (run.milli_cpu, run.whole_cpus) == (millis, 0 if millis % 1000 else millis // 1000)
    assert Run(262_144).whole_cpus == 0  # 256 CPUs, or any more


def test_huge_pages_have_their_resource_names():
    run = Run.of(1024, 64, {"2MB": 4, "1GB": 0, "64KB": 8})
    assert run.memory == {"memory": 64, "hugepages-2Mi": 4, "hugepages-64Ki": 8}
