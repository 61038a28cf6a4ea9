"""The pod volumes that are mounted under kubelet's root."""

import os
import re
from collections import defaultdict
from collections.abc import Mapping
from pathlib import Path

from corewarden.linux.files import read_bytes, stamp
from corewarden.memo import remember_last
from corewarden.model.errors import SourceError

Volumes = Mapping[str, tuple[str, ...]]  # It maps pod UIDs to mount points.

_MAX_TABLE_BYTES = 64 << 20
_ESCAPE = re.compile(r"\\([0-3][0-7]{2})")


def mounted_volumes(kubelet_dir: Path, proc_root: Path) -> Volumes:
    """Each pod's mounted volumes.

    Only the mount table is read, because touching a mount point would hang on a dead NFS server.
    """
    if stamp(kubelet_dir / "pods") is None:  # Without this check, every pod would seem to have no volumes.
        raise SourceError(f"cannot see {kubelet_dir / 'pods'}. Check --kubelet-dir.")
    return _volumes(read_bytes(proc_root / "self/mountinfo", _MAX_TABLE_BYTES), kubelet_dir)


@remember_last
def _volumes(table: bytes, kubelet_dir: Path) -> Volumes:
    # The kernel lists real paths, and MicroK8s links /var/lib/kubelet to its own folder.
    roots = {os.path.realpath(kubelet_dir), str(kubelet_dir)}
    prefixes = [f"{root}/pods/" for root in roots]
    found: defaultdict[str, set[str]] = defaultdict(set)
    cut_off = ""
    for line in filter(None, table.decode(errors="replace").split("\n")):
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
