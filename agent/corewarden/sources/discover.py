"""Where distributions put the runtime's socket and kubelet's root."""

from dataclasses import replace
from pathlib import Path

from corewarden.kubelet.config import POD_RESOURCES_SOCKET
from corewarden.linux.files import modified, refusal
from corewarden.settings import Settings

_STANDARD_SOCKET = "run/containerd/containerd.sock"
# The standard path comes late: on a host that also has Docker, a containerd without CRI answers there.
_SOCKETS = (
    "run/k3s/containerd/containerd.sock",  # RKE2 uses it too.
    "run/k0s/containerd.sock",
    "var/snap/microk8s/common/run/containerd.sock",
    "run/crio/crio.sock",
    "run/cri-dockerd.sock",
    _STANDARD_SOCKET,  # Talos and Bottlerocket use it too.
    "run/dockershim.sock",  # Older Bottlerocket has containerd here.
)
_KUBELET_DIRS = (
    "var/lib/kubelet",
    "var/lib/k0s/kubelet",
    "var/snap/microk8s/common/var/lib/kubelet",
    "var/lib/rancher/k3s/agent/kubelet",  # Early k3s used this.
)


def locate(settings: Settings, root: Path = Path("/")) -> Settings:
    """Fill in the locations that no flag gave. What answers beats what an earlier install left."""
    folder = settings.kubelet_dir or max((root / each for each in _KUBELET_DIRS), key=_signs_of_kubelet)
    return replace(settings, cri_socket=settings.cri_socket or _cri_socket(root), kubelet_dir=folder)


def _cri_socket(root: Path) -> Path:
    made = {root / each: when for each in _SOCKETS if (when := modified(root / each)) is not None}
    # If none answers, the runtime is restarting, and it is the one that made its socket last.
    newest = max(made, key=made.__getitem__, default=root / _STANDARD_SOCKET)
    return next((each for each in made if not refusal(each, 1)), newest)


def _signs_of_kubelet(folder: Path) -> tuple[float, ...]:
    times = (modified(folder / name) for name in ("pods", "cpu_manager_state"))
    return not refusal(folder / POD_RESOURCES_SOCKET, 1), *(-1 if each is None else each for each in times)
