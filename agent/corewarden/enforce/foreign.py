"""Remembers the containers whose cpuset another NRI plugin or the platform set.

The agent leaves them alone.
"""

import threading
from collections.abc import Set
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote, unquote

from corewarden.allocate.plan import Plan
from corewarden.linux.files import entries
from corewarden.model.nodestate import Reading
from corewarden.model.records import Records
from corewarden.pods.platforms import explained, placed_by_runtime


class Foreign:
    """The IDs of those containers.

    Each is saved as an empty file of that name, so that a restarted agent and `release` know them too.
    """

    def __init__(self, state_dir: Path) -> None:
        self._folder = state_dir / "foreign"
        self._lock = threading.Lock()  # It is never held across a disk access.
        self._judged: set[str] = set()
        self._saved: frozenset[str] = frozenset()
        self.ids: frozenset[str] = frozenset()

    def load(self) -> frozenset[str]:
        self._saved = frozenset(unquote(file.name) for file in entries(self._folder))
        with self._lock:
            self.ids |= self._saved
        return self.ids

    def judge(self, container_id: str, *, foreign: bool) -> None:
        with self._lock:
            self._judged.add(container_id)
            if foreign:
                self.ids |= {container_id}
        if foreign:
            self._mark(container_id)

    def review(self, seen: Reading, records: Records, plan: Plan) -> None:
        """Judges, when they are first seen, the containers whose creation the NRI plugin missed."""
        if (seen.pins or {}).keys() <= self._judged:
            return
        active = [(pod, c) for pod in records.values() for c in pod.active]
        other_plugin = any(c.id in self.ids and not placed_by_runtime(pod, c.name) for pod, c in active)
        for pod, c in active:
            if c.id not in self._judged and pod.spec and (pin := (seen.pins or {}).get(c.id)):
                confined = pin.cpus not in (plan.usable, plan.target(c).cpus)
                meant = other_plugin or explained(
                    pod, c.name, plan.exclusive(c), pin.cpus, plan.ledger.reserved
                )
                self.judge(c.id, foreign=confined and meant)

    def sweep(self, before: Set[str], active: Set[str]) -> None:
        """Forgets the containers that are no longer active.

        `before` is what `known()` returned before `active` was listed, so that a container created since then
        is kept.
        """
        with self._lock:
            self._judged -= before - active
            self.ids -= before - active
        for container_id in self.ids - self._saved:
            self._mark(container_id)
        with suppress(OSError):
            for container_id in self._saved - self.ids:
                (self._folder / quote(container_id, safe="")).unlink(missing_ok=True)

    def known(self) -> set[str]:
        with self._lock:
            return self._judged | self.ids

    def _mark(self, container_id: str) -> None:
        with suppress(OSError):  # The ID is still known in memory, and each pass tries again.
            self._folder.mkdir(exist_ok=True)
            (self._folder / quote(container_id, safe="")).touch()
