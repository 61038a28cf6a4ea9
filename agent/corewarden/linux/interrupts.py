"""Device interrupts, from the files that a pod can see: `/proc/interrupts` is masked there."""

from collections.abc import Iterator
from pathlib import Path

from corewarden.linux.files import read_optional, subfolders
from corewarden.model.cpuset import CpuSet
from corewarden.model.neighbours import Affinity, HostWorkload


def interrupts(irq_root: Path) -> Iterator[Affinity]:
    """Yields the interrupts that have a handler, which shows as a subfolder with the handler's name."""
    for entry in subfolders(irq_root):
        handler = min((each.name for each in subfolders(entry.path)), default=None)
        if handler and (cpus := read_optional(f"{entry.path}/smp_affinity_list")) is not None:
            yield Affinity(HostWorkload.IRQ, f"{entry.name} ({handler})", CpuSet.parse(cpus))


def counts(sysfs_root: Path, interrupt: Affinity) -> list[int]:
    """How often the interrupt has fired on each CPU. The list is empty if the kernel does not say."""
    text = read_optional(sysfs_root / "kernel/irq" / interrupt.name.partition(" ")[0] / "per_cpu_count")
    return [int(count) for count in (text or "").strip().split(",") if count.isdecimal()]
