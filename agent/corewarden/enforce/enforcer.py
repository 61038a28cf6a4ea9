"""Making the kernel agree with the plan, for passes and NRI replies, without fighting another writer."""

import threading
from collections.abc import Callable, Iterator, Mapping, Set
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

import structlog

from corewarden.allocate.plan import Plan
from corewarden.backoff import backoff
from corewarden.enforce.cpusets import CpusetWriter
from corewarden.linux.cgroups import Cgroups
from corewarden.model.cpuset import EMPTY, CpuSet
from corewarden.model.errors import SourceError
from corewarden.model.runtime import Container, Pin, State
from corewarden.pods.podmap import PodMap

log = structlog.get_logger()

STRIKES = 3  # writes that were undone, or did not take, before the agent backs off
FIRST_BACKOFF, MAX_BACKOFF = 60.0, 600.0
CALM = 120.0  # a cpuset that has stood for this long is no longer in dispute
REPLY_LAG = 10.0  # the longest that the runtime is left to apply a reply by itself
_CHASES = 8  # writes to one container in a pass while births keep moving its target


@dataclass(slots=True)
class _Slot:
    """What is known of one active container."""

    affinity: CpuSet | None = None  # every CPU that it may be on; None while that is unknown
    replies: int = 0  # NRI replies that have moved it. What was read before one of them says nothing.
    sent: Pin | None = None
    making_way: tuple[str, Pin, float] | None = None  # for which newborn, to where, and until when at most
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
        foreign: Callable[[], Set[str]],
        pods: PodMap,
        cgroups: Cgroups,
        writer: CpusetWriter,
        clock: Callable[[], float],
    ) -> None:
        self._plan, self._pods, self._cgroups, self._writer = plan, pods, cgroups, writer
        self._foreign, self._clock, self._dry_run = foreign, clock, writer.dry_run
        self._lock = threading.Lock()  # over the slots. Never held across a call to the runtime.
        self._slots: dict[str, _Slot] = {}
        self._calm: object = None  # what a pass last found nothing to do about, until a reply moves anyone

    @property
    def contested(self) -> frozenset[str]:
        with self._lock:
            return frozenset(cid for cid, slot in self._slots.items() if slot.contested)

    def birth(self, container: Container) -> tuple[Pin | None, dict[str, Pin]]:
        """For an NRI reply: the new container's cpuset, and those of the neighbours that must make way."""
        with self._lock:
            if (plan := self._plan()) is None:
                return None, {}
            self._calm = None
            updates, own = {}, plan.exclusive(container)
            # The runtime applies these in order, and one of them may be moving to CPUs of its own.
            for other in sorted(self._ours() if own else (), key=lambda c: plan.turn(c, None)):
                affinity, target = self._slots.get(other.id, _Slot()).affinity, plan.target(other)
                if target.cpus.isdisjoint(own) and not (affinity and affinity.isdisjoint(own)):
                    updates[other.id] = self._replied(other, target)
                    self._slots[other.id].making_way = container.id, target, self._clock() + REPLY_LAG
            pin = plan.target(container)
            # A neighbour's update can fail without a word, so only a newborn's cpuset is taken on trust.
            self._slots[container.id] = _Slot(affinity=pin.cpus, replies=1, sent=pin)
            return pin, updates

    def update(self, container: Container) -> Pin | None:
        """For an NRI reply to a CRI update, which a birth may have overtaken."""
        with self._lock:
            pin, slot = self._target(container), self._slots.get(container.id)
            return self._replied(container, pin) if pin and slot and pin != slot.sent else pin

    def apply(self, pins: Mapping[str, Pin], should_continue: Callable[[], bool]) -> dict[str, Pin]:
        """Write what differs, and return the cpusets as they are afterwards."""
        after = dict(pins)
        with self._lock:
            plan, active, foreign = self._plan(), self._pods.active_containers(), self._foreign()
            if (found := (plan, active, foreign, pins)) == self._calm:
                self._calm = found  # the same objects compare at once
                return after
            self._calm, containers = None, [c for c in active if c.id not in foreign]
            self._slots = slots = {c.id: self._slots.get(c.id) or _Slot() for c in containers}
            if plan is None:
                return after
            # `pins` may be older than a reply, so it can only confirm what is known.
            wrong = [c for c in containers if not self._settled(slots[c.id], plan.target(c), pins.get(c.id))]
            if not wrong and not any(slot.strikes for slot in slots.values()):
                self._calm = found
        not_vacated = EMPTY
        for container in sorted(wrong, key=lambda c: plan.turn(c, pins.get(c.id))):
            if (current := self._plan()) is None or not should_continue():
                break
            own, slot = current.exclusive(container), slots[container.id]
            after.pop(container.id, None)
            if actual := self._enforce(container, slot, may_write=own.isdisjoint(not_vacated)):
                after[container.id] = actual
                # A neighbour that cannot be moved at all is reported, and must not leave everyone unpinned.
                if not own and not slot.contested:
                    not_vacated |= actual.cpus - current.target(container).cpus
        return after

    def _ours(self) -> list[Container]:
        return [c for c in self._pods.active_containers() if c.id not in self._foreign()]

    def _target(self, container: Container) -> Pin | None:
        plan = self._plan()
        return plan.target(container) if plan and container.id not in self._foreign() else None

    def _replied(self, container: Container, pin: Pin) -> Pin:
        self._calm, slot = None, self._slots.setdefault(container.id, _Slot())
        slot.affinity = slot.affinity and slot.affinity | pin.cpus
        slot.replies, slot.sent, slot.stood = slot.replies + 1, None, False
        return pin

    def _settled(self, slot: _Slot, target: Pin, actual: Pin | None) -> bool:
        if slot.affinity != target.cpus or not target.met_by(actual):
            return False
        slot.stood = slot.stood or slot.sent == target
        if slot.strikes and self._clock() - slot.wrong_at >= CALM:
            slot.strikes = 0
        return True

    def _enforce(self, container: Container, slot: _Slot, *, may_write: bool) -> Pin | None:
        """Its cpuset afterwards. A write that a new target overtakes is no dispute, and is made again."""
        for _ in range(_CHASES):
            with self._lock:
                if (target := self._target(container)) is None:
                    return None
                # runc makes the cgroup, on all CPUs, before it sets the cpuset. The start wakes another pass.
                if container.state is State.CREATED and slot.replies and slot.sent == target:
                    return None
                actual = self._read(container, slot, target)
                if self._settled(slot, target, actual) or not may_write or self._making_way(slot, target):
                    return actual
                if actual is None and self._pods.unlisted(container.id):
                    return None  # CRI would refuse it. Its start wakes another pass.
                if slot.sent == target:
                    slot.wrong_at = self._clock()
                    # Without a cgroup there is nothing to read back, and in a dry run nothing ever changes.
                    if actual is None or self._dry_run or self._clock() < slot.retry_at:
                        return actual
                undone, replies = slot.stood and slot.sent == target, slot.replies
                slot.affinity, slot.sent, slot.stood = (
                    slot.affinity and slot.affinity | target.cpus,
                    target,
                    False,
                )
            still_due = partial(self._still_due, container, slot, target, replies)
            self._writer.write(container, target, still_due)
            with still_due() as due:
                if due:
                    actual = self._read(container, slot, target)
                    slot.stood = target.met_by(actual)
                    if actual and not self._dry_run and (undone or not slot.stood):
                        self._strike(container, slot)
                    return target if self._dry_run else actual
                slot.sent = None
        return None

    def _making_way(self, slot: _Slot, target: Pin) -> bool:
        """The runtime moves a newborn's neighbours before it lists the newborn, or starts it."""
        if slot.making_way is None:
            return False
        newborn, pin, until = slot.making_way
        return pin == target and self._pods.unlisted(newborn) and self._clock() < until

    @contextmanager
    def _still_due(self, container: Container, slot: _Slot, target: Pin, replies: int) -> Iterator[bool]:
        with self._lock:
            yield slot.replies == replies and self._target(container) == target

    def _read(self, container: Container, slot: _Slot, target: Pin) -> Pin | None:
        try:
            actual = self._cgroups.read(container, mems=bool(target.mems))
        except SourceError:  # the source reports it
            slot.affinity = actual = None
        if actual:
            # Unless it shows the last word, a reply may still be on its way to the kernel.
            stale = slot.replies and slot.sent is None and not target.met_by(actual)
            slot.affinity = (slot.affinity and slot.affinity | actual.cpus) if stale else actual.cpus
        return actual

    def _strike(self, container: Container, slot: _Slot) -> None:
        slot.strikes, slot.wrong_at = slot.strikes + 1, self._clock()
        if slot.contested:
            pause = backoff(slot.strikes - STRIKES + 1, FIRST_BACKOFF, MAX_BACKOFF)
            slot.retry_at = self._clock() + pause
            log.warning("backing_off", pod_uid=container.pod_uid, container=container.name, seconds=pause)
