"""`--repair pod-cgroups` throttles an orphaned pod cgroup while it has volumes, and removes it once empty."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from corewarden.enforce.action import Action
from corewarden.linux import podcgroups
from corewarden.linux.cgroups import Cgroups
from corewarden.linux.files import write_value
from corewarden.linux.mounts import mounted_volumes
from corewarden.model.errors import SourceError
from corewarden.model.findings import Audit
from corewarden.model.leftovers import OrphanState
from corewarden.model.nodestate import NodeState
from corewarden.rules.orphaned_pod_cgroup import orphaned_pod_cgroup


class OrphanRepair:
    def __init__(self, cgroups: Cgroups, kubelet_dir: Path, proc_root: Path) -> None:
        self._cgroups, self._proc_root = cgroups, proc_root
        self._mounted = partial(mounted_volumes, kubelet_dir, proc_root)

    def actions(self, node_state: NodeState, audit: Audit) -> Iterator[Action]:
        if node_state.pods is None or not (node_state.pod_cgroups and audit.orphans):
            return
        for finding in audit.findings:
            uid = finding.pod_uid
            if finding.kind != orphaned_pod_cgroup.__name__:
                continue
            path = node_state.pod_cgroups[uid][0]
            # Removing the cgroup now would move the charge for memory-backed volumes to its parent.
            if uid in (node_state.volumes or ()):
                if not self._throttled(uid):
                    yield Action("throttle_cgroup", uid, finding, path, partial(self._throttle, uid))
            elif audit.orphans.get(uid) is OrphanState.EMPTY:
                yield Action("remove_cgroup", uid, finding, path, partial(self._remove, uid))

    def _throttled(self, uid: str) -> bool:
        try:
            return podcgroups.weight_to_lower(self._cgroups, uid) is None
        except SourceError:
            return False  # The attempt will fail in the same way, and report why.

    def _throttle(self, uid: str) -> bool:
        change = podcgroups.weight_to_lower(self._cgroups, uid)
        if change is None or uid not in self._mounted():
            return False
        write_value(*change)
        return True

    def _remove(self, uid: str) -> bool:
        paths = podcgroups.every_hierarchy(self._cgroups, uid)
        if not paths or podcgroups.processes(paths, self._proc_root) or uid in self._mounted():
            return False
        podcgroups.remove(paths)
        return True
