"""Containers' cpusets, and the cgroups of pods with what still runs in them."""

from collections.abc import Mapping

from corewarden.linux import podcgroups
from corewarden.memo import remember_last
from corewarden.model.errors import SourceError, some
from corewarden.model.health import Need, Source
from corewarden.model.leftovers import ByPod
from corewarden.model.nodestate import Reading
from corewarden.model.runtime import Container, Pin, RuntimeView, State
from corewarden.pods.teardown import leaving
from corewarden.sources.reader import Partial, Reader

CGROUPS = Source("cgroups", Need.READINESS, "Containers' cpusets and pods' cgroups")


@remember_last
def _alive(runtime: RuntimeView) -> tuple[list[Container], frozenset[str]]:
    active = [c for c in runtime.containers if c.active]
    return active, frozenset(c.id for c in active if c.state is State.RUNNING)


class Cpusets(Reader):
    source, gives, after = CGROUPS, "pins", ("runtime",)
    _running: frozenset[str] = frozenset()
    _tree_proven = False

    def read(self, seen: Reading) -> Mapping[str, Pin] | Partial | None:
        if seen.runtime is None:
            return None
        cgroups, (active, running) = self.clients.cgroups, _alive(seen.runtime)
        pins, errors = cgroups.read_all(active, mems=self.clients.wants_mems())
        before, self._running = self._running, running
        if errors:
            return Partial(pins, some(errors))
        # The runtime lists a container as running for seconds after its cgroup has gone, so a tree that has
        # shown one cpuset is never doubted again.
        self._tree_proven = self._tree_proven or bool(pins)
        if not self._tree_proven and before & self._running:
            raise SourceError(f"no running container has a cpuset under {cgroups.root}. Check --cgroup-root.")
        return pins


class PodCgroups(Reader):
    source, gives, by_pod = CGROUPS, "pod_cgroups", True

    def read(self, seen: Reading) -> ByPod:
        return podcgroups.pod_cgroups(self.clients.cgroups)


class Processes(Reader):
    source, gives, after = CGROUPS, "processes", ("pods",)

    def read(self, seen: Reading) -> ByPod | None:
        if seen.pods is None or seen.pod_cgroups is None:
            return None
        return {
            pod.uid: podcgroups.processes(seen.pod_cgroups[pod.uid], self.clients.settings.proc_root)
            for pod in leaving(seen.pods)
            if pod.ending and pod.uid in seen.pod_cgroups
        }


class FrozenCgroups(Reader):
    source, gives, after = CGROUPS, "frozen", ("pods", "processes")

    def read(self, seen: Reading) -> ByPod | None:
        if seen.processes is None or seen.pod_cgroups is None:
            return None
        busy = (uid for uid, processes in seen.processes.items() if processes)
        return {uid: podcgroups.frozen(self.clients.cgroups, seen.pod_cgroups[uid][0]) for uid in busy}


class DyingCgroups(Reader):
    source, gives = CGROUPS, "dying_cgroups"

    def read(self, seen: Reading) -> int | None:
        return podcgroups.dying_cgroups(self.clients.cgroups)
