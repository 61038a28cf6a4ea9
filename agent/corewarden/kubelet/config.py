"""What kubelet's configuration file says about its next start.

Flags and drop-in files override `config.yaml`, and most of them cannot be seen from here. But if kubelet has
accepted its checkpoints since the file was last written, then whatever the file says, it will accept them
again. So the settings that a checkpoint must agree with are given only for a file that is newer than that.
"""

from functools import lru_cache
from pathlib import Path
from typing import Any

from corewarden.linux.files import read_if_present, stamp
from corewarden.model.cpuset import CpuSet
from corewarden.model.documents import load_documents
from corewarden.model.errors import InputError, SourceError
from corewarden.model.policy import CpuOption
from corewarden.model.snapshot import KubeletConfig

_MAX_BYTES = 1 << 20
# kubelet makes the first only after its CPU and memory managers have started, but not under a moved root.
_MADE_AT_START = ("device-plugins/kubelet.sock", "pod-resources/kubelet.sock")
_FLAGS = {
    "cpuManagerPolicy": "--cpu-manager-policy",
    "cpuManagerPolicyOptions": "--cpu-manager-policy-options",
    "memoryManagerPolicy": "--memory-manager-policy",
    "reservedSystemCPUs": "--reserved-cpus",
    "topologyManagerPolicy": "--topology-manager-policy",
}


def read_kubelet_config(kubelet_dir: Path) -> KubeletConfig | None:
    """None where there is no file. One that cannot be read or parsed raises SourceError."""
    path = kubelet_dir / "config.yaml"
    if (text := read_if_present(path, _MAX_BYTES)) is None:
        return None
    arguments = read_if_present(kubelet_dir / "kubeadm-flags.env", _MAX_BYTES) or ""
    started = next(filter(None, (_modified(kubelet_dir / name) for name in _MADE_AT_START)), 0)
    try:
        return _parse(text, arguments, pending=_modified(path) >= started)
    except InputError as error:
        raise SourceError(f"{path}: {error}. kubelet cannot start with such a file.") from None


@lru_cache(maxsize=1)
def _parse(text: str, arguments: str, *, pending: bool) -> KubeletConfig:
    raw = next(iter(load_documents(text)), None)
    if not isinstance(raw, dict):
        raise InputError("it holds no settings")
    words = {word.partition("=")[0] for word in arguments.replace('"', " ").split()}
    return _settings(raw, {key for key, flag in _FLAGS.items() if flag in words}, pending)


def _settings(raw: dict[Any, Any], overridden: set[str], pending: bool) -> KubeletConfig:
    def text(key: str) -> str | None:
        if isinstance(value := raw.get(key), dict | list):
            raise InputError(f"its {key} is not a string")
        return None if value in (None, "") or key in overridden else str(value)

    def option(name: str) -> bool:
        options = raw.get("cpuManagerPolicyOptions")
        return isinstance(options, dict) and str(options.get(name)).lower() in ("true", "t", "1")

    # Under this option kubelet is content with one socket, so no policy asks for one NUMA node.
    topology = None if option(CpuOption.ALIGN_BY_SOCKET) else text("topologyManagerPolicy")
    if not pending:
        return KubeletConfig(topology_policy=topology)
    policy, reserved = text("cpuManagerPolicy"), text("reservedSystemCPUs")
    options_known = policy is not None and "cpuManagerPolicyOptions" not in overridden
    return KubeletConfig(
        cpu_policy=policy,
        memory_policy=text("memoryManagerPolicy"),
        reserved=CpuSet.parse(reserved) if reserved else None,
        strict_reservation=option(CpuOption.STRICT_RESERVATION) if options_known else None,
        topology_policy=topology,
    )


def _modified(path: Path) -> int:
    return (stamp(path) or (0, 0))[1]
