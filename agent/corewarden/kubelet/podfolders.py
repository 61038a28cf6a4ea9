"""What kubelet keeps on disk for each pod.

Folders are only listed. A stat of a volume would hang for ever on a dead file server.
"""

# pathlib cannot list a descriptor, and would make each pass slower.
# ruff: noqa: PTH208

import errno
import os
from collections.abc import Collection, Iterator
from pathlib import Path

from corewarden.linux.files import trying
from corewarden.model.errors import SourceError

# kubelet removes a pod's folder only once these are empty. Its mounts lie two or more levels down in them.
_HOLDERS = ("volumes", "volume-subpaths")


def pod_folders(kubelet_dir: Path) -> frozenset[str]:
    """The UIDs that have a folder."""
    with trying(f"list {kubelet_dir}/pods"):
        return frozenset(os.listdir(kubelet_dir / "pods"))


def volume_folders(kubelet_dir: Path, uid: str, mounts: Collection[str]) -> tuple[str, ...]:
    """Each volume in the pod's folder, mounted or not. `mounts` are the pod's mount points."""
    # The mount table has real paths, which differ from ours where kubelet's root is a link.
    mounted = {point.partition(f"/pods/{uid}/")[2] for point in mounts}
    folder = f"{kubelet_dir}/pods/{uid}"

    def below(path: str, levels: int) -> Iterator[str]:
        names = _names(f"{folder}/{path}") if levels and path not in mounted else None
        if names is None:
            yield f"{folder}/{path}"
        for name in names or ():
            yield from below(f"{path}/{name}", levels - 1)

    present = _names(folder) or ()
    return tuple(path for holder in _HOLDERS if holder in present for path in below(holder, 2))


def _names(folder: str) -> list[str] | None:
    """The names in a folder. None for a file, and for a link, which could lead into a mount."""
    try:
        descriptor = os.open(folder, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW)
        try:
            return sorted(os.listdir(descriptor))
        finally:
            os.close(descriptor)
    except FileNotFoundError:
        return []  # Kubelet has just removed it.
    except OSError as error:
        if error.errno in (errno.ENOTDIR, errno.ELOOP):
            return None
        raise SourceError(f"cannot list {folder}: {error.strerror}") from None
