"""A whole simulated node, behind real sockets and files in one temporary folder."""

import contextlib
import random
import shutil
import tempfile
import uuid
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, Self

from corewarden.demo.sim.apiserver import ApiServer
from corewarden.demo.sim.cgroups import CgroupTree, Layout
from corewarden.demo.sim.cluster import Cluster
from corewarden.demo.sim.files import Files
from corewarden.demo.sim.kubelet import Fault, Kubelet
from corewarden.demo.sim.machine import Machine, Shape
from corewarden.demo.sim.manifest import Manifest
from corewarden.demo.sim.nri import NriRuntime
from corewarden.demo.sim.pod import SimPod
from corewarden.demo.sim.runtime import Runtime
from corewarden.model.cpuset import CpuSet
from corewarden.settings import Settings

NODE_NAME = "sim"
_LONGEST_PARENT = 40  # This is in bytes. A Unix socket's whole path must fit in about 100.


class SimNode:
    """A node whose kubelet has, by default, only today's fault: a finished init container keeps its CPUs.

    `nri` makes the runtime offer its NRI socket. `record` keeps every cpuset write for
    `cgroups.take_writes()`. `parent` is where the node's folder goes.
    """

    def __init__(
        self,
        policy: Literal["none", "static"] = "none",
        *,
        shape: Shape | None = None,
        layout: Layout | None = None,
        reserved: str = "0",
        faults: Collection[Fault] = (Fault.KEEPS_INIT_CPUS,),
        nri: bool = False,
        record: bool = False,
        parent: Path | None = None,
    ) -> None:
        shape, kept = shape or Shape(), CpuSet.parse(reserved)
        self.pods: dict[str, SimPod] = {}  # Each pod is here, by UID, until nothing is left of it.
        self._random = random.Random(0)
        with contextlib.ExitStack() as stack:
            self.root = root = _short_folder(parent)
            stack.callback(shutil.rmtree, root, ignore_errors=True)
            files = Files(root / "scratch")
            self.machine = Machine(shape, root / "sys", root / "proc", files)
            self.cgroups = CgroupTree(root / "cgroup", layout or Layout(), self.machine, files, record=record)
            stack.callback(self.cgroups.close)
            memory = shape.memory * shape.numa_nodes
            self.cluster = Cluster(NODE_NAME, len(shape.cpus), len(shape.cpus - kept), memory)
            self.api = ApiServer(self.cluster, root, files)
            self.nri = NriRuntime(root / "run/nri.sock")
            self.runtime = Runtime(root / "run/cri.sock", self.cgroups, self.nri if nri else None)
            parts = self.machine, self.cgroups, self.runtime, self.cluster, files
            self.kubelet = Kubelet(root / "kubelet", policy, kept, faults, *parts)
            for server in (self.api, self.runtime, self.kubelet.pod_resources):
                server.start()
                stack.callback(server.stop)
            self._stack = stack.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        self._stack.close()

    def settings(self, **overrides: Any) -> Settings:
        """Settings under which an agent touches this node and nothing else."""
        settings = Settings(
            node_name=NODE_NAME,
            kubeconfig=self.api.kubeconfig,
            cri_socket=self.runtime.server.socket,
            nri_socket=self.nri.path,
            kubelet_dir=self.kubelet.root,
            cgroup_root=self.cgroups.root,
            sysfs_root=self.machine.sysfs,
            proc_root=self.machine.proc,
            state_dir=self.root / "state",
            listen=(("127.0.0.1", 0),),
        )
        return replace(settings, **overrides)

    def flags(self) -> list[str]:
        """The same settings as flags. `--listen` is left to the caller."""
        settings = self.settings()
        names = ("node_name", "kubeconfig", "cri_socket", "nri_socket", "kubelet_dir")
        roots = ("cgroup_root", "sysfs_root", "proc_root", "state_dir")
        return [f"--{name.replace('_', '-')}={getattr(settings, name)}" for name in (*names, *roots)]

    def create(self, manifest: Manifest) -> SimPod:
        """Schedules and admits a pod, but starts nothing. If either step refuses, its `reason` says so."""
        uid = uuid.UUID(int=self._random.getrandbits(128), version=4)
        pod: SimPod = SimPod(self.kubelet, manifest, uid, lambda: self.pods.pop(pod.uid))
        self.pods[pod.uid] = pod
        return pod

    def run(self, manifest: Manifest) -> SimPod:
        """Creates a pod and takes it as far as it goes."""
        pod = self.create(manifest).settle()
        self.kubelet.tick()
        return pod

    def remove(self, *pods: SimPod) -> None:
        """Deletes the pods gracefully, and completes their teardown."""
        for pod in pods:
            pod.delete().settle()
        self.kubelet.tick()

    def settle(self) -> None:
        for pod in list(self.pods.values()):
            pod.settle()
        self.kubelet.tick()

    def set_online(self, online: CpuSet) -> None:
        self.machine.set_online(online)
        self.cgroups.follow_hotplug()

    def reboot(self) -> None:
        """Ends every process, cgroup and mount, and changes the boot ID. Pods start again when stepped."""
        for pod in self.pods.values():
            pod.lose_power()
        self.machine.boot()


def _short_folder(parent: Path | None) -> Path:
    parent = parent or Path(tempfile.gettempdir())
    # gRPC reads a socket's path as a URL, in which these characters mean something else.
    usable = len(bytes(parent)) <= _LONGEST_PARENT and not set("%?#") & set(str(parent))
    return Path(tempfile.mkdtemp(prefix="corewarden-", dir=parent if usable else "/tmp"))
