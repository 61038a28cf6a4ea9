"""Whether kubelet itself pins on this node, so that the agent must not."""

from pathlib import Path

from corewarden.model.policy import Policy
from corewarden.model.state import CpuState, MemoryState


def rival(cpu: CpuState | None, memory: MemoryState | None, policy: Policy, kubelet_dir: Path) -> str:
    """Why not, or empty."""
    if cpu and cpu.pins:
        return (
            f'manage mode needs kubelet\'s cpuManagerPolicy "none", but {kubelet_dir}/cpu_manager_state says '
            f'"{cpu.policy}". Use --mode audit here, or see docs/manage.md to switch the node.'
        )
    if policy.pin_memory and memory and memory.policy.lower() != "none":
        return (
            f'--memory-policy static needs kubelet\'s memoryManagerPolicy "None", but '
            f'{kubelet_dir}/memory_manager_state says "{memory.policy}". Turn one of the two off.'
        )
    return ""
