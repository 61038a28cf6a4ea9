"""Where kubelet's configuration lies: one file, and the drop-ins that are merged over it."""

import os
from collections.abc import Iterator
from itertools import islice
from pathlib import Path

from corewarden.linux.files import present, trying
from corewarden.model.errors import SourceError

MAX_ENTRIES = 256  # in the drop-in folders together

_STANDARD_ROOT = ("var", "lib", "kubelet")
_ELSEWHERE = (
    "etc/kubernetes/kubelet/config.json",  # EKS
    "etc/kubernetes/kubelet/kubelet-config.json",  # EKS on Amazon Linux 2
    "home/kubernetes/kubelet-config.yaml",  # GKE
    "etc/default/kubeletconfig.json",  # AKS
    "var/lib/rancher/k3s/agent/etc/kubelet.conf.d",
    "var/lib/rancher/rke2/agent/etc/kubelet.conf.d",
)
# Elsewhere a file of this name is kubelet's credential, so it is opened only beside OpenShift's own folder.
_OPENSHIFT, _OPENSHIFT_SIGN = "etc/kubernetes/kubelet.conf", "etc/machine-config-daemon"


def find_config(kubelet_dir: Path) -> Path | None:
    places = [kubelet_dir / "config.yaml"]
    if host := _host_root(kubelet_dir):
        places += [host / each for each in _ELSEWHERE]
        places += [host / _OPENSHIFT] if present(host / _OPENSHIFT_SIGN) else []
    return next(filter(present, places), None)


def drop_in_folders(config: Path, kubelet_dir: Path, config_dir: str | None) -> list[Path] | None:
    """`config_dir` is kubelet's own --config-dir, where that is known. None if it is out of sight."""
    if os.path.isdir(config):  # noqa: PTH112
        return [config]
    if config_dir is None:
        usual = dict.fromkeys(config.with_name(name) for name in (f"{config.name}.d", "kubelet.conf.d"))
        return list(filter(present, usual))
    if not config_dir:
        return []
    folder = (_host_root(kubelet_dir) or kubelet_dir) / config_dir.lstrip("/")
    if Path(config_dir).parts[1:4] == _STANDARD_ROOT:
        folder = kubelet_dir.joinpath(*Path(config_dir).parts[4:])
    return [folder] if present(folder) else None


def drop_ins(folders: list[Path]) -> list[Path]:
    """As kubelet takes them: each `.conf` file, in subfolders too, by name."""
    entries = list(islice((each for folder in folders for each in _walk(folder)), MAX_ENTRIES + 1))
    if len(entries) > MAX_ENTRIES:
        raise SourceError(f"{folders[0]} has over {MAX_ENTRIES} entries. Is it kubelet's drop-in folder?")
    return [Path(each) for each in entries if each.name.endswith(".conf") and not _is_folder(each)]


def _walk(folder: Path) -> Iterator[os.DirEntry[str]]:
    with trying(f"list {folder}"), os.scandir(folder) as listing:
        entries = sorted(islice(listing, MAX_ENTRIES + 1), key=lambda each: each.name)
    for each in entries:
        yield each
        if _is_folder(each):
            yield from _walk(Path(each))


def _is_folder(entry: os.DirEntry[str]) -> bool:
    return entry.is_dir(follow_symlinks=False)


def _host_root(kubelet_dir: Path) -> Path | None:
    return kubelet_dir.parents[2] if kubelet_dir.parts[-3:] == _STANDARD_ROOT else None
