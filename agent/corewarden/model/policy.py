"""The operator's placement choices, under kubelet's names."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from corewarden.model.cpuset import CpuSet


class CpuOption(StrEnum):
    FULL_PCPUS_ONLY = "full-pcpus-only"
    DISTRIBUTE_ACROSS_NUMA = "distribute-cpus-across-numa"
    DISTRIBUTE_ACROSS_CORES = "distribute-cpus-across-cores"
    ALIGN_BY_SOCKET = "align-by-socket"
    STRICT_RESERVATION = "strict-cpu-reservation"
    PREFER_UNCORE_CACHE = "prefer-align-cpus-by-uncorecache"


# kubelet refuses to start with both options of a pair.
CONFLICTS = (
    (CpuOption.FULL_PCPUS_ONLY, CpuOption.DISTRIBUTE_ACROSS_CORES),
    (CpuOption.DISTRIBUTE_ACROSS_NUMA, CpuOption.DISTRIBUTE_ACROSS_CORES),
    (CpuOption.PREFER_UNCORE_CACHE, CpuOption.DISTRIBUTE_ACROSS_CORES),
    (CpuOption.PREFER_UNCORE_CACHE, CpuOption.DISTRIBUTE_ACROSS_NUMA),
)


class TopologyPolicy(StrEnum):
    NONE = "none"
    BEST_EFFORT = "best-effort"
    RESTRICTED = "restricted"
    SINGLE_NUMA_NODE = "single-numa-node"


class Scope(StrEnum):
    CONTAINER = "container"
    POD = "pod"


@dataclass(frozen=True, slots=True)
class Policy:
    """Manage mode's own choices."""

    options: frozenset[CpuOption] = frozenset()
    topology: TopologyPolicy = TopologyPolicy.NONE
    scope: Scope = Scope.CONTAINER
    pin_memory: bool = False


@dataclass(frozen=True, slots=True, kw_only=True)
class KubeletPolicy:
    """The settings by which kubelet admits pods. None means unknown, and never kubelet's default."""

    version: tuple[int, int] | None = None  # It is the major and minor version, such as (1, 34).
    cpu_policy: str | None = None  # It is "none" or "static".
    cpu_options: frozenset[CpuOption] | None = None
    reserved: CpuSet | None = None
    reserved_count: int = 0  # So many CPUs are reserved by quantity. It counts only if `reserved` is unknown.
    memory_policy: str | None = None  # It is "None" or "Static".
    # These are bytes, by NUMA node and resource.
    reserved_memory: Mapping[int, Mapping[str, int]] | None = field(default=None, hash=False)
    topology_policy: TopologyPolicy | None = None
    topology_scope: Scope | None = None
    prefer_closest: bool | None = None  # This is the topology policy option `prefer-closest-numa-nodes`.
    pod_level_managers: bool | None = None  # This is the feature gate `PodLevelResourceManagers`.

    @property
    def strict_reservation(self) -> bool | None:
        return None if self.cpu_options is None else CpuOption.STRICT_RESERVATION in self.cpu_options
