"""kubelet's PodResources socket, the only place where a running kubelet shows what it reserves."""

from pathlib import Path

from corewarden.model.cpuset import CpuSet
from corewarden.runtime.rpc import Channel
from corewarden.runtime.stubs import podresources_pb2 as pb

TIMEOUT = 3.0


class PodResources:
    def __init__(self, kubelet_dir: Path) -> None:
        socket = kubelet_dir / "pod-resources" / "kubelet.sock"
        advice = "Is it running, and is --kubelet-dir right?"
        self._channel = Channel(socket, "v1.PodResourcesLister", "kubelet", advice)

    def allocatable_cpus(self) -> CpuSet:
        request = pb.AllocatableResourcesRequest()
        reply = self._channel.call(
            "GetAllocatableResources", request, pb.AllocatableResourcesResponse, TIMEOUT
        )
        return CpuSet(reply.cpu_ids)

    def close(self) -> None:
        self._channel.close()
