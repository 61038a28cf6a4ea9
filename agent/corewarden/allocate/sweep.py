"""Taking back from the ledger what is no longer needed. Only for records that are in sync."""

from dataclasses import replace

from corewarden.model.ledger import Entry, Ledger
from corewarden.model.pods import Role, Status
from corewarden.model.records import PodRecord, Records


def sweep_ledger(ledger: Ledger, records: Records) -> Ledger:
    """CPUs and memory belong to (pod, container name) for the pod's life, whatever its containers do (F3)."""
    pods = {}
    for uid, entry in ledger.pods.items():
        record = records.get(uid)
        if record and record.live and (kept := drop_spent_hints(return_borrowed(entry, record), record)):
            pods[uid] = kept
    return replace(ledger, pods=pods)


def return_borrowed(entry: Entry, record: PodRecord) -> Entry:
    """Once init has finished, what only the init containers held goes back (F2)."""
    if not (record.spec and record.init_finished):
        return entry
    return entry.without({c.name for c in record.spec.inits})


def drop_spent_hints(entry: Entry, record: PodRecord) -> Entry:
    """A hint goes with its container's last ID, unless a restart is due (F4)."""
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
