"""Making the kernel agree with the plan, without fighting another writer."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial

import structlog

from corewarden.allocate.plan import Plan
from corewarden.enforce.cpusets import CpusetWriter
from corewarden.linux.cgroups import Cgroups
from corewarden.model.cpuset import EMPTY
from corewarden.model.runtime import Container, Pin

log = structlog.get_logger()

STRIKES = 3  # writes that were undone, or did not take, before the agent backs off
FIRST_BACKOFF, MAX_BACKOFF = 60.0, 600.0
CALM = 120.0  # a cpuset that has stood for this long is no longer in dispute


@dataclass(slots=True)
class _Slot:
    """What is known of one active container."""

    actual: Pin | None = None  # None while that is in doubt
    sent: Pin | None = None
    stood: bool = False  # `sent` was seen in the kernel
    wrong_at: float = 0.0
    strikes: int = 0
    retry_at: float = 0.0

    @property
    def contested(self) -> bool:
        return self.strikes >= STRIKES


class Enforcer:
    def __init__(
        self,
        plan: Callable[[], Plan | None],
        cgroups: Cgroups,
        writer: CpusetWriter,
        clock: Callable[[], float],
        *,
        dry_run: bool,
    ) -> None:
        self._plan, self._cgroups, self._writer, self._clock, self._dry_run = (
            plan,
            cgroups,
            writer,
            clock,
            dry_run,
        )
        self._slots: dict[str, _Slot] = {}

    @property
    def contested(self) -> frozenset[str]:
        return frozenset(cid for cid, slot in list(self._slots.items()) if slot.contested)

    def target(self, container: Container) -> Pin | None:
        plan = self._plan()
        return plan.target(container) if plan else None

    def last_seen(self, container_id: str) -> Pin | None:
        slot = self._slots.get(container_id)
        return (slot.actual or slot.sent) if slot else None

    def handed_over(self, container_id: str, pin: Pin, *, newborn: bool) -> None:
        """An NRI reply carries this cpuset. The next pass reads it back."""
        slot = self._slots.setdefault(container_id, _Slot())
        # A neighbour's update can fail without a word, so only a newborn's cpuset is taken on trust.
        slot.actual, slot.sent, slot.stood = None, (pin if newborn else None), False

    def apply(
        self,
        containers: list[Container],
        pins: Mapping[str, Pin],
        unlisted: Callable[[str], bool],
        go_on: Callable[[], bool],
    ) -> dict[str, Pin]:
        """Write what differs, and return the cpusets as they are afterwards."""
        self._slots = slots = {c.id: self._slots.get(c.id) or _Slot() for c in containers}
        after, plan, now = dict(pins), self._plan(), self._clock()
        if plan is None:
            return after
        wrong = [
            c for c in containers if not self._in_order(slots[c.id], plan.target(c), pins.get(c.id), now)
        ]
        not_vacated = EMPTY
        for container in sorted(wrong, key=lambda c: plan.turn(c, pins.get(c.id))):
            # NRI replies go on beside this loop, so both the target and the kernel are asked afresh.
            target, slot = self.target(container), slots[container.id]
            if target is None or not go_on():
                break
            actual = self._cgroups.read(container, mems=bool(target.mems))
            if actual is None and unlisted(container.id):
                continue  # CRI would refuse it. Its start wakes another pass.
            own = plan.exclusive(container)
            if not self._in_order(slot, target, actual, now) and own.isdisjoint(not_vacated):
                actual = self._write(container, slot, target, actual)
            if actual:
                after[container.id] = actual
                # A neighbour that cannot be moved at all is reported, and must not leave everyone unpinned.
                if not own and not slot.contested:
                    not_vacated |= actual.cpus - target.cpus
            else:
                after.pop(container.id, None)
        return after

    def _in_order(self, slot: _Slot, target: Pin, actual: Pin | None, now: float) -> bool:
        """Note what was read, and say whether there is nothing to do for now."""
        if actual:
            slot.actual = actual
        if target.met_by(actual):
            slot.stood = slot.stood or slot.sent == target
            if now - slot.wrong_at >= CALM:
                slot.strikes = 0
            return True
        if slot.sent == target:  # a new target is no dispute
            slot.wrong_at = now
        # Without a cgroup there is nothing to read back, and in a dry run nothing ever changes.
        return slot.sent == target and (actual is None or self._dry_run or now < slot.retry_at)

    def _write(self, container: Container, slot: _Slot, target: Pin, actual: Pin | None) -> Pin | None:
        undone = slot.stood and slot.sent == target
        slot.actual, slot.sent, slot.stood = None, None, False
        self._writer.write(container, target, partial(self.target, container))
        target = self.target(container) or target
        slot.actual = actual = self._cgroups.read(container, mems=bool(target.mems))
        slot.sent, slot.stood = target, target.met_by(actual)
        if actual and not self._dry_run and (undone or not slot.stood):
            slot.strikes, slot.wrong_at = slot.strikes + 1, self._clock()
            if slot.contested:
                pause = min(FIRST_BACKOFF * 2 ** min(slot.strikes - STRIKES, 8), MAX_BACKOFF)
                slot.retry_at = self._clock() + pause
                log.warning("backing_off", pod_uid=container.pod_uid, container=container.name, seconds=pause)
        return target if self._dry_run else actual
