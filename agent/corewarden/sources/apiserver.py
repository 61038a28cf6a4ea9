from collections.abc import Mapping

from corewarden.model.health import ABSENT, Absent, Need, Source
from corewarden.model.nodestate import Reading
from corewarden.model.pods import NodeInfo, Pod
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
