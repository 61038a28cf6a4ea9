"""crun beside runc in the lab's guest, for the scenarios that ask for it.

The builds are Debian's, since conda-forge's has no systemd driver. trixie's is older than 1.22 and forky's is
newer, and the two treat a lifted quota differently.
"""

import base64
import os
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from tests.e2e.node import Node

SUITES = "trixie", "forky"
CLASSES = tuple(f"crun-{suite}" for suite in SUITES)
_CONFIG = "/etc/containerd/config.toml"
_HANDLER = """
[plugins."io.containerd.grpc.v1.cri".containerd.runtimes.{name}]
  runtime_type = "io.containerd.runc.v2"
  options = {{ SystemdCgroup = true, BinaryName = "/opt/{name}/crun" }}
"""
# Prints an archive of the program, and of the libraries that the guest lacks.
_PACK = """set -euo pipefail
root=$LAB_DIR/crun-$1
if [[ ! -d $root ]]; then
  mirror=$(apt-get indextargets --format '$(REPO_URI)' 'Origin: Debian' 'Label: Debian' | sed -n 1p)
  rm -rf "$root.tmp"
  mmdebstrap --quiet --aptopt "$LAB_DIR/apt.conf" --variant=extract --include=crun "$1" "$root.tmp" "$mirror"
  mv "$root.tmp" "$root"
fi
cd "$root/usr/lib/x86_64-linux-gnu"
shopt -s nullglob
tar -c libyajl.so* libjson-c.so* libblake3.so* -C "$root/usr/bin" crun"""


@contextmanager
def installed(node: Node) -> Iterator[None]:
    """Gives the node a RuntimeClass for each of CLASSES, and takes it all away again."""
    node.sh(f"cp {_CONFIG} {_CONFIG}.plain")
    try:
        for suite, name in zip(SUITES, CLASSES, strict=True):
            node.sh(f"mkdir -p /opt/{name}; base64 -d | tar -x -C /opt/{name}", stdin=_archive(suite))
            node.sh(
                f"echo /opt/{name} >>/etc/ld.so.conf.d/crun.conf; cat >>{_CONFIG}", _HANDLER.format(name=name)
            )
            kind = {"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass"}
            node.create(kind | {"metadata": {"name": name}, "handler": name})
        node.sh("ldconfig; systemctl restart containerd")
        yield
    finally:
        node.clear()
        node.kubectl("delete", "runtimeclass", "--ignore-not-found", *CLASSES)
        node.sh(f"mv {_CONFIG}.plain {_CONFIG}; rm -rf /opt/crun-* /etc/ld.so.conf.d/crun.conf")
        node.sh("ldconfig; systemctl restart containerd")


def _archive(suite: str) -> str:
    folder = os.environ.get("LAB_DIR") or Path(os.environ.get("TMPDIR", "/tmp"), "corewarden-lab")
    command, env = ["bash", "-c", _PACK, "pack", suite], os.environ | {"LAB_DIR": str(folder)}
    return base64.b64encode(
        subprocess.run(command, stdout=subprocess.PIPE, env=env, check=True).stdout
    ).decode()
