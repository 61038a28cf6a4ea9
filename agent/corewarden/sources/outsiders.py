from collections.abc import Iterator
from contextlib import suppress

from corewarden.linux.cpustat import host_cgroups
from corewarden.linux.interrupts import interrupts
from corewarden.model.cpuset import CpuSet
from corewarden.model.health import Need, Source
from corewarden.model.neighbours import Outsider, Reach
from corewarden.model.runtime import Container
from corewarden.model.snapshot import Reading
from corewarden.rules.pinned import running_pinned
from corewarden.sources.reader import Reader

REREAD = 30.0  # it costs a read for every pod and interrupt, and seldom changes


class Outsiders(Reader):
    source = Source("outsiders", Need.NOTHING, "Where the host, pause containers and interrupts may run")
    gives, after = "outsiders", ("pods",)
    _last: tuple[float, tuple[Reach, ...]] = float("-inf"), ()

    def read(self, seen: Reading) -> tuple[Reach, ...] | None:
        if seen.pods is None or seen.pins is None:
            return None
        if not running_pinned(seen):
            self._last = float("-inf"), ()
        elif seen.now - self._last[0] >= min(REREAD, self.clients.settings.grace):
            self._last = seen.now, tuple(sorted(self._all(seen), key=lambda each: each.name))
        return self._last[1]

    def _all(self, seen: Reading) -> Iterator[Reach]:
        cgroups, settings = self.clients.cgroups, self.clients.settings
        yield from (Reach(Outsider.HOST, name, cpus) for name, _, cpus in host_cgroups(cgroups, depth=1))
        with suppress(FileNotFoundError):
            mask = (settings.sysfs_root / "devices/virtual/workqueue/cpumask").read_text().replace(",", "")
            yield Reach(Outsider.HOST, "unbound kernel workers", CpuSet.from_bits(int(mask, 16)))
        for sandbox in seen.runtime.sandboxes if seen.runtime else ():
            pause = Container(sandbox.id, sandbox.id, sandbox.pod_uid, "pause")
            if sandbox.ready and (pin := cgroups.read(pause, mems=False)):
                yield Reach(Outsider.PAUSE, sandbox.pod_uid, pin.cpus)
        yield from interrupts(settings.proc_root)
