"""Device plugins for the simulated node: what kubelet's socket and checkpoint show of them."""

import base64
import json
from collections.abc import Mapping

from corewarden.demo.sim.node import SimNode
from corewarden.demo.sim.pod import SimPod
from corewarden.runtime.stubs import podresources_pb2 as pb

GPU = "example.com/gpu"
SECRET = "GPU_TOKEN=s3cret"


class Plugin:
    """`numa` maps each device's id to its NUMA nodes. The test decides who gets which."""

    def __init__(self, node: SimNode, numa: Mapping[str, list[int]], resource: str = GPU) -> None:
        self.node, self.numa, self.resource = node, numa, resource
        self.healthy = set(numa)
        self.checkpoint = node.kubelet.root / "device-plugins/kubelet_internal_checkpoint"
        self._held = []
        for side in "capacity", "allocatable":
            node.cluster.node["status"][side][resource] = str(len(numa))
        server = node.kubelet.pod_resources
        server.stop()
        server._methods = {"GetAllocatableResources": self._allocatable, "List": self._list}
        server.start()
        self._save()

    def give(self, pod: SimPod, *ids: str, container: str = "app") -> None:
        self._held.append((pod, container, ids))
        self._save()

    def take_back_all(self) -> None:
        self._held.clear()
        self._save()

    def _save(self):
        entries = []
        for pod, container, ids in self._held:
            by_node = {}
            for device in ids:
                for node in self.numa[device] or [-1]:
                    by_node.setdefault(node, []).append(device)
            entry = {"PodUID": pod.uid, "ContainerName": container, "ResourceName": self.resource}
            reply = base64.b64encode(SECRET.encode()).decode()
            entries.append(entry | {"DeviceIDs": by_node, "AllocResp": reply})
        data = {
            "PodDeviceEntries": entries or None,
            "RegisteredDevices": {self.resource: sorted(self.healthy)},
        }
        self.checkpoint.parent.mkdir(exist_ok=True)
        draft = self.checkpoint.with_name("draft")
        draft.write_text(json.dumps({"Data": data, "Checksum": 1}))
        draft.replace(self.checkpoint)

    def _rows(self, ids):
        """kubelet gives a row for each device and NUMA node."""
        for device in sorted(ids):
            for node in self.numa[device] or [None]:
                topology = None if node is None else {"nodes": [{"ID": node}]}
                yield pb.ContainerDevices(resource_name=self.resource, device_ids=[device], topology=topology)

    def _allocatable(self, request):
        reply = pb.AllocatableResourcesResponse.FromString(self.node.kubelet._allocatable(request))
        reply.devices.extend(self._rows(self.healthy))
        return reply.SerializeToString()

    def _list(self, _request):
        reply = pb.ListPodResourcesResponse()
        for pod, container, ids in self._held:
            listed = reply.pod_resources.add(name=pod.manifest.name, namespace=pod.manifest.namespace)
            listed.containers.add(name=container, devices=self._rows(ids))
        return reply.SerializeToString()
