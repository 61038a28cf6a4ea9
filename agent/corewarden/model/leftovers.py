"""What pods have on the node besides containers, and how far each ending pod has got."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum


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
class PodCgroup:
    path: str
    processes: tuple[str, ...] = ()  # described for the operator; read only for pods that are ending


@dataclass(frozen=True, slots=True)
class PodVeth:
    """The host's end of a veth pair, and the sandbox that CNI made it for."""

    name: str
    sandbox_id: str
    pod_uid: str = ""
    namespace: str = ""
    pod: str = ""


@dataclass(frozen=True, slots=True)
class Leftovers:
    """None means that it cannot be told now."""

    cgroups: Mapping[str, PodCgroup] | None = None  # by pod UID
    volumes: Mapping[str, tuple[str, ...]] | None = None  # pod UID -> mount points
    orphaned_veths: tuple[PodVeth, ...] | None = None
    dying_cgroups: int | None = None
    problems: Mapping[str, str] = field(default_factory=dict)  # source -> why it is down, "" when it is up
    wall_time: float | None = None  # of the read, to compare with the apiserver's timestamps


@dataclass(frozen=True, slots=True)
class Teardown:
    phase: Phase  # the first that is not finished
    since: float | None = None  # None until it begins: the pod runs, or has finished and is not deleted
    due: float = 0.0  # when the pod's termination grace period is over
    timed: bool = True  # False if the agent missed a part of this teardown
