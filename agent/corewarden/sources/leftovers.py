"""One read of what pods have on the node besides containers. It changes nothing (F5)."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

from corewarden.linux import netlink, podcgroups
from corewarden.linux.cgroups import Cgroups
from corewarden.linux.mounts import MountReader, Volumes
from corewarden.linux.veths import CNI_RESULTS, VethReader
from corewarden.model.errors import SourceError
from corewarden.model.leftovers import Leftovers, PodCgroup, PodVeth
from corewarden.model.records import Records
from corewarden.model.runtime import RuntimeView

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class _Scan:
    cgroups: Mapping[str, list[Path]] | None
    volumes: Volumes | None
    problems: dict[str, str]


class LeftoverReader:
    def __init__(
        self,
        cgroups: Cgroups,
        *,
        kubelet_dir: Path,
        proc_root: Path,
        sysfs_root: Path,
        cni_results: Path = CNI_RESULTS,
    ) -> None:
        self._cgroups = cgroups
        self._proc_root = proc_root
        self._sysfs_root = sysfs_root
        self._mounts = MountReader(kubelet_dir, proc_root)
        self._veths = VethReader(cni_results)
        self._on_host_network = False
        self._pending: _Scan | None = None

    def pod_uids(self) -> set[str]:
        """The pods that have a cgroup or a mounted volume. The next `read` describes these same ones."""
        self._pending = scan = self._scan()
        return {*(scan.cgroups or ()), *(scan.volumes or ())}

    def read(self, records: Records, runtime: RuntimeView | None) -> Leftovers:
        scan, self._pending = self._pending or self._scan(), None
        return Leftovers(
            cgroups=_attempt("cgroups", scan.problems, lambda: self._look_inside(scan.cgroups, records)),
            volumes=scan.volumes,
            orphaned_veths=self._orphaned_veths(records, runtime, scan.problems),
            dying_cgroups=podcgroups.dying_cgroups(self._cgroups),
            problems=scan.problems,
            wall_time=time.time(),
        )

    def _scan(self) -> _Scan:
        problems = {"mounts": ""}
        cgroups = _attempt("cgroups", problems, lambda: podcgroups.pod_cgroups(self._cgroups))
        return _Scan(cgroups, _attempt("mounts", problems, self._mounts.read), problems)

    def _look_inside(
        self, found: Mapping[str, list[Path]] | None, records: Records
    ) -> dict[str, PodCgroup] | None:
        if found is None:
            return None
        described = {}
        for uid, paths in found.items():
            ending = uid in records and records[uid].ending
            inside = podcgroups.processes(paths, self._proc_root) if ending else ()
            described[uid] = PodCgroup(str(paths[0]), inside)
        return described

    def _orphaned_veths(
        self, records: Records, runtime: RuntimeView | None, problems: dict[str, str]
    ) -> tuple[PodVeth, ...] | None:
        listing = netlink.list_links(self._sysfs_root)
        # One match settles it. A later mismatch is a link that came or went between the two lists.
        self._on_host_network = self._on_host_network or netlink.is_own_namespace(self._sysfs_root, listing)
        if not self._on_host_network:
            return None
        problems["netlink"] = "" if listing else f"cannot list {self._sysfs_root / 'class/net'}"
        if runtime is None or not listing:
            return None
        return _attempt("netlink", problems, lambda: self._veths.orphans(listing, records, runtime))


def _attempt(source: str, problems: dict[str, str], read: Callable[[], T]) -> T | None:
    try:
        return read()
    except (SourceError, OSError) as error:
        problems[source] = str(error)
        return None
