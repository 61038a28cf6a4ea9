"""Giving every live pod what its spec asks for, and no more."""

from dataclasses import replace

from corewarden.allocate.cpus import select_cpus
from corewarden.allocate.pod import Machine, Placement, granted, wanted_memory
from corewarden.model.cpuset import CpuSet
from corewarden.model.ledger import Entry, Ledger
from corewarden.model.pods import ContainerSpec, Pod, Role
from corewarden.model.records import PodRecord, Records


def allocate(ledger: Ledger, records: Records, machine: Machine) -> Ledger:
    """What a container holds stays where it is. One that finds too little is tried again at the next call."""
    usable = machine.topology.online - machine.reserved
    if machine.topology.online <= ledger.exclusive & usable:  # the last shared CPU has gone offline
        usable -= CpuSet([max(usable)])
    pods = {}
    for uid, entry in ledger.pods.items():
        record = records.get(uid)
        if kept := _trim(entry, record.spec if record else None, usable, machine):
            pods[uid] = kept
    waiting = [
        (record, record.spec, due)
        for record in records.values()
        if record.spec and (due := _due(record, record.spec, pods.get(record.uid, Entry()), machine))
    ]
    # When CPUs are short, those who already run come first, and then the oldest.
    for record, spec, due in sorted(waiting, key=lambda w: (not w[0].active, w[1].created, w[1].uid)):
        others = {uid: entry for uid, entry in pods.items() if uid != record.uid}
        placement = Placement(spec, pods.get(record.uid, Entry()), others, records, machine)
        if entry := placement.fill(due):
            pods[record.uid] = entry
    sets_mems = ledger.sets_mems or machine.policy.pin_memory
    return replace(ledger, reserved=machine.reserved, pods=pods, sets_mems=sets_mems)


def _trim(entry: Entry, spec: Pod | None, usable: CpuSet, machine: Machine) -> Entry:
    """Let go of CPUs that are offline or reserved, and of what a resize has given up."""
    cpus = {}
    for name, held in entry.cpus.items():
        own = held & usable
        container = spec.container(name) if spec else None
        if container and len(own) > (count := container.exclusive_cpus):
            # Whole cores if the new size allows it; a running container is not sent to the shared pool.
            whole = select_cpus(machine.topology, own, count, machine.policy.options) if count else CpuSet()
            own = whole if whole is not None else CpuSet(list(own)[:count])
        if own:
            cpus[name] = own
    trimmed = Entry(cpus, entry.memory if machine.policy.pin_memory else {}, entry.hints)
    if trimmed == entry:
        return entry
    if spec and len(trimmed.held) > spec.peak({c.name: c.exclusive_cpus for c in spec.containers}):
        return trimmed.without({c.name for c in spec.inits})  # they will be placed on what is left
    return trimmed


def _due(record: PodRecord, spec: Pod, entry: Entry, machine: Machine) -> list[ContainerSpec]:
    if not spec.guaranteed or not record.live:
        return []
    return [
        c
        for c in spec.containers
        if not (c.role is Role.INIT and record.init_over)
        and (
            len(entry.cpus.get(c.name, ())) < c.exclusive_cpus
            or granted(entry.memory.get(c.name, {})) != wanted_memory(c, machine.policy)
        )
    ]
