"""The ledger as text: versioned and checksummed."""

import hashlib
import json
from typing import Any

from corewarden.model.cpuset import CpuSet
from corewarden.model.errors import InputError, RefusedError
from corewarden.model.ledger import Entry, Hint, Ledger

VERSION = 1


def encode(ledger: Ledger) -> str:
    pods = {uid: _entry_json(entry) for uid, entry in ledger.pods.items()}
    body = {
        "boot_id": ledger.boot_id,
        "reserved": str(ledger.reserved),
        "sets_mems": ledger.sets_mems,
        "pods": pods,
    }
    return json.dumps({"version": VERSION, "sha256": _checksum(body), "ledger": body}, sort_keys=True) + "\n"


def decode(text: str) -> Ledger:
    """The ledger in this text. Raises InputError if it is corrupt, or RefusedError if it is too new."""
    try:
        outer = json.loads(text)
        version = outer["version"]
        if type(version) is int and version > VERSION:
            raise RefusedError(f"its format is version {version}, and this release reads up to {VERSION}")
        body = outer["ledger"]
        if version != VERSION or outer["sha256"] != _checksum(body):
            raise InputError("its checksum or version is wrong")
        pods = {uid: _entry(raw) for uid, raw in body["pods"].items()}
        return Ledger(str(body["boot_id"]), CpuSet.parse(body["reserved"]), pods, bool(body["sets_mems"]))
    except InputError:
        raise
    except (ValueError, TypeError, KeyError, AttributeError, OverflowError, RecursionError):
        raise InputError("it is cut short, or is not a ledger") from None


def _entry_json(entry: Entry) -> dict[str, object]:
    return {
        "cpus": {name: str(cpus) for name, cpus in entry.cpus.items()},
        "memory": {name: {str(n): dict(s) for n, s in own.items()} for name, own in entry.memory.items()},
        "hints": {c: {"nodes": str(h.nodes), "admissible": h.admissible} for c, h in entry.hints.items()},
    }


def _entry(raw: Any) -> Entry:
    memory = {
        name: {int(node): {kind: int(size) for kind, size in sizes.items()} for node, sizes in grant.items()}
        for name, grant in raw["memory"].items()
    }
    hints = {name: Hint(CpuSet.parse(h["nodes"]), bool(h["admissible"])) for name, h in raw["hints"].items()}
    return Entry({name: CpuSet.parse(cpus) for name, cpus in raw["cpus"].items()}, memory, hints)


def _checksum(body: object) -> str:
    return hashlib.sha256(json.dumps(body, sort_keys=True, separators=(",", ":")).encode()).hexdigest()
