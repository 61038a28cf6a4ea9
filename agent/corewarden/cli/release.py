"""`corewarden release`: the way out of manage mode and of the shield."""

import time
from collections.abc import Iterable, Mapping
from contextlib import closing

from corewarden.enforce.cpusets import CpusetWriter
from corewarden.enforce.foreign import Foreign
from corewarden.enforce.ledgerfile import LedgerFile
from corewarden.enforce.rival import possible_rival
from corewarden.enforce.shield.shield import Shield
from corewarden.model.cpuset import EMPTY
from corewarden.model.errors import InputError, RefusedError, SourceError
from corewarden.model.health import Need, outages
from corewarden.model.ledger import Ledger
from corewarden.model.nodestate import Reading
from corewarden.model.runtime import Container, Pin
from corewarden.model.shield import Part
from corewarden.model.topology import Topology
from corewarden.settings import Settings
from corewarden.sources.observer import Observer
from corewarden.sources.reader import Clients


def release(settings: Settings, *, skip_if_static: bool = False) -> int:
    with (
        closing(Observer(settings)) as observer,
        closing(LedgerFile(settings.state_dir)) as file,
        closing(Shield(settings, observer.clients.cri, time.monotonic)) as shield,
    ):
        seen, shielded = observer.read(), shield.record.exists()
        static = seen.kubelet_cpu.policy if seen.kubelet_cpu and seen.kubelet_cpu.pins else None
        if static and not (skip_if_static or shielded or settings.shield):
            raise RefusedError(
                f"kubelet's cpuManagerPolicy is \"{static}\", so the cpusets here are kubelet's, and "
                "releasing them would unpin its containers. Nor is there a shield at "
                f"{shield.record.path} to undo. Nothing was changed."
            )
        if not static and settings.state_dir.exists() and not file.lock():
            raise RefusedError(
                f"an agent is running with {file.path}, and would pin everything again. Stop it first."
            )
        left = _unshield(shield, seen, dry_run=settings.dry_run) if shielded else {}
        if static:
            print("kubelet pins this node itself, so its cpusets are left as they are.")
        elif Part.QUOTA not in left:  # or a container would have every CPU and no quota
            _unpin(observer.clients, seen, file)
        if left:
            raise SourceError(
                f"the shield is not undone: {'; '.join(f'{part}: {why}' for part, why in left.items())}. "
                "Its record is kept: run `corewarden release` again."
            )
        return 0


def _unshield(shield: Shield, seen: Reading, *, dry_run: bool) -> Mapping[Part, str]:
    if seen.topology is None:
        raise SourceError(f"nothing was changed: {' '.join(outages(seen.health, Need.READINESS).values())}")
    count, left = shield.undo(seen.topology)
    if dry_run:
        print(f"Would put back {count} setting(s) that the shield changed, and remove {shield.record.path}.")
    elif not left:
        print(f"Put back {count} setting(s) that the shield changed, and removed {shield.record.path}.")
    return left


def _unpin(clients: Clients, seen: Reading, file: LedgerFile) -> None:
    settings, cgroups = clients.settings, clients.cgroups
    down = outages(seen.health, Need.READINESS)
    if down or not (seen.topology and seen.runtime) or seen.pins is None:
        raise SourceError(f"no container was unpinned: {' '.join(down.values())}")
    foreign = Foreign(settings.state_dir).load()
    ours = {cid: pin for cid, pin in seen.pins.items() if cid not in foreign}
    try:
        ledger = file.load()
        if ledger is None:
            if pinned := sum(pin.cpus != seen.topology.online for pin in ours.values()):
                raise RefusedError(
                    f"{pinned} container(s) are confined, but there is no ledger at {file.path} to show "
                    "that corewarden did it. Check --state-dir. If the ledger was lost, run the agent in "
                    "manage mode once, which rebuilds it."
                )
            print(f"There is no ledger at {file.path}, so no container is unpinned.")
            return
        sets_mems = ledger.sets_mems
        if len(ours) < len(seen.pins):  # the other writer has gone on since the agent stopped
            foreign |= _not_given(ledger, seen.topology, seen.runtime.containers, ours)
    except InputError:
        sets_mems = True  # the ledger cannot say
    if why := possible_rival(seen, memory=sets_mems):
        raise SourceError(why)
    kubelet_sets_mems = seen.kubelet_memory is not None and seen.kubelet_memory.policy.lower() != "none"
    everything = Pin(
        seen.topology.online, seen.topology.memory_nodes if sets_mems and not kubelet_sets_mems else EMPTY
    )
    confined = [
        c
        for c in seen.runtime.containers
        if c.active and c.id not in foreign and not everything.met_by(ours.get(c.id))
    ]
    if left := [c for c in seen.runtime.containers if c.active and c.id in foreign]:
        print(f"Leaving {len(left)} container(s) on CPUs that corewarden did not give: {_names(left)}.")
    writer = CpusetWriter(clients.cri, cgroups, lambda *_: None, dry_run=settings.dry_run)
    stuck = [c for c in confined if not writer.write(c, everything) and cgroups.read(c)]
    if settings.dry_run:
        print(f"Would return {len(confined)} container(s) to CPUs {everything.cpus} and remove {file.path}.")
        return
    if stuck:
        raise SourceError(
            f"could not unpin {_names(stuck)}. The ledger is kept: run `corewarden release` again."
        )
    file.remove()
    print(f"Returned {len(confined)} container(s) to CPUs {everything.cpus} and removed {file.path}.")


def _not_given(
    ledger: Ledger, topology: Topology, containers: Iterable[Container], pins: Mapping[str, Pin]
) -> set[str]:
    """Those that are confined in a way that the ledger does not explain."""
    pool = topology.online - ledger.exclusive
    shared = topology.online, pool, pool - ledger.reserved
    return {
        c.id
        for c in containers
        if (pin := pins.get(c.id))
        and pin.cpus not in shared
        and not (c.pod_uid in ledger.pods and pin.cpus <= ledger.pods[c.pod_uid].held)
    }


def _names(containers: Iterable[Container]) -> str:
    return ", ".join(f"{c.name!r} ({c.id[:13]})" for c in containers)
