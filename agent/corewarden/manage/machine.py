"""Gathers what placement needs to know about the node."""

import math
from collections.abc import Iterator
from contextlib import closing, suppress
from dataclasses import replace

import structlog

from corewarden.admission.packing import reserved_by_quantity
from corewarden.allocate.pod import Locations, Machine
from corewarden.kubelet.devices import Allocations, read_device_checkpoint
from corewarden.kubelet.podresources import PodResources
from corewarden.linux.cgroups import Cgroups
from corewarden.linux.numastat import resident_bytes
from corewarden.memo import remember_last
from corewarden.model.cpuset import EMPTY, CpuSet
from corewarden.model.errors import SourceError
from corewarden.model.ledger import Entry, Ledger
from corewarden.model.nodestate import Reading
from corewarden.model.pods import NodeInfo
from corewarden.model.policy import KubeletPolicy
from corewarden.model.records import PodRecord, Records
from corewarden.model.runtime import Container, State
from corewarden.model.topology import Topology
from corewarden.sources.reader import Clients

log = structlog.get_logger()

# A container that has only just started has a few pages on whichever node it ran. They should not place it.
SETTLED_BYTES = 8 << 20


class MachineReader:
    def __init__(self, clients: Clients) -> None:
        self._clients, self._settings = clients, clients.settings
        self.node: NodeInfo | None = None
        self._outside = EMPTY
        self._choose_reserved = remember_last(choose_reserved)
        self._warn_if_short = remember_last(_warn_if_short)

    def outside(self, seen: Reading) -> CpuSet:
        """The online CPUs that `kubepods` lacks. While its cpuset cannot be read, the last answer stands."""
        if seen.topology and seen.pod_cpus:
            self._outside = seen.topology.online - seen.pod_cpus
        return self._outside

    def read(self, seen: Reading, node: NodeInfo | None, ledger: Ledger | None) -> Machine | None:
        """The machine as placement sees it, or None while the topology or the reservation is unknown."""
        if seen.topology is None:
            return None
        self.node = node = node or self.node
        reserved = self._settings.reserved_cpus
        if reserved is None:
            on_disk = seen.kubelet_config.policy if seen.kubelet_config else KubeletPolicy()
            before = ledger.reserved if ledger else None
            reserved = self._choose_reserved(seen.topology, seen.kubelet_policy, on_disk, node, before)
        if reserved is None:
            return None
        reserved_memory = node.reserved_memory if node else 0
        machine = Machine(
            seen.topology, self._settings.policy, reserved, reserved_memory, outside=self.outside(seen)
        )
        if node:
            self._warn_if_short(node.allocatable_milli_cpu, machine.assignable, reserved, machine.outside)
        return machine

    def locate(self, machine: Machine, ledger: Ledger, records: Records) -> Machine:
        """Adds to the machine where the containers' devices and memory are at this moment.

        It reads them itself, because the runtime may be creating a container that no pass has seen yet.
        """
        if len(machine.topology.numa_nodes) < 2:
            return machine
        resident = self._resident(_awaiting_first_pin(machine, ledger, records))
        return replace(machine, devices=_device_nodes(self._allocations(ledger, records)), resident=resident)

    def _allocations(self, ledger: Ledger, records: Records) -> Allocations:
        """The pods' devices, from kubelet's checkpoint, or from its socket if the checkpoint is unusable."""
        pods = [record for record in records.values() if _may_hold_devices(record)]
        if not pods:
            return Allocations()
        with suppress(SourceError):
            if (allocations := read_device_checkpoint(self._clients.kubelet_dir)) is not None:
                return allocations
        offered = self._clients.pod_resources.latest
        if not (offered and offered.devices) or all(_is_placed(pod, ledger) for pod in pods):
            return Allocations()
        # The pass's own client belongs to another thread.
        with suppress(SourceError), closing(PodResources(self._clients.kubelet_dir)) as kubelet:
            held = kubelet.held_devices()
            return Allocations({pod.uid: held.get((pod.namespace, pod.name), {}) for pod in pods})
        return Allocations()

    def _resident(self, containers: Iterator[Container]) -> Locations:
        cgroups = Cgroups(self._settings.cgroup_root)  # The pass's own reader belongs to another thread.
        found: dict[str, dict[str, list[int]]] = {}
        for container in containers:
            with suppress(SourceError):  # It is only a preference, and must not hold up the pin.
                sizes = resident_bytes(cgroups, container)
                if sum(sizes.values()) >= SETTLED_BYTES:
                    found.setdefault(container.pod_uid, {})[container.name] = [
                        max(sizes, key=sizes.__getitem__)
                    ]
        return found


def choose_reserved(
    topology: Topology,
    running: KubeletPolicy,
    on_disk: KubeletPolicy,
    node: NodeInfo | None,
    before: CpuSet | None,
) -> CpuSet | None:
    """The CPUs that kubelet reserves. `before` is the ledger's reservation.

    The configuration on disk counts only where the one that kubelet is running with is unknown.
    """
    policy = running if running.reserved or running.reserved_count else on_disk
    if policy.reserved and not topology.online <= policy.reserved:
        return policy.reserved
    if node is None:
        return before
    # The Node's figures also cover a reservation made by flags that the agent cannot see.
    withheld = math.ceil((node.capacity_milli_cpu - node.allocatable_milli_cpu) / 1000)
    count = min(max(1, withheld, running.reserved_count), len(topology.online))
    # kubelet's choice changes when a CPU goes offline, and that must move no container but the CPU's owner.
    if before and len(before) == count:
        return before
    return reserved_by_quantity(topology, count)


def _warn_if_short(allocatable_millis: int, assignable: CpuSet, reserved: CpuSet, outside: CpuSet) -> None:
    if allocatable_millis // 1000 > len(assignable):
        log.warning(
            "allocatable_exceeds_unreserved_cpus",
            allocatable=allocatable_millis / 1000,
            unreserved=len(assignable),
            reserved=str(reserved),
            outside_kubepods=str(outside),
            advice="a scheduled pod may find no CPUs: reserve all of these in kubelet's configuration",
        )


def _awaiting_first_pin(machine: Machine, ledger: Ledger, records: Records) -> Iterator[Container]:
    """The running containers that are due CPUs or memory of their own, and have none that they can keep."""
    for record in records.values():
        if not (record.spec and record.spec.guaranteed):
            continue
        entry = ledger.pods.get(record.uid, Entry())
        for container in record.containers:
            spec = record.spec.container(container.name)
            if spec is None or container.state is not State.RUNNING:
                continue
            if spec.exclusive_cpus:
                if entry.cpus.get(container.name, EMPTY).isdisjoint(machine.assignable):
                    yield container
            elif machine.policy.pin_memory and container.name not in entry.memory:
                yield container


def _may_hold_devices(record: PodRecord) -> bool:
    """True for a Guaranteed pod that kubelet has admitted, unless its spec shows that it asks for none."""
    spec = record.spec
    if not (spec and spec.guaranteed and record.live and record.sandboxes):
        return False
    return spec.inferred or any(container.devices for container in spec.containers)


def _is_placed(record: PodRecord, ledger: Ledger) -> bool:
    entry = ledger.pods.get(record.uid)
    return entry is not None and all(container.name in entry.hints for container in record.active)


def _device_nodes(allocations: Allocations) -> Locations:
    found: dict[str, dict[str, list[int]]] = {}
    for uid, containers in allocations.by_pod.items():
        for name, resources in containers.items():
            if nodes := [node for devices in resources.values() for own in devices.values() for node in own]:
                found.setdefault(uid, {})[name] = nodes
    return found
