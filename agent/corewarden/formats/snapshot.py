"""A snapshot as JSON.

The keys are the names of the model's fields, so renaming a field that NodeState reaches changes the format.
A field may be added if its default means "not known": list it in ADDED_LATER.
"""

from collections.abc import Iterator, Mapping
from dataclasses import fields, is_dataclass
from typing import Any

import msgspec

from corewarden.formats.codec import UNDECODABLE, decoder
from corewarden.model.cpuset import union
from corewarden.model.errors import InputError
from corewarden.model.nodestate import NodeState
from corewarden.model.snapshot import Snapshot
from corewarden.model.topology import Topology

VERSION = 1
MAX_BYTES = 128 << 20
# The fields that the first snapshots of format 1 lack, each as "Class.field".
ADDED_LATER: frozenset[str] = frozenset()


class _Head(msgspec.Struct):
    version: int | None = None


_HEAD, _SNAPSHOT = decoder(_Head), decoder(Snapshot)


def decode(data: bytes) -> Snapshot:
    """Fields that a later release has added are passed over."""
    try:
        snapshot = _SNAPSHOT.decode(data)
    except UNDECODABLE as error:
        raise _diagnosis(data, error) from None
    if snapshot.version != VERSION:
        raise _other_version(snapshot.version)
    if snapshot.state.topology and not _is_consistent(snapshot.state.topology):
        raise InputError("it is damaged: its cores, sockets or NUMA nodes do not add up to its online CPUs")
    if any(count < 0 for count in _device_counts(snapshot.state)):
        raise InputError("it is damaged: it has a negative number of devices")
    return snapshot


def _device_counts(state: NodeState) -> Iterator[int]:
    if state.devices:
        yield from (pool.unlisted for pool in state.devices.pools.values())
    specs = (record.spec for record in (state.pods or {}).values() if record.spec)
    for pod in (*specs, *(state.terminal or {}).values()):
        for container in pod.containers:
            yield from container.devices.values()


def decode_file(data: bytes) -> Snapshot:
    """Also refuses one that has lost a key, since the field's default could pass for a clean node."""
    snapshot = decode(data)
    if lost := next(_lost_keys(snapshot, msgspec.json.decode(data), "$"), None):
        raise InputError(f"it is damaged: it lacks {lost[:200]}")
    return snapshot


def _diagnosis(data: bytes, error: Exception) -> InputError:
    """Tells a newer format and a different file from a damaged snapshot."""
    if not data.strip():
        return InputError("it is empty")
    if not data.lstrip().startswith(b"{"):
        return InputError("it is not a snapshot, which is a JSON object")
    try:
        version = _HEAD.decode(data).version
    except msgspec.ValidationError:
        version = None
    except UNDECODABLE as syntax:
        return InputError(f"it is cut short or damaged ({syntax})")
    if version is None:
        return InputError("it is not a snapshot: it has no version number")
    if version != VERSION:
        return _other_version(version)
    return InputError(f"it is damaged, or a newer release wrote it ({str(error)[:200]})")


def _other_version(version: int) -> InputError:
    if version < VERSION:
        return InputError(f"it is damaged: there is no format {version}")
    return InputError(
        f"it has the newer format {version}, and this release reads {VERSION}: upgrade corewarden"
    )


def _is_consistent(topology: Topology) -> bool:
    groupings = topology.cores, topology.l3_groups, topology.sockets, tuple(topology.numa_nodes.values())
    return (
        bool(topology.online)
        and all((*topology.cores, *topology.l3_groups, *topology.sockets))
        and all(union(groups) == topology.online for groups in groupings)
    )


def _lost_keys(value: Any, written: Any, path: str) -> Iterator[str]:
    """The paths of the fields that `value` has, and that the JSON it was decoded from does not."""
    if is_dataclass(value):
        for field in fields(value):
            if field.name in written:
                yield from _lost_keys(getattr(value, field.name), written[field.name], f"{path}.{field.name}")
            elif f"{type(value).__name__}.{field.name}" not in ADDED_LATER:
                yield f"{path}.{field.name}"
    elif isinstance(value, Mapping):
        for child, (key, own) in zip(value.values(), written.items(), strict=False):
            yield from _lost_keys(child, own, f"{path}.{key}")
    elif isinstance(value, tuple | list):
        for index, (child, own) in enumerate(zip(value, written, strict=True)):
            yield from _lost_keys(child, own, f"{path}[{index}]")
