import shutil
from dataclasses import replace

import pytest

from corewarden.model.records import PodRecord
from corewarden.rules.engine import audit
from tests.rules.fixtures import only
from tests.sources.scratch import Scratch, put

GONE = {"u": PodRecord("u", gone=True, live=False)}


@pytest.fixture
def node(tmp_path):
    return Scratch(tmp_path)


def read(node, records=GONE, **options):
    return node.node_state(records, **options)


def test_mounts_are_unescaped_and_given_to_their_pod(node):
    node.mount(
        "pods/u/volumes/x/a b", "pods/u/volume-subpaths/x/0", "plugins/csi/global", "pods-old/v/volumes/x"
    )
    pod = node.kubelet / "pods/u"
    assert read(node).volumes == {"u": (f"{pod}/volume-subpaths/x/0", f"{pod}/volumes/x/a b")}


def test_a_linked_kubelet_root_is_followed(node):
    node.mount("pods/u/volumes/x")
    (node.root / "link").symlink_to(node.kubelet)
    assert set(read(node, kubelet_dir=node.root / "link").volumes) == {"u"}


@pytest.mark.parametrize(
    ("damage", "why"),
    [
        (lambda node: (node.proc / "self/mountinfo").unlink(), "mountinfo"),
        (lambda node: put(node.proc / "self/mountinfo", "nonsense\n"), "format"),
        (lambda node: (node.kubelet / "pods").rmdir(), "pods"),
        (lambda node: node.mount("pods/u/volumes/x", tags=""), "HostToContainer"),
    ],
)
def test_mounts_that_cannot_be_trusted_are_unknown(node, damage, why):
    damage(node)
    seen = read(node)
    assert seen.volumes is None
    assert why in seen.health["mounts"].reason


def test_missing_cgroups_are_unknown(node):
    shutil.rmtree(node.root / "cg")
    seen = read(node)
    assert (seen.pod_cgroups, seen.dying_cgroups) == (None, None)
    assert "kubepods" in seen.health["cgroups"].reason


@pytest.mark.parametrize("version", [1, 2])
def test_only_ending_pods_are_looked_into_and_nothing_changes(tmp_path, version):
    node = Scratch(tmp_path, version)
    node.add_cgroup("u", "7\n8\n9\n10\n11\n")
    node.add_cgroup("live", "unreadable")
    node.mount("pods/mounted/volumes/x")
    put(node.proc / "7/comm", "d\x1bd\n")
    before, observer = node.contents(), node.observer()
    seen = node.node_state({**GONE, "live": PodRecord("live")}, observer=observer)
    assert observer.traces() == {"u", "live", "mounted"}
    assert seen.processes == {"u": ("pid 7 (d?d)", "pid 8", "pid 9", "2 more")}
    assert node.contents() == before


def test_processes_outside_the_pid_namespace_count_on_v2(node):
    node.add_cgroup("u", "0\n0\n")
    assert read(node).processes["u"] == ("2 outside the agent's PID namespace",)


def test_processes_outside_the_pid_namespace_count_on_v1(tmp_path):
    node = Scratch(tmp_path, 1)
    node.add_cgroup("u")
    put(tmp_path / "cg/pids/kubepods/podu/pids.current", "3\n")
    assert read(node).processes["u"] == ("3 outside the agent's PID namespace",)


def test_a_cgroup_that_vanishes_in_mid_read_is_no_error(node):
    observer = node.observer()
    folder = node.add_cgroup("u", "7\n").parent
    seen = observer.read()
    shutil.rmtree(folder)
    assert observer.finish(replace(seen, pods=GONE)).health["cgroups"] is None
    assert node.node_state(GONE, observer=observer).pod_cgroups == {}


def test_dying_cgroups_come_from_the_root(node):
    put(node.root / "cg/cgroup.stat", "nr_descendants 90\nnr_dying_descendants 41\n")
    assert read(node).dying_cgroups == 41


@pytest.mark.parametrize(
    ("version", "file", "state", "thaw"),
    [
        (1, "freezer/kubepods/podu/child/freezer.state", "FROZEN", "THAWED"),
        (2, "kubepods/podu/child/cgroup.freeze", "1", "0"),
    ],
)
def test_a_frozen_cgroup_is_named_with_the_write_that_thaws_it(tmp_path, version, file, state, thaw):
    node = Scratch(tmp_path, version)
    node.add_cgroup("u", "7\n")
    put(node.root / "cg" / file, f"{thaw}\n")
    assert "is frozen" not in only(audit(read(node)), "orphaned_pod_cgroup").summary
    put(node.root / "cg" / file, f"{state}\n")
    found = only(audit(read(node)), "orphaned_pod_cgroup")
    assert "is frozen" in found.summary
    assert f"`echo {thaw} > /sys/fs/cgroup/{file}`" in found.remedy


@pytest.mark.parametrize(
    ("text", "isolated"), [("2-3,6\n", "2-3,6"), ("\n", ""), ("(null)\n", ""), (None, "")]
)
def test_isolated_cpus(node, text, isolated):
    if text is not None:
        put(node.sysfs / "devices/system/cpu/isolated", text)
    assert str(read(node).isolated) == isolated
