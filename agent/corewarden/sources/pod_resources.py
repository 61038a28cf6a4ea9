import time

from corewarden.kube.node import conditions, node_path
from corewarden.kubelet.podresources import SilentError
from corewarden.model.cpuset import CpuSet
from corewarden.model.errors import SourceError
from corewarden.model.health import ABSENT, Absent, Need, Source
from corewarden.model.kubelet import KubeletStatus, Liveness
from corewarden.model.nodestate import Reading
from corewarden.sources.reader import Partial, Reader

SOURCE = Source("pod_resources", Need.CHECK, "kubelet's socket, for whether it runs and what it reserves")
LONGEST_START = 20.0  # from kubelet's making that socket to its accepting or refusing its checkpoints
SLACK = 2.0  # kubelet makes its two sockets in either order


class Kubelet(Reader):
    source, gives = SOURCE, "kubelet"
    _made: float | None = None
    _starts = 0  # since one last succeeded

    def read(self, seen: Reading) -> KubeletStatus | Partial | Absent:
        client, root = self.clients.pod_resources, str(self.clients.kubelet_dir)
        if not client.offered():
            return ABSENT
        try:
            cpus, silence = client.ping(), None
        except SilentError as error:
            cpus, silence = None, str(error)
        if (made := client.made_at()) is not None:
            self._starts += self._made not in (None, made)
            self._made = made
        if silence is None and self._started(made):
            return KubeletStatus(Liveness.UP, root, cpus)
        liveness = Liveness.STARTING if silence is None else Liveness.SILENT
        status = KubeletStatus(liveness, root, cpus, self._starts > 1, self._node_ready())
        return status if silence is None else Partial(status, silence)

    def _started(self, made: float | None) -> bool:
        """A kubelet that loops on its checkpoint answers for a moment in each round."""
        if made is not None and 0 <= time.time() - made < LONGEST_START:
            accepted = self.clients.pod_resources.accepted_at()
            if accepted is None:
                return self._starts <= 1
            if accepted < made - SLACK:
                return False
        self._starts = 0
        return True

    def _node_ready(self) -> bool:
        api, watcher = self.clients.api, self.clients.watcher
        if api is None or watcher is None or watcher.problem:  # a pass must not wait for a dead apiserver
            return False
        try:
            node = api.request("GET", node_path(self.clients.settings.node_name))
        except SourceError:
            return False
        return conditions(node).get("Ready", {}).get("status") == "True"


class AllocatableCpus(Reader):
    source, gives, after = SOURCE, "allocatable_cpus", ("kubelet_cpu", "kubelet")

    def read(self, seen: Reading) -> CpuSet | Absent | None:
        if not (seen.kubelet_cpu and seen.kubelet_cpu.pins and self.clients.settings.reserved_cpus is None):
            return ABSENT
        status = seen.kubelet
        if status and (status.allocatable_cpus is not None or status.liveness is Liveness.SILENT):
            return status.allocatable_cpus
        return self.clients.pod_resources.allocatable_cpus()  # its error says why there was no answer
