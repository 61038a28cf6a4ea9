"""The CPU and NUMA topology, and where interfaces lie in it."""

import re
from collections.abc import Mapping

from corewarden.linux.files import read_optional
from corewarden.linux.netlink import interface_nodes
from corewarden.linux.sysfs import TopologyReader
from corewarden.model.cpuset import CpuSet
from corewarden.model.health import Need, Source
from corewarden.model.nodestate import Reading
from corewarden.model.topology import Topology
from corewarden.pods.records import named_interfaces
from corewarden.sources.reader import Clients, Reader

SYSFS = Source("sysfs", Need.READINESS, "The CPU and NUMA topology")


class Cpus(Reader):
    source, gives = SYSFS, "topology"

    def __init__(self, clients: Clients) -> None:
        self._reader = TopologyReader(clients.settings.sysfs_root)

    def read(self, seen: Reading) -> Topology:
        return self._reader.read()


class IsolatedCpus(Reader):
    source, gives = SYSFS, "isolated"
    _cpus: CpuSet | None = None

    def read(self, seen: Reading) -> CpuSet:
        if self._cpus is None:  # The kernel's command line holds until the next boot.
            path = self.clients.settings.sysfs_root / "devices/system/cpu/isolated"
            # Some kernels write "(null)" for none.
            listed = re.match(r"[0-9,-]*", read_optional(path) or "")
            self._cpus = CpuSet.parse(listed[0] if listed else "")
        return self._cpus


class Interfaces(Reader):
    source, gives, after = SYSFS, "interfaces", ("pods",)

    def read(self, seen: Reading) -> Mapping[str, int | str]:
        return interface_nodes(named_interfaces(seen.pods or {}), self.clients.settings.sysfs_root)
