"""On which NUMA nodes a container's memory lies."""

import os
import re
from collections import Counter

from corewarden.linux.cgroups import Cgroups
from corewarden.linux.files import entries, read_optional
from corewarden.model.runtime import Container

_PER_NODE = re.compile(r"\bN([0-9]{1,4})=([0-9]{1,20})\b")


def resident_bytes(cgroups: Cgroups, container: Container) -> Counter[int]:
    """The container's anonymous memory, shared memory and huge pages, by NUMA node.

    The page cache is left out, since it is often shared with others and the kernel can drop it.
    """
    sizes: Counter[int] = Counter()
    folder = cgroups.folder(container)
    if folder is None:
        return sizes
    sizes += _memory(cgroups, folder, ("anon ", "shmem "))
    for file in entries(cgroups.beside(folder, "hugetlb")):
        if file.name.startswith("hugetlb.") and file.name.endswith(".numa_stat"):
            sizes += _per_node(file.path, ("total=",))
    return sizes


def anonymous_bytes(cgroups: Cgroups, container: Container) -> Counter[int]:
    """The container's anonymous memory by NUMA node. It is empty if the kernel does not say."""
    folder = cgroups.folder(container)
    return _memory(cgroups, folder, ("anon ",)) if folder else Counter()


def _memory(cgroups: Cgroups, folder: str, rows: tuple[str, ...]) -> Counter[int]:
    file = f"{cgroups.beside(folder, 'memory')}/memory.numa_stat"
    if cgroups.version == 1:  # cgroup v1 counts in pages, and counts shared memory as anonymous.
        return _per_node(file, ("anon=",), os.sysconf("SC_PAGE_SIZE"))
    return _per_node(file, rows)


def _per_node(file: str, rows: tuple[str, ...], unit: int = 1) -> Counter[int]:
    """The sum of the rows that start with these words."""
    sizes: Counter[int] = Counter()
    for line in (read_optional(file, control=True) or "").splitlines():
        if line.startswith(rows):
            for node, amount in _PER_NODE.findall(line):
                sizes[int(node)] += int(amount) * unit
    return sizes
