"""Pods' folders under kubelet's root, and the volumes that are mounted or left in them."""

from corewarden.kubelet import podfolders
from corewarden.linux.mounts import mounted_volumes
from corewarden.model.health import Need, Source
from corewarden.model.leftovers import ByPod
from corewarden.model.nodestate import Reading
from corewarden.pods.teardown import leaving
from corewarden.sources.reader import Reader

POD_FOLDERS = Source("pod_folders", Need.CHECK, "Pods' folders under kubelet's root")


class PodFolders(Reader):
    source, gives, by_pod = POD_FOLDERS, "pod_folders", True

    def read(self, seen: Reading) -> frozenset[str]:
        return podfolders.pod_folders(self.clients.kubelet_dir)


class OrphanedVolumes(Reader):
    source, gives, after = POD_FOLDERS, "orphaned_volumes", ("pods",)

    def read(self, seen: Reading) -> ByPod | None:
        # Without the mount table, nothing says which folders are safe to list.
        if seen.pods is None or seen.pod_folders is None or seen.volumes is None:
            return None
        found = {
            uid: podfolders.volume_folders(self.clients.kubelet_dir, uid, seen.volumes.get(uid, ()))
            for uid in (pod.uid for pod in leaving(seen.pods) if pod.deleted)
            if uid in seen.pod_folders
        }
        return {uid: folders for uid, folders in found.items() if folders}


class Volumes(Reader):
    source, gives, by_pod = Source("mounts", Need.CHECK, "Pods' volumes in the mount table"), "volumes", True

    def read(self, seen: Reading) -> ByPod:
        return mounted_volumes(self.clients.kubelet_dir, self.clients.settings.proc_root)
