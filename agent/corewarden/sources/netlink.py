"""The veths that outlive their sandboxes."""

from corewarden.linux import netlink
from corewarden.linux.veths import CNI_RESULTS, VethReader
from corewarden.model.errors import SourceError
from corewarden.model.health import ABSENT, Absent, Need, Source
from corewarden.model.leftovers import PodVeth
from corewarden.model.nodestate import Reading
from corewarden.sources.reader import Clients, Reader


class OrphanedVeths(Reader):
    source = Source("netlink", Need.NOTHING, "The host's links, on the host network only")
    gives, after = "orphaned_veths", ("pods",)

    def __init__(self, clients: Clients) -> None:
        self._sysfs_root = clients.settings.sysfs_root
        self._veths = VethReader(CNI_RESULTS)
        self._on_host_network = False

    def read(self, seen: Reading) -> tuple[PodVeth, ...] | Absent | None:
        listing = netlink.list_links(self._sysfs_root)
        # One match settles it. A later mismatch is a link that came or went between the two lists.
        self._on_host_network = self._on_host_network or netlink.is_own_namespace(self._sysfs_root, listing)
        if not self._on_host_network:
            return ABSENT
        if not listing:
            raise SourceError(f"cannot list {self._sysfs_root / 'class/net'}")
        if seen.runtime is None or seen.pods is None:
            return None
        return self._veths.orphans(listing, seen.pods, seen.runtime)
