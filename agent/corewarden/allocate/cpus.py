"""Which CPUs a container gets: a pure function of the topology, the free set and a count."""

from collections.abc import Iterator
from collections.abc import Set as AbstractSet

from corewarden.admission.packing import around, ranked
from corewarden.allocate.packing import Packer
from corewarden.model.cpuset import EMPTY, CpuSet
from corewarden.model.errors import InputError
from corewarden.model.policy import CONFLICTS, CpuOption, TopologyPolicy
from corewarden.model.topology import Topology


def check_options(
    options: AbstractSet[CpuOption], topology_policy: TopologyPolicy = TopologyPolicy.NONE
) -> None:
    """Refuses the combinations that kubelet refuses."""
    for one, other in CONFLICTS:
        if one in options and other in options:
            raise InputError(f"the CPU policy options {one} and {other} exclude each other: drop one")
    if CpuOption.ALIGN_BY_SOCKET in options and topology_policy is TopologyPolicy.SINGLE_NUMA_NODE:
        raise InputError(
            f"the CPU policy option {CpuOption.ALIGN_BY_SOCKET} and the topology policy {topology_policy} "
            "exclude each other: drop the option, or use restricted"
        )


def select_cpus(
    topology: Topology,
    available: CpuSet,
    count: int,
    options: AbstractSet[CpuOption],
    *,
    keep: CpuSet = EMPTY,
    prefer_nodes: CpuSet = EMPTY,
) -> CpuSet | None:
    """Exactly `count` CPUs: all of `keep`, and the rest from `available`, near `keep` and on `prefer_nodes`.

    Returns None if there are too few, or if under full-pcpus-only no whole cores make up the number.
    """
    if len(keep) >= count:
        return keep if len(keep) == count else None
    packer = Packer(topology, options, (available & topology.online) - keep, keep, count)
    siblings = around(topology.cores, keep) & packer.free
    if CpuOption.FULL_PCPUS_ONLY in options:
        packer.take(siblings)
        packer.free = topology.whole_cores(packer.free)
    elif CpuOption.DISTRIBUTE_ACROSS_CORES not in options:
        packer.pack(siblings, packer.missing)
    if packer.missing < 0 or not packer.can_supply(packer.free, packer.missing):
        return None
    for pool in _pools(topology, options, keep, prefer_nodes):
        if CpuOption.DISTRIBUTE_ACROSS_NUMA in options:
            _distribute(packer, packer.usable(pool))
        else:
            packer.pack(pool & around(topology.l3_groups, keep) & around(packer.nodes, keep), packer.missing)
            packer.pack(pool & around(packer.nodes, keep), packer.missing)
        packer.pack(pool, packer.missing)
        if not packer.missing:
            break
    return packer.taken


def _pools(
    topology: Topology, options: AbstractSet[CpuOption], keep: CpuSet, prefer_nodes: CpuSet
) -> Iterator[CpuSet]:
    """Yields the sets of CPUs to choose from, each wider than the last."""
    preferred = topology.cpus_of(prefer_nodes)
    yield preferred
    if CpuOption.ALIGN_BY_SOCKET in options:
        yield around(topology.sockets, preferred | keep)
    yield topology.online


def _distribute(packer: Packer, pool: CpuSet) -> None:
    """Takes even shares from the fewest NUMA nodes that allow it, or nothing if none do."""
    if not packer.can_supply(pool, packer.missing):
        return
    step = packer.topology.threads_per_core if CpuOption.FULL_PCPUS_ONLY in packer.options else 1
    room = {node: len(node & pool) // step for node in packer.nodes}
    shares = {node: len(node & packer.taken) // step for node in packer.nodes}
    steps = packer.missing // step
    chosen = _even_nodes(packer, pool, {node: room[node] + shares[node] for node in room}, step)
    added = dict.fromkeys(chosen, 0)
    for _ in range(steps):
        open_nodes = [node for node in chosen if added[node] < room[node]]
        if open_nodes:
            added[min(open_nodes, key=lambda node: shares[node] + added[node])] += 1
    for node, share in added.items():
        packer.pack(node & pool, share * step)


def _even_nodes(packer: Packer, pool: CpuSet, capacity: dict[CpuSet, int], step: int) -> list[CpuSet]:
    """The NUMA nodes among which to share the CPUs evenly.

    The emptiest nodes leave the machine best balanced, so no other combination need be tried.
    """
    total = packer.count // step
    own = [node for node in packer.nodes if not node.isdisjoint(packer.taken)]
    others = [node for node in ranked([packer.topology.sockets, packer.nodes], pool) if node not in own]
    others.sort(key=lambda node: -capacity[node])
    circles = [others]
    if CpuOption.ALIGN_BY_SOCKET in packer.options:
        sockets = [socket for socket in ranked([packer.topology.sockets], pool) if packer.taken <= socket]
        circles[:0] = [[node for node in others if node <= socket] for socket in sockets]
    for width in range(max(len(own), 1), len(own) + len(others) + 1):
        for circle in circles:
            chosen = own + circle[: width - len(own)]
            sizes = [capacity[node] for node in chosen]
            if len(chosen) == width and sum(sizes) >= total and min(sizes) >= total // width:
                return chosen
    return []
