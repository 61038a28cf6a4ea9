"""Detects that kubelet itself pins on this node, in which case the agent must not."""

from corewarden.model.nodestate import Reading


def kubelet_pinning(seen: Reading, *, memory: bool) -> str | None:
    """A message if kubelet is seen to pin, or None. `memory` is true if the agent sets `cpuset.mems`."""
    if seen.kubelet_cpu and seen.kubelet_cpu.pins:
        return (
            'manage mode needs kubelet\'s cpuManagerPolicy "none", but cpu_manager_state says '
            f'"{seen.kubelet_cpu.policy}". Use --mode audit here, or see docs/manage.md to switch the node.'
        )
    if memory and seen.kubelet_memory and seen.kubelet_memory.policy.lower() != "none":
        return (
            '--memory-policy static needs kubelet\'s memoryManagerPolicy "None", but memory_manager_state '
            f'says "{seen.kubelet_memory.policy}". Turn one of the two off.'
        )
    return None


def possible_kubelet_pinning(seen: Reading, *, memory: bool) -> str | None:
    """A message if a checkpoint cannot be read, since kubelet may then be pinning. Otherwise None."""
    down = seen.health.get("cpu_checkpoint")
    if memory and not down:
        down = seen.health.get("memory_checkpoint")
    return f"nothing is written while kubelet's policy is unknown: {down.reason}" if down else None
