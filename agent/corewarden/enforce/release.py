"""Releases a node, which means putting back what manage mode and the shield have changed.

It needs no apiserver, and no room on the disk. It can be run again after a failure or a kill at any step.
"""

import time
from collections.abc import Callable, Iterable, Mapping, Set
from contextlib import closing

from corewarden.enforce.cpusets import CpusetWriter
from corewarden.enforce.foreign import Foreign
from corewarden.enforce.kubeletpinning import possible_kubelet_pinning
from corewarden.enforce.ledgerfile import LedgerFile
from corewarden.enforce.shield.shield import Shield
from corewarden.model.cpuset import EMPTY, CpuSet
from corewarden.model.errors import InputError, RefusedError, SourceError
from corewarden.model.health import Need, outages
from corewarden.model.ledger import Ledger
from corewarden.model.nodestate import Reading
from corewarden.model.runtime import Container, Pin
from corewarden.model.shield import Part
from corewarden.settings import Settings
from corewarden.sources.observer import Observer
from corewarden.sources.reader import Clients

Say = Callable[[str], None]  # It takes a sentence about what has been done.


def release_node(settings: Settings, say: Say, *, skip_if_static: bool = False) -> None:
    """Undoes the shield, and unpins every container unless kubelet pins this node itself.

    Raises RefusedError if an agent keeps the node, and SourceError if something could not be put back.
    """
    with (
        closing(Observer(settings)) as observer,
        closing(LedgerFile(settings.state_dir)) as ledger_file,
        closing(Shield(settings, observer.clients.cri, time.monotonic)) as shield,
    ):
        seen = observer.read()
        kubelet_policy = seen.kubelet_cpu.policy if seen.kubelet_cpu and seen.kubelet_cpu.pins else None
        if kubelet_policy and not (skip_if_static or shield.record.exists() or settings.shield):
            raise RefusedError(
                f"kubelet's cpuManagerPolicy is \"{kubelet_policy}\", so the cpusets here are kubelet's, and "
                "releasing them would unpin its containers. Nor is there a shield at "
                f"{shield.record.path} to undo. Nothing was changed."
            )
        if not kubelet_policy and settings.state_dir.exists() and not ledger_file.lock():
            raise RefusedError(
                f"an agent is running with {ledger_file.path}, and would pin everything again. Stop it first."
            )
        problems = _undo_shield(shield, seen, frozenset(), say, dry_run=settings.dry_run)
        if kubelet_policy:
            say("kubelet pins this node itself, so its cpusets are left as they are.")
        elif Part.QUOTA not in problems:  # Otherwise a container would have every CPU and no quota.
            _unpin(observer.clients, seen, ledger_file, say)
        _raise_for(problems)


def release_shield(settings: Settings, keep: Set[Part], say: Say) -> None:
    """Undoes the shield, except for the parts in `keep`. It raises the same errors as `release_node`."""
    with (
        closing(Observer(settings)) as observer,
        closing(Shield(settings, observer.clients.cri, time.monotonic)) as shield,
    ):
        _raise_for(_undo_shield(shield, observer.read(), keep, say, dry_run=settings.dry_run))


def given_by_ledger(ledger: Ledger, usable: CpuSet, container: Container, cpus: CpuSet) -> bool:
    """True if these CPUs are the container's own by the ledger, or the ledger's shared pool."""
    pool = usable - ledger.exclusive
    if cpus in (pool, pool - ledger.reserved):
        return True
    entry = ledger.pods.get(container.pod_uid)
    return entry is not None and cpus <= entry.held


def _undo_shield(
    shield: Shield, seen: Reading, keep: Set[Part], say: Say, *, dry_run: bool
) -> Mapping[Part, str]:
    """Undoes the parts that are not in `keep`, and returns the reason for each one that failed."""
    record = shield.record
    if not record.exists():
        return {}
    if seen.topology is None:
        raise SourceError(f"nothing was changed: {' '.join(outages(seen.health, Need.READINESS).values())}")
    count, problems = shield.undo(seen.topology, keep)
    if dry_run:
        say(f"Would put back {count} setting(s) that the shield changed, and remove {record.path}.")
    elif not problems:
        removal = "" if keep else _remove(record.remove, record.path)
        say(f"Put back {count} setting(s) that the shield changed{removal}.")
    return problems


def _raise_for(problems: Mapping[Part, str]) -> None:
    if problems:
        reasons = "; ".join(f"{part}: {why}" for part, why in problems.items())
        raise SourceError(
            f"the shield is not undone: {reasons}. Its record is kept: run `corewarden release` again."
        )


def _unpin(clients: Clients, seen: Reading, ledger_file: LedgerFile, say: Say) -> None:
    settings = clients.settings
    down = outages(seen.health, Need.READINESS)
    if down or seen.topology is None or seen.runtime is None or seen.pins is None:
        raise SourceError(f"no container was unpinned: {' '.join(down.values())}")
    usable = seen.pod_cpus or seen.topology.online
    active = [container for container in seen.runtime.containers if container.active]
    foreign = Foreign(settings.state_dir).load()
    try:
        ledger = ledger_file.load()
    except InputError:
        sets_mems = True  # A corrupt ledger cannot show that memory was never pinned.
    else:
        if ledger is None:
            confined = [key for key, pin in seen.pins.items() if key not in foreign and pin.cpus != usable]
            _refuse_without_ledger(len(confined), ledger_file)
            say(f"There is no ledger at {ledger_file.path}, so no container is unpinned.")
            return
        sets_mems = ledger.sets_mems
        # The other plugin may have pinned more containers since the agent stopped.
        if not foreign.isdisjoint(seen.pins):
            foreign |= _confined_by_others(ledger, usable, active, seen.pins)
    if why := possible_kubelet_pinning(seen, memory=sets_mems):
        raise SourceError(why)

    kubelet_sets_mems = seen.kubelet_memory is not None and seen.kubelet_memory.policy.lower() != "none"
    unpinned = Pin(usable, seen.topology.memory_nodes if sets_mems and not kubelet_sets_mems else EMPTY)
    if others := [container for container in active if container.id in foreign]:
        say(f"Leaving {len(others)} container(s) on CPUs that corewarden did not give: {_names(others)}.")
    pinned = [c for c in active if c.id not in foreign and not unpinned.met_by(seen.pins.get(c.id))]
    writer = CpusetWriter(clients.cri, clients.cgroups, lambda *_: None, dry_run=settings.dry_run)
    stuck = [c for c in pinned if not writer.write(c, unpinned) and clients.cgroups.read(c)]
    if settings.dry_run:
        say(f"Would return {len(pinned)} container(s) to CPUs {usable} and remove {ledger_file.path}.")
        return
    if stuck:
        raise SourceError(
            f"could not unpin {_names(stuck)}. The ledger is kept: run `corewarden release` again."
        )
    removal = _remove(ledger_file.remove, ledger_file.path)
    say(f"Returned {len(pinned)} container(s) to CPUs {usable}{removal}.")


def _refuse_without_ledger(confined: int, ledger_file: LedgerFile) -> None:
    if confined:
        raise RefusedError(
            f"{confined} container(s) are confined, but there is no ledger at {ledger_file.path} to show "
            "that corewarden did it. Check --state-dir. If the ledger was lost, run the agent in "
            "manage mode once, which rebuilds it."
        )


def _confined_by_others(
    ledger: Ledger, usable: CpuSet, containers: Iterable[Container], pins: Mapping[str, Pin]
) -> set[str]:
    """The IDs of the containers that are confined in a way that the ledger does not explain."""
    return {
        container.id
        for container in containers
        if (pin := pins.get(container.id))
        and pin.cpus != usable
        and not given_by_ledger(ledger, usable, container, pin.cpus)
    }


def _remove(remove: Callable[[], None], path: object) -> str:
    """Removes a state file, and returns the end of a sentence about that.

    A read-only disk does not fail the release, since the node itself is as it was.
    """
    try:
        remove()
    except SourceError as error:
        return f", but {error}. Remove it once the disk allows"
    return f" and removed {path}"


def _names(containers: Iterable[Container]) -> str:
    return ", ".join(f"{container.name!r} ({container.id[:13]})" for container in containers)
