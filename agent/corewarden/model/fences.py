"""What the agent does about a rejection loop: a fence, which keeps one workload off this node."""

from dataclasses import dataclass
from enum import StrEnum

from corewarden.model.pods import Pod

NAME_LABEL, FENCE_NAME = "app.kubernetes.io/name", "corewarden-fence"
FENCE_OF = "corewarden/fence-of"  # This annotation holds a fence's `Controller.key`.

# The controllers whose pods can be fenced, by API group and kind. Each gives its pods one of these labels,
# whose value no other revision's or workload's pods have. A ReplicaSet that nothing owns gives none.
FENCEABLE = {
    ("apps", "ReplicaSet"): ("pod-template-hash", "rollouts-pod-template-hash"),
    ("apps", "StatefulSet"): ("controller-revision-hash",),
    ("batch", "Job"): ("batch.kubernetes.io/controller-uid",),
}


class FenceState(StrEnum):
    STANDING = "standing"
    DRY_RUN = "dry_run"
    FAILED = "failed"


@dataclass(frozen=True, slots=True)
class Fence:
    pod: Pod  # This is the workload's newest rejected pod.
    state: FenceState
    problem: str = ""  # It says why the fence could not be placed.
    workload_uid: str = ""  # It is empty if the apiserver did not tell.
    idle: bool = False  # True if no pod of the workload was waiting for a node at the last look.
    since: float = 0.0  # It took this state then, in seconds since 1970.
