"""Brings the shield's settings to their desired values.

Each original is saved before the write, so that it can be put back. If another writer keeps undoing a write,
the reconciler backs off.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import structlog

from corewarden.backoff import backoff
from corewarden.enforce.enforcer import CALM, FIRST_BACKOFF, MAX_BACKOFF, STRIKES
from corewarden.enforce.shield.setting import Goal, ImmovableError, Node, Setting
from corewarden.model.cpuset import CpuSet
from corewarden.model.errors import CorewardenError
from corewarden.model.shield import Part, SavedOriginal, Value

log = structlog.get_logger()

# Reloads of systemd and resizes undo a write now and then. Only a competing writer does so again this soon.
SOON = 45.0


@dataclass(slots=True)
class _Dispute:
    """The state of a setting whose writes were undone, did not take effect, or failed."""

    strikes: int = 0
    wrong_at: float = 0.0
    retry_at: float = 0.0
    error: str | None = None


@dataclass(frozen=True, slots=True)
class _Change:
    key: str
    setting: Setting[Any]
    target: Value
    last: bool  # True if the write puts back the original, after which the saved entry is dropped.
    undone: bool


class Reconciler:
    def __init__(
        self,
        node: Node,
        originals: dict[str, SavedOriginal],
        save: Callable[[Mapping[str, SavedOriginal]], None],
    ) -> None:
        self._node, self.originals, self._save = node, originals, save
        self._disputes: dict[str, _Dispute] = {}
        self._immovable: set[str] = set()
        self._rehearsed: dict[str, Value] = {}  # It holds the value that a dry run last logged for each key.
        self._goals: Mapping[str, Goal] = {}  # These are the goals of the previous call.
        self._online = self._offline = CpuSet()
        self.problems: dict[Part, str] = {}
        self.writes = 0

    @property
    def disputed(self) -> bool:
        return bool(self._disputes)

    @property
    def contested(self) -> tuple[tuple[Part, str], ...]:
        lost = (key for key, each in self._disputes.items() if each.strikes >= STRIKES and not each.error)
        return tuple(sorted((setting.part, setting.label) for setting in map(self._node.setting, lost)))

    def reconcile(
        self,
        goals: Mapping[str, Goal],
        online: CpuSet,
        present: CpuSet,
        should_continue: Callable[[], bool] = lambda: True,
    ) -> int:
        """Applies the goals, and restores each saved original whose key is not among them.

        A goal of None leaves its setting as it is. Returns how many writes were due.
        """
        self._online, self._offline, self.problems = online, present - online, {}
        keys = dict.fromkeys((*goals, *self.originals))
        self._disputes = {key: each for key, each in self._disputes.items() if key in keys}
        self._rehearsed = {key: each for key, each in self._rehearsed.items() if key in keys}
        self._node.known = {key: setting for key, setting in self._node.known.items() if key in keys}
        changes = []
        for key in keys:
            if key in goals and goals[key] is None:
                continue
            if change := self._try(self._plan, key, goals.get(key)):
                changes.append(change)
        self._goals = {key: goal or self._goals.get(key) for key, goal in goals.items()}
        if changes:
            self._save(self.originals)
        for change in changes:
            if should_continue() and not self._node.settings.dry_run:
                self._try(self._apply, change.key, change)
        self._save(self.originals)
        return len(changes)

    def _try(self, step: Callable[[str, Any], _Change | None], key: str, argument: object) -> _Change | None:
        try:
            return step(key, argument)
        except ImmovableError:
            log.info("shield_cannot_move", what=self._node.setting(key).label)
            self._immovable.add(key)
            self.originals.pop(key, None)
        except CorewardenError as error:
            self.problems.setdefault(self._node.setting(key).part, str(error))
        return None

    def _plan(self, key: str, goal: Goal) -> _Change | None:
        setting, original, now = self._node.setting(key), self.originals.get(key), self._node.clock()
        if key in self._immovable:
            return None
        if (current := setting.read()) is None:
            self._forget(key)
            return None
        is_ours = original is not None and any(self._same(current, each) for each in original.ours)
        changed_by_other = original is not None and not is_ours
        # A value that someone else wrote is the administrator's choice, so it becomes the original.
        overruled = changed_by_other and not setting.lags
        found = self._whole(current) if original is None or overruled else original.found
        if isinstance(found, CpuSet) and found.isdisjoint(self._online) and not setting.remembered:
            # The kernel does the same with anything that has lost its last online CPU.
            found = self._whole(self._online)
        target = goal(found) if goal else found
        last = self._same(target, found) and not (setting.lags and goal and original)
        dispute = self._disputes.get(key)
        if self._same(current, target) and not (last and original and setting.remembered):
            self._keep(key, None if last else SavedOriginal(found, (target,)))
            if dispute and (dispute.error or now - dispute.wrong_at >= (CALM if dispute.retry_at else SOON)):
                del self._disputes[key]
            return None
        if self._node.settings.dry_run:
            if self._rehearsed.get(key) != target:
                log.info("shield_write", result="dry_run", what=setting.label, to=str(target))
            self._rehearsed[key] = target
            return _Change(key, setting, target, last, undone=False)
        if dispute and now < dispute.retry_at and (dispute.error or not last):
            dispute.wrong_at = now
            if dispute.error:
                self.problems.setdefault(setting.part, dispute.error)
            return None
        setting.prepare()
        self.originals[key] = SavedOriginal(found, (current, target))
        undone = changed_by_other and not last and self._defies(key, current)
        return _Change(key, setting, found if last else target, last, undone)

    def _defies(self, key: str, current: Value) -> bool:
        """True if another writer has set a value that the previous goal would not have allowed."""
        if not isinstance(current, CpuSet):
            return False  # Each resize sets the quota again, even one of memory alone.
        # The writer could not know of CPUs that have become exclusive since the previous goal.
        before = self._goals.get(key)
        return before is not None and not self._same(before(current), current)

    def _apply(self, key: str, change: _Change) -> None:
        setting, error = change.setting, None
        try:
            if change.last:
                setting.restore(change.target, self._online)
            else:
                setting.write(change.target)
        except CorewardenError as failure:
            error = str(failure)
        self.writes += 1
        if (actual := setting.read()) is None:  # It has just ended, which explains any error.
            self._forget(key)
            return
        took = error is None and self._same(actual, change.target)
        if took and change.last:
            self._keep(key, None)
        elif took:
            self._keep(key, SavedOriginal(self.originals[key].found, (change.target,)))
        else:
            error = error or f"{setting.label} shows {actual} after a write of {change.target}"
            self.problems.setdefault(setting.part, error)
        # One exclusive container moves every pause container and interrupt, which is too many lines for
        # `info`.
        emit = log.debug if setting.kind in ("pause", "irq") and took else log.info
        emit("shield_write", result="ok" if took else "failed", what=setting.label, to=str(change.target))
        if change.undone or not took:
            self._strike(key, error)

    def _strike(self, key: str, error: str | None) -> None:
        dispute, now = self._disputes.setdefault(key, _Dispute()), self._node.clock()
        if not dispute.retry_at and not error and now - dispute.wrong_at > SOON:
            dispute.strikes = 0
        dispute.strikes, dispute.wrong_at, dispute.error = dispute.strikes + 1, now, error
        if dispute.strikes >= STRIKES:
            pause = backoff(dispute.strikes - STRIKES + 1, FIRST_BACKOFF, MAX_BACKOFF)
            dispute.retry_at = now + pause
            log.warning("backing_off", what=self._node.setting(key).label, seconds=pause)

    def _keep(self, key: str, original: SavedOriginal | None) -> None:
        if original:
            self.originals[key] = original
        else:
            self.originals.pop(key, None)

    def _forget(self, key: str) -> None:
        if (original := self.originals.get(key)) and not self._node.settings.dry_run:
            self._node.setting(key).leave(original.found, self._online)
        self.originals.pop(key, None)
        self._disputes.pop(key, None)

    def _same(self, one: Value, other: Value) -> bool:
        if one == other:
            return True
        if isinstance(one, CpuSet) and isinstance(other, CpuSet):
            return not (one.bits ^ other.bits) & self._online.bits
        return False

    def _whole(self, value: Value) -> Value:
        """Adds the offline CPUs to a set of all the online ones, so that it covers a CPU that comes back."""
        return value | self._offline if isinstance(value, CpuSet) and self._online <= value else value
