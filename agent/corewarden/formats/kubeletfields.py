"""Decodes one configuration file as kubelet does, which is stricter about types than our other readers."""

import json
import re
from collections.abc import Iterator
from typing import Any

from corewarden.formats.documents import load_documents
from corewarden.model.errors import InputError, quoted
from corewarden.model.kubelet import ConfigFault, ConfigPart

_HEADER = {"apiVersion": "kubelet.config.k8s.io/v1beta1", "kind": "KubeletConfiguration"}
_QUANTITY = str, int, float
# The fields that are judged, each with its shape: a type, a list of one shape, or a map. The key `str` stands
# for any key.
_SHAPES: dict[Any, Any] = {
    "cpuManagerPolicy": str,
    "cpuManagerPolicyOptions": {str: str},
    "cpuManagerReconcilePeriod": str,
    "memoryManagerPolicy": str,
    "reservedMemory": [{"numaNode": int, "limits": {str: _QUANTITY}}],
    "topologyManagerPolicy": str,
    "topologyManagerPolicyOptions": {str: str},
    "topologyManagerScope": str,
    "reservedSystemCPUs": str,
    "kubeReserved": {str: str},
    "systemReserved": {str: str},
    "kubeReservedCgroup": str,
    "systemReservedCgroup": str,
    "enforceNodeAllocatable": [str],
    "evictionHard": {str: str},
    "mergeDefaultEvictionSettings": bool,
    "maxPods": int,
    "featureGates": {str: bool},
}
_TYPE_NAMES = {str: "a string", int: "a whole number", bool: "true or false", list: "a list", dict: "a map"}
_MAX_ENTRIES = 256  # Only this many entries of one list or map are judged.


def decode_part(path: str, text: str, *, drop_in: bool) -> ConfigPart:
    """No fault quotes anything but a judged field, because the file may be a credential."""
    document = _document(text)
    if not isinstance(document, dict):
        fault = ConfigFault(
            "",
            "It is not a map of settings in YAML or JSON",
            f"Correct its syntax{_where_it_breaks(text)}",
            path,
        )
        return ConfigPart(path, faults=(fault,), drop_in=drop_in)
    faults = []
    for name, wanted in _HEADER.items():
        if document.get(name) != wanted:
            why = f"{name} is {'wrong' if name in document else 'missing'}"
            faults.append(ConfigFault(name, why, f"Write `{name}: {wanted}`", path))
    fields = {}
    for name, shape in _SHAPES.items():
        if name not in document:
            continue
        value = _pruned(document[name], shape)
        if wrong := list(_mistyped(name, value, shape)):
            faults += (ConfigFault(name, why, fix, path) for why, fix in wrong)
        else:
            fields[name] = value
    return ConfigPart(path, json.dumps(fields), tuple(faults), drop_in)


def require_kubelet_config(text: str) -> None:
    """Refuses a file that is plainly another kind of object, which is a slip and no change to be judged."""
    document = _document(text)
    if not isinstance(document, dict):
        return
    if document.get("kind") == "Config" or "clusters" in document:
        raise InputError("it is a kubeconfig, not a KubeletConfiguration")
    if "kubeletconfig" in document:
        raise InputError("it is kubelet's /configz. Give the KubeletConfiguration file itself")
    if document.keys() & {"data", "spec", "items"} and document.get("kind") != _HEADER["kind"]:
        raise InputError("it is an API object. Give the KubeletConfiguration that it holds")


def _document(text: str) -> object:
    try:
        return next(iter(load_documents(text)), None)
    except InputError:
        return None


def _where_it_breaks(text: str) -> str:
    """Names the line of a syntax error, and quotes nothing of it."""
    try:
        next(iter(load_documents(text)), None)
    except InputError as error:
        if line := re.search(r"line [0-9]+", str(error)):
            return f" at {line[0]}"
    return ""


def _pruned(value: object, shape: Any) -> object:
    """The value without the keys that kubelet passes over."""
    if isinstance(value, list) and isinstance(shape, list):
        return [_pruned(each, shape[0]) for each in value[:_MAX_ENTRIES]]
    if isinstance(value, dict) and isinstance(shape, dict):
        known = [key for key in value if str in shape or key in shape][:_MAX_ENTRIES]
        return {str(key): _pruned(value[key], shape.get(key, shape.get(str))) for key in known}
    return value


def _mistyped(name: str, value: Any, shape: Any) -> Iterator[tuple[str, str]]:
    """What is wrong, and how to correct it, for each part of the value that does not have its shape."""
    if value is None:
        return
    wanted = type(shape) if isinstance(shape, list | dict) else shape
    if type(value) not in (wanted if isinstance(wanted, tuple) else (wanted,)):
        yield _wrong_type(name, value, wanted)
    elif isinstance(shape, list):
        for index, each in enumerate(value):
            yield from _mistyped(f"{name}[{index}]", each, shape[0])
    elif isinstance(shape, dict):
        for key, each in value.items():
            yield from _mistyped(f"{name}.{key[:60]}", each, shape.get(key, shape.get(str)))


def _wrong_type(name: str, value: object, wanted: Any) -> tuple[str, str]:
    needed = _TYPE_NAMES.get(wanted, "a quantity")
    if wanted is str and isinstance(value, bool | int | float):
        written = json.dumps(value)[:60]
        return f"{name} is {written} without quotes, and must be a string", f'Write it as "{written}"'
    if isinstance(value, str):
        return f"{name} is the string {quoted(value)}, and must be {needed}", f"Make it {needed}"
    return f"{name} is not {needed}", f"Make it {needed}"
