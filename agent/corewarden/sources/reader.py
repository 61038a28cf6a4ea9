"""Reading the node's sources, each of which can be down by itself."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from typing import TypeVar

from corewarden.kubelet.checkpoints import read_cpu_checkpoint, read_memory_checkpoint
from corewarden.kubelet.config import read_kubelet_config
from corewarden.kubelet.podresources import PodResources
from corewarden.linux.cgroups import Cgroups
from corewarden.linux.files import stamp
from corewarden.linux.sysfs import TopologyReader
from corewarden.model.cpuset import EMPTY, CpuSet, union
from corewarden.model.errors import CorewardenError, DamagedCheckpointError, SourceError
from corewarden.model.runtime import Container, Pin, RuntimeView, State
from corewarden.model.snapshot import KubeletConfig
from corewarden.model.state import CpuState, MemoryState
from corewarden.model.topology import Topology
from corewarden.runtime.cri import Cri
from corewarden.settings import Mode, Settings
from corewarden.sources.discover import locate

T = TypeVar("T")


@dataclass(slots=True)
class Reading:
    """None where the source is down; `sources` says why."""

    sources: dict[str, str] = field(default_factory=dict)
    damaged: dict[str, str] = field(default_factory=dict)
    topology: Topology | None = None
    runtime: RuntimeView | None = None
    pins: Mapping[str, Pin] | None = None
    kubelet_cpu: CpuState | None = None
    kubelet_memory: MemoryState | None = None
    kubelet_config: KubeletConfig = field(default_factory=KubeletConfig)
    kubelet_reserved: CpuSet | None = None

    def attempt(self, source: str, read: Callable[[], T]) -> T | None:
        try:
            value = read()
        except CorewardenError as error:
            self.sources[source] = str(error)
            if isinstance(error, DamagedCheckpointError):
                self.damaged[source.removesuffix("_checkpoint")] = str(error)
            return None
        self.sources[source] = ""
        return value


class Observer:
    def __init__(self, settings: Settings) -> None:
        self.settings = settings = locate(settings)
        assert settings.cri_socket and settings.kubelet_dir
        self.kubelet_dir = settings.kubelet_dir
        self.cri = Cri(settings.cri_socket)
        self.cgroups = Cgroups(settings.cgroup_root)
        self._topology = TopologyReader(settings.sysfs_root)
        self._pod_resources = PodResources(self.kubelet_dir)
        self._running: set[str] = set()
        self._tree_proven = False
        self._last_reserved: CpuSet | None = None
        self._booked: dict[str, set[str]] = {}

    def read(self, *, mems: bool) -> Reading:
        seen = Reading()
        config = seen.attempt("kubelet_config", lambda: read_kubelet_config(self.kubelet_dir))
        seen.kubelet_config = config or KubeletConfig()
        if not seen.sources["kubelet_config"]:
            del seen.sources["kubelet_config"]
        seen.topology = seen.attempt("sysfs", self._topology.read)
        seen.kubelet_cpu = seen.attempt("cpu_checkpoint", lambda: read_cpu_checkpoint(self.kubelet_dir))
        seen.kubelet_memory = seen.attempt(
            "memory_checkpoint", lambda: read_memory_checkpoint(self.kubelet_dir)
        )
        if seen.kubelet_memory is None and not seen.sources["memory_checkpoint"]:
            del seen.sources["memory_checkpoint"]  # this kubelet keeps none
        if self.settings.mode is not Mode.MANAGE:
            seen.kubelet_reserved = self._kubelet_reserved(seen)
        seen.runtime = runtime = seen.attempt("cri", self._list)
        if runtime is not None:
            seen.pins = seen.attempt("cgroups", lambda: self._pins(runtime.containers, mems))
        return seen

    def booked_uids(self, seen: Reading) -> set[str]:
        """The pods in kubelet's checkpoints. While a file cannot be read, those that were last in it."""
        if cpu := seen.kubelet_cpu:
            self._booked["cpu"] = {*cpu.entries, *cpu.pod_entries}
        if not seen.sources.get("memory_checkpoint"):
            self._booked["memory"] = set(seen.kubelet_memory.entries if seen.kubelet_memory else ())
        return set().union(*self._booked.values())

    def fingerprint(self) -> object:
        """Cheap to take, and different once a checkpoint has changed or a container has come or gone."""
        files = "cpu_manager_state", "memory_manager_state"
        return [stamp(self.kubelet_dir / name) for name in files], self.cgroups.activity()

    def close(self) -> None:
        self.cri.close()
        self._pod_resources.close()

    def _list(self) -> RuntimeView:
        runtime = self.cri.list()
        if not (runtime.sandboxes and runtime.containers) and self.cgroups.still_running():
            raise SourceError(
                "the container runtime gives an empty list, though its containers are still running"
            )
        return runtime

    def _pins(self, containers: Iterable[Container], mems: bool) -> dict[str, Pin]:
        active = [c for c in containers if c.active]
        pins = self.cgroups.read_all(active, mems=mems)
        before, self._running = self._running, {c.id for c in active if c.state is State.RUNNING}
        # The runtime lists a container as running for seconds after its cgroup has gone, so a tree that has
        # shown one cpuset is never doubted again.
        self._tree_proven = self._tree_proven or bool(pins)
        if not self._tree_proven and before & self._running:
            raise SourceError(
                f"no running container has a cpuset under {self.cgroups.root}. Check --cgroup-root."
            )
        return pins

    def _kubelet_reserved(self, seen: Reading) -> CpuSet | None:
        state = seen.kubelet_cpu
        if state is None or seen.topology is None:
            return None
        if not state.pins:
            return EMPTY
        if self.settings.reserved_cpus is not None:
            return self.settings.reserved_cpus
        allocatable = seen.attempt("pod_resources", self._pod_resources.allocatable_cpus)
        if not allocatable:
            # A kubelet that refuses its checkpoint cannot be asked, and that finding needs the last answer.
            return seen.kubelet_config.reserved or self._last_reserved
        withheld = seen.topology.online - allocatable
        if withheld.isdisjoint(state.default):  # strict reservation
            self._last_reserved = withheld
            return seen.kubelet_config.reserved or withheld
        # A CPU that came online after kubelet started is not allocatable either, but no one reserved it.
        self._last_reserved = withheld & (
            state.default | union(c for entry in state.entries.values() for c in entry.values())
        )
        return self._last_reserved
