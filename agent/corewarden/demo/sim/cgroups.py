"""A cgroup tree made of plain files.

Each effective file is a link to the file that is written, so a direct write takes effect at once. Two things
differ from the kernel: `cpuset.cpus` shows the effective set, and rmdir finds a cgroup not empty.
"""

import threading
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from corewarden.demo.sim.files import Files
from corewarden.demo.sim.inotify import WriteWatcher
from corewarden.demo.sim.machine import Machine
from corewarden.model.cpuset import EMPTY, CpuSet
from corewarden.model.runtime import Pin
from corewarden.model.shield import NO_QUOTA

Via = Literal["create", "cri", "nri", "kubelet", "cgroup"]


@dataclass(frozen=True, slots=True)
class Layout:
    version: Literal[1, 2] = 2
    driver: Literal["systemd", "cgroupfs"] = "systemd"
    runtime: Literal["containerd", "cri-o"] = "containerd"

    def parent(self, qos: str) -> str:
        level = "" if qos == "Guaranteed" else qos.lower()
        if self.driver == "systemd":
            return f"kubepods.slice/kubepods-{level}.slice" if level else "kubepods.slice"
        return f"kubepods/{level}" if level else "kubepods"

    def pod(self, uid: str, qos: str) -> str:
        parent = self.parent(qos)
        if self.driver == "systemd":
            return f"{parent}/{Path(parent).stem}-pod{uid.replace('-', '_')}.slice"
        return f"{parent}/pod{uid}"

    def container(self, container_id: str) -> str:
        if self.driver == "systemd":
            return f"{'crio' if self.runtime == 'cri-o' else 'cri-containerd'}-{container_id}.scope"
        return f"crio-{container_id}" if self.runtime == "cri-o" else container_id


@dataclass(frozen=True, slots=True)
class Write:
    container_id: str
    pin: Pin  # This is the effective cpuset afterwards.
    via: Via  # "cgroup" means that someone other than the runtime wrote the file.


@dataclass(slots=True)
class _Leaf:
    path: str
    asked: Pin
    shown: Pin
    watch: int = 0


class CgroupTree:
    def __init__(self, root: Path, layout: Layout, machine: Machine, files: Files, *, record: bool) -> None:
        self.root = root
        self.layout = layout
        self._machine = machine
        self._files = files
        self._lock = threading.RLock()
        self._leaves: dict[str, _Leaf] = {}
        self._pods: set[str] = set()
        self._watcher = WriteWatcher() if record else None
        self._watched: dict[int, str] = {}
        self._writes: list[Write] = []
        if layout.version == 2:
            self._cpuset = root
            self._hierarchies = {root: {"cpu.weight": "100\n"}}
            self._links = {"cpuset.cpus.effective": "cpuset.cpus", "cpuset.mems.effective": "cpuset.mems"}
        else:
            self._cpuset = root / "cpuset"
            self._hierarchies = {self._cpuset: {}, root / "cpu,cpuacct": {"cpu.shares": "1024\n"}}
            self._links = {"cpuset.effective_cpus": "cpuset.cpus", "cpuset.effective_mems": "cpuset.mems"}
            root.mkdir()
            (root / "cpu").symlink_to("cpu,cpuacct")
        self._tops = ["", *(layout.parent(qos) for qos in ("Guaranteed", "Burstable", "BestEffort"))]
        for path in self._tops:
            self._make(path, self._effective(Pin(EMPTY)))
        if layout.version == 2:
            files.write(root / "cgroup.controllers", "cpuset cpu io memory hugetlb pids\n")
            files.write(root / "cgroup.stat", "nr_descendants 3\nnr_dying_descendants 0\n")
            self._count()

    def add_pod(self, path: str, quota: int = NO_QUOTA) -> None:
        if not self.exists(path):
            self._make(path, None, quota=quota)
        with self._lock:
            self._pods.add(path)
            self._count()

    def remove(self, path: str) -> None:
        for hierarchy in self._hierarchies:
            self._files.remove_dir(hierarchy / path)
        with self._lock:
            self._pods.discard(path)
            self._count()

    def exists(self, path: str) -> bool:
        return (self._cpuset / path).is_dir()

    def add_container(
        self, pod_path: str, container_id: str, pin: Pin, pid: int, quota: int = NO_QUOTA
    ) -> None:
        leaf = _Leaf(f"{pod_path}/{self.layout.container(container_id)}", pin, self._effective(pin))
        with self._lock:
            self._note_direct_writes()
            self._make(leaf.path, leaf.shown, f"{pid}\n", quota)
            self._leaves[container_id] = leaf
            self._count()
            if self._watcher:
                leaf.watch = self._watcher.watch(self._cpuset / leaf.path)
                self._watched[leaf.watch] = container_id
                self._writes.append(Write(container_id, leaf.shown, "create"))

    def remove_container(self, container_id: str) -> None:
        with self._lock:
            self._note_direct_writes()
            if leaf := self._leaves.pop(container_id, None):
                self._watched.pop(leaf.watch, None)
                self.remove(leaf.path)

    def write(self, container_id: str, pin: Pin, via: Via) -> None:
        """Sets the container's cpuset. An empty set keeps what is there."""
        with self._lock:
            self._note_direct_writes()
            if leaf := self._leaves.get(container_id):
                leaf.asked = Pin(pin.cpus or leaf.asked.cpus, pin.mems or leaf.asked.mems)
                self._show(leaf, cpus=bool(pin.cpus), mems=bool(pin.mems))
                if self._watcher:
                    self._writes.append(Write(container_id, self.read(container_id), via))

    def read(self, container_id: str) -> Pin:
        """The container's cpuset, as the files show it now."""
        folder = self.folder(container_id)
        return Pin(*(CpuSet.parse((folder / name).read_text()) for name in self._links))

    def folder(self, container_id: str) -> Path:
        return self._cpuset / self._leaves[container_id].path

    def set_quota(self, container_id: str, quota: int) -> None:
        with self._lock:
            if leaf := self._leaves.get(container_id):
                for name, text in self._quota_files(quota).items():
                    self._files.write([*self._hierarchies][-1] / leaf.path / name, text)

    def quota(self, path: str) -> int:
        """The CFS quota of a pod's cgroup or a container's, as the files show it now."""
        file = [*self._hierarchies][-1] / path / next(iter(self._quota_files(0)))
        return int(file.read_text().split()[0].replace("max", "-1")) if file.exists() else NO_QUOTA

    def _quota_files(self, quota: int) -> dict[str, str]:
        if self.layout.version == 1:
            return {"cpu.cfs_quota_us": f"{quota}\n", "cpu.cfs_period_us": "100000\n"}
        return {"cpu.max": f"{'max' if quota == NO_QUOTA else quota} 100000\n"}

    def follow_hotplug(self) -> None:
        with self._lock:
            for path in self._tops:
                self._files.write(self._cpuset / path / "cpuset.cpus", f"{self._machine.online}\n")
            for container_id, leaf in self._leaves.items():
                now = self.read(container_id).cpus
                # v1 forgets a CPU that went offline; v2 gives it back on its return.
                if now != leaf.shown.cpus or self.layout.version == 1:
                    leaf.asked = Pin(now, leaf.asked.mems)
                self._show(leaf, cpus=True, mems=False)

    def take_writes(self) -> list[Write]:
        """Every cpuset write since the last call, in order."""
        if not self._watcher:
            raise RuntimeError("writes are kept only by SimNode(record=True)")
        with self._lock:
            self._note_direct_writes()
            writes, self._writes = self._writes, []
        return writes

    def close(self) -> None:
        if self._watcher:
            self._watcher.close()
            self._watcher = None

    def _count(self) -> None:
        if self.layout.version == 2:
            stat = f"nr_descendants {2 + len(self._pods) + len(self._leaves)}\nnr_dying_descendants 0\n"
            self._files.write(self.root / self._tops[1] / "cgroup.stat", stat)

    def _note_direct_writes(self) -> None:
        if not self._watcher:
            return
        for watch in self._watcher.written():
            if container_id := self._watched.get(watch):
                self._writes.append(Write(container_id, self.read(container_id), "cgroup"))

    def _effective(self, asked: Pin) -> Pin:
        online = self._machine.online
        return Pin(asked.cpus & online or online, asked.mems or self._machine.nodes)

    def _show(self, leaf: _Leaf, *, cpus: bool, mems: bool) -> None:
        leaf.shown = self._effective(leaf.asked)
        if cpus:
            self._files.write(self._cpuset / leaf.path / "cpuset.cpus", f"{leaf.shown.cpus}\n")
        if mems:
            self._files.write(self._cpuset / leaf.path / "cpuset.mems", f"{leaf.shown.mems}\n")

    def _make(self, path: str, pin: Pin | None, procs: str = "", quota: int = NO_QUOTA) -> None:
        for hierarchy, own in self._hierarchies.items():
            files = {"cgroup.procs": procs} if procs else {"cgroup.procs": "", **own}
            if pin and hierarchy is self._cpuset:
                files |= {"cpuset.cpus": f"{pin.cpus}\n", "cpuset.mems": f"{pin.mems}\n"}
            if own and quota != NO_QUOTA:
                files |= self._quota_files(quota)
            if procs and self.layout.version == 2:
                files |= {"cpu.stat": "usage_usec 0\nthrottled_usec 0\n", "cpu.pressure": "full total=0\n"}
            self._files.make_dir(hierarchy / path, files, self._links if "cpuset.cpus" in files else None)
