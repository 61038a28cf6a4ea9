"""What kubelet's configuration file says about its next start.

Flags and drop-in files override `config.yaml`, and most of them cannot be seen from here. But if kubelet has
accepted its checkpoints since the file was last written, then whatever the file says, it will accept them
again. So the settings that a checkpoint must agree with are given only for a file that is newer than that.
"""

from functools import lru_cache
from pathlib import Path
from typing import Any

from corewarden.linux.files import read_text, stamp
from corewarden.model.cpuset import CpuSet
from corewarden.model.documents import load_documents
from corewarden.model.errors import CorewardenError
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


def read_kubelet_config(kubelet_dir: Path) -> KubeletConfig:
    """Best effort: what the file does not settle is None."""
    config, flags = kubelet_dir / "config.yaml", kubelet_dir / "kubeadm-flags.env"
    written = _modified(config)
    if written is None:
        return KubeletConfig()
    started = next(filter(None, (_modified(kubelet_dir / name) for name in _MADE_AT_START)), 0)
    return _load(config, flags, pending=written >= started, stamps=(stamp(config), stamp(flags)))


@lru_cache(maxsize=1)
def _load(config: Path, flags: Path, *, pending: bool, stamps: object) -> KubeletConfig:
    try:
        documents = load_documents(read_text(config, _MAX_BYTES))
        arguments = read_text(flags, _MAX_BYTES) if stamp(flags) else ""
        words = {word.partition("=")[0] for word in arguments.replace('"', " ").split()}
        if not documents or not isinstance(documents[0], dict):
            return KubeletConfig()
        overridden = {key for key, flag in _FLAGS.items() if flag in words}
        return _settings(documents[0], overridden, pending)
    except CorewardenError:
        return KubeletConfig()


def _settings(raw: dict[Any, Any], overridden: set[str], pending: bool) -> KubeletConfig:
    def text(key: str) -> str | None:
        value = raw.get(key)
        return str(value) if isinstance(value, str | int) and value != "" and key not in overridden else None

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


def _modified(path: Path) -> int | None:
    _, nanoseconds, _ = stamp(path) or (None, None, None)
    return nanoseconds
