"""The pod volumes that are mounted under kubelet's root."""

import os
import re
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

from corewarden.linux.files import read_bytes, stamp
from corewarden.model.errors import SourceError

Volumes = Mapping[str, tuple[str, ...]]  # pod UID -> mount points

_MAX_TABLE_BYTES = 64 << 20
_ESCAPE = re.compile(r"\\([0-3][0-7]{2})")


class MountReader:
    """Reads the mount table only. Touching a mount point would hang on a dead NFS server."""

    def __init__(self, kubelet_dir: Path, proc_root: Path) -> None:
        self._kubelet_dir = kubelet_dir
        self._mountinfo = proc_root / "self/mountinfo"
        self._last: tuple[bytes, Volumes] | None = None

    def read(self) -> Volumes:
        if stamp(self._kubelet_dir / "pods") is None:  # or every pod would seem to have no volumes
            raise SourceError(f"cannot see {self._kubelet_dir / 'pods'}. Check --kubelet-dir.")
        table = read_bytes(self._mountinfo, _MAX_TABLE_BYTES)
        if self._last is None or self._last[0] != table:
            # The kernel lists real paths, and MicroK8s links /var/lib/kubelet to its own folder.
            roots = {os.path.realpath(self._kubelet_dir), str(self._kubelet_dir)}
            self._last = table, _volumes(table.decode(errors="replace"), roots)
        return self._last[1]


def _volumes(table: str, roots: set[str]) -> Volumes:
    prefixes = [f"{root}/pods/" for root in roots]
    found: defaultdict[str, set[str]] = defaultdict(set)
    cut_off = ""
    for line in filter(None, table.split("\n")):
        fields = line.split(" ", 5)
        if len(fields) < 6:
            raise SourceError("the mount table is not in the format of mountinfo")
        point = fields[4]
        if "\\" in point:
            point = _ESCAPE.sub(lambda code: chr(int(code[1], 8)), point)
        if point in roots:
            tags = fields[5].partition(" - ")[0]
            cut_off = "" if "shared:" in tags or "master:" in tags else point
        for prefix in prefixes:
            if point.startswith(prefix):
                uid, _, inside = point.removeprefix(prefix).partition("/")
                if inside:
                    found[uid].add(point)
    if cut_off:
        raise SourceError(
            f"{cut_off} is a private mount, so the host's unmounts do not show in it. "
            "Mount it with mountPropagation: HostToContainer."
        )
    return {uid: tuple(sorted(points)) for uid, points in found.items()}
