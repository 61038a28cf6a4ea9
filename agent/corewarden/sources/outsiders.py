"""Where the host's processes, pause containers and interrupts may run."""

from collections.abc import Iterable, Iterator, Mapping

from corewarden.linux.cgroups import Cgroups
from corewarden.linux.cpustat import host_cgroups
from corewarden.linux.files import read_optional
from corewarden.linux.interrupts import interrupts
from corewarden.memo import remember_last
from corewarden.model.cpuset import CpuSet
from corewarden.model.errors import SourceError, some
from corewarden.model.health import Need, Source
from corewarden.model.neighbours import Affinity, HostWorkload
from corewarden.model.nodestate import Reading
from corewarden.model.runtime import Container, Pin, Sandbox
from corewarden.pods.pinned import running_pinned
from corewarden.sources.reader import Clients, Reader

REREAD = 60.0  # It costs a read for every pod and interrupt, and seldom changes.


class Outsiders(Reader):
    source = Source("outsiders", Need.NOTHING, "Where the host, pause containers and interrupts may run")
    gives, after = "outsiders", ("pods", "shows_interrupts")

    def __init__(self, clients: Clients) -> None:
        super().__init__(clients)
        # An instance of its own remembers the sandboxes' folders.
        self._cgroups = Cgroups(clients.settings.cgroup_root)
        self._pauses, self._affinities = remember_last(_pauses), remember_last(_affinities)
        self._last: tuple[float, tuple[Affinity, ...]] = float("-inf"), ()
        self._shield_writes = 0
        self._showed_interrupts: bool | None = None

    def read(self, seen: Reading) -> tuple[Affinity, ...] | None:
        if seen.pods is None or seen.pins is None or seen.runtime is None:
            return None
        changed = (seen.shield.writes, seen.shows_interrupts) != (
            self._shield_writes,
            self._showed_interrupts,
        )
        self._shield_writes, self._showed_interrupts = seen.shield.writes, seen.shows_interrupts
        if not running_pinned(seen):
            self._last = float("-inf"), ()
        elif changed or seen.now - self._last[0] >= min(REREAD, 2 * self.clients.settings.grace):
            pauses = [*self._pauses(seen.runtime.sandboxes), *self._cgroups.conmons()]
            pins, errors = self._cgroups.read_all(pauses, mems=False)
            if errors:
                raise SourceError(some(errors))
            self._last = seen.now, self._affinities(list(self._host()), pauses, pins)
        return self._last[1]

    def _host(self) -> Iterator[Affinity]:
        settings = self.clients.settings
        for name, _, cpus in host_cgroups(self._cgroups, depth=1):
            yield Affinity(HostWorkload.HOST, name, cpus)
        if (mask := read_optional(settings.sysfs_root / "devices/virtual/workqueue/cpumask")) is not None:
            yield Affinity(HostWorkload.HOST, "unbound kernel workers", CpuSet.from_mask(mask))
        if settings.irq_root and not settings.irq_root.is_dir():
            raise SourceError(f"there is no {settings.irq_root}. Check --irq-root.")
        yield from interrupts(settings.irq)


class InterruptFolder(Reader):
    source, gives, after = Outsiders.source, "shows_interrupts", ("pods",)

    def read(self, seen: Reading) -> bool:
        return self.clients.settings.irq.is_dir()


def _pauses(sandboxes: Iterable[Sandbox]) -> list[Container]:
    return [Container(each.id, each.id, each.pod_uid, "pause") for each in sandboxes if each.ready]


def _affinities(
    host: list[Affinity], pauses: list[Container], pins: Mapping[str, Pin]
) -> tuple[Affinity, ...]:
    paused = {
        Affinity(HostWorkload.PAUSE, each.pod_uid if each.name == "pause" else each.name, pins[each.id].cpus)
        for each in pauses
        if each.id in pins
    }
    return tuple(sorted((*host, *paused), key=lambda each: each.name))
