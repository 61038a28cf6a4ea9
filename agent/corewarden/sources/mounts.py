from collections.abc import Iterable

from corewarden.linux.mounts import MountReader
from corewarden.model.health import Need, Source
from corewarden.model.leftovers import ByPod
from corewarden.model.snapshot import Reading
from corewarden.sources.reader import Clients, Reader


class Volumes(Reader):
    source, gives = Source("mounts", Need.CHECK, "Pods' volumes in the mount table"), "volumes"

    def __init__(self, clients: Clients) -> None:
        self._mounts = MountReader(clients.kubelet_dir, clients.settings.proc_root)

    def read(self, seen: Reading) -> ByPod:
        return self._mounts.read()

    def pod_uids(self, value: ByPod) -> Iterable[str]:
        return value
