"""What kubelet's configuration says about its next start.

Flags override the files, and only kubeadm's can be seen from here. But if kubelet has accepted its
checkpoints since the files were last written, then whatever they say, it will accept them again. So the
settings that a checkpoint must agree with are given only for files that are newer than that.
"""

import json
import math
import re
from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any, TypeVar

from corewarden.formats.documents import load_documents
from corewarden.kubelet.configfiles import drop_in_folders, drop_ins, find_config
from corewarden.linux.files import modified, read_bytes, read_if_present
from corewarden.model.cpuset import CpuSet
from corewarden.model.errors import DamagedCheckpointError, InputError, SourceError, quoted
from corewarden.model.nodestate import KubeletConfig
from corewarden.model.policy import CpuOption
from corewarden.model.quantity import parse_bytes, parse_millis

T = TypeVar("T")
Json = dict[str, Any]

# kubelet makes the first only once its CPU and memory managers have started, but not under a moved root.
DEVICE_SOCKET, POD_RESOURCES_SOCKET = "device-plugins/kubelet.sock", "pod-resources/kubelet.sock"

_MAX_BYTES = 1 << 20
_FLAG = re.compile(r"""--([a-z-]+)(?:=| +(?!-))\\?["']?([^\s"'\\]*)""")
_POLICIES = {"cpuManagerPolicy": ("none", "static"), "memoryManagerPolicy": ("None", "Static", "BestEffort")}
_TEXT_FLAGS = {
    "cpu-manager-policy": "cpuManagerPolicy",
    "memory-manager-policy": "memoryManagerPolicy",
    "reserved-cpus": "reservedSystemCPUs",
    "topology-manager-policy": "topologyManagerPolicy",
    "topology-manager-scope": "topologyManagerScope",
}
_MAP_FLAGS = {
    "cpu-manager-policy-options": "cpuManagerPolicyOptions",
    "kube-reserved": "kubeReserved",
    "system-reserved": "systemReserved",
}


def read_kubelet_config(kubelet_dir: Path, given: Path | None = None) -> KubeletConfig | None:
    """None where there is none. A file that cannot be read or parsed raises SourceError."""
    if (config := given or find_config(kubelet_dir)) is None:
        return None
    flags_file = kubelet_dir / "kubeadm-flags.env"
    arguments = re.sub(r"(?m)^\s*#.*", "", read_if_present(flags_file, _MAX_BYTES) or "")
    flags = dict(_FLAG.findall(arguments))
    folders = drop_in_folders(config, kubelet_dir, flags.get("config-dir"))
    files = ([] if folders == [config] else [config]) + drop_ins(folders or [])
    if not files:
        return None
    texts = tuple((file, _text(file)) for file in files)
    values = _parse(config, texts, tuple(flags.items()))
    if folders is None:  # any of it may be overridden
        return KubeletConfig(path=str(config))
    written = max(modified(each) or 0 for each in (*files, *folders, flags_file))
    accepted = modified(kubelet_dir / DEVICE_SOCKET)
    if written < (accepted or modified(kubelet_dir / POD_RESOURCES_SOCKET) or 0):
        # A kubelet that refuses its checkpoint makes the second socket all the same.
        presumed = values.presumed
        if accepted:
            presumed = KubeletConfig(strict_reservation=False) if values.strict_reservation is False else None
        return KubeletConfig(
            topology_policy=values.topology_policy,
            topology_scope=values.topology_scope,
            full_pcpus_only=values.full_pcpus_only,
            presumed=presumed,
            path=values.path,
        )
    return values


def _text(file: Path) -> str:
    data = read_bytes(file, _MAX_BYTES)
    return data.decode(json.detect_encoding(data), "replace")


@lru_cache(maxsize=1)
def _parse(
    config: Path, texts: tuple[tuple[Path, str], ...], arguments: tuple[tuple[str, str], ...]
) -> KubeletConfig:
    raw: Json = {}
    where: object = config
    try:
        for where, text in texts:  # noqa: B007
            document = _document(text)
            _values(document, "")  # so that a bad value is blamed on its own file
            raw = _merged(raw, document)
        where = "kubeadm-flags.env"
        for flag, value in arguments:
            if flag in _TEXT_FLAGS:
                raw[_TEXT_FLAGS[flag]] = value
            elif flag in _MAP_FLAGS:
                raw[_MAP_FLAGS[flag]] = dict(pair.partition("=")[::2] for pair in value.split(","))
            elif flag == "reserved-memory":
                raw["reservedMemory"] = None
        parts = [str(config)]
        if len(texts) > 1:
            parts.append("a drop-in")
        if any(flag in _TEXT_FLAGS for flag, _ in arguments):
            parts.append("kubeadm-flags.env")
        values = _values(raw, where := " or ".join(parts))
        for key, known in _POLICIES.items():
            if raw.get(key) not in (None, "", *known):
                raise InputError(f"{key} is {quoted(raw[key])}, which is none of {', '.join(known)}")
        return values
    except SourceError as error:
        raise SourceError(f"{where}: {error}") from None
    except InputError as error:
        raise DamagedCheckpointError(f"{where}: {error}. kubelet cannot start with such a file.") from None


def _document(text: str) -> Json:
    """No error may quote a file that has not shown itself to be a configuration: it may be a credential."""
    try:
        document = next(iter(load_documents(text)), None)
    except InputError as error:
        line = re.search(r"line [0-9]+", str(error))
        raise InputError(f"it is neither JSON nor YAML{f' ({line[0]})' if line else ''}") from None
    if not isinstance(document, dict):
        raise InputError("it holds no settings")
    if document.get("kind") == "Config" or "clusters" in document:
        raise SourceError("it is a kubeconfig, not a KubeletConfiguration. Check --kubelet-config.")
    if document.get("kind", "KubeletConfiguration") != "KubeletConfiguration":
        raise InputError("its kind is not KubeletConfiguration")
    return document


def _merged(base: Json, patch: Json) -> Json:
    """A JSON merge patch. Nothing that is read here lies deeper than one map."""
    merged = base | patch
    for key, value in patch.items():
        if isinstance(value, dict) and isinstance(base.get(key), dict):
            merged[key] = base[key] | value
    return merged


def _values(raw: Json, path: str) -> KubeletConfig:
    def text(key: str) -> str | None:
        if isinstance(value := raw.get(key), dict | list):
            raise InputError(f"its {key} is not a string")
        return None if value in (None, "") else str(value)

    def option(name: str) -> bool:
        return str(_field(raw, "cpuManagerPolicyOptions", dict).get(name)).lower() in ("true", "t", "1")

    policy, reserved = text("cpuManagerPolicy"), text("reservedSystemCPUs")
    strict = option(CpuOption.STRICT_RESERVATION)
    stated = KubeletConfig(
        cpu_policy=policy,
        memory_policy=text("memoryManagerPolicy"),
        reserved=CpuSet.parse(reserved) if reserved else None,
        strict_reservation=strict if policy or strict else None,
        # Under this option kubelet is content with one socket, so no policy asks for one NUMA node.
        topology_policy=None if option(CpuOption.ALIGN_BY_SOCKET) else text("topologyManagerPolicy"),
        topology_scope=text("topologyManagerScope"),
        full_pcpus_only=option(CpuOption.FULL_PCPUS_ONLY),
        reserved_memory=_reserved_memory(_field(raw, "reservedMemory", list)) or None,
        path=path,
    )
    amounts = (_field(raw, key, dict).get("cpu") or 0 for key in ("kubeReserved", "systemReserved"))
    presumed = replace(stated, cpu_policy=policy or "none", memory_policy=stated.memory_policy or "None")
    count = math.ceil(sum(map(parse_millis, amounts)) / 1000)
    return replace(stated, presumed=replace(presumed, reserved_count=count))


def _reserved_memory(entries: list[Any]) -> dict[int, Mapping[str, int]]:
    nodes: dict[int, dict[str, int]] = {}
    for entry in entries:
        if not isinstance(entry, dict):
            raise InputError("its reservedMemory has an entry that is not a map")
        sizes = {name: parse_bytes(size or 0) for name, size in _field(entry, "limits", dict).items()}
        nodes.setdefault(_field(entry, "numaNode", int), {}).update(sizes)
    return dict(nodes)


def _field(raw: Json, key: str, kind: type[T]) -> T:
    if (value := raw.get(key)) is None:
        return kind()
    if type(value) is not kind:
        raise InputError(f"its {key} has the wrong type")
    return value
