"""Device interrupts, from the files that a pod can see: `/proc/interrupts` is masked there."""

from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from corewarden.linux.cgroups import subfolders
from corewarden.model.cpuset import CpuSet
from corewarden.model.neighbours import Outsider, Reach


def interrupts(irq_root: Path) -> Iterator[Reach]:
    """Those that have a handler, which shows as a folder of its name."""
    for entry in subfolders(str(irq_root)):
        with suppress(FileNotFoundError):  # it was freed just now
            if handlers := sorted(each.name for each in subfolders(entry.path)):
                cpus = CpuSet.parse(Path(entry.path, "smp_affinity_list").read_text())
                yield Reach(Outsider.IRQ, f"{entry.name} ({handlers[0]})", cpus)


def counts(sysfs_root: Path, interrupt: Reach) -> list[int]:
    """By CPU. Empty on a kernel that does not tell."""
    with suppress(FileNotFoundError):
        file = sysfs_root / "kernel/irq" / interrupt.name.partition(" ")[0] / "per_cpu_count"
        return [int(count) for count in file.read_text().strip().split(",") if count.isdecimal()]
    return []
