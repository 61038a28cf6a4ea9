"""The node's pods, as the apiserver and the container runtime list them."""

from collections.abc import Mapping

from corewarden.model.errors import SourceError
from corewarden.model.health import ABSENT, Absent, Need, Source
from corewarden.model.nodestate import Reading
from corewarden.model.pods import NodeInfo, Pod
from corewarden.model.runtime import RuntimeView
from corewarden.sources.reader import Partial, Reader


class NodeObject(Reader):
    source = Source("apiserver", Need.READINESS, "The Node and its pods")
    gives, after = "node", ("pods",)

    def read(self, seen: Reading) -> NodeInfo | Partial | Absent | None:
        if (watcher := self.clients.watcher) is None:
            return ABSENT
        node = view.node if (view := watcher.view()) else None
        return Partial(node, problem) if (problem := watcher.problem) else node


class TerminalPods(Reader):
    source = NodeObject.source
    gives, after = "terminal", ("pods",)

    def read(self, seen: Reading) -> Mapping[str, Pod] | Absent | None:
        if (watcher := self.clients.watcher) is None:
            return ABSENT
        return view.terminal if (view := watcher.view()) else None


class Runtime(Reader):
    source, gives = Source("cri", Need.READINESS, "The runtime's sandboxes and containers"), "runtime"
    # It is read last, so that a pod which has just begun to show elsewhere is not taken for a leftover.
    after = "kubelet_cpu", "kubelet_memory", "allocatable_cpus", "pod_cgroups", "volumes"

    def read(self, seen: Reading) -> RuntimeView:
        runtime = self.clients.cri.list()
        if not (runtime.sandboxes and runtime.containers) and self.clients.cgroups.still_running():
            raise SourceError("the container runtime gives an empty list, though its containers still run")
        return runtime
