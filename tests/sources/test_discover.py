import os
import socket
import tempfile
from contextlib import ExitStack
from pathlib import Path

import pytest

from corewarden.settings import Settings
from corewarden.sources.discover import locate

CONTAINERD, K3S = "run/containerd/containerd.sock", "run/k3s/containerd/containerd.sock"


@pytest.fixture
def root():
    with tempfile.TemporaryDirectory(dir="/tmp") as folder:  # short enough for a socket's path
        yield Path(folder)


@pytest.fixture
def bind(root):
    with ExitStack() as stack:

        def bind(name, *, live=True):
            (root / name).parent.mkdir(parents=True, exist_ok=True)
            server = stack.enter_context(socket.socket(socket.AF_UNIX))
            server.bind(str(root / name))
            server.listen() if live else server.close()
            return root / name

        yield bind


def test_the_standard_paths_stand_in_when_nothing_is_found(root):
    found = locate(Settings(), root)
    assert (found.cri_socket, found.kubelet_dir) == (root / CONTAINERD, root / "var/lib/kubelet")


@pytest.mark.parametrize(
    "name",
    [K3S, "run/k0s/containerd.sock", "var/snap/microk8s/common/run/containerd.sock", "run/crio/crio.sock"],
)
def test_a_distributions_socket_beats_the_containerd_of_docker(root, bind, name):
    bind(CONTAINERD)
    assert bind(name) == locate(Settings(), root).cri_socket


@pytest.mark.parametrize("name", [CONTAINERD, "run/dockershim.sock"])
def test_a_live_socket_beats_a_stale_one(root, bind, name):
    live = bind(name)
    bind(K3S, live=False)
    assert locate(Settings(), root).cri_socket == live


def test_the_newest_socket_wins_while_the_runtime_restarts(root, bind):
    os.utime(bind(K3S, live=False), (5, 5))
    assert bind("run/crio/crio.sock", live=False) == locate(Settings(), root).cri_socket


def test_a_root_with_pods_beats_one_that_only_holds_device_plugins(root):
    (root / "var/lib/kubelet/device-plugins").mkdir(parents=True)
    (root / "var/lib/k0s/kubelet/pods").mkdir(parents=True)
    assert locate(Settings(), root).kubelet_dir == root / "var/lib/k0s/kubelet"


def test_a_running_kubelet_beats_an_earlier_install(root, bind):
    bind("var/lib/k0s/kubelet/pod-resources/kubelet.sock")
    (root / "var/lib/kubelet/pods").mkdir(parents=True)
    assert locate(Settings(), root).kubelet_dir == root / "var/lib/k0s/kubelet"


def test_flags_win(root, bind):
    bind(K3S)
    given = Settings(cri_socket=root / "mine.sock", kubelet_dir=root / "mine")
    assert locate(given, root) == given
