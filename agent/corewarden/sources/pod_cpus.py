from corewarden.model.cpuset import CpuSet
from corewarden.model.health import ABSENT, Absent
from corewarden.model.nodestate import Reading
from corewarden.sources.cgroups import CGROUPS
from corewarden.sources.reader import Reader


class PodCpus(Reader):
    source, gives = CGROUPS, "pod_cpus"

    def read(self, seen: Reading) -> CpuSet | Absent:
        return self.clients.cgroups.pod_cpus() or ABSENT
