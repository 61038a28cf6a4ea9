"""The ledger on disk: versioned, checksummed, replaced atomically, and written by one agent at a time."""

import fcntl
import hashlib
import json
import os
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import structlog

from corewarden.linux.files import read_text, stamp
from corewarden.model.cpuset import CpuSet
from corewarden.model.errors import InputError, RefusedError, SourceError
from corewarden.model.ledger import Entry, Hint, Ledger

log = structlog.get_logger()

VERSION = 1


def encode(ledger: Ledger) -> str:
    pods = {
        uid: {
            "cpus": {name: str(cpus) for name, cpus in entry.cpus.items()},
            "memory": {
                name: {str(n): dict(s) for n, s in grant.items()} for name, grant in entry.memory.items()
            },
            "hints": {
                name: {"nodes": str(h.nodes), "admissible": h.admissible} for name, h in entry.hints.items()
            },
        }
        for uid, entry in ledger.pods.items()
    }
    body = {
        "boot_id": ledger.boot_id,
        "reserved": str(ledger.reserved),
        "sets_mems": ledger.sets_mems,
        "pods": pods,
    }
    return json.dumps({"version": VERSION, "sha256": _checksum(body), "ledger": body}, sort_keys=True) + "\n"


def decode(text: str) -> Ledger:
    """InputError if it is corrupt, RefusedError if it is from a later release."""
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


def _entry(raw: Any) -> Entry:
    return Entry(
        cpus={name: CpuSet.parse(cpus) for name, cpus in raw["cpus"].items()},
        memory={
            name: {
                int(node): {kind: int(size) for kind, size in sizes.items()} for node, sizes in grant.items()
            }
            for name, grant in raw["memory"].items()
        },
        hints={
            name: Hint(CpuSet.parse(h["nodes"]), bool(h["admissible"])) for name, h in raw["hints"].items()
        },
    )


def _checksum(body: object) -> str:
    return hashlib.sha256(json.dumps(body, sort_keys=True, separators=(",", ":")).encode()).hexdigest()


class LedgerFile:
    def __init__(self, state_dir: Path) -> None:
        self.path = state_dir / "ledger.json"
        self._folder: int | None = None  # open for as long as the lock is held
        self._stamp: object = None  # of the file as last read whole or written

    def lock(self) -> bool:
        """False while another process has it. Locking the folder itself works on a read-only disk too."""
        if self._folder is not None and not self._same_folder(self._folder):
            self.close()  # someone removed the folder, and the lock with it
        if self._folder is None:
            with self._disk_errors("open the folder of"):
                self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                folder = os.open(self.path.parent, os.O_RDONLY | os.O_DIRECTORY)
                try:
                    fcntl.flock(folder, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except OSError as error:
                    os.close(folder)
                    if isinstance(error, BlockingIOError):
                        return False
                    raise
                self._folder = folder
        return True

    def close(self) -> None:
        if self._folder is not None:
            os.close(self._folder)
            self._folder = None

    def load(self) -> Ledger | None:
        """None if there is none. InputError if it is corrupt."""
        with self._disk_errors("read"):
            if not self.path.exists():
                return None
        seen = stamp(self.path)
        try:
            ledger = decode(read_text(self.path))
        except InputError as error:
            raise InputError(f"the ledger {self.path} is corrupt: {error}") from None
        except RefusedError as error:
            raise RefusedError(
                f"the ledger {self.path} is from a newer corewarden: {error}. It is left untouched. "
                "Upgrade again, or run that release's `corewarden release` first."
            ) from None
        self._stamp = seen
        return ledger

    def intact(self) -> bool:
        """Whether the file is still the one that was last read or written."""
        return self._stamp is not None and stamp(self.path) == self._stamp

    def save(self, ledger: Ledger) -> None:
        draft = self.path.with_suffix(".tmp")
        with self._disk_errors("write"):
            try:
                with draft.open("w") as file:
                    file.write(encode(ledger))
                    file.flush()
                    os.fsync(file.fileno())
                self._keep_if_corrupt()
                draft.replace(self.path)
            except OSError:
                with suppress(OSError):
                    draft.unlink()
                raise
            self._stamp = stamp(self.path)
            if self._folder is not None:
                os.fsync(self._folder)

    def remove(self) -> None:
        with self._disk_errors("remove"):
            self._keep_if_corrupt()
            self.path.unlink(missing_ok=True)

    def _keep_if_corrupt(self) -> None:
        if not self.intact():
            try:
                self.load()
            except InputError as error:
                kept = self.path.replace(self.path.with_name(f"ledger.corrupt-{time.time_ns()}.json"))
                log.warning("ledger_set_aside", error=str(error), kept_as=str(kept))

    def _same_folder(self, folder: int) -> bool:
        try:
            return os.path.samestat(os.fstat(folder), self.path.parent.stat())
        except OSError:
            return False

    @contextmanager
    def _disk_errors(self, verb: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise SourceError(f"cannot {verb} the ledger {self.path}: {error.strerror}") from None
