"""What the shield found, on disk: replaced atomically, and written by one process at a time."""

import fcntl
import json
import os
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from corewarden.enforce.shield.knob import KINDS
from corewarden.linux.files import read_text, replace_file, stamp
from corewarden.model.cpuset import CpuSet
from corewarden.model.errors import SourceError
from corewarden.model.shield import Held, Value

VERSION = 1


class Record:
    def __init__(self, state_dir: Path) -> None:
        self.path = state_dir / "shield.json"
        self._lock_file = state_dir / ".lock"  # the folder's own lock is the ledger's
        self._lock: int | None = None
        self._saved: object = None

    def exists(self) -> bool:
        return os.path.lexists(self.path)

    def lock(self) -> bool:
        """False while another process has it."""
        if self._lock is None:
            with self._disk_errors("lock"):
                self.path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
                self._lock = os.open(self._lock_file, os.O_RDONLY | os.O_CREAT, 0o600)
                try:
                    fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
                except OSError as error:
                    self.close()
                    if not isinstance(error, BlockingIOError):
                        raise
        return self._lock is not None

    def close(self) -> None:
        if self._lock is not None:
            os.close(self._lock)
            self._lock = None

    def load(self, boot_id: str) -> dict[str, Held]:
        """Nothing from another boot. A bad file stops the shield, lest it take its work for the node's."""
        if not self.exists():
            return {}
        try:
            raw = json.loads(read_text(self.path))
            if raw["version"] > VERSION:
                raise SourceError(
                    f"{self.path} is of format {raw['version']}, and this release reads up to {VERSION}. It "
                    "is left untouched. Upgrade again, or run that release's `corewarden release` first"
                )
            held = {key: _held(key, each) for key, each in raw["held"].items()}
            if raw["boot_id"] != boot_id:
                return {}
        except (ValueError, TypeError, KeyError, AttributeError, OverflowError, RecursionError):
            raise SourceError(
                f"{self.path} is corrupt, so what the shield found is unknown. It is left untouched. "
                "Reboot the node or undo the shield by hand (docs/shield.md), then remove that file"
            ) from None
        self._saved = held.copy(), stamp(self.path)
        return held

    def save(self, boot_id: str, held: Mapping[str, Held]) -> None:
        """Unless the file has it already."""
        if self._saved != (held, stamp(self.path)):
            entries = {
                key: {"found": _plain(each.found), "ours": [_plain(value) for value in each.ours]}
                for key, each in held.items()
            }
            with self._disk_errors("write"):
                if not self._lock_file.exists():  # someone removed the folder, and the lock with it
                    self.close()
                    self.lock()
                whole = {"version": VERSION, "boot_id": boot_id, "held": entries}
                replace_file(self.path, json.dumps(whole, sort_keys=True) + "\n")
            self._saved = dict(held), stamp(self.path)

    def remove(self) -> None:
        with self._disk_errors("remove"):
            self.path.unlink(missing_ok=True)

    @contextmanager
    def _disk_errors(self, verb: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            raise SourceError(f"cannot {verb} the shield's record {self.path}: {error.strerror}") from None


def _plain(value: Value) -> str | int:
    return value if isinstance(value, int) else str(value)


def _held(key: str, raw: Mapping[str, str]) -> Held:
    parse = int if KINDS[key.partition("/")[0]].holds is int else CpuSet.parse
    if not (found := parse(raw["found"])):
        raise ValueError("nothing is found empty")
    return Held(found, tuple(map(parse, raw["ours"])))
