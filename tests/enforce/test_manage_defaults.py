"""What manage mode does about quotas, pause containers and conmon, with no flag but the mode."""

import os
from dataclasses import replace
from types import SimpleNamespace

import pytest
from structlog.testing import capture_logs

from corewarden.demo.sim.cgroups import Layout
from corewarden.demo.sim.manifest import app, best_effort, guaranteed
from corewarden.enforce.shield.shield import REREAD
from corewarden.model.cpuset import CpuSet
from corewarden.settings import Mode
from tests.agent.harness import ALL_CPUS, cli
from tests.sim.host import Host
from tests.sources.scratch import put

DB = guaranteed("db", app("app", 2))


@pytest.fixture
def managed(make_node, audit):
    node = make_node(layout=Layout(runtime="cri-o"))
    with Host(node) as host:
        yield node, host, audit(node, mode=Mode.MANAGE)


def folder_of(node, pod):
    return node.cgroups.folder(pod.containers["app"].id)


def quotas(*folders):
    return [(folder / "cpu.max").read_text().split()[0] for folder in folders]


def cpus(folder):
    return CpuSet.parse((folder / "cpuset.cpus").read_text())


def add_cgroup(folder):
    put(folder / "cgroup.procs", "4321\n")
    for name, ids in ("cpuset.cpus", "0-7\n"), ("cpuset.mems", "0-1\n"):
        put(folder / name, ids)
        (folder / f"{name}.effective").symlink_to(name)
    return folder


def release(rig):
    rig.stop()
    done = cli("release", *rig.node.flags())
    assert done.returncode == 0, done.stderr


def test_quotas_are_lifted_and_helpers_moved_until_a_release(managed):
    node, host, rig = managed
    web, db = node.run(best_effort("web")), node.run(DB)
    own = folder_of(node, db)
    pause = node.cgroups.folder(web.containers["app"].sandbox.id)
    conmons = [
        add_cgroup(folder_of(node, pod).with_name(f"crio-conmon-{pod.containers['app'].id}.scope"))
        for pod in (web, db)
    ]
    rig.look()
    assert quotas(own, own.parent) == ["max", "max"] and len(db.cpus()) == 2
    assert [cpus(each) for each in (pause, *conmons)] == [ALL_CPUS - db.cpus()] * 3
    assert host.cpus("system.slice") == ALL_CPUS
    release(rig)
    assert quotas(own, own.parent) == ["200000", "200000"]
    assert [cpus(each) for each in (pause, *conmons)] == [ALL_CPUS] * 3


def test_audit_mode_names_a_conmon_on_exclusive_cpus(make_node, audit):
    node = make_node("static", layout=Layout(runtime="cri-o"))
    add_cgroup(folder_of(node, node.run(DB)).with_name("crio-conmon-abc.scope"))
    [finding] = audit(node).outlast_grace().audit.findings
    assert finding.kind == "cpu_exposed" and finding.summary.endswith(": conmon.")


def test_under_crun_both_cgroups_are_lifted_and_the_runtime_is_never_asked_to(managed, monkeypatch):
    node, _, rig = managed
    scope = folder_of(node, node.run(DB))
    child, asked = add_cgroup(scope / "container"), []

    def update(_, quota):
        asked.append(quota)
        for each in scope, child:
            put(each / "cpu.max", f"{quota} 100000\n")

    monkeypatch.setattr(node.cgroups, "set_quota", update)
    # Each round stands for a resize of memory alone, with which kubelet sends the same quota again.
    for _ in range(5):
        update(None, 200_000)
        rig.look(REREAD)
        assert quotas(scope, child, scope.parent) == ["max"] * 3
    assert not rig.outlast_grace().node_state.shield.contested
    release(rig)
    assert quotas(scope, child, scope.parent) == ["200000"] * 3 and set(asked) == {200_000}


def test_without_systemds_socket_the_pods_quota_is_written_and_again_after_a_reload(managed):
    node, host, rig = managed
    host.systemd.stop()
    own = folder_of(node, rig.run(DB))
    assert quotas(own, own.parent) == ["max", "max"]
    put(own.parent / "cpu.max", "200000 100000\n")
    rig.look(REREAD)
    assert quotas(own.parent) == ["max"] and rig.scrape().by("shield_up", "part") == {"pause": 1, "quota": 1}
    release(rig)
    assert quotas(own, own.parent) == ["200000", "200000"]


def test_with_read_only_cgroups_it_pins_stays_ready_and_says_once_what_is_left(managed, monkeypatch):
    node, host, rig = managed
    host.systemd.stop()
    rig.run(best_effort("web"))
    monkeypatch.setattr(os, "statvfs", lambda _: SimpleNamespace(f_flag=os.ST_RDONLY))
    with capture_logs() as logs:
        db = rig.run(DB)
        rig.outlast_grace()
    own = folder_of(node, db)
    assert len(db.cpus()) == 2 and quotas(own, own.parent) == ["max", "200000"]
    assert sorted(line["part"] for line in logs if line["event"] == "shield_down") == ["pause", "quota"]
    assert not rig.warnings and rig.agent.unready() is None
    release(rig)
    assert (db.cpus(), quotas(own)) == (ALL_CPUS, ["200000"])


def test_an_agent_that_goes_on_in_audit_mode_gives_the_quotas_back(managed):
    node, _, rig = managed
    own = folder_of(node, rig.run(DB))
    rig.settings = replace(rig.settings, mode=Mode.AUDIT)
    rig.restart()
    rig.look()
    assert quotas(own, own.parent) == ["200000", "200000"]


@pytest.mark.parametrize(("level", "words"), [("pod", "of its pod's cgroup"), ("scope", "its CFS quota")])
def test_throttling_above_the_containers_cgroup_is_reported(make_node, audit, level, words):
    node = make_node("static")
    scope = folder_of(node, node.run(DB))
    child = scope / "container"
    for name in "cpuset.cpus.effective", "cpuset.mems.effective", "cgroup.procs":
        put(child / name, (scope / name).read_text())
    rig = audit(node)
    for n in range(12):
        put(child / "cpu.stat", f"usage_usec {n}000000\nnr_periods 0\nnr_throttled 0\n")
        throttled = scope if level == "scope" else scope.parent
        put(throttled / "cpu.stat", f"nr_periods {n * 50}\nnr_throttled {n * 45}\n")
        report = rig.look(5)
    [finding] = [each for each in report.audit.findings if each.kind == "cpu_throttled"]
    assert f"{words} holds it back in 90% of periods" in finding.summary
