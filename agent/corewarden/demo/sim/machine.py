"""The hardware, as sysfs and procfs show it."""

import uuid
from dataclasses import dataclass
from pathlib import Path

from corewarden.demo.sim.files import Files
from corewarden.model.cpuset import CpuSet


@dataclass(frozen=True, slots=True)
class Shape:
    """The machine's layout. Each NUMA node is one socket and one L3 group."""

    numa_nodes: int = 2
    cores: int = 2  # Each NUMA node has this many.
    threads: int = 2  # Each core has this many.
    # If it is true, every core's first thread is numbered before any second one, as on most servers.
    interleaved: bool = False
    memory: int = 16 << 30  # Each NUMA node has this many bytes.

    @property
    def cpus(self) -> CpuSet:
        return CpuSet(range(self.numa_nodes * self.cores * self.threads))

    def core(self, index: int) -> CpuSet:
        if self.interleaved:
            return CpuSet(index + thread * self.numa_nodes * self.cores for thread in range(self.threads))
        return CpuSet(range(index * self.threads, (index + 1) * self.threads))

    def cores_of(self, node: int) -> list[CpuSet]:
        return [self.core(node * self.cores + index) for index in range(self.cores)]

    def node(self, node: int) -> CpuSet:
        return CpuSet(cpu for core in self.cores_of(node) for cpu in core)


class Machine:
    def __init__(self, shape: Shape, sysfs: Path, proc: Path, files: Files) -> None:
        self.shape = shape
        self.sysfs = sysfs
        self.proc = proc
        self.online = shape.cpus
        self.nodes = CpuSet(range(shape.numa_nodes))
        self._files = files
        self._mounts: dict[Path, None] = {}
        self._system = sysfs / "devices/system"
        for node in self.nodes:
            self._describe_memory(node)
            self._describe_cpus(node)
        for name in ("cpu/possible", "cpu/present", "cpu/online"):
            self._put(name, self.online)
        for name in ("node/possible", "node/online", "node/has_cpu", "node/has_memory"):
            self._put(name, self.nodes)
        (proc / "sys/kernel/random").mkdir(parents=True)
        (proc / "self").mkdir()
        (proc / "irq").mkdir()
        self.boot()

    def boot(self) -> None:
        self._files.write(self.proc / "sys/kernel/random/boot_id", f"{uuid.uuid4()}\n")
        self._mounts.clear()
        self._write_mounts()

    def set_online(self, online: CpuSet) -> None:
        changed = (online - self.online) | (self.online - online)
        self.online = online
        for node in self.nodes:
            if not self.shape.node(node).isdisjoint(changed):
                self._describe_cpus(node)
        self._put("cpu/online", online)

    def mount(self, point: Path) -> None:
        self._mounts[point] = None
        self._write_mounts()

    def unmount(self, point: Path) -> None:
        self._mounts.pop(point, None)
        self._write_mounts()

    def _write_mounts(self) -> None:
        lines = ["1 0 8:1 / / rw,relatime shared:1 - ext4 /dev/sda1 rw\n"]
        for number, point in enumerate(self._mounts, 100):
            escaped = str(point).replace("\\", r"\134").replace(" ", r"\040")
            lines.append(f"{number} 1 0:{number} / {escaped} rw,relatime shared:{number} - tmpfs tmpfs rw\n")
        self._files.write(self.proc / "self/mountinfo", "".join(lines))

    def _describe_memory(self, node: int) -> None:
        size = self.shape.memory >> 10
        self._put(
            f"node/node{node}/meminfo", f"Node {node} MemTotal: {size} kB\nNode {node} MemFree: {size} kB"
        )
        self._put(f"node/node{node}/distance", " ".join("10" if n == node else "20" for n in self.nodes))

    def _describe_cpus(self, node: int) -> None:
        package = self.shape.node(node) & self.online
        self._put(f"node/node{node}/cpulist", package)
        for core_id, core in enumerate(self.shape.cores_of(node)):
            for cpu in core:
                self._put(f"cpu/cpu{cpu}/online", int(cpu in package))
                if cpu not in package:
                    self._files.remove_dir(self._system / f"cpu/cpu{cpu}/topology")
                    self._files.remove_dir(self._system / f"cpu/cpu{cpu}/cache")
                    continue
                facts = {
                    "topology/core_id": core_id,
                    "topology/physical_package_id": node,
                    "topology/thread_siblings_list": core & package,
                    "topology/core_siblings_list": package,
                    "cache/index3/id": node,
                    "cache/index3/level": 3,
                    "cache/index3/type": "Unified",
                    "cache/index3/shared_cpu_list": package,
                }
                for name, value in facts.items():
                    self._put(f"cpu/cpu{cpu}/{name}", value)

    def _put(self, name: str, value: object) -> None:
        path = self._system / name
        path.parent.mkdir(parents=True, exist_ok=True)
        self._files.write(path, f"{value}\n")
