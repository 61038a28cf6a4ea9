"""Infers the policy that kubelet is running with from what the node shows, since it cannot be asked."""

from dataclasses import replace
from typing import Any

from corewarden.formats.kubeletconfig import overridden
from corewarden.model.cpuset import CpuSet
from corewarden.model.kubelet import KubeletConfig
from corewarden.model.policy import KubeletPolicy, TopologyPolicy
from corewarden.model.state import CpuState, MemoryState

_NEWEST_KNOWN = 1, 37  # A later kubelet may turn on a feature gate that these versions leave off.


def running_policy(
    config: KubeletConfig | None,
    supplied: KubeletPolicy,
    version: tuple[int, int] | None,
    cpu: CpuState | None,
    memory: MemoryState | None,
    allocatable: CpuSet | None = None,
    refuses_misaligned: bool = False,
) -> KubeletPolicy:
    """The settings that kubelet is running with, as far as they can be known.

    `config` is the configuration that kubelet read at its start, and `supplied` is what --kubelet-flags
    gives. The checkpoints, the allocatable CPUs and a TopologyAffinityError since that start prove some
    settings. If they contradict the configuration, kubelet has flags that cannot be seen here, and those may
    also set whatever the files leave out.
    """
    config = config or KubeletConfig()
    stated, policy = overridden(config.stated, supplied), overridden(config.policy, supplied)
    disproved = _disproved(policy, cpu, memory, allocatable)
    if refuses_misaligned and policy.topology_policy in (TopologyPolicy.NONE, TopologyPolicy.BEST_EFFORT):
        disproved["topology_policy"] = None
    if disproved:
        policy = replace(stated, **disproved)
    if version and version > _NEWEST_KNOWN:
        policy = replace(policy, pod_level_managers=stated.pod_level_managers)
    proved = KubeletPolicy(
        version=version,
        cpu_policy=cpu.policy if cpu else None,
        memory_policy=memory.policy if memory else None,
    )
    return overridden(policy, proved)


def _disproved(
    policy: KubeletPolicy, cpu: CpuState | None, memory: MemoryState | None, allocatable: CpuSet | None
) -> dict[str, Any]:
    """The fields of the policy that cannot be kubelet's, each with the value that means unknown."""
    wrong: dict[str, Any] = {}
    if cpu and policy.cpu_policy not in (None, cpu.policy):
        wrong["cpu_policy"] = None
    if memory and policy.memory_policy not in (None, memory.policy):
        wrong["memory_policy"] = None
    if not (cpu and cpu.pins and allocatable):
        return wrong
    # The default set holds the reserved CPUs, unless the reservation is strict.
    reserved = cpu.default - allocatable
    if policy.strict_reservation == bool(reserved):
        wrong["cpu_options"] = None
    if policy.reserved is not None:
        agrees = policy.reserved.isdisjoint(allocatable) and reserved <= policy.reserved
    else:
        agrees = not reserved or policy.reserved_count == len(reserved) or policy.cpu_policy is None
    if not agrees:
        wrong |= {"reserved": None, "reserved_count": 0}
    return wrong
