"""The operator's placement choices, under kubelet's names."""

from dataclasses import dataclass
from enum import StrEnum


class CpuOption(StrEnum):
    FULL_PCPUS_ONLY = "full-pcpus-only"
    DISTRIBUTE_ACROSS_NUMA = "distribute-cpus-across-numa"
    DISTRIBUTE_ACROSS_CORES = "distribute-cpus-across-cores"
    ALIGN_BY_SOCKET = "align-by-socket"
    STRICT_RESERVATION = "strict-cpu-reservation"
    PREFER_UNCORE_CACHE = "prefer-align-cpus-by-uncorecache"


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
    options: frozenset[CpuOption] = frozenset()
    topology: TopologyPolicy = TopologyPolicy.NONE
    scope: Scope = Scope.CONTAINER
    pin_memory: bool = False
