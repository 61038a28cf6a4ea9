"""Builds a ledger from what the kernel shows, at a first start or after the file was lost."""

from collections import Counter
from collections.abc import Mapping

from corewarden.allocate.pod import Machine
from corewarden.model.cpuset import EMPTY
from corewarden.model.ledger import Entry, Hint, Ledger
from corewarden.model.records import PodRecord, Records
from corewarden.model.runtime import Pin


def adopt(boot_id: str, records: Records, pins: Mapping[str, Pin], machine: Machine) -> Ledger:
    """Each exclusive container that is alone on its CPUs keeps them. `allocate` places the others."""
    running = [
        (record, container.name, pins[container.id])
        for record in sorted(records.values(), key=lambda r: (r.spec.created if r.spec else "", r.uid))
        for container in record.active
        if container.id in pins
    ]
    topology, taken = machine.topology, machine.reserved
    users = Counter(cpu for _, _, pin in running for cpu in pin.cpus)

    def due(record: PodRecord, name: str, pin: Pin) -> int:
        if record.spec:
            return spec.exclusive_cpus if (spec := record.spec.container(name)) else 0
        # A pod that was deleted by force has no spec, so its cpuset must show whether it is exclusive. Being
        # alone there is not enough, because the shared pool may have a single user too.
        alone = all(users[cpu] == 1 for cpu in pin.cpus)
        return len(pin.cpus) if alone and machine.assignable - pin.cpus else 0

    # The old shared pool can be as small as an assignment.
    pools = {each[2].cpus for each in running if not due(*each)}
    pods: dict[str, Entry] = {}
    for record, name, pin in running:
        if len(pin.cpus) <= due(record, name, pin) and pin.cpus not in pools and pin.cpus.isdisjoint(taken):
            taken |= pin.cpus
            mems = pin.mems if pin.mems != topology.memory_nodes else EMPTY
            entry = pods.get(record.uid, Entry())
            hint = Hint(topology.nodes_of(pin.cpus) | mems)
            pods[record.uid] = Entry({**entry.cpus, name: pin.cpus}, {}, {**entry.hints, name: hint})
    return Ledger(boot_id, machine.reserved, pods)
