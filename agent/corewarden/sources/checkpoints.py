"""kubelet's CPU and memory checkpoints."""

from collections.abc import Iterable

from corewarden.kubelet.checkpoints import read_cpu_checkpoint, read_memory_checkpoint
from corewarden.model.health import ABSENT, Absent, Need, Source
from corewarden.model.nodestate import Reading
from corewarden.model.state import CpuState, MemoryState
from corewarden.sources.reader import Reader


class CpuCheckpoint(Reader):
    source, gives = Source("cpu_checkpoint", Need.READINESS, "kubelet's `cpu_manager_state`"), "kubelet_cpu"

    def read(self, seen: Reading) -> CpuState:
        return read_cpu_checkpoint(self.clients.kubelet_dir)

    def pod_uids(self, value: CpuState) -> Iterable[str]:
        return {*value.entries, *value.pod_entries}


class MemoryCheckpoint(Reader):
    source = Source("memory_checkpoint", Need.CHECK, "kubelet's `memory_manager_state`, where it keeps one")
    gives = "kubelet_memory"

    def read(self, seen: Reading) -> MemoryState | Absent:
        return read_memory_checkpoint(self.clients.kubelet_dir) or ABSENT

    def pod_uids(self, value: MemoryState) -> Iterable[str]:
        return value.entries
