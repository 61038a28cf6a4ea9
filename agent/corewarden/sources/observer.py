"""Reads the node's sources, each of which can be down by itself."""

import importlib
import pkgutil
from collections.abc import Callable, Iterable
from dataclasses import fields
from graphlib import TopologicalSorter
from typing import Any, TypeVar

from corewarden import sources
from corewarden.kube.api import Api
from corewarden.kube.podwatch import PodWatcher
from corewarden.kubelet.podresources import PodResources
from corewarden.linux.cgroups import Cgroups
from corewarden.linux.files import stamp
from corewarden.model.errors import CorewardenError, DamagedCheckpointError
from corewarden.model.health import ABSENT, Down
from corewarden.model.nodestate import Reading
from corewarden.runtime.cri import Cri
from corewarden.settings import Settings
from corewarden.sources.discover import locate
from corewarden.sources.reader import Clients, Partial, Reader

for _module in pkgutil.iter_modules(sources.__path__):
    importlib.import_module(f"{sources.__name__}.{_module.name}")

READERS = {each.gives: each for each in Reader.__subclasses__()}
R = TypeVar("R", bound=Reading)


class Observer:
    def __init__(
        self,
        settings: Settings,
        watcher: PodWatcher | None = None,
        mems: Callable[[], bool] = lambda: True,
        api: Api | None = None,
    ) -> None:
        settings = locate(settings)
        assert settings.cri_socket and settings.kubelet_dir
        cri, cgroups, root = Cri(settings.cri_socket), Cgroups(settings.cgroup_root), settings.kubelet_dir
        self.clients = Clients(settings, root, cri, cgroups, PodResources(root), watcher, mems, api)
        order = TopologicalSorter({name: each.after for name, each in READERS.items()}).static_order()
        self._readers = [READERS[name](self.clients) for name in order if name in READERS]
        self._mentioned: dict[str, Iterable[str]] = {}
        self._checkpoints = root / "cpu_manager_state", root / "memory_manager_state"

    def read(self) -> Reading:
        """Read the sources that do not depend on the pods."""
        return self._read(Reading(), late=False)

    def finish(self, seen: R) -> R:
        """The rest, once `seen` has the pods."""
        return self._read(seen, late=True)

    def traces(self) -> set[str]:
        """The pods that the node shows something of. While a source is down, those that it last showed."""
        return set().union(*self._mentioned.values())

    def fingerprint(self) -> tuple[object, object]:
        """Two cheap signs: the first changes with a checkpoint, the second as a container comes or goes."""
        return [stamp(each) for each in self._checkpoints], self.clients.cgroups.activity()

    def close(self) -> None:
        self.clients.cri.close()
        self.clients.pod_resources.close()

    def _read(self, seen: R, *, late: bool) -> R:
        values = {each.name: getattr(seen, each.name) for each in fields(seen)}
        health = values["health"] = dict(seen.health)
        unseen: set[str] = set()  # A Reading is costly to build, so that waits until a reader needs these.
        for reader in self._readers:
            if ("pods" in reader.after) != late:
                continue
            if not unseen.isdisjoint(reader.after):
                seen, unseen = type(seen)(**values), set()
            source, down = reader.source, None
            try:
                value: Any = reader.read(seen)
            except (CorewardenError, OSError) as error:
                value, down = None, Down(str(error), source.need, isinstance(error, DamagedCheckpointError))
            if isinstance(value, Partial):
                value, down = value.value, Down(value.reason, source.need)
            if down is None:
                self._mentioned[reader.gives] = () if value is ABSENT else reader.pod_uids(value)
            if value is not ABSENT:
                health[source.name] = health.get(source.name) or down
                values[reader.gives] = value
                unseen.add(reader.gives)
        return type(seen)(**values)
