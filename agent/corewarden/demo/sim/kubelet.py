"""What kubelet keeps for all its pods, and the faults that it can be given."""

import json
from collections.abc import Collection
from enum import StrEnum
from pathlib import Path

from corewarden.demo.sim.cgroups import CgroupTree
from corewarden.demo.sim.cluster import Cluster
from corewarden.demo.sim.cpumanager import CpuManager
from corewarden.demo.sim.files import Files
from corewarden.demo.sim.machine import Machine
from corewarden.demo.sim.rpc import RpcServer
from corewarden.demo.sim.runtime import Runtime
from corewarden.model.cpuset import CpuSet
from corewarden.model.runtime import Pin
from corewarden.runtime.stubs import podresources_pb2

_NO_MEMORY_STATE = '{"policyName":"None","machineState":{},"checksum":4236770233}'


class Fault(StrEnum):
    KEEPS_CONTAINER_IDS = "the IDs of containers without exclusive CPUs are never forgotten"
    KEEPS_INIT_CPUS = "a finished init container keeps its CPUs"
    FREES_CPUS_ON_EXIT = "a container's CPUs are freed when it exits"
    KEEPS_HINTS = "topology hints are never deleted"
    MISORDERS_TEARDOWN = "the API object goes first, then the pod cgroup, and the volumes last"


class Kubelet:
    def __init__(
        self,
        root: Path,
        policy: str,
        reserved: CpuSet,
        faults: Collection[Fault],
        machine: Machine,
        cgroups: CgroupTree,
        runtime: Runtime,
        cluster: Cluster,
        files: Files,
    ) -> None:
        self.root = root
        self.faults = set(faults)
        self.machine = machine
        self.cgroups = cgroups
        self.runtime = runtime
        self.cluster = cluster
        # It maps container IDs to a pod UID and a name, and leaks under KEEPS_CONTAINER_IDS.
        self.container_map: dict[str, tuple[str, str]] = {}
        # It maps pod UIDs to container names, and leaks under KEEPS_HINTS.
        self.hints: dict[str, set[str]] = {}
        self._files = files
        self._reserved = reserved
        self._free_millis = 1000 * len(machine.shape.cpus - reserved)
        self._requests: dict[str, int] = {}
        (root / "pods").mkdir(parents=True)
        files.write(root / "memory_manager_state", _NO_MEMORY_STATE)
        self.set_policy(policy)
        self.pod_resources = RpcServer(
            root / "pod-resources/kubelet.sock",
            "v1.PodResourcesLister",
            {"GetAllocatableResources": self._allocatable},
        )

    def set_policy(self, policy: str) -> None:
        """Switches policy, as by removing the checkpoint and restarting. Pods are not admitted again."""
        config = {
            "apiVersion": "kubelet.config.k8s.io/v1beta1",
            "kind": "KubeletConfiguration",
            "cgroupDriver": self.cgroups.layout.driver,
            "cpuManagerPolicy": policy,
            "reservedSystemCPUs": str(self._reserved),
        }
        self._files.write(self.root / "config.yaml", json.dumps(config))
        checkpoint = self.root / "cpu_manager_state"
        self.cpu = CpuManager(policy, self.machine.shape, self._reserved, checkpoint, self._files)
        self._sent: CpuSet | None = None

    def request(self, uid: str, millis: int) -> bool:
        """Sets what the scheduler counts for a pod. Returns False if the Node's allocatable is too small."""
        more = millis - self._requests.get(uid, 0)
        if more > self._free_millis:
            return False
        self._free_millis -= more
        self._requests[uid] = millis
        return True

    def retire(self, uid: str) -> None:
        """Notes that the pod has finished or has left the apiserver."""
        self._free_millis += self._requests.pop(uid, 0)
        self.cpu.retire(uid)

    def tick(self) -> None:
        """The CPU manager's periodic pass. It compares with what it last sent, never with the cgroup."""
        self.cpu.sweep()
        if self.cpu.policy != "static" or self._sent == self.cpu.default:
            return
        self._sent = self.cpu.default
        for container in list(self.runtime.containers.values()):
            cpus = self.cpu.cpus(container.sandbox.uid, container.member.name)
            known = container.sandbox.uid in self._requests  # A force-deleted pod is left where it is.
            if known and container.active and cpus != container.pin.cpus:
                self.runtime.update(container, Pin(cpus), "kubelet")

    def cpus_at_creation(self, uid: str, name: str) -> CpuSet:
        if self._sent != self.cpu.default:
            self._sent = None  # By the next tick, the pool may be back at what was last sent.
        return self.cpu.cpus(uid, name)

    def _allocatable(self, _request: bytes) -> bytes:
        cpus = self.machine.shape.cpus - self._reserved if self.cpu.policy == "static" else ()
        return podresources_pb2.AllocatableResourcesResponse(cpu_ids=list(cpus)).SerializeToString()
