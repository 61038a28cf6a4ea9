"""Finds and reads kubelet's configuration: one file, the drop-ins that are merged over it, and flags."""

import json
import os
import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from corewarden.linux.files import modified, present, read_bytes, read_if_present, trying
from corewarden.model.errors import SourceError
from corewarden.model.kubelet import Flags, parse_flags

MAX_ENTRIES = 256  # The limit covers all drop-in folders together.

_MAX_BYTES = 1 << 20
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


@dataclass(frozen=True, slots=True)
class ConfigFiles:
    path: Path
    texts: tuple[tuple[Path, str], ...]  # They are in the order in which kubelet merges them.
    flags: Flags  # These come from kubeadm-flags.env.
    written: float  # This is when any part last changed.
    complete: bool  # False if some part cannot be seen.


def read_config_files(kubelet_dir: Path, given: Path | None = None) -> ConfigFiles | None:
    """The files, or None if there is no configuration. A file that cannot be read raises SourceError."""
    if (config := given or find_config(kubelet_dir)) is None:
        return None
    flags_file = kubelet_dir / "kubeadm-flags.env"
    flags = parse_flags(re.sub(r"(?m)^\s*#.*", "", read_if_present(flags_file, _MAX_BYTES) or ""))
    folders = drop_in_folders(config, kubelet_dir, dict(flags).get("config-dir"))
    files = drop_ins(folders or [])
    if folders != [config]:
        files.insert(0, config)
    if not files:
        return None
    texts = tuple((file, _text(file)) for file in files)
    written = max(modified(each) or 0 for each in (*files, *(folders or ()), flags_file))
    return ConfigFiles(config, texts, flags, written, folders is not None and not _replaced(config))


def _text(file: Path) -> str:
    data = read_bytes(file, _MAX_BYTES)
    return data.decode(json.detect_encoding(data), "replace")


def _replaced(file: Path) -> bool:
    """True if the node has replaced a file that is mounted by itself. The mount shows the old one."""
    with trying(f"read {file}"):
        return file.stat().st_nlink == 0


def find_config(kubelet_dir: Path) -> Path | None:
    places = [kubelet_dir / "config.yaml"]
    if host := _host_root(kubelet_dir):
        places += [host / each for each in _ELSEWHERE]
        if present(host / _OPENSHIFT_SIGN):
            places.append(host / _OPENSHIFT)
    return next(filter(present, places), None)


def drop_in_folders(config: Path, kubelet_dir: Path, config_dir: str | None) -> list[Path] | None:
    """The folders of drop-ins, or None if kubelet's own cannot be seen from here.

    `config_dir` is kubelet's --config-dir, where that is known.
    """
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
    """The drop-ins as kubelet finds them: each `.conf` file, in subfolders too, in order of name."""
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
