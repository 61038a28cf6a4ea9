from corewarden.model.cpuset import CpuSet
from corewarden.model.health import ABSENT, Absent, Need, Source
from corewarden.model.snapshot import Reading
from corewarden.sources.reader import Reader


class AllocatableCpus(Reader):
    source = Source("pod_resources", Need.CHECK, "kubelet's socket, for what the `static` policy reserves")
    gives, after = "allocatable_cpus", ("kubelet_cpu",)

    def read(self, seen: Reading) -> CpuSet | Absent:
        if seen.kubelet_cpu and seen.kubelet_cpu.pins and self.clients.settings.reserved_cpus is None:
            return self.clients.pod_resources.allocatable_cpus()
        return ABSENT
