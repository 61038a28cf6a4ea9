"""On which NUMA nodes the memory of exclusive containers lies."""

from collections.abc import Mapping

from corewarden.linux.numastat import anonymous_bytes
from corewarden.model.health import Need, Source
from corewarden.model.nodestate import Reading
from corewarden.pods.pinned import running_pinned
from corewarden.sources.reader import Clients, Reader

REREAD = 45.0  # Each read makes the kernel add up its counters, and memory moves slowly.
ByNode = Mapping[int, int]


class MemoryPlacement(Reader):
    source = Source("numa_stat", Need.NOTHING, "Exclusive containers' `memory.numa_stat`")
    gives, after = "anonymous_memory", ("pods",)

    def __init__(self, clients: Clients) -> None:
        super().__init__(clients)
        settings = clients.settings
        self._every = min(REREAD, max(2 * settings.grace, settings.interval))
        self._known: dict[str, ByNode] = {}
        self._read_at = float("-inf")

    def read(self, seen: Reading) -> Mapping[str, ByNode] | None:
        if seen.pods is None or seen.pins is None:
            return None
        known = self._known
        if seen.now - self._read_at >= self._every:
            known, self._read_at = {}, seen.now
        self._known = {
            each.id: known[each.id] if each.id in known else dict(anonymous_bytes(self.clients.cgroups, each))
            for each, _ in running_pinned(seen)
        }
        return self._known
