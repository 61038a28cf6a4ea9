"""The kernel's CPU counters of a cgroup, and the host's own cgroups."""

import os
import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from corewarden.linux.cgroups import TOPS, Cgroups
from corewarden.linux.files import read_optional, subfolders
from corewarden.model.cpuset import CpuSet
from corewarden.model.neighbours import Counters
from corewarden.model.shield import NO_QUOTA

_TICKS = os.sysconf("SC_CLK_TCK")
_CPU_ROW = re.compile(r"^cpu([0-9]+)((?: [0-9]+){5,7})", re.MULTILINE)
_PRESSURE_ROW = re.compile(r"^(some|full) .*total=([0-9]+)", re.MULTILINE)
_STAT_ROW = re.compile(r"^(usage_usec|nr_periods|nr_throttled|throttled_\w+) ([0-9]+)$", re.MULTILINE)


def counters(cgroups: Cgroups, folder: str) -> Counters | None:
    """A container's counters, or None if the kernel keeps none. `folder` is in the cpuset hierarchy."""
    scope = folder.removesuffix("/container")  # crun's child cgroup is also subject to its parent's quota.
    own = _stat(cgroups.beside(folder, "cpu"))
    outer = {} if scope == folder else _stat(cgroups.beside(scope, "cpu"))
    pod = _stat(cgroups.beside(scope.rpartition("/")[0], "cpu"))
    pressure = _pressure(folder)
    if not own and "full" not in pressure:
        return None
    return Counters(
        ran=_ran(cgroups, folder, own),
        stalled=pressure.get("full"),
        delayed=pressure.get("some"),
        throttled=_throttled(own),
        pod_throttled=(_throttled(outer) or 0.0) + (_throttled(pod) or 0.0),
        periods=max(own.get("nr_periods", 0), outer.get("nr_periods", 0)),
        throttled_periods=own.get("nr_throttled", 0) + outer.get("nr_throttled", 0),
        pod_periods=pod.get("nr_periods", 0),
        pod_throttled_periods=pod.get("nr_throttled", 0),
    )


def quota_file(cgroups: Cgroups, folder: str) -> str:
    return f"{cgroups.beside(folder, 'cpu')}/{'cpu.cfs_quota_us' if cgroups.version == 1 else 'cpu.max'}"


def quota(cgroups: Cgroups, folder: str) -> tuple[int, int] | None:
    """The CFS quota and its period, in microseconds. None if the cgroup has gone or the kernel has none."""
    text = _text(file := quota_file(cgroups, folder))
    if cgroups.version == 1:
        text += _text(file.replace("cfs_quota_us", "cfs_period_us"))
    found = re.fullmatch(r"(max|-?[0-9]+)\s+([0-9]+)\s*", text)
    return (NO_QUOTA if found[1] == "max" else int(found[1]), int(found[2])) if found else None


class CpuTimes(NamedTuple):
    """One CPU's seconds since the boot. What a hypervisor has stolen is in neither."""

    busy: float
    idle: float  # This includes the time that it spent waiting for I/O.


def cpu_times(proc_root: Path) -> dict[int, CpuTimes]:
    times = {}
    for cpu, columns in _CPU_ROW.findall(_text(f"{proc_root}/stat")):
        user, nice, system, idle, io, *interrupts = map(int, columns.split())
        times[int(cpu)] = CpuTimes((user + nice + system + sum(interrupts)) / _TICKS, (idle + io) / _TICKS)
    return times


def host_cgroups(cgroups: Cgroups, depth: int) -> Iterator[tuple[str, str, CpuSet]]:
    """Yields the name, folder and CPUs of each host cgroup with processes, at most `depth` levels down."""
    if cgroups.version == 1:  # systemd puts nothing in the cpuset hierarchy, so the host is in its root.
        root = f"{cgroups.root}/cpuset"
        yield "the root cpuset", root, CpuSet.parse(_text(f"{root}/cpuset.effective_cpus"))
        return
    todo = [("", CpuSet.parse(_text(f"{cgroups.root}/cpuset.cpus.effective")))]
    while todo:
        parent, inherited = todo.pop()
        for entry in subfolders(f"{cgroups.root}/{parent}"):
            name = parent + entry.name
            if name in TOPS or "populated 0" in _text(f"{entry.path}/cgroup.events"):
                continue
            cpus = CpuSet.parse(_text(f"{entry.path}/cpuset.cpus.effective")) or inherited
            above_pods = any(top.startswith(f"{name}/") for top in TOPS)
            if above_pods or (name.count("/") + 1 < depth and subfolders(entry.path)):
                todo.append((f"{name}/", cpus))
            else:
                yield name, entry.path, cpus


def ran_and_queued(folder: str) -> tuple[float, float]:
    return _stat(folder).get("usage_usec", 0) / 1e6, _pressure(folder).get("some", 0.0)


def _ran(cgroups: Cgroups, folder: str, stat: dict[str, int]) -> float | None:
    if cgroups.version == 1:
        nanoseconds = _text(f"{cgroups.beside(folder, 'cpuacct')}/cpuacct.usage").strip()
        return int(nanoseconds) / 1e9 if nanoseconds.isdecimal() else None
    return stat["usage_usec"] / 1e6 if "usage_usec" in stat else None


def _pressure(folder: str) -> dict[str, float]:
    """The seconds of the lines `some` and `full`, as far as the kernel has them."""
    return {line: int(total) / 1e6 for line, total in _PRESSURE_ROW.findall(_text(f"{folder}/cpu.pressure"))}


def _throttled(stat: dict[str, int]) -> float | None:
    if "throttled_time" in stat:  # This is cgroup v1's name for it.
        return stat["throttled_time"] / 1e9
    return stat["throttled_usec"] / 1e6 if "throttled_usec" in stat else None


def _stat(folder: str) -> dict[str, int]:
    return {key: int(n) for key, n in _STAT_ROW.findall(_text(f"{folder}/cpu.stat"))}


def _text(file: str) -> str:
    return read_optional(file, control=True) or ""
