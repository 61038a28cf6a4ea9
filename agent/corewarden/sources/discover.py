"""Where distributions put the runtime's socket and kubelet's root."""

import socket
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from corewarden.settings import Settings

_STANDARD_SOCKET = "run/containerd/containerd.sock"
# The standard path comes late: on a host that also has Docker, a containerd without CRI answers there.
_SOCKETS = (
    "run/k3s/containerd/containerd.sock",  # and RKE2
    "run/k0s/containerd.sock",
    "var/snap/microk8s/common/run/containerd.sock",
    "run/crio/crio.sock",
    "run/cri-dockerd.sock",
    _STANDARD_SOCKET,  # also Talos and Bottlerocket
    "run/dockershim.sock",  # containerd, on older Bottlerocket
)
_KUBELET_DIRS = (
    "var/lib/kubelet",
    "var/lib/k0s/kubelet",
    "var/snap/microk8s/common/var/lib/kubelet",
    "var/lib/rancher/k3s/agent/kubelet",  # early k3s
)


def locate(settings: Settings, root: Path = Path("/")) -> Settings:
    """Fill in the locations that no flag gave. What answers beats what an earlier install left."""
    return replace(
        settings,
        cri_socket=settings.cri_socket or _cri_socket(root),
        kubelet_dir=settings.kubelet_dir
        or max((root / each for each in _KUBELET_DIRS), key=_signs_of_kubelet),
    )


def _cri_socket(root: Path) -> Path:
    present = [root / each for each in _SOCKETS if _modified(root / each)]
    # If none answers, the runtime is restarting, and it is the one that made its socket last.
    return next(filter(_answers, present), None) or max(
        present, key=_modified, default=root / _STANDARD_SOCKET
    )


def _signs_of_kubelet(folder: Path) -> tuple[bool, float, float]:
    running = _answers(folder / "pod-resources/kubelet.sock")
    return running, _modified(folder / "pods"), _modified(folder / "cpu_manager_state")


def _answers(path: Path) -> bool:
    with suppress(OSError), socket.socket(socket.AF_UNIX) as probe:
        probe.settimeout(1)
        probe.connect(str(path))
        return True
    return False


def _modified(path: Path) -> float:
    """0 if it is not there."""
    try:
        return max(path.stat().st_mtime, 1)
    except OSError:
        return 0
