"""Which CPUs manage mode may give out, and which NUMA node it chooses."""

import json
from dataclasses import replace

import pytest

from corewarden.demo.sim.cgroups import Layout
from corewarden.demo.sim.machine import Shape
from corewarden.demo.sim.manifest import app, best_effort, guaranteed, init
from corewarden.model.cpuset import CpuSet
from corewarden.settings import MemoryPolicy
from tests.agent.harness import cli
from tests.sim.devices import GPU, Plugin
from tests.sources.scratch import put

cpus = CpuSet.parse
DB = guaranteed("db", app("app", 2))
MIB = 1 << 20


def configure(node, **fields):
    """kubelet restarts with these fields changed."""
    file = node.kubelet.root / "config.yaml"
    put(file, json.dumps(json.loads(file.read_text()) | fields))
    put(node.kubelet.root / "device-plugins/kubelet.sock", "")


def test_kubelets_reserved_cpus_are_never_given_out(make_node, manage):
    rig = manage(make_node(reserved="6-7"))
    assert rig.run(guaranteed("db", app("app", 6))).cpus() == cpus("0-5")
    assert rig.outlast_grace().node_state.reserved == cpus("6-7")


def test_a_quantity_is_rounded_up_and_taken_from_the_lowest_cores(make_node, manage):
    node = make_node()
    configure(node, reservedSystemCPUs="", kubeReserved={"cpu": "1"}, systemReserved={"cpu": "1500m"})
    assert manage(node).look().node_state.reserved == cpus("0-2")


def test_a_ledger_that_gave_reserved_cpus_away_moves_only_their_holder(make_node, manage):
    rig = manage(make_node(reserved="6-7"), reserved_cpus=cpus("0-1"))
    web, small = rig.run(best_effort("web")), rig.run(DB)
    large = rig.run(guaranteed("large", app("app", 4)))
    assert (small.cpus(), large.cpus()) == (cpus("2-3"), cpus("4-7"))
    rig.settings = replace(rig.settings, reserved_cpus=None)
    rig.restart()
    rig.look()
    assert (small.cpus(), large.cpus(), web.cpus()) == (cpus("2-3"), cpus("0-1,4-5"), cpus("6-7"))


@pytest.mark.parametrize("text", ["{", None], ids=["damaged", "gone"])
def test_a_configuration_that_is_lost_moves_nobody(make_node, manage, text):
    rig = manage(node := make_node(reserved="6-7"))
    db = rig.run(guaranteed("db", app("app", 6)))
    (file := node.kubelet.root / "config.yaml").unlink()
    if text:
        put(file, text)
    rig.restart()
    rig.look()
    assert db.cpus() == cpus("0-5")


@pytest.mark.parametrize("when", ["before", "after"])
def test_only_cpus_that_kubepods_has_are_used_and_given_back(make_node, manage, when):
    rig = manage(node := make_node())
    file = node.cgroups.root / "kubepods.slice/cpuset.cpus"
    if when == "before":
        put(file, "0,4-7\n")
    web, db = rig.run(best_effort("web")), rig.run(DB)
    put(file, "0,4-7\n")
    rig.outlast_grace()
    assert (db.cpus(), web.cpus()) == (cpus("4-5"), cpus("0,6-7")) and not rig.warnings
    rig.stop()
    assert cli("release", *node.flags()).returncode == 0
    assert db.cpus() == web.cpus() == cpus("0,4-7")


def test_the_shared_pool_keeps_a_cpu_where_kubepods_lacks_the_reserved_ones(make_node, manage):
    rig = manage(node := make_node())
    put(node.cgroups.root / "kubepods.slice/cpuset.cpus", "1-7\n")
    web, db = rig.run(best_effort("web")), rig.run(guaranteed("db", app("app", 7)))
    rig.outlast_grace()
    assert web.cpus() == db.cpus() == cpus("1-7")
    assert [finding.kind for finding in rig.warnings] == ["unpinned_container"]


def test_a_container_that_becomes_a_cpuset_partition_keeps_its_cpus(make_node, manage):
    rig = manage(node := make_node())
    db = rig.run(DB)
    put(node.cgroups.root / "kubepods.slice/cpuset.cpus", "0-1,4-7\n")
    put(node.cgroups.root / "kubepods.slice/cpuset.cpus.exclusive.effective", "2-3\n")
    rig.look()
    assert db.cpus() == cpus("2-3")


@pytest.mark.parametrize(
    ("version", "file", "text", "expected"),
    [
        (2, "memory.numa_stat", f"anon N0={MIB} N1={40 * MIB}\nfile N0={900 * MIB} N1=0\n", "4-5"),
        (2, "memory.numa_stat", f"anon N0={MIB} N1=0\nshmem N0=0 N1={40 * MIB}\n", "4-5"),
        (2, "hugetlb.2MB.numa_stat", f"total={40 * MIB} N0=0 N1={40 * MIB}\n", "4-5"),
        (1, "memory.numa_stat", "total=99000 N0=90000 N1=9000\nanon=9001 N0=1 N1=9000\n", "4-5"),
        (2, "memory.numa_stat", f"anon N0=0 N1={MIB}\n", "2-3"),
        (2, "memory.numa_stat", f"anon N0=0 N9={40 * MIB}\n", "2-3"),
        (2, "memory.numa_stat", "anon N1=\x00\n", "2-3"),
    ],
    ids=["anonymous", "shared", "huge pages", "v1", "just started", "no such node", "nonsense"],
)
def test_a_running_container_is_pinned_where_its_memory_lies(
    make_node, manage, version, file, text, expected
):
    node = make_node(layout=Layout(version))
    db = node.run(DB)
    folder = node.cgroups.folder(db.containers["app"].id)
    if version == 1:
        folder = node.cgroups.root / "memory" / folder.relative_to(node.cgroups.root / "cpuset")
    put(folder / file, text)
    manage(node).look()
    assert db.cpus() == cpus(expected)


def create_with_devices(rig, manifest, holder="app"):
    """The agent sees the pod, and its request for a device, before kubelet has chosen one."""
    pod = rig.node.create(manifest)
    body = next(p for p in map(json.loads, rig.node.cluster.pods(None)) if p["metadata"]["uid"] == pod.uid)
    for container in body["spec"]["containers"]:
        if container["name"] == holder:
            for side in container["resources"].values():
                side[GPU] = "1"
    rig.node.cluster.put_pod(body)
    rig.look()
    return pod


@pytest.mark.parametrize("checkpoint", ["readable", "out of sight", "corrupt"])
def test_a_container_starts_beside_its_device_though_no_pass_has_seen_it(
    make_node, manage, checkpoint, monkeypatch
):
    monkeypatch.setattr("corewarden.manage.nrihandler.BUDGET", 30)
    node = make_node(nri=True)
    node.nri.timeout = 60
    plugin = Plugin(node, {"left": [0], "right": [1]})
    rig = manage(node, memory_policy=MemoryPolicy.STATIC)
    rig.look()
    node.nri.wait_for_plugin()
    pod = create_with_devices(rig, DB)
    plugin.give(pod, "right")
    if checkpoint == "out of sight":
        plugin.checkpoint.unlink()
    elif checkpoint == "corrupt":
        put(plugin.checkpoint, "{")
    pod.settle()
    assert pod.containers["app"].started_on == cpus("4-5")
    assert node.cgroups.read(pod.containers["app"].id).mems == cpus("1")


@pytest.mark.parametrize(
    ("members", "devices", "expected"),
    [
        ([app("app", 2)], ["c"], "8-9"),
        ([app("app", 2)], ["b", "c", "c2"], "8-9"),
        ([app("app", 8)], ["b", "d"], "4-7,12-15"),
        ([init("warm", 6), app("app", 2)], ["d"], "12-13"),
        ([app("logs", 3), app("app", 2)], ["a"], "2-3"),
        ([app("app", 2)], ["anywhere"], "2-3"),
    ],
    ids=["one", "most of them", "two nodes", "a larger init container", "a sibling", "no NUMA node"],
)
def test_the_container_that_has_the_devices_gets_the_cpus_beside_them(
    make_node, manage, members, devices, expected
):
    node = make_node(shape=Shape(4, 2, 2))
    plugin = Plugin(node, {"a": [0], "b": [1], "c": [2], "c2": [2], "d": [3], "anywhere": []})
    rig = manage(node)
    pod = create_with_devices(rig, guaranteed("infer", *members))
    plugin.give(pod, *devices)
    assert rig.follow(pod).cpus() == cpus(expected)


def test_a_container_that_does_not_fit_beside_its_device_runs_and_is_reported(make_node, manage):
    node = make_node()
    plugin, rig = Plugin(node, {"right": [1]}), manage(node)
    rig.run(guaranteed("large", app("app", 4)))
    pod = create_with_devices(rig, DB)
    plugin.give(pod, "right")
    assert rig.follow(pod).cpus() == cpus("2-3")
    [finding] = [each for each in rig.outlast_grace().audit.findings if each.kind == "numa_misaligned"]
    assert finding.pod == "db" and GPU in finding.summary
