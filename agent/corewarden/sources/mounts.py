from corewarden.linux.mounts import mounted_volumes
from corewarden.model.health import Need, Source
from corewarden.model.leftovers import ByPod
from corewarden.model.nodestate import Reading
from corewarden.sources.reader import Reader


class Volumes(Reader):
    source, gives, by_pod = Source("mounts", Need.CHECK, "Pods' volumes in the mount table"), "volumes", True

    def read(self, seen: Reading) -> ByPod:
        return mounted_volumes(self.clients.kubelet_dir, self.clients.settings.proc_root)
