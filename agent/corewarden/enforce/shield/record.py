"""The file of the shield's saved originals, which is replaced atomically by one process at a time."""

import json
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path

from corewarden.enforce.shield.setting import KINDS
from corewarden.linux.files import present, read_text, replace_file, stamp, trying
from corewarden.linux.lock import Lock
from corewarden.model.cpuset import CpuSet
from corewarden.model.errors import RefusedError, SourceError
from corewarden.model.shield import SavedOriginal, Value

VERSION = 1


class Record:
    def __init__(self, state_dir: Path) -> None:
        self.path = state_dir / "shield.json"
        self._lock = Lock(state_dir, ".lock")  # The lock on the folder itself is the ledger's.
        self.close = self._lock.close
        self._saved: object = None

    def exists(self) -> bool:
        """True if the record exists, or if we cannot tell whether it does. A read then reports the reason."""
        with suppress(SourceError):
            return present(self.path)
        return True

    def kept(self) -> bool:
        """True if an agent, or a release, holds the lock."""
        with trying(f"test the lock of the shield's record {self.path}"):
            return self._lock.held()

    def lock(self) -> None:
        with trying(f"lock the shield's record {self.path}"):
            if not self._lock.take():
                raise RefusedError(f"another agent holds {self.path}. Stop it first.")

    def load(self, boot_id: str) -> dict[str, SavedOriginal]:
        """The originals that were saved in this boot.

        A bad file raises SourceError. That stops the shield, which would otherwise save its own changes as
        the node's originals.
        """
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

    def save(self, boot_id: str, held: Mapping[str, SavedOriginal]) -> None:
        """Writes the record, unless the file already has this content."""
        if self._saved != (held, stamp(self.path)):
            entries = {
                key: {"found": _plain(each.found), "ours": [_plain(value) for value in each.ours]}
                for key, each in held.items()
            }
            self.lock()  # The lock is taken again, since someone may have removed the folder.
            with trying(f"write the shield's record {self.path}"):
                whole = {"version": VERSION, "boot_id": boot_id, "held": entries}
                replace_file(self.path, json.dumps(whole, sort_keys=True) + "\n")
            self._saved = dict(held), stamp(self.path)

    def remove(self) -> None:
        with trying(f"remove the shield's record {self.path}"):
            self.path.unlink(missing_ok=True)


def _plain(value: Value) -> str | int:
    return value if isinstance(value, int) else str(value)


def _held(key: str, raw: Mapping[str, str]) -> SavedOriginal:
    parse = int if KINDS[key.partition("/")[0]].holds is int else CpuSet.parse
    if not (found := parse(raw["found"])):
        raise ValueError("nothing is found empty")
    return SavedOriginal(found, tuple(map(parse, raw["ours"])))
