"""All that differs between kubelet's versions, from 1.30 to the branch that becomes 1.38."""

from enum import Enum, auto
from functools import lru_cache

Version = tuple[int, int]
OLDEST: Version = (1, 30)
NEWEST: Version = (1, 38)


class Change(Enum):
    # The memory manager refuses a hint that spans a NUMA node of another group.
    GUARDS_MEMORY_GROUPS = auto()
    # `prefer-align-cpus-by-uncorecache` also fits an odd number of CPUs into one cache.
    UNCORE_TAKES_ODD = auto()
    # The CPU and memory managers pass over a pod that has pod-level resources.
    SKIPS_POD_LEVEL = auto()
    # The feature gate `PodLevelResourceManagers` exists.
    POD_LEVEL_MANAGERS = auto()
    # Only NUMA nodes that have a device of the resource form its hints.
    HINTS_ONLY_DEVICE_NODES = auto()
    # `full-pcpus-only` does not test a container that already has its CPUs.
    KEEPS_ASSIGNED_CPUS = auto()
    # `distribute-cpus-across-numa` prefers one socket under `align-by-socket`.
    DISTRIBUTES_BY_SOCKET = auto()
    # `distribute-cpus-across-numa` uses as many NUMA nodes as the hint has, does not lose its best
    # combination to a shared slice, and does not loop for ever on leftover threads.
    DISTRIBUTION_FIXED = auto()
    # `distribute-cpus-across-cores` goes by cores, and no longer by CPU numbers.
    SPREADS_BY_CORE = auto()
    # `prefer-align-cpus-by-uncorecache` takes all whole caches before it tries a part of one.
    UNCORE_WHOLE_FIRST = auto()
    # A pod-level set of CPUs outlasts a restart as it is.
    RESTORES_POD_LEVEL = auto()
    # A socket or a core is free if all its own CPUs are, whatever the size of the others.
    FREE_BY_OWN_SIZE = auto()


Behaviour = frozenset[Change]

_SINCE = {
    Change.GUARDS_MEMORY_GROUPS: (1, 32),
    Change.UNCORE_TAKES_ODD: (1, 34),
    Change.SKIPS_POD_LEVEL: (1, 34),
    Change.POD_LEVEL_MANAGERS: (1, 36),
    Change.HINTS_ONLY_DEVICE_NODES: (1, 37),
    Change.KEEPS_ASSIGNED_CPUS: (1, 37),
    Change.DISTRIBUTES_BY_SOCKET: (1, 37),
    Change.DISTRIBUTION_FIXED: (1, 38),
    Change.SPREADS_BY_CORE: (1, 38),
    Change.UNCORE_WHOLE_FIRST: (1, 38),
    Change.RESTORES_POD_LEVEL: (1, 38),
    Change.FREE_BY_OWN_SIZE: (1, 38),
}
# Some builds of these versions have a later change too.
_BACKPORTS = {
    (1, 35): Change.HINTS_ONLY_DEVICE_NODES,
    (1, 36): Change.HINTS_ONLY_DEVICE_NODES,
}


@lru_cache(maxsize=32)
def behaviours(version: Version | None) -> tuple[Behaviour, ...]:
    """Each set of changes that a kubelet of this version can have. None stands for any version."""
    if version is None:
        minors = range(OLDEST[1], NEWEST[1] + 1)
        return tuple(dict.fromkeys(each for minor in minors for each in behaviours((1, minor))))
    certain = frozenset(change for change, since in _SINCE.items() if version >= since)
    if version in _BACKPORTS:
        return certain, certain | {_BACKPORTS[version]}
    return (certain,)
