"""kubelet's PodResources socket. It shows that kubelet runs, what it reserves, and its devices."""

from dataclasses import dataclass
from pathlib import Path

from corewarden.kubelet.config import DEVICE_SOCKET, POD_RESOURCES_SOCKET
from corewarden.kubelet.devices import Devices, devices_of
from corewarden.linux.files import modified, refusal
from corewarden.memo import remember_last
from corewarden.model.cpuset import CpuSet
from corewarden.model.errors import SourceError
from corewarden.runtime.rpc import Channel, RejectedError, TimedOutError
from corewarden.runtime.stubs import podresources_pb2 as pb

TIMEOUT = 3.0
_DEAD = ConnectionRefusedError | FileNotFoundError | BlockingIOError | None


class SilentError(SourceError):
    """Nothing listens on the socket, or what listens does not answer."""


@dataclass(frozen=True, slots=True)
class Allocatable:
    cpus: CpuSet
    devices: Devices  # These are the healthy ones, in use or not.


@remember_last  # Comparing two replies costs far less than decoding one.
def _allocatable(reply: pb.AllocatableResourcesResponse) -> Allocatable:
    return Allocatable(CpuSet(reply.cpu_ids), devices_of(reply.devices))


class PodResources:
    def __init__(self, kubelet_dir: Path) -> None:
        self._socket, self._device_socket = kubelet_dir / POD_RESOURCES_SOCKET, kubelet_dir / DEVICE_SOCKET
        advice = "Is it running, and is --kubelet-dir right?"
        self._channel = Channel(self._socket, "v1.PodResourcesLister", "kubelet", advice)
        self.latest: Allocatable | None = None  # This is kubelet's last answer.

    def offered(self) -> bool:
        """True if kubelet has ever served the socket here, since its folder outlasts kubelet."""
        return self._socket.parent.is_dir()

    def allocatable_cpus(self) -> CpuSet:
        request = pb.AllocatableResourcesRequest()
        reply = self._channel.call(
            "GetAllocatableResources", request, pb.AllocatableResourcesResponse, TIMEOUT
        )
        self.latest = _allocatable(reply)
        return self.latest.cpus

    def held_devices(self) -> dict[tuple[str, str], dict[str, Devices]]:
        """The devices in use, by namespace and pod name, then by container. kubelet omits init containers."""
        reply = self._channel.call("List", pb.ListPodResourcesRequest(), pb.ListPodResourcesResponse, TIMEOUT)
        return {
            (pod.namespace, pod.name): {c.name: devices_of(c.devices) for c in pod.containers if c.devices}
            for pod in reply.pod_resources
        }

    def ping(self) -> CpuSet | None:
        """The allocatable CPUs, or None if kubelet runs but will not say, as under its rate limit."""
        try:
            return self.allocatable_cpus()
        except RejectedError:
            return None
        except SourceError as error:
            # gRPC gives one code for a socket that is dead and one that we may not open.
            if isinstance(error, TimedOutError) or isinstance(refusal(self._socket, TIMEOUT), _DEAD):
                raise SilentError(str(error)) from None
            raise

    def made_at(self) -> float | None:
        """When kubelet last started."""
        return modified(self._socket)

    def accepted_at(self) -> float | None:
        """When kubelet last got past its checkpoints. None under a moved root."""
        return modified(self._device_socket)

    def close(self) -> None:
        self._channel.close()
