import pytest

from corewarden.linux.cgroups import Cgroups
from corewarden.model.cpuset import CpuSet
from corewarden.model.runtime import Container, Pin

CONTAINER = Container("abc123", "s", "1-2-3", "app")
PLAIN = "kubepods.slice/kubepods-pod1_2_3.slice"
KIND = "kubelet.slice/kubelet-kubepods.slice"


def make(root, path, cpus):
    folder = root / path
    folder.mkdir(parents=True)
    for name, text in {
        "cpuset.cpus.effective": cpus,
        "cpuset.mems.effective": "0",
        "cpuset.cpus": "",
        "cgroup.procs": "7",
    }.items():
        (folder / name).write_text(text + "\n")
    return folder


@pytest.mark.parametrize(
    "path",
    [
        f"{PLAIN}/cri-containerd-abc123.scope",
        f"{PLAIN}/crio-abc123.scope/container",
        f"{KIND}/kubelet-kubepods-burstable.slice/kubelet-kubepods-burstable-pod1_2_3.slice/cri-containerd-abc123.scope",
        "kubepods/besteffort/pod1-2-3/abc123",
        "kubelet/kubepods/pod1-2-3/crio-abc123",
    ],
)
def test_a_container_and_its_pod_are_found_under_each_naming(tmp_path, path):
    make(tmp_path, path, "2-3")
    cgroups = Cgroups(tmp_path)
    assert cgroups.read(CONTAINER) == Pin(CpuSet([2, 3]), CpuSet([0]))
    assert list(cgroups.pod_dirs()) == ["1-2-3"]


def test_conmon_is_not_taken_for_its_container(tmp_path):
    make(tmp_path, f"{PLAIN}/crio-conmon-abc123.scope", "0-7")
    assert Cgroups(tmp_path).read(CONTAINER) is None


def test_under_crun_both_levels_are_written_and_the_pod_is_not(tmp_path):
    pod = make(tmp_path, PLAIN, "0-7")
    scope = make(pod, "crio-abc123.scope", "0-7")
    child = make(scope, "container", "0-7")
    Cgroups(tmp_path).write(CONTAINER, Pin(CpuSet([5])))
    assert [(f / "cpuset.cpus").read_text() for f in (pod, scope, child)] == ["\n", "5\n", "5\n"]
