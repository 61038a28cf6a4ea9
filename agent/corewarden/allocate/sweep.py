"""Takes back from the ledger what is no longer needed. The records must be in sync."""

from dataclasses import replace

from corewarden.model.ledger import Entry, Ledger
from corewarden.model.pods import Role, Status
from corewarden.model.records import PodRecord, Records


def sweep_ledger(ledger: Ledger, records: Records) -> Ledger:
    """The ledger without what terminated pods and finished init containers held.

    CPUs and memory belong to a pod's UID and a container's name for the pod's life. They are not freed when
    the container exits, or it would restart unpinned.
    """
    pods = {}
    for uid, entry in ledger.pods.items():
        record = records.get(uid)
        if record and record.live and (kept := drop_spent_hints(return_borrowed(entry, record), record)):
            pods[uid] = kept
    return replace(ledger, pods=pods)


def return_borrowed(entry: Entry, record: PodRecord) -> Entry:
    """Once init has finished, drops what only the init containers held."""
    if not (record.spec and record.init_finished):
        return entry
    return entry.without({c.name for c in record.spec.inits})


def drop_spent_hints(entry: Entry, record: PodRecord) -> Entry:
    """Drops each hint whose container has no ID left in the runtime, unless a start is due."""
    spent = entry.hints.keys() - {c.name for c in record.containers}
    spent = {name for name in spent if not _start_due(record, name)}
    if not spent:
        return entry
    return replace(entry, hints={name: hint for name, hint in entry.hints.items() if name not in spent})


def _start_due(record: PodRecord, name: str) -> bool:
    if record.spec is None:
        return True
    container = record.spec.container(name)
    if container is None:
        return False
    if container.role is Role.INIT:
        return not record.init_finished
    if container.role is Role.SIDECAR or record.spec.restart_policy == "Always":
        return True
    if container.status is Status.FAILED:
        return record.spec.restart_policy == "OnFailure"
    return container.status is not Status.SUCCEEDED
