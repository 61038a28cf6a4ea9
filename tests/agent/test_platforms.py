"""Cpusets that a platform or another plugin set on purpose."""

import shutil

import pytest

from corewarden.cli.release import release
from corewarden.demo.sim.cgroups import Layout
from corewarden.demo.sim.manifest import app, best_effort, burstable, guaranteed
from corewarden.kubelet.checkpoints import read_cpu_checkpoint
from corewarden.model.cpuset import EMPTY, CpuSet
from corewarden.model.runtime import Pin
from corewarden.settings import Repair
from tests.agent.harness import ALL_CPUS
from tests.rules import fixtures as saved

MANAGEMENT = {"target.workload.openshift.io/management": '{"effect":"PreferredDuringScheduling"}'}
DNS = burstable("dns", app("app", 0.1), annotations=MANAGEMENT)
DPDK = guaranteed("dpdk", app("app", 2), app("plain", 1), annotations={"cpu-shared.crio.io/app": "enable"})
DB = guaranteed("db", app("app", 2))
RESERVED, THEIRS = CpuSet([0, 1]), CpuSet([6, 7])
PLATFORM = {"labels": {"app.starlingx.io/component": "platform"}}


def move(node, pod, cpus, name="app"):
    node.cgroups.write(pod.containers[name].id, Pin(cpus), "create")


def found(rig):
    return {
        (f.kind, f.pod, f.severity) for f in rig.outlast_grace().audit.unusual if f.kind != "numa_misaligned"
    }


@pytest.fixture
def crio(make_node):
    return make_node("static", layout=Layout(runtime="cri-o"), reserved="0-1")


def test_a_management_pod_may_be_on_the_reserved_cpus_or_in_the_pool_and_nowhere_else(crio, audit):
    rig = audit(crio, repair=frozenset({Repair.DRIFT}))
    dns, db = rig.run(DNS), rig.run(DB)
    assert found(rig) == set()
    move(crio, dns, RESERVED)
    assert (found(rig), dns.cpus()) == (set(), RESERVED)
    move(crio, dns, RESERVED | db.cpus())
    assert found(rig) == {("cpuset_drift", "dns", "warning"), ("cpu_overlap", "db", "critical")}
    assert dns.cpus() == RESERVED | db.cpus()
    move(crio, dns, ALL_CPUS - RESERVED - db.cpus())
    assert found(rig) == {("cpuset_drift", "dns", "warning")}


def test_an_unmarked_pod_on_the_reserved_cpus_has_drifted(crio, audit):
    rig = audit(crio)
    move(crio, rig.run(best_effort("web")), RESERVED)
    assert found(rig) == {("cpuset_drift", "web", "warning")}


def test_shared_cpus_are_added_to_the_named_container_alone(crio, audit):
    rig = audit(crio, repair=frozenset({Repair.DRIFT}))
    web, dpdk, db = rig.run(best_effort("web")), rig.run(DPDK), rig.run(DB)
    own, plain = dpdk.cpus("app"), dpdk.cpus("plain")
    move(crio, dpdk, own | CpuSet([1]))
    move(crio, dpdk, plain | CpuSet([1]), "plain")
    assert found(rig) == {("cpuset_drift", "dpdk", "warning")}
    assert (found(rig), dpdk.cpus("app"), dpdk.cpus("plain")) == (set(), own | CpuSet([1]), plain)
    move(crio, web, own)
    assert ("cpu_overlap", "dpdk", "critical") in found(rig)
    move(crio, dpdk, own | db.cpus())
    assert ("cpu_overlap", "db", "critical") in found(rig)


def test_manage_mode_leaves_a_management_pod_on_the_reserved_cpus(make_node, manage):
    node = make_node()
    dns, unpartitioned = node.run(DNS), node.run(burstable("other", app("app", 0.1), annotations=MANAGEMENT))
    move(node, dns, RESERVED)
    rig = manage(node, reserved_cpus=RESERVED)
    db = rig.run(DB)
    assert (found(rig), dns.cpus(), unpartitioned.cpus()) == (set(), RESERVED, ALL_CPUS - db.cpus())


def starlingx(run_check, entries, *pods):
    web = saved.pod("web", saved.app(cpu="2"))
    entries = {uid: {"app": cpus} for uid, cpus in {"web": "2-3", **entries}.items()}
    code, out = run_check(saved.cpu_state("4-7", entries), saved.pod_list(web, *pods))
    return code, out["leaked_cpus"], out["unaccounted_cpus"], {f["kind"] for f in out["findings"]}


def test_saved_starlingx_entries_on_the_reserved_cpus_are_no_assignments(run_check):
    small = saved.app(cpu="100m")
    pods = (
        saved.pod("dns", small, namespace="kube-system"),
        saved.pod("app", small, meta=PLATFORM),
        saved.pod("whole", saved.app(cpu="1"), meta=PLATFORM),
        saved.pod("by-its-namespace", small, namespace="flux-helm"),
    )
    entries = dict.fromkeys(("dns", "app", "whole", "by-its-namespace", "deleted"), "0-1")
    assert starlingx(run_check, entries, *pods) == (0, "", 0, set())


@pytest.mark.parametrize("cpus", ["2-3", "0-2"])
def test_a_platform_entry_on_exclusive_cpus_is_an_overlap(run_check, cpus):
    dns = saved.pod("dns", saved.app(cpu="100m"), meta=PLATFORM)
    assert "cpu_overlap" in starlingx(run_check, {"dns": cpus}, dns)[3]


def test_exclusive_containers_of_kube_system_get_no_allowance(run_check):
    pods = [saved.pod(name, saved.app(cpu="2"), namespace="kube-system") for name in "ab"]
    assert starlingx(run_check, {"a": "0-1", "b": "0-1"}, *pods)[3] == {"cpu_overlap"}


def test_a_live_starlingx_node_is_clean(make_node, audit):
    node = make_node("static", reserved="0-1")
    platform = [
        node.run(burstable(name, app("app", 0.1), namespace="kube-system")) for name in ("dns", "cni")
    ]
    db = node.run(DB)
    default = read_cpu_checkpoint(node.kubelet.root).default - RESERVED
    entries = {db.uid: {"app": str(db.cpus())}} | {pod.uid: {"app": "0-1"} for pod in platform}
    (node.kubelet.root / "cpu_manager_state").write_text(saved.cpu_state(str(default), entries))
    for pod in platform:
        move(node, pod, RESERVED)
    rig = audit(node)
    assert found(rig) == set()
    assert rig.scrape().by("cpus", "pool") == {"reserved": 2, "exclusive": 2, "shared": 4, "leaked": 0}
    move(node, platform[0], db.cpus())
    assert ("cpu_overlap", "db", "critical") in found(rig)


@pytest.mark.parametrize("layout", [Layout(), Layout(version=1, driver="cgroupfs")])
@pytest.mark.parametrize("hollow", [shutil.rmtree, lambda folder: (folder / "cgroup.procs").write_text("")])
def test_a_container_that_runs_in_its_sandbox_is_said_not_to_be_judged(make_node, audit, layout, hollow):
    node = make_node("static", layout=layout)
    node.run(DB)
    sandboxed = node.run(best_effort("sandboxed"))
    move(node, sandboxed, ALL_CPUS)
    hollow(node.cgroups.folder(sandboxed.containers["app"].id))
    assert found(audit(node)) == {("cpuset_drift", "sandboxed", "info")}


def test_a_container_whose_processes_are_in_a_child_cgroup_is_judged(make_node, audit):
    node = make_node("static")
    node.run(DB)
    systemd = node.run(best_effort("systemd"))
    move(node, systemd, ALL_CPUS)
    folder = node.cgroups.folder(systemd.containers["app"].id)
    (folder / "cgroup.procs").write_text("")
    (folder / "cgroup.events").write_text("populated 1\nfrozen 0\n")
    assert ("cpu_overlap", "db", "critical") in found(audit(node))


def test_what_another_plugin_pins_is_left_alone_by_replies_passes_restarts_and_release(make_node, manage):
    node = make_node(nri=True)
    node.nri.timeout = 60
    rig = manage(node, reserved_cpus=CpuSet([0]))
    rig.look()
    node.nri.wait_for_plugin()
    web = rig.run(best_effort("web"))
    node.runtime.other_plugin = THEIRS
    theirs = rig.run(best_effort("theirs"))
    node.runtime.other_plugin = EMPTY
    db = rig.run(DB)
    assert (theirs.cpus(), web.cpus()) == (THEIRS, ALL_CPUS - db.cpus())
    node.runtime.update(theirs.containers["app"], Pin(CpuSet([7])), "cri")
    assert theirs.cpus() == CpuSet([7])
    rig.stop()
    node.runtime.other_plugin = THEIRS
    unseen = node.run(best_effort("unseen"))
    rig.start()
    assert found(rig) == {("competing_writer", "", "critical")}
    rig.stop()
    release(rig.settings)
    assert (theirs.cpus(), unseen.cpus(), web.cpus(), db.cpus()) == (CpuSet([7]), THEIRS, ALL_CPUS, ALL_CPUS)
    node.remove(theirs, unseen)
    rig.start()
    assert found(rig) == set()
    assert not list((rig.settings.state_dir / "foreign").iterdir())


def test_release_leaves_what_another_plugin_pinned_after_the_agent_stopped(make_node, manage, capsys):
    node = make_node(nri=True)
    node.nri.timeout = 60
    rig = manage(node, reserved_cpus=CpuSet([0]))
    rig.look()
    node.nri.wait_for_plugin()
    web, db = rig.run(best_effort("web")), rig.run(DB)
    node.runtime.other_plugin = THEIRS
    rig.run(best_effort("theirs"))
    rig.stop()
    unseen = node.run(best_effort("unseen"))
    release(rig.settings)
    assert (unseen.cpus(), web.cpus(), db.cpus()) == (THEIRS, ALL_CPUS, ALL_CPUS)
    assert "Leaving 2 container(s)" in capsys.readouterr().out
