from collections.abc import Iterator

from corewarden.explain.phrases import FREE_THE_MOUNT, finding
from corewarden.model.errors import some
from corewarden.model.findings import Finding, Severity
from corewarden.model.leftovers import ByPod
from corewarden.model.nodestate import NodeState
from corewarden.model.records import Records
from corewarden.rules.declare import rule

_NEVER = "Never remove the pod's folder recursively: that erases the data of any volume still mounted in it."
_CLEAR = (
    "Check that kubelet runs, and that `findmnt` on the node shows no mount with the pod's UID. Then move "
    "what is left in the volume's folder, often a CSI driver's vol_data.json, out of kubelet's root. kubelet "
    "removes the empty folders itself."
)


@rule(Severity.WARNING)
def orphaned_pod_folder(
    node_state: NodeState, pods: Records, orphaned_volumes: ByPod, volumes: ByPod
) -> Iterator[Finding]:
    """A pod is gone and its folder under kubelet's root still has volumes."""
    for uid, folders in orphaned_volumes.items():
        if uid not in volumes:
            left, remedy = f"{some(folders)} remains, with nothing mounted", _CLEAR
        elif uid not in (node_state.pod_cgroups or ()):  # Otherwise orphaned_pod_cgroup names the mount.
            left, remedy = f"{some(volumes[uid])} is still mounted", FREE_THE_MOUNT
        else:
            continue
        yield finding(f"The pod is gone but its folder has volumes: {left}.", f"{remedy} {_NEVER}", pods[uid])
