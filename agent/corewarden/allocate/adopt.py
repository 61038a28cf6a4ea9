"""A ledger from what the kernel shows, for a first start or after the file was lost."""

from collections.abc import Mapping

from corewarden.allocate.pod import Machine
from corewarden.model.cpuset import EMPTY
from corewarden.model.ledger import Entry, Hint, Ledger
from corewarden.model.records import Records
from corewarden.model.runtime import Pin


def adopt(boot_id: str, records: Records, pins: Mapping[str, Pin], machine: Machine) -> Ledger:
    """Each exclusive container that is alone on its CPUs keeps them. `allocate` places the others."""
    running = [
        (record.uid, container.name, spec.exclusive_cpus if spec else 0, pins[container.id])
        for record in sorted(records.values(), key=lambda r: (r.spec.created if r.spec else "", r.uid))
        for container in record.active
        if container.id in pins
        for spec in [record.spec.container(container.name) if record.spec else None]
    ]
    # The old shared pool can be as small as an assignment.
    pools = {pin.cpus for _, _, count, pin in running if not count}
    topology = machine.topology
    taken = machine.reserved
    pods: dict[str, Entry] = {}
    for uid, name, count, pin in running:
        if len(pin.cpus) <= count and pin.cpus not in pools and pin.cpus.isdisjoint(taken):
            taken |= pin.cpus
            mems = pin.mems if pin.mems != topology.memory_nodes else EMPTY
            entry = pods.get(uid, Entry())
            hint = Hint(topology.nodes_of(pin.cpus) | mems)
            pods[uid] = Entry({**entry.cpus, name: pin.cpus}, {}, {**entry.hints, name: hint})
    return Ledger(boot_id, machine.reserved, pods)
