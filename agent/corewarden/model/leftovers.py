"""What pods have on the node besides containers, and how far each ending pod has got."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum

ByPod = Mapping[str, Sequence[str]]  # by pod UID


class Phase(StrEnum):
    """Teardown, in order (F5)."""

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
    phase: Phase  # the first that is not finished
    since: float | None = None  # None until it begins: the pod runs, or has finished and is not deleted
    due: float = 0.0  # when the pod's termination grace period ends
    timed: bool = True  # False if the agent missed a part of this teardown
