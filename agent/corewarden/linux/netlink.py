"""The node's network links, and the NUMA node of the device under each."""

import socket
import time
from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from corewarden.linux.files import entries, read_optional, read_text
from corewarden.model.errors import SourceError

# Each name comes with its inode, so a link that was made again counts as another link.
Listing = frozenset[tuple[str, int]]

_REFRESH_SECONDS = 60  # A bond can change its members while the listing stays the same.


@dataclass(frozen=True, slots=True)
class Link:
    name: str
    index: int
    kind: str = ""  # It is "veth", "vlan", "bond" or the like, and empty for a device.
    parent: int = 0  # It is stacked on this link, if that is in this namespace.
    master: int = 0  # It is a member of this bond or bridge.
    peer_elsewhere: bool = False


def list_links(sysfs_root: Path) -> Listing:
    """The links that sysfs shows, or none if it shows no network."""
    links = entries(sysfs_root / "class/net")
    return frozenset((each.name, each.inode()) for each in links if each.name != "bonding_masters")


@lru_cache(maxsize=1)
def is_own_namespace(sysfs_root: Path, listing: Listing) -> bool:
    """True if netlink would describe the links that sysfs shows. Without hostNetwork it would not."""
    try:
        shown = {(int(read_text(sysfs_root / "class/net" / n / "ifindex")), n) for n, _ in listing}
        return bool(shown) and shown == set(socket.if_nameindex())
    except (OSError, SourceError, ValueError):
        return False


def read_links(listing: Listing) -> Mapping[str, Link]:
    """The links of the agent's own namespace. A dump is costly, so it is cached until the listing changes."""
    return _dump(listing, time.monotonic() // _REFRESH_SECONDS)


@lru_cache(maxsize=1)
def _dump(_listing: Listing, _period: float) -> Mapping[str, Link]:
    try:
        # pyroute2 is imported late, because it is large and most nodes never need it.
        from pyroute2 import IPRoute

        with IPRoute(groups=0) as route:
            return {link.name: link for link in map(_link, route.link("dump"))}
    except Exception as error:  # Pyroute2's errors have no common base.
        raise SourceError(f"cannot list the links over netlink: {error}") from None


def _link(message: Any) -> Link:
    kind = message.get(("linkinfo", "kind")) or ""
    elsewhere = message.get("link_netnsid") is not None
    return Link(
        name=message.get("ifname"),
        index=message["index"],
        kind=kind,
        # A veth's "link" is its peer, and an index of another namespace means nothing in this one.
        parent=0 if elsewhere or kind == "veth" else message.get("link") or 0,
        master=message.get("master") or 0,
        peer_elsewhere=elsewhere,
    )


def interface_nodes(names: Iterable[str], sysfs_root: Path) -> dict[str, int | str]:
    """Maps each interface to its NUMA node, to -1 if its device has none, or to why that is unknown."""
    wanted = set(names)
    try:
        listing = list_links(sysfs_root) if wanted else frozenset()
    except SourceError as error:
        return dict.fromkeys(wanted, str(error))
    return {name: _interface_node(name, sysfs_root, listing) for name in wanted}


def _interface_node(name: str, sysfs_root: Path, listing: Listing) -> int | str:
    if not listing:
        return f"{sysfs_root / 'class/net'} shows no interfaces"
    # The name comes from a pod's annotation: it becomes a path only once it is known to be a link.
    if not any(name == known for known, _ in listing):
        return "the node has no such interface"
    nodes, seen, todo = set(), set(), {name}
    try:
        while todo:
            seen.add(current := todo.pop())
            device = sysfs_root / "class/net" / current / "device"
            if device.exists():
                nodes.add(_device_node(device, sysfs_root))
            else:
                todo |= _lower(current, sysfs_root, listing) - seen
    except (OSError, SourceError, ValueError) as error:
        return f"its device cannot be read: {error}"
    if not nodes:
        return "it is virtual, with no device under it"
    if len(placed := sorted(nodes - {-1})) > 1:
        return f"its devices are on different NUMA nodes ({', '.join(map(str, placed))})"
    return max(nodes)


def _lower(name: str, sysfs_root: Path, listing: Listing) -> set[str]:
    """The links that carry this one's traffic."""
    folder = sysfs_root / "class/net" / name
    if active := (read_optional(folder / "bonding/active_slave") or "").strip():
        return {active}
    if is_own_namespace(sysfs_root, listing):
        with suppress(SourceError, KeyError):
            links = read_links(listing)
            top = links[name]
            return {n for n, each in links.items() if each.index == top.parent or each.master == top.index}
    return {each.name.removeprefix("lower_") for each in folder.glob("lower_*")}


def _device_node(device: Path, sysfs_root: Path) -> int:
    """The device's NUMA node, or -1.

    A virtual function may leave the answer to its physical function, and virtio leaves it to its PCI parent.
    """
    real, top = device.resolve(), sysfs_root.resolve()
    for folder in (real, real / "physfn", *(p for p in real.parents if p.is_relative_to(top))):
        text = read_optional(folder / "numa_node")
        if text is not None and (node := int(text.strip("\0\n "))) >= 0:
            return node
    return -1
