"""The probe's pod, and what it prints."""

import math
import re
from collections.abc import Mapping
from posixpath import join

from corewarden.kube.api import Json
from corewarden.model.errors import SourceError
from corewarden.model.fences import NAME_LABEL

NAME = "corewarden-probe"
RUN = "corewarden/probe-run"
CPU, MEMORY = FILES = "cpu_manager_state", "memory_manager_state"
# kubelet replaces a checkpoint by renaming, and a mount keeps showing the file that was there when its
# container started. So each read has a container of its own, and the first is an init container.
FIRST, SECOND = CONTAINERS = "first-read", "second-read"
GAP = 15  # The reads are this many seconds apart. kubelet drops an ended pod's CPUs at its next 10 s tick.

Read = Mapping[str, str]  # It maps each file's name to its text.

# An image may have nothing but the shell, so both scripts can do without `cat` and `sleep`.
_PRINT = """\
copy() {
  if command -v cat >/dev/null; then cat
  else while IFS= read -r line || [ -n "$line" ]; do printf '%%s\\n' "$line"; done
  fi
}
for name in %s; do
  if copy </kubelet/$name; then result=read; else result=unreadable; fi
  echo; echo "== $name $result"
done 2>/dev/null
"""
_PAUSE = """\
command -v sleep >/dev/null && sleep %(gap)d && exit
read -r began rest </proc/uptime
while read -r now rest </proc/uptime && [ $((${now%%.*} - ${began%%.*})) -le %(gap)d ]; do :; done
"""
_MARK = re.compile(rf"\n== ({CPU}|{MEMORY}) (read|unreadable)$", re.MULTILINE)


def host_paths(kubelet_dir: str) -> dict[str, str]:
    """The files that the probe mounts, by the name of their volume."""
    return {_volume(file): join(kubelet_dir, file) for file in FILES}


def _volume(file: str) -> str:
    return file.replace("_", "-")


def manifest(name: str, run: str, node: str, image: str, kubelet_dir: str, timeout: float) -> Json:
    print_files = _PRINT % " ".join(FILES)
    # With type File, kubelet waits for a missing file. Without it, the runtime would create a folder there.
    volumes = [
        {"name": volume, "hostPath": {"path": path, "type": "File"}}
        for volume, path in host_paths(kubelet_dir).items()
    ]
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": name,
            "labels": {NAME_LABEL: NAME, RUN: run, "sidecar.istio.io/inject": "false"},
            "annotations": {"linkerd.io/inject": "disabled"},
        },
        "spec": {
            "nodeName": node,
            "restartPolicy": "Never",
            "activeDeadlineSeconds": math.ceil(timeout),
            "terminationGracePeriodSeconds": 1,
            "automountServiceAccountToken": False,
            "enableServiceLinks": False,
            "tolerations": [{"operator": "Exists"}],
            # Only root may open the checkpoints.
            "securityContext": {
                "runAsUser": 0,
                "runAsGroup": 0,
                "seccompProfile": {"type": "RuntimeDefault"},
            },
            "initContainers": [_container(FIRST, image, print_files + _PAUSE % {"gap": GAP})],
            "containers": [_container(SECOND, image, print_files)],
            "volumes": volumes,
        },
    }


def _container(name: str, image: str, script: str) -> Json:
    return {
        "name": name,
        "image": image,
        "imagePullPolicy": "IfNotPresent",
        "command": ["sh", "-c", script],
        # It fits a full node, and no LimitRange can make it Guaranteed and so pin it.
        "resources": {"requests": {"memory": "0"}, "limits": {"memory": "64Mi"}},
        "securityContext": {
            "privileged": False,
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        },
        "volumeMounts": [
            {"name": _volume(file), "mountPath": f"/kubelet/{file}", "readOnly": True} for file in FILES
        ],
    }


def parse_log(log: str) -> Read:
    """The files that one of the probe's containers has printed."""
    parts = _MARK.split(log)
    texts, names, outcomes = parts[:-1:3], parts[1::3], parts[2::3]
    if tuple(names) != FILES:
        raise SourceError(f"its output is cut short, or is something else: {log.strip()[:200]!r}")
    if "unreadable" in outcomes:
        raise SourceError(f"it may not read {names[outcomes.index('unreadable')]}, as under SELinux")
    return dict(zip(names, texts, strict=True))
