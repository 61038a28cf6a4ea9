from corewarden.model.errors import SourceError
from corewarden.model.health import Need, Source
from corewarden.model.nodestate import Reading
from corewarden.model.runtime import RuntimeView
from corewarden.sources.reader import Reader


class Runtime(Reader):
    source, gives = Source("cri", Need.READINESS, "The runtime's sandboxes and containers"), "runtime"
    # Listed last, so that a pod which has just begun to show elsewhere is not taken for a leftover.
    after = "kubelet_cpu", "kubelet_memory", "allocatable_cpus", "pod_cgroups", "volumes"

    def read(self, seen: Reading) -> RuntimeView:
        runtime = self.clients.cri.list()
        if not (runtime.sandboxes and runtime.containers) and self.clients.cgroups.still_running():
            raise SourceError("the container runtime gives an empty list, though its containers still run")
        return runtime
