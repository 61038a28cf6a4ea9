"""What pods have on the node besides containers, and how far each ending pod has got."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum

ByPod = Mapping[str, Sequence[str]]  # The keys are pod UIDs.


class Phase(StrEnum):
    """The phases of a pod's teardown, in the order in which they must finish."""

    CONTAINERS = "containers"
    VOLUMES = "volumes"
    CGROUP = "cgroup"
    API_OBJECT = "api_object"


class OrphanState(StrEnum):
    HAS_PROCESSES = "has_processes"
    HAS_VOLUMES = "has_volumes"
    EMPTY = "empty"


@dataclass(frozen=True, slots=True)
class PodVeth:
    """The host's end of a veth pair, and the sandbox that CNI made it for."""

    name: str
    sandbox_id: str
    pod_uid: str = ""
    namespace: str = ""
    pod: str = ""


@dataclass(frozen=True, slots=True)
class Teardown:
    phase: Phase  # It is the first phase that has not finished.
    since: float | None = None  # It is None while the pod runs, or has finished and is not deleted.
    due: float = 0.0  # This is when the pod's termination grace period ends.
    timed: bool = True  # False if the agent missed a part of this teardown.
