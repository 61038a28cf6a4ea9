import errno
import os
import shutil
from pathlib import Path

import pytest

from corewarden.linux.sysfs import TopologyReader
from corewarden.model.cpuset import EMPTY, CpuSet
from corewarden.model.errors import SourceError
from tests.allocate.machines import GI, saved_machine

CPU, NODE = "devices/system/cpu", "devices/system/node"
POOL = "hugepages/hugepages-2048kB/nr_hugepages"


def write(root: Path, name: str, text: object) -> None:
    (root / name).parent.mkdir(parents=True, exist_ok=True)
    (root / name).write_text(f"{text}\n")


def lists(*texts: str) -> tuple[CpuSet, ...]:
    return tuple(map(CpuSet.parse, texts))


def runs(total: int, size: int, start: int = 0) -> tuple[CpuSet, ...]:
    return tuple(CpuSet(range(first, first + size)) for first in range(start, total, size))


def remove(root: Path, pattern: str) -> None:
    for path in list(root.glob(pattern)):
        shutil.rmtree(path)


@pytest.fixture
def root(tmp_path: Path) -> Path:
    """Two sockets of two cores, on nodes 0 and 2. CPU n's sibling is n + 4, and each core has its own L3."""
    write(tmp_path, f"{CPU}/online", "0-7")
    for cpu in range(8):
        siblings = f"{cpu % 4},{cpu % 4 + 4}"
        write(tmp_path, f"{CPU}/cpu{cpu}/topology/thread_siblings_list", siblings)
        write(tmp_path, f"{CPU}/cpu{cpu}/topology/physical_package_id", cpu % 4 // 2)
        for index, (level, shared) in enumerate([(1, cpu), (3, siblings), (4, "0-7")]):
            write(tmp_path, f"{CPU}/cpu{cpu}/cache/index{index}/level", level)
            write(tmp_path, f"{CPU}/cpu{cpu}/cache/index{index}/shared_cpu_list", shared)
    for node, cpus, distances in [(0, "0-1,4-5", "10 21"), (2, "2-3,6-7", "21 10")]:
        write(tmp_path, f"{NODE}/node{node}/cpulist", cpus)
        write(tmp_path, f"{NODE}/node{node}/distance", distances)
        write(tmp_path, f"{NODE}/node{node}/meminfo", f"Node {node} MemTotal:     4194304 kB")
        write(tmp_path, f"{NODE}/node{node}/{POOL}", 0)
    write(tmp_path, f"kernel/mm/{POOL}", 0)
    return tmp_path


def test_reads_every_grouping(root):
    topology = TopologyReader(root).read()
    assert topology.cores == topology.l3_groups == lists("0,4", "1,5", "2,6", "3,7")
    assert topology.sockets == lists("0-1,4-5", "2-3,6-7")
    assert topology.numa_nodes == dict(zip((0, 2), topology.sockets, strict=True))
    assert topology.memory == {0: {"memory": 4 * GI}, 2: {"memory": 4 * GI}}
    assert topology.distances == {0: {0: 10, 2: 21}, 2: {0: 21, 2: 10}}


def test_settled_read_opens_two_files_and_one_a_node_and_returns_the_same_object(root, monkeypatch):
    reader = TopologyReader(root)
    first = reader.read()
    opened, real_open = [], os.open
    with monkeypatch.context() as patch:
        patch.setattr(os, "open", lambda path, *args: opened.append(path.name) or real_open(path, *args))
        assert reader.read() is first
    assert opened == ["online", "nr_hugepages", "meminfo", "meminfo"]


def test_a_change_of_memory_size_is_seen_and_a_change_of_free_memory_is_none(root):
    reader = TopologyReader(root)
    first = reader.read()
    write(root, f"{NODE}/node2/meminfo", "Node 2 MemTotal:     4194304 kB\nNode 2 MemFree:  17 kB")
    assert reader.read() is first
    write(root, f"{NODE}/node2/meminfo", "Node 2 MemTotal:     2097152 kB")
    assert reader.read().memory == {0: {"memory": 4 * GI}, 2: {"memory": 2 * GI}}


def test_offline_cpus_leave_every_grouping_and_come_back(root):
    reader = TopologyReader(root)
    before = reader.read()
    write(root, f"{CPU}/online", "1-6")
    topology = reader.read()
    assert topology.cores == lists("1,5", "2,6", "3", "4")
    assert topology.sockets == tuple(topology.numa_nodes.values()) == lists("1,4-5", "2-3,6")
    write(root, f"{CPU}/online", "0-7")
    assert reader.read() == before


def test_huge_pages_come_out_of_memory_and_are_seen_to_move(root):
    reader = TopologyReader(root)
    reader.read()
    write(root, f"kernel/mm/{POOL}", 512)
    for full, empty in [(0, 2), (2, 0)]:
        write(root, f"{NODE}/node{full}/{POOL}", 512)
        write(root, f"{NODE}/node{empty}/{POOL}", 0)
        assert reader.read().memory == {
            full: {"memory": 3 * GI, "hugepages-2Mi": GI},
            empty: {"memory": 4 * GI},
        }


@pytest.mark.parametrize(("kib", "name"), [(64, "64Ki"), (32768, "32Mi"), (1048576, "1Gi")])
def test_huge_pages_have_kubernetes_names(root, kib, name):
    remove(root, "kernel")
    write(root, f"{NODE}/node0/hugepages/hugepages-{kib}kB/nr_hugepages", 2)
    assert TopologyReader(root).read().memory[0][f"hugepages-{name}"] == 2048 * kib


def test_kernel_without_numa_is_one_node_of_unknown_memory(root):
    remove(root, NODE)
    topology = TopologyReader(root).read()
    assert (topology.numa_nodes, topology.memory) == ({0: topology.online}, {})


def test_without_caches_a_socket_is_the_l3_group(root):
    remove(root, f"{CPU}/cpu*/cache")
    assert TopologyReader(root).read().l3_groups == lists("0-1,4-5", "2-3,6-7")


def test_unknown_packages_are_one_socket(root):
    for cpu in range(8):
        write(root, f"{CPU}/cpu{cpu}/topology/physical_package_id", -1)
    assert TopologyReader(root).read().sockets == lists("0-7")


def test_bare_online_file_is_enough(tmp_path):
    write(tmp_path, f"{CPU}/online", "0-1")
    topology = TopologyReader(tmp_path).read()
    assert (topology.cores, topology.l3_groups, topology.sockets) == (lists("0", "1"), *[lists("0-1")] * 2)


def test_without_an_online_file_each_cpu_speaks_for_itself(root):
    (root / CPU / "online").unlink()
    write(root, f"{CPU}/cpu3/online", 0)
    write(root, f"{CPU}/cpu4/online", 1)
    assert TopologyReader(root).read().online == CpuSet.parse("0-2,4-7")


def test_cpus_of_an_unlisted_node_follow_their_link(root):
    remove(root, f"{NODE}/node2")
    for cpu in (2, 3, 6, 7):
        (root / CPU / f"cpu{cpu}/node2").symlink_to("../../node/node2")
    assert TopologyReader(root).read().numa_nodes[2] == CpuSet.parse("2-3,6-7")


def test_masks_stand_in_for_lists(root):
    (root / NODE / "node2/cpulist").unlink()
    write(root, f"{NODE}/node2/cpumap", "00000000,000000cc\0")
    assert TopologyReader(root).read().numa_nodes[2] == CpuSet.parse("2-3,6-7")


@pytest.mark.parametrize(
    "name",
    [
        f"{CPU}/online",
        f"{CPU}/cpu0/topology/thread_siblings_list",
        f"{NODE}/node0/cpulist",
        f"{NODE}/node0/distance",
        f"kernel/mm/{POOL}",
    ],
)
def test_a_bad_file_is_named(root, name):
    write(root, name, "rubbish")
    with pytest.raises(SourceError, match=f"{name}.*rubbish"):
        TopologyReader(root).read()
    (root / name).unlink()
    (root / name).mkdir()
    with pytest.raises(SourceError, match=f"cannot read .*{name}"):
        TopologyReader(root).read()


def test_wrong_root_names_the_flag(tmp_path):
    with pytest.raises(SourceError, match="--sysfs-root"):
        TopologyReader(tmp_path).read()


def stride(first: int, stop: int, step: int) -> CpuSet:
    return CpuSet(range(first, stop, step))


# Worked out from the raw files: cores, L3 groups, sockets, NUMA nodes.
EXPECTED = {
    "amd-48-sparse": (
        runs(48, 1),
        runs(48, 6),
        runs(48, 12),
        dict(zip((0, 1, 2, 33, 34, 45, 72, 73), runs(48, 6), strict=True)),
    ),
    "arm-128": (runs(128, 1), runs(128, 32), runs(128, 64), dict(enumerate(runs(128, 32)))),
    "hybrid-20": (runs(12, 2) + runs(20, 1, start=12), runs(20, 20), runs(20, 20), {0: stride(0, 20, 1)}),
    "offline-cpu0": (
        runs(21, 1, start=4),
        (stride(4, 21, 2), stride(5, 21, 2)),
        (stride(4, 21, 2), stride(5, 21, 2)),
        {0: stride(4, 21, 2), 1: stride(5, 21, 2)},
    ),
    "power-256": (
        runs(256, 4),
        runs(256, 4),
        runs(256, 256),
        dict(zip((0, 1, 4, 5, 8, 9, 12, 13), runs(256, 32), strict=True)),
    ),
    "xeon-112": (
        tuple(CpuSet([cpu, cpu + 56]) for cpu in range(56)),
        (stride(0, 112, 2), stride(1, 112, 2)),
        (stride(0, 112, 2), stride(1, 112, 2)),
        {node: stride(node, 112, 4) if node < 4 else EMPTY for node in range(8)},
    ),
}


@pytest.mark.parametrize("name", EXPECTED)
def test_real_machines_group_as_they_should(name):
    topology = saved_machine(name)
    assert (topology.cores, topology.l3_groups, topology.sockets, topology.numa_nodes) == EXPECTED[name]


@pytest.mark.parametrize(
    ("name", "node", "kib", "other", "distance"),
    [
        ("amd-48-sparse", 33, 16777216, 72, 22),
        ("arm-128", 1, 132117940, 2, 25),
        ("hybrid-20", 0, 32489480, 0, 10),
        ("offline-cpu0", 1, 67108864, 0, 21),
        ("power-256", 12, 66846720, 13, 20),
        ("xeon-112", 5, 130023424, 2, 17),
    ],
)
def test_real_machines_memory_and_distances(name, node, kib, other, distance):
    topology = saved_machine(name)
    assert topology.memory[node] == {"memory": kib * 1024}
    assert topology.distances[node][other] == distance


def test_a_file_that_cannot_be_read_is_not_one_that_is_absent(root, monkeypatch):
    def failing(path, *args, real=os.open):
        if str(path).endswith("thread_siblings_list"):
            raise OSError(errno.ENODEV, "No such device")
        return real(path, *args)

    reader = TopologyReader(root)
    with monkeypatch.context() as patch, pytest.raises(SourceError, match="No such device"):
        patch.setattr(os, "open", failing)
        reader.read()
    assert reader.read().threads_per_core == 2


def test_a_blank_mask_is_a_node_without_cpus(root):
    write(root, f"{NODE}/node3/cpumap", "")
    assert TopologyReader(root).read().numa_nodes[3] == EMPTY
