"""The kernel's CPU counters of a cgroup, and the host's own cgroups."""

import os
import re
from collections.abc import Iterator
from pathlib import Path

from corewarden.linux.cgroups import TOPS, Cgroups
from corewarden.linux.files import read_optional, subfolders
from corewarden.model.cpuset import CpuSet
from corewarden.model.neighbours import Counters
from corewarden.model.shield import NO_QUOTA


def counters(cgroups: Cgroups, folder: str) -> Counters | None:
    """`folder` is a container's, in the cpuset hierarchy. None if the kernel counts nothing there."""
    scope = folder.removesuffix("/container")  # crun's child cgroup lies under a quota of its parent's too
    own = _stat(cgroups.beside(folder, "cpu"))
    outer = {} if scope == folder else _stat(cgroups.beside(scope, "cpu"))
    pod = _stat(cgroups.beside(scope.rpartition("/")[0], "cpu"))
    stalled = _pressure(folder, "full")
    if not own and stalled is None:
        return None
    return Counters(
        ran=own.get("usage_usec", 0) / 1e6,
        stalled=stalled,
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
    text += _text(file.replace("cfs_quota_us", "cfs_period_us")) if cgroups.version == 1 else ""
    found = re.fullmatch(r"(max|-?[0-9]+)\s+([0-9]+)\s*", text)
    return (NO_QUOTA if found[1] == "max" else int(found[1]), int(found[2])) if found else None


def idle_seconds(proc_root: Path) -> dict[int, float]:
    """By CPU, with the time that it spent waiting for I/O."""
    rows = re.findall(r"^cpu([0-9]+)(?: [0-9]+){3} ([0-9]+) ([0-9]+)", _text(f"{proc_root}/stat"), re.M)
    return {int(cpu): (int(idle) + int(io)) / os.sysconf("SC_CLK_TCK") for cpu, idle, io in rows}


def host_cgroups(cgroups: Cgroups, depth: int) -> Iterator[tuple[str, str, CpuSet]]:
    """Name, folder and CPUs of those outside the pods' tree that have processes, at most `depth` down."""
    if cgroups.version == 1:  # systemd puts nothing in the cpuset hierarchy: the host is in its root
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
    return _stat(folder).get("usage_usec", 0) / 1e6, _pressure(folder, "some") or 0.0


def _pressure(folder: str, line: str) -> float | None:
    found = re.search(rf"^{line} .*total=([0-9]+)", _text(f"{folder}/cpu.pressure"), re.MULTILINE)
    return int(found[1]) / 1e6 if found else None


def _throttled(stat: dict[str, int]) -> float | None:
    if "throttled_time" in stat:  # v1
        return stat["throttled_time"] / 1e9
    return stat["throttled_usec"] / 1e6 if "throttled_usec" in stat else None


def _stat(folder: str) -> dict[str, int]:
    return {key: int(n) for key, n in re.findall(r"^(\S+) ([0-9]+)$", _text(f"{folder}/cpu.stat"), re.M)}


def _text(file: str) -> str:
    return read_optional(file, control=True) or ""
