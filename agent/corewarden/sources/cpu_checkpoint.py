from collections.abc import Iterable

from corewarden.kubelet.checkpoints import read_cpu_checkpoint
from corewarden.model.health import Need, Source
from corewarden.model.nodestate import Reading
from corewarden.model.state import CpuState
from corewarden.sources.reader import Reader


class CpuCheckpoint(Reader):
    source, gives = Source("cpu_checkpoint", Need.READINESS, "kubelet's `cpu_manager_state`"), "kubelet_cpu"

    def read(self, seen: Reading) -> CpuState:
        return read_cpu_checkpoint(self.clients.kubelet_dir)

    def pod_uids(self, value: CpuState) -> Iterable[str]:
        return {*value.entries, *value.pod_entries}
