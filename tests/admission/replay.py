"""A recording of the real kubelet, read through the agent's own parsers."""

import json
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from corewarden.admission import Node
from corewarden.formats.kubeletconfig import parse_policy
from corewarden.formats.podjson import parse_pod
from corewarden.formats.quantity import parse_bytes, parse_millis
from corewarden.kubelet.checkpoints import parse_cpu_state, parse_memory_state
from corewarden.kubelet.devices import Allocations, device_state, devices_of, parse_device_checkpoint
from corewarden.linux.sysfs import TopologyReader
from corewarden.model.cpuset import CpuSet
from corewarden.model.nodestate import NodeState
from corewarden.model.pods import NodeInfo, Pod
from corewarden.model.records import PodRecord
from corewarden.model.state import DevicePool, DeviceState
from corewarden.model.topology import Topology
from corewarden.runtime.stubs import podresources_pb2 as pb

Json = Mapping[str, Any]


@dataclass(frozen=True)
class Admission:
    name: str
    pod: Pod
    before: Node
    after: Node  # with the pod, if kubelet admitted it
    reason: str  # empty if kubelet admitted the pod
    message: str


def admissions(recording: Json) -> Iterator[Admission]:
    pods: dict[str, Pod] = {}
    for index, item in enumerate(recording["admissions"]):
        pod = parse_pod(item["pod"])
        pods[pod.uid] = pod
        active = [*item["active"], *([pod.uid] if item["admitted"] else [])]
        yield Admission(
            f"{recording['shape']} {recording['kubelet']} seed {recording['seed']} admission {index}",
            pod,
            node_of(recording, item["before"], pods, item["active"]),
            node_of(recording, item["after"], pods, active),
            item["reason"],
            item["message"],
        )


def node_of(recording: Json, state: Json, pods: Mapping[str, Pod], active: list[str]) -> Node:
    return Node.of(state_of(recording, state, pods, active))


def amounts(quantities: Json) -> dict[str, int]:
    return {
        name: parse_millis(each) if name == "cpu" else parse_bytes(each) for name, each in quantities.items()
    }


def state_of(recording: Json, state: Json, pods: Mapping[str, Pod], active: list[str]) -> NodeState:
    """The node as an agent on it would see it."""
    major, minor, _ = recording["kubelet"].lstrip("v").split(".")
    allocatable, capacity = amounts(recording["allocatable"]), amounts(recording.get("capacity", {}))
    cpus = parse_cpu_state(json.dumps(state["cpu"]))
    memory = parse_memory_state(json.dumps(state["memory"]))
    known = {*pods, *cpus.entries, *memory.entries}
    memory_kept = capacity.get("memory", 0) - allocatable["memory"]
    return NodeState(
        topology=_topology(json.dumps(recording["machine"])),
        kubelet_policy=parse_policy(json.dumps(recording["config"]), (int(major), int(minor))),
        kubelet_cpu=cpus,
        kubelet_memory=memory,
        devices=_devices(recording["devices"], state["devices"]),
        pods={uid: PodRecord(uid, spec=pods.get(uid), live=uid in active) for uid in known},
        node=NodeInfo(
            "lab", "", capacity.get("cpu", 0), allocatable["cpu"], memory_kept, allocatable, capacity
        ),
    )


def with_unhealthy_devices(node: Node, offered: Json) -> Node:
    """The node with the NUMA nodes of its unhealthy devices, which kubelet knows and tells nobody."""
    assert node.devices
    pools = {
        resource: DevicePool(
            node.devices.pools[resource].healthy,
            {device["id"]: CpuSet(device["numa"]) for device in devices if not device["healthy"]},
        )
        for resource, devices in offered.items()
    }
    return replace(node, devices=replace(node.devices, pools=pools))


def _devices(offered: Json, checkpoint: Json | None) -> DeviceState:
    rows = [
        pb.ContainerDevices(
            resource_name=resource,
            device_ids=[device["id"]],
            topology=pb.TopologyInfo(nodes=[pb.NUMANode(ID=node) for node in device["numa"]]),
        )
        for resource, devices in offered.items()
        for device in devices
        if device["healthy"]
    ]
    given = parse_device_checkpoint(json.dumps(checkpoint)) if checkpoint else Allocations()
    return device_state(given, devices_of(rows), {resource: len(own) for resource, own in offered.items()})


@cache
def _topology(machine_json: str) -> Topology:
    machine = json.loads(machine_json)
    cpus = machine["cpus"]

    def sharing(cpu: Json, *keys: str) -> CpuSet:
        return CpuSet(other["cpu"] for other in cpus if all(other[key] == cpu[key] for key in keys))

    files: dict[str, object] = {"cpu/online": CpuSet(cpu["cpu"] for cpu in cpus)}
    for cpu in cpus:
        folder = f"cpu/cpu{cpu['cpu']}"
        files[f"{folder}/topology/physical_package_id"] = cpu["socket"]
        files[f"{folder}/topology/thread_siblings_list"] = sharing(cpu, "socket", "core")
        files[f"{folder}/cache/index3/level"] = 3
        files[f"{folder}/cache/index3/id"] = cpu["l3"]
        files[f"{folder}/cache/index3/shared_cpu_list"] = sharing(cpu, "socket", "l3")
    for node in machine["numa"]:
        folder = f"node/node{node['id']}"
        files[f"{folder}/cpulist"] = sharing({"numa": node["id"]}, "numa")
        files[f"{folder}/distance"] = " ".join(map(str, node["distances"]))
        files[f"{folder}/meminfo"] = f"Node {node['id']} MemTotal: {node['memory'] >> 10} kB"
        for resource, size in node["hugepages"].items():
            page = parse_bytes(resource.removeprefix("hugepages-"))
            files[f"{folder}/hugepages/hugepages-{page >> 10}kB/nr_hugepages"] = size // page
    with TemporaryDirectory() as root:
        for name, content in files.items():
            path = Path(root, "devices/system", name)
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(f"{content}\n")
        return TopologyReader(Path(root)).read()
