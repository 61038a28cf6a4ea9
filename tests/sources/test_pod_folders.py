import os

import pytest

from corewarden.model.records import PodRecord
from corewarden.rules.engine import audit
from tests.sources.scratch import Scratch, put

KIND = "orphaned_pod_folder"
GONE = {"u": PodRecord("u", "prod", "db", gone=True, live=False)}
CSI = "pods/u/volumes/kubernetes.io~csi/data"


@pytest.fixture
def node(tmp_path):
    return Scratch(tmp_path)


def found(node, records=GONE):
    result = audit(node.node_state(records))
    assert KIND in result.judged
    return [finding for finding in result.findings if finding.kind == KIND]


@pytest.mark.parametrize(
    ("file", "named"),
    [
        (f"{CSI}/vol_data.json", CSI),
        ("pods/u/volume-subpaths/data/app/0", "pods/u/volume-subpaths/data/app"),
        ("pods/u/volumes/stray", "pods/u/volumes/stray"),
    ],
)
def test_what_keeps_kubelet_from_removing_the_folder_is_named_and_left_alone(node, file, named):
    put(node.kubelet / file)
    before = node.contents()
    [finding] = found(node)
    assert (finding.namespace, finding.pod, finding.severity) == ("prod", "db", "warning")
    assert f"{node.kubelet / named} remains, with nothing mounted" in finding.summary
    assert node.contents() == before


@pytest.mark.parametrize(
    "record", [PodRecord("u"), PodRecord("u", in_api=True, live=False), PodRecord("u", gone=True)]
)
def test_a_pod_that_is_new_listed_or_still_stopping_is_no_orphan(node, record):
    put(node.kubelet / CSI / "vol_data.json")
    assert not found(node, {"u": record})


def test_a_folder_without_volumes_is_no_finding(node):
    put(node.kubelet / "pods/u/etc-hosts")
    (node.kubelet / "pods/u/volumes/kubernetes.io~csi").mkdir(parents=True)
    assert not found(node)


def test_a_mounted_volume_is_reported_unless_the_cgroup_finding_names_it(node):
    put(node.kubelet / CSI / "mount/table.db")
    node.mount(f"{CSI}/mount")
    [finding] = found(node)
    assert "mount is still mounted" in finding.summary
    assert "Do not delete" in finding.remedy
    node.add_cgroup("u")
    assert not found(node)


@pytest.mark.parametrize("point", ["volumes", "volumes/kubernetes.io~nfs", "volumes/kubernetes.io~nfs/data"])
def test_no_mount_is_entered_or_statted(node, monkeypatch, point):
    put(node.kubelet / "pods/u/volumes/kubernetes.io~nfs/data/file")
    node.mount(f"pods/u/{point}")
    touched = []

    def watched(call):
        return lambda path, *args, **options: touched.append(str(path)) or call(path, *args, **options)

    with monkeypatch.context() as patch:
        for name in "open", "stat", "lstat", "listdir", "scandir":
            patch.setattr(os, name, watched(getattr(os, name)))
        assert found(node)
    assert str(node.kubelet / "pods/u") in touched
    assert not [path for path in touched if f"pods/u/{point}" in path]


def test_a_link_is_not_followed(node):
    put(node.root / "elsewhere/secret")
    (node.kubelet / "pods/u/volumes").mkdir(parents=True)
    (node.kubelet / "pods/u/volumes/link").symlink_to(node.root / "elsewhere")
    assert "volumes/link remains" in found(node)[0].summary


def test_a_folder_that_cannot_be_listed_is_unknown(node, monkeypatch):
    put(node.kubelet / CSI / "vol_data.json")
    listdir = os.listdir

    def failing(folder):
        if isinstance(folder, int):
            raise OSError(5, "Input/output error")
        return listdir(folder)

    monkeypatch.setattr(os, "listdir", failing)
    node_state = node.node_state(GONE)
    assert "Input/output error" in str(node_state.health["pod_folders"])
    assert KIND not in audit(node_state).judged


def test_nothing_is_judged_without_the_mount_table(node):
    put(node.kubelet / CSI / "vol_data.json")
    (node.proc / "self/mountinfo").unlink()
    assert KIND not in audit(node.node_state(GONE)).judged
