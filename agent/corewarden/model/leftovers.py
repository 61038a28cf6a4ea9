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
class Leftovers:
    """None means that it cannot be told now."""

    cgroups: Mapping[str, PodCgroup] | None = None  # by pod UID
    volumes: Mapping[str, tuple[str, ...]] | None = None  # pod UID -> mount points
    orphaned_veths: tuple[str, ...] | None = None
    dying_cgroups: int | None = None
    problems: Mapping[str, str] = field(default_factory=dict)  # source -> why it is down, "" when it is up


@dataclass(frozen=True, slots=True)
class Teardown:
    phase: Phase
    since: float
