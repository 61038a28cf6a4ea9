"""The probe's pod, and what it prints."""

import math
import re
from collections.abc import Mapping

from corewarden.kube.api import Json
from corewarden.model.errors import SourceError

NAME = "corewarden-probe"
RUN = "corewarden/probe-run"
CPU, MEMORY = "cpu_manager_state", "memory_manager_state"
GAP = 15  # seconds between the reads. kubelet drops an ended pod's CPUs at its next 10 s tick.

Read = Mapping[str, str | None]  # each file's text, or None if there is no such file

# An image may have nothing but the shell.
_SCRIPT = """\
show() {
  for name in %(cpu)s %(memory)s; do
    file=/kubelet/$name
    if [ ! -x /kubelet ]; then result=unreadable
    elif [ ! -e $file ]; then result=absent
    elif copy 2>/dev/null <$file; then result=read
    else result=unreadable
    fi
    echo; echo "== $name $result"
  done 2>/dev/null
}
copy() {
  if command -v cat >/dev/null; then cat
  else while IFS= read -r line || [ -n "$line" ]; do printf '%%s\\n' "$line"; done
  fi
}
pause() {
  command -v sleep >/dev/null && sleep %(gap)d && return
  read -r began rest </proc/uptime
  while read -r now rest </proc/uptime && [ $((${now%%.*} - ${began%%.*})) -le %(gap)d ]; do :; done
}
show; pause; show
"""
_MARK = re.compile(rf"\n== ({CPU}|{MEMORY}) (read|absent|unreadable)$", re.MULTILINE)


def manifest(name: str, run: str, node: str, image: str, kubelet_dir: str, timeout: float) -> Json:
    container = {
        "name": "probe",
        "image": image,
        "imagePullPolicy": "IfNotPresent",
        "command": ["sh", "-c", _SCRIPT % {"cpu": CPU, "memory": MEMORY, "gap": GAP}],
        # It fits a full node, and no LimitRange can make it Guaranteed and so pin it.
        "resources": {"requests": {"memory": "0"}, "limits": {"memory": "64Mi"}},
        "securityContext": {
            "privileged": False,
            "allowPrivilegeEscalation": False,
            "readOnlyRootFilesystem": True,
            "capabilities": {"drop": ["ALL"]},
        },
        # Without the propagation, this view would keep other pods' volumes mounted.
        "volumeMounts": [
            {
                "name": "kubelet",
                "mountPath": "/kubelet",
                "readOnly": True,
                "mountPropagation": "HostToContainer",
            }
        ],
    }
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            "name": name,
            "labels": {"app.kubernetes.io/name": NAME, RUN: run, "sidecar.istio.io/inject": "false"},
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
            "containers": [container],
            # The folder, not the files: mounting a missing file makes a folder of it, which breaks kubelet.
            "volumes": [{"name": "kubelet", "hostPath": {"path": kubelet_dir, "type": "Directory"}}],
        },
    }


def reads(log: str) -> tuple[Read, Read]:
    parts = _MARK.split(log)
    texts, names, results = parts[:-1:3], parts[1::3], parts[2::3]
    if names != [CPU, MEMORY] * 2:
        raise SourceError(f"its output is cut short, or is something else: {log.strip()[:200]!r}")
    if "unreadable" in results:
        raise SourceError(f"it may not read {names[results.index('unreadable')]}, as under SELinux")
    files = [text if result == "read" else None for text, result in zip(texts, results, strict=True)]
    return {CPU: files[0], MEMORY: files[1]}, {CPU: files[2], MEMORY: files[3]}
