"""The machine's CPUs, caches and NUMA nodes, from sysfs."""

import re
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from corewarden.linux.files import entries, read_optional
from corewarden.memo import remember_last
from corewarden.model.cpuset import EMPTY, MAX_IDS, CpuSet, union
from corewarden.model.errors import InputError, SourceError, quoted
from corewarden.model.topology import Topology

_LONGEST_FILE = 1 << 16
_CPU, _NODE, _CACHE, _POOL = r"cpu(\d+)", r"node(\d+)", r"index(\d+)", r"hugepages-(\d+)kB"

# It maps a NUMA node id and a page size in KiB to a number of pages.
_Pools = Mapping[tuple[int, int], int]


def present_cpus(sysfs_root: Path) -> CpuSet:
    """All CPUs, whether online or not."""
    return _ids(sysfs_root / "devices/system/cpu", _CPU)


class TopologyReader:
    """Reads the topology. It walks sysfs only if the online CPUs, the nodes or their memory have changed."""

    def __init__(self, sysfs_root: Path) -> None:
        self._cpus = sysfs_root / "devices/system/cpu"
        self._nodes = sysfs_root / "devices/system/node"
        self._machine_pools = sysfs_root / "kernel/mm/hugepages"
        self._topology = remember_last(self._walk)

    def read(self) -> Topology:
        online, nodes = self._online(), _numbered(self._nodes, _NODE)
        pools = self._pools(nodes)
        return self._topology(online, nodes, {node: self._memory(node, pools) for node in nodes})

    def _online(self) -> CpuSet:
        online = _list(self._cpus / "online")
        if online is None:
            # A CPU that cannot be unplugged has no `online` file of its own.
            present = _ids(self._cpus, _CPU)
            online = CpuSet(cpu for cpu in present if _text(self._cpus / f"cpu{cpu}/online") != "0")
        if not online:
            raise SourceError(f"{self._cpus} shows no online CPU: is --sysfs-root the host's /sys?")
        return online

    def _pools(self, nodes: list[int]) -> _Pools:
        # Most machines have no huge pages. One file for each size shows that for all nodes at once.
        sizes = _numbered(self._machine_pools, _POOL)
        unused = {size for size in sizes if not _pages(self._machine_pools, size)}
        if sizes and len(unused) == len(sizes):
            return {}
        pools = {}
        for node in nodes:
            folder = self._nodes / f"node{node}/hugepages"
            for size in _numbered(folder, _POOL):
                if size not in unused and (pages := _pages(folder, size)):
                    pools[node, size] = pages
        return pools

    def _walk(self, online: CpuSet, nodes: list[int], memory: Mapping[int, Mapping[str, int]]) -> Topology:
        packages = self._packages(online)
        sockets = tuple(packages.values())
        numa_nodes = self._numa_nodes(online, _ids(self._nodes, _NODE))

        def cache_or_socket(cpu: int) -> CpuSet:
            return self._l3(cpu) or next(socket for socket in sockets if cpu in socket)

        l3_groups = _partition(online, cache_or_socket)
        return Topology(
            online=online,
            cores=_partition(online, self._siblings),
            l3_groups=l3_groups,
            sockets=sockets,
            numa_nodes=numa_nodes,
            memory=memory,
            distances={node: row for node in nodes if (row := self._distances(node, nodes, numa_nodes))},
            socket_ids=_unless_in_order(list(packages)),
            l3_ids=_unless_in_order([self._l3_id(min(group)) for group in l3_groups]),
        )

    def _siblings(self, cpu: int) -> CpuSet:
        # `core_id` is not used, because it repeats across sockets, and across the dies of one socket.
        folder = self._cpus / f"cpu{cpu}/topology"
        siblings = _members(folder, "thread_siblings_list", "thread_siblings")
        return siblings or _members(folder, "core_cpus_list", "core_cpus")

    def _l3_folder(self, cpu: int) -> Path | None:
        caches = self._cpus / f"cpu{cpu}/cache"
        for index in reversed(_numbered(caches, _CACHE)):
            if _text(caches / f"index{index}/level") == "3":
                return caches / f"index{index}"
        return None

    def _l3(self, cpu: int) -> CpuSet:
        folder = self._l3_folder(cpu)
        return _members(folder, "shared_cpu_list", "shared_cpu_map") if folder else EMPTY

    def _l3_id(self, cpu: int) -> str:
        folder = self._l3_folder(cpu)
        return (_text(folder / "id") or "") if folder else ""

    def _packages(self, online: CpuSet) -> dict[str, CpuSet]:
        """The sockets by id. CPUs whose package is unknown (-1, or no file) make one socket."""
        packages: dict[str, list[int]] = {}
        for cpu in online:
            package = _text(self._cpus / f"cpu{cpu}/topology/physical_package_id") or "-1"
            packages.setdefault(package, []).append(cpu)
        return {package: CpuSet(cpus) for package, cpus in packages.items()}

    def _numa_nodes(self, online: CpuSet, nodes: CpuSet) -> dict[int, CpuSet]:
        found: dict[int, CpuSet] = {}
        for node in nodes:
            listed = _members(self._nodes / f"node{node}", "cpulist", "cpumap")
            found[node] = (listed & online) - union(found.values())
        # A kernel without NUMA has no node folders, and one with an offline node lacks that node's.
        spare = min(set(range(len(nodes) + 1)) - set(nodes))
        for cpu in online - union(found.values()):
            node = next(iter(_ids(self._cpus / f"cpu{cpu}", _NODE)), spare)
            found[node] = found.get(node, EMPTY) | CpuSet([cpu])
        return dict(sorted(found.items()))

    def _memory(self, node: int, pools: _Pools) -> dict[str, int]:
        total = re.search(r"MemTotal:\s+([0-9]{1,20}) kB", _text(self._nodes / f"node{node}/meminfo") or "")
        huge = {_pool_name(size): pages * size * 1024 for (at, size), pages in pools.items() if at == node}
        return {"memory": max(0, int(total[1]) * 1024 - sum(huge.values())) if total else 0, **huge}

    def _distances(self, node: int, listed: list[int], known: Iterable[int]) -> dict[int, int]:
        """The node's distance to each node.

        sysfs has a column for each in order of id, even if ids have gaps.
        """
        path = self._nodes / f"node{node}/distance"
        row = [_number(path, word) for word in (_text(path) or "").split()]
        for columns in (listed, list(known)):
            if len(columns) == len(row):
                return dict(zip(columns, row, strict=True))
        return {}


def _partition(online: CpuSet, group_of: Callable[[int], CpuSet]) -> tuple[CpuSet, ...]:
    """Splits the online CPUs into groups, and asks `group_of` only about each group's first CPU.

    The kernel's lists can name offline CPUs, which are dropped.
    """
    groups = []
    left = online
    for cpu in online:
        if cpu in left:
            groups.append((group_of(cpu) & left) | CpuSet([cpu]))
            left -= groups[-1]
    return tuple(groups)


def _unless_in_order(ids: list[str]) -> tuple[int, ...]:
    """The ids as numbers, or nothing if they ascend anyway or the kernel does not give them all."""
    if not all(re.fullmatch(r"[0-9]{1,20}", each) for each in ids):
        return ()
    numbers = tuple(map(int, ids))
    return () if list(numbers) == sorted(numbers) else numbers


def _pool_name(size: int) -> str:
    """Kubernetes' name for pages of this many KiB."""
    for unit, kib in (("Gi", 1 << 20), ("Mi", 1 << 10)):
        if size % kib == 0:
            return f"hugepages-{size // kib}{unit}"
    return f"hugepages-{size}Ki"


def _pages(folder: Path, size: int) -> int:
    path = folder / f"hugepages-{size}kB/nr_hugepages"
    return _number(path, _text(path) or "0")


def _members(folder: Path, list_name: str, mask_name: str) -> CpuSet:
    """The CPUs in the list file, or else in the hexadecimal mask, which is all that old kernels have."""
    listed = _list(folder / list_name)
    if listed is None:
        listed = _list(folder / mask_name, lambda mask: CpuSet.from_mask(mask or "0"))
    return listed or EMPTY


def _list(path: Path, parse: Callable[[str], CpuSet] = CpuSet.parse) -> CpuSet | None:
    text = _text(path)
    try:
        return None if text is None else parse(text)
    except InputError as error:
        raise SourceError(f"{path}: {error}") from error


def _number(path: Path, text: str) -> int:
    if not re.fullmatch(r"[0-9]{1,20}", text):
        raise SourceError(f"{path}: {quoted(text)} is not a number")
    return int(text)


def _text(path: Path) -> str | None:
    return (text := read_optional(path, _LONGEST_FILE)) and text.replace("\0", "").strip()


def _numbered(folder: Path, pattern: str) -> list[int]:
    """The numbers in the names of a folder's entries, ascending."""
    return sorted(int(found[1]) for each in entries(folder) if (found := re.fullmatch(pattern, each.name)))


def _ids(folder: Path, pattern: str) -> CpuSet:
    numbers = _numbered(folder, pattern)
    if numbers and numbers[-1] >= MAX_IDS:
        raise SourceError(f"{folder} has an entry numbered {numbers[-1]}, above Linux's limit")
    return CpuSet(numbers)
