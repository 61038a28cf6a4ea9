"""The device manager's state, from its checkpoint and the PodResources socket."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path

import msgspec

from corewarden.linux.files import read_optional
from corewarden.model.cpuset import EMPTY, CpuSet
from corewarden.model.errors import InputError, SourceError
from corewarden.model.state import DevicePool, DeviceState
from corewarden.runtime.stubs import podresources_pb2 as pb

DEVICE_CHECKPOINT = "device-plugins/kubelet_internal_checkpoint"
_MAX_BYTES = 16 << 20

# Each resource maps its device ids to their NUMA nodes, of which a device can have none.
Devices = Mapping[str, Mapping[str, CpuSet]]


@dataclass(frozen=True, slots=True)
class Allocations:
    """The devices that kubelet has given out. Pods that have ended may still be listed."""

    # The keys are a pod UID and then a container name.
    by_pod: Mapping[str, Mapping[str, Devices]] = field(default_factory=dict)
    resources: frozenset[str] = frozenset()  # These are the resources of every plugin that kubelet remembers.


# An entry's AllocResp holds environment values. It has no field here, so it is never decoded.
class _Entry(msgspec.Struct):
    pod_uid: str = msgspec.field(name="PodUID")
    container: str = msgspec.field(name="ContainerName")
    resource: str = msgspec.field(name="ResourceName")
    # The ids are keyed by NUMA node, with -1 for none. Up to 1.19 they are a plain list.
    ids: dict[int, list[str]] | list[str] | None = msgspec.field(name="DeviceIDs", default=None)


class _Data(msgspec.Struct, rename="pascal"):
    pod_device_entries: list[_Entry] | None = None
    registered_devices: dict[str, list[str] | None] | None = None


class _Checkpoint(msgspec.Struct, rename="pascal"):
    data: _Data


def read_device_checkpoint(kubelet_dir: Path) -> Allocations | None:
    """The allocations, or None if there is no such file, as when kubelet's root has been moved.

    The file shows a pod's devices before its containers are created.
    """
    path = kubelet_dir / DEVICE_CHECKPOINT
    if (text := read_optional(path, _MAX_BYTES)) is None:
        return None
    try:
        return parse_device_checkpoint(text)
    except SourceError as error:
        raise SourceError(f"{path}: {error}") from None


def parse_device_checkpoint(text: str) -> Allocations:
    by_pod: dict[str, dict[str, dict[str, Mapping[str, CpuSet]]]] = {}
    try:
        data = msgspec.json.decode(text, type=_Checkpoint).data
        entries = data.pod_device_entries or []
        for entry in entries:
            containers = by_pod.setdefault(entry.pod_uid, {})
            containers.setdefault(entry.container, {})[entry.resource] = _nodes_by_id(entry)
    except (msgspec.DecodeError, InputError, RecursionError) as error:
        raise SourceError(f"it is not a device checkpoint that corewarden knows ({error})") from None
    resources = {*(data.registered_devices or ()), *(entry.resource for entry in entries)}
    return Allocations(by_pod, frozenset(resources))


def _nodes_by_id(entry: _Entry) -> dict[str, CpuSet]:
    if not isinstance(entry.ids, dict):
        return dict.fromkeys(entry.ids or (), EMPTY)
    nodes: dict[str, CpuSet] = {}
    for node, ids in entry.ids.items():
        for device in ids:
            nodes[device] = nodes.get(device, EMPTY) | _numa_nodes([node])
    return nodes


def _numa_nodes(ids: Iterable[int]) -> CpuSet:
    return CpuSet(node for node in ids if node >= 0)


def devices_of(listed: Iterable[pb.ContainerDevices]) -> Devices:
    """The devices in a reply. kubelet lists one for each of its NUMA nodes, so rows are joined by id."""
    devices: dict[str, dict[str, CpuSet]] = {}
    for row in listed:
        own = devices.setdefault(row.resource_name, {})
        nodes = _numa_nodes(node.ID for node in row.topology.nodes)
        for device in row.device_ids:
            own[device] = own.get(device, EMPTY) | nodes
    return devices


def device_state(allocations: Allocations, healthy: Devices, capacity: Mapping[str, int]) -> DeviceState:
    """Combines what is known of the devices.

    `healthy` is what GetAllocatableResources lists. The Node's `capacity` counts the unhealthy ones too.
    """
    held: dict[str, dict[str, CpuSet]] = {}
    entries: dict[str, dict[str, dict[str, frozenset[str]]]] = {}
    for uid, containers in allocations.by_pod.items():
        for container, devices in containers.items():
            entries.setdefault(uid, {})[container] = {name: frozenset(ids) for name, ids in devices.items()}
            for resource, nodes in devices.items():
                held.setdefault(resource, {}).update(nodes)
    pools = {}
    for resource in sorted({*allocations.resources, *healthy, *held}):
        good = healthy.get(resource, {})
        bad = {device: nodes for device, nodes in held.get(resource, {}).items() if device not in good}
        unlisted = max(0, capacity.get(resource, 0) - len(good) - len(bad))
        pools[resource] = DevicePool(good, bad, unlisted)
    return DeviceState(pools, entries)
