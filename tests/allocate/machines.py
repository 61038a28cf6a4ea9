"""Machines for the allocator's tests: regular ones, random ones, and saved real ones."""

import subprocess
from functools import cache
from pathlib import Path
from random import Random
from tempfile import TemporaryDirectory

import pytest

from corewarden.linux.sysfs import TopologyReader
from corewarden.model.cpuset import EMPTY, CpuSet, union
from corewarden.model.policy import CpuOption
from corewarden.model.topology import Topology

GI = 1 << 30
SAVED = ("amd-48-sparse", "arm-128", "hybrid-20", "offline-cpu0", "power-256", "xeon-112")
_SAVED_DIR = Path(__file__).resolve().parents[2] / "build/machines"
# Most of each tree's files, which take seconds to unpack and say nothing of topology.
_BULK = ("cpuidle", "cpufreq", "power", "acpi_cppc", "thermal_throttle", "*_line_*", "*_of_*", "*_policy")

# Every combination that kubelet accepts, leaving out strict-cpu-reservation, which selects nothing.
OPTION_SETS = [
    frozenset(style + socket)
    for style in (
        [],
        [CpuOption.FULL_PCPUS_ONLY],
        [CpuOption.DISTRIBUTE_ACROSS_CORES],
        [CpuOption.DISTRIBUTE_ACROSS_NUMA],
        [CpuOption.DISTRIBUTE_ACROSS_NUMA, CpuOption.FULL_PCPUS_ONLY],
        [CpuOption.PREFER_UNCORE_CACHE],
        [CpuOption.PREFER_UNCORE_CACHE, CpuOption.FULL_PCPUS_ONLY],
    )
    for socket in ([], [CpuOption.ALIGN_BY_SOCKET])
]


def machine(
    *, sockets: int = 1, nodes: int = 1, caches: int = 1, cores: int = 8, threads: int = 2
) -> Topology:
    """Each count is for the whole machine. Siblings are neighbours, and each node has 16 GiB."""
    total = cores * threads

    def split(parts: int) -> tuple[CpuSet, ...]:
        return tuple(CpuSet(range(i * total // parts, (i + 1) * total // parts)) for i in range(parts))

    def distance(one: int, other: int) -> int:
        return 10 if one == other else 12 if one * sockets // nodes == other * sockets // nodes else 32

    return Topology(
        online=CpuSet(range(total)),
        cores=split(cores),
        l3_groups=split(max(caches, sockets)),
        sockets=split(sockets),
        numa_nodes=dict(enumerate(split(nodes))),
        memory={node: {"memory": 16 * GI} for node in range(nodes)},
        distances={one: {other: distance(one, other) for other in range(nodes)} for one in range(nodes)},
    )


def without(topology: Topology, offline: CpuSet) -> Topology:
    def trim(groups: tuple[CpuSet, ...]) -> tuple[CpuSet, ...]:
        return tuple(sorted(filter(None, (group - offline for group in groups)), key=min))

    return Topology(
        topology.online - offline,
        trim(topology.cores),
        trim(topology.l3_groups),
        trim(topology.sockets),
        {node: cpus - offline for node, cpus in topology.numa_nodes.items()},
        topology.memory,
        topology.distances,
    )


def random_machine(rng: Random) -> Topology:
    """Up to 6 nodes. Some have offline CPUs, and some have groups that cut through cores or each other."""
    sockets, nodes = rng.choice([(1, 1), (2, 1), (1, 2), (2, 2), (2, 4), (3, 6), (2, 6), (2, 3)])
    cores = rng.choice([6, 12, 12, 24])
    whole = machine(
        sockets=sockets, nodes=nodes, caches=rng.choice([1, 6]), cores=cores, threads=rng.choice([1, 2, 2, 4])
    )
    offline = CpuSet(rng.sample(list(whole.online), 3)) if rng.random() < 0.3 else EMPTY
    return without(whole, offline)


def random_subset(rng: Random, topology: Topology) -> CpuSet:
    """Mostly whole cores, with some stray threads."""
    density = rng.choice([0.3, 0.7, 1.0])
    cores = union(core for core in topology.cores if rng.random() < density)
    return cores - CpuSet(cpu for cpu in cores if rng.random() < 0.1)


@cache
def saved_machine(name: str) -> Topology:
    archive = _SAVED_DIR / f"{name}.tar.xz"
    if not archive.exists():
        pytest.skip("real machines' sysfs trees are missing: run `.ci/machines`")
    with TemporaryDirectory() as folder:
        subprocess.run(["tar", "-xf", archive, "-C", folder, *(f"--exclude={x}" for x in _BULK)], check=True)
        return TopologyReader(Path(folder, "sys")).read()
