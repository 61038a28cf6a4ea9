"""Gives every live pod what its spec asks for, and no more."""

from dataclasses import replace

from corewarden.admission.demand import CPU, requested_by_pod
from corewarden.allocate.cpus import select_cpus
from corewarden.allocate.hints import best_hint
from corewarden.allocate.pod import Machine, Placement, granted, wanted_memory
from corewarden.model.cpuset import CpuSet, union
from corewarden.model.ledger import Entry, Hint, Ledger
from corewarden.model.pods import ContainerSpec, Pod, Role
from corewarden.model.policy import Scope
from corewarden.model.records import PodRecord, Records

_MAX_ROUNDS = 4


def allocate(ledger: Ledger, records: Records, machine: Machine) -> Ledger:
    """The next ledger, in which every container keeps what it already holds.

    A container that finds too little is tried again at the next call.
    """
    # One container's placement can free, or bring into its pod, what an earlier one lacked.
    for _ in range(_MAX_ROUNDS):
        before, ledger = ledger, _round(ledger, records, machine)
        if ledger == before:
            break
    return ledger


def _round(ledger: Ledger, records: Records, machine: Machine) -> Ledger:
    usable = machine.assignable
    if machine.usable <= ledger.exclusive & usable:  # The last shared CPU has gone offline.
        usable -= CpuSet([max(usable)])
    pods = {}
    for uid, entry in ledger.pods.items():
        record = records.get(uid)
        if record and record.lapsed:
            continue
        if kept := _trim(entry, record.spec if record else None, usable, machine):
            pods[uid] = kept
    waiting = [
        (record, record.spec, due)
        for record in records.values()
        if record.spec and (due := _due(record, record.spec, pods.get(record.uid, Entry()), machine))
    ]
    for record, spec, due in sorted(waiting, key=lambda each: _precedence(each[0], each[1], machine)):
        others = {uid: entry for uid, entry in pods.items() if uid != record.uid}
        placement = Placement(spec, pods.get(record.uid, Entry()), others, records, machine)
        if entry := placement.fill(due):
            pods[record.uid] = entry
    sets_mems = ledger.sets_mems or machine.policy.pin_memory
    return replace(ledger, reserved=machine.reserved, pods=pods, sets_mems=sets_mems)


def _precedence(record: PodRecord, spec: Pod, machine: Machine) -> tuple[bool, bool, str, str]:
    """Pods that already run choose first. Among them, those with devices do, and then the oldest."""
    return not record.active, spec.uid not in machine.devices, spec.created, spec.uid


def _trim(entry: Entry, spec: Pod | None, usable: CpuSet, machine: Machine) -> Entry:
    """Lets go of the CPUs that may no longer be exclusive, and of what a resize has given up."""
    cpus, hints = {}, dict(entry.hints)
    for name, held in entry.cpus.items():
        own = held & usable
        container = spec.container(name) if spec else None
        if spec and container and len(own) > (count := container.exclusive_cpus):
            own, hints[name] = _shrink(entry, spec, name, own, count, machine)
        if own:
            cpus[name] = own
    if spec and len(cpus) > 1:
        cpus = _apart(cpus, spec)
    trimmed = Entry(cpus, entry.memory if machine.policy.pin_memory else {}, hints)
    if trimmed == entry:
        return entry
    if spec and len(trimmed.held) > requested_by_pod(spec, CPU):
        # The init containers will be placed again on what is left.
        return trimmed.without({c.name for c in spec.inits})
    return trimmed


def _apart(cpus: dict[str, CpuSet], spec: Pod) -> dict[str, CpuSet]:
    """Removes any overlap between containers that run at the same time.

    What an inferred spec took for an init container can turn out to run beside others.
    """
    kept: dict[str, CpuSet] = {}
    for name in (c.name for c in reversed(spec.containers) if c.name in cpus):
        kept[name] = cpus[name] - union(own for other, own in kept.items() if spec.concurrent(name, other))
    return {name: own for name, own in (cpus | kept).items() if own}


def _shrink(
    entry: Entry, spec: Pod, name: str, own: CpuSet, count: int, machine: Machine
) -> tuple[CpuSet, Hint]:
    """The CPUs that a shrinking container keeps, and its new hint.

    They are on the fewest NUMA nodes, and near its interface, its devices or else its memory.
    """
    topology, policy = machine.topology, machine.policy
    mems = CpuSet(entry.memory.get(name, ()))
    near = next(iter(machine.near(spec, spec.container(name)) or mems), None)
    hint = best_hint(topology, policy, cpus=count, memory={}, free_cpus=own, free_memory={}, near=near)
    # It keeps whole cores if the new size allows that. If not, it still keeps CPUs, because a running
    # container is never sent to the shared pool.
    kept = select_cpus(topology, own, count, policy.options, prefer_nodes=hint.nodes)
    if kept is None:
        kept = CpuSet(list(own)[:count])
    used = topology.nodes_of(kept) | mems
    judged = used | topology.nodes_of(entry.held - own) if policy.scope is Scope.POD else used
    was_admissible = name not in entry.hints or entry.hints[name].admissible
    return kept, Hint(used, was_admissible or (hint.admissible and judged <= hint.nodes))


def _due(record: PodRecord, spec: Pod, entry: Entry, machine: Machine) -> list[ContainerSpec]:
    if not spec.guaranteed or not record.live or record.lapsed:
        return []
    # kubelet chooses a pod's devices as it admits the pod, which is before it makes the sandbox.
    if not (record.sandboxes or record.containers) and any(c.devices for c in spec.containers):
        return []
    return [
        c
        for c in spec.containers
        if not (c.role is Role.INIT and record.init_finished)
        and (
            len(entry.cpus.get(c.name, ())) < c.exclusive_cpus
            or granted(entry.memory.get(c.name, {})) != wanted_memory(c, machine.policy)
        )
    ]
