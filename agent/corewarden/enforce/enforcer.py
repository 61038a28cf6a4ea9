"""Makes the kernel agree with the plan, in passes and NRI replies, without fighting another writer."""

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

STRIKES = 3  # The agent backs off after this many writes that were undone or did not take effect.
FIRST_BACKOFF, MAX_BACKOFF = 60.0, 600.0
CALM = 120.0  # A write conflict is over once the cpuset has stayed right for this long.
REPLY_LAG = 10.0  # The runtime gets at most this long to apply an NRI reply before a pass writes.
_CHASES = 8  # A pass writes to one container at most this often while NRI replies keep changing its target.


@dataclass(slots=True)
class _Slot:
    """What is known of one active container."""

    # It has every CPU that the container may be on, or is None while that is unknown.
    affinity: CpuSet | None = None
    # This many NRI replies have moved the container. A read from before the latest one is out of date.
    replies: int = 0
    sent: Pin | None = None
    # It is set while an NRI reply moves this container for a new one. It holds the new container's ID, this
    # one's target, and the deadline.
    making_way: tuple[str, Pin, float] | None = None
    stood: bool = False  # True once `sent` has been seen in the kernel.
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
        self._lock = threading.Lock()  # It guards the slots, and is never held across a call to the runtime.
        self._slots: dict[str, _Slot] = {}
        # These are the inputs for which a pass last found nothing to do. An NRI reply that moves anything
        # clears them.
        self._calm: object = None

    @property
    def contested(self) -> frozenset[str]:
        with self._lock:
            return frozenset(cid for cid, slot in self._slots.items() if slot.contested)

    def create_container(self, container: Container) -> tuple[Pin | None, dict[str, Pin]]:
        """The cpusets for an NRI reply: the new container's, and those of neighbours that must make way."""
        with self._lock:
            if (plan := self._plan()) is None:
                return None, {}
            self._calm = None
            updates: dict[str, Pin] = {}
            own = plan.exclusive(container)
            neighbours = self._ours() if own else []
            # The runtime applies the updates in order, and a neighbour may be moving to CPUs of its own.
            for other in sorted(neighbours, key=lambda c: plan.write_order(c, None)):
                affinity, target = self._slots.get(other.id, _Slot()).affinity, plan.target(other)
                if target.cpus.isdisjoint(own) and not (affinity and affinity.isdisjoint(own)):
                    updates[other.id] = self._replied(other, target)
                    self._slots[other.id].making_way = container.id, target, self._clock() + REPLY_LAG
            pin = plan.target(container)
            # A neighbour's update can fail silently, so only the new container's cpuset is taken on trust.
            self._slots[container.id] = _Slot(affinity=pin.cpus, replies=1, sent=pin)
            return pin, updates

    def update(self, container: Container) -> Pin | None:
        """The cpuset for an NRI reply to a CRI update. A new container may have made that update stale."""
        with self._lock:
            pin, slot = self._target(container), self._slots.get(container.id)
            return self._replied(container, pin) if pin and slot and pin != slot.sent else pin

    def apply(self, pins: Mapping[str, Pin], should_continue: Callable[[], bool]) -> dict[str, Pin]:
        """Writes what differs from the plan, and returns the cpusets as they are afterwards."""
        after = dict(pins)
        with self._lock:
            plan, active, foreign = self._plan(), self._pods.active_containers(), self._foreign()
            if (found := (plan, active, foreign, pins)) == self._calm:
                self._calm = found  # Keeping the newest objects lets the next comparison succeed by identity.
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
        for container in sorted(wrong, key=lambda c: plan.write_order(c, pins.get(c.id))):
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
        self._calm = None
        slot = self._slots.setdefault(container.id, _Slot())
        if slot.affinity:
            slot.affinity |= pin.cpus
        slot.replies += 1
        slot.sent, slot.stood = None, False
        return pin

    def _settled(self, slot: _Slot, target: Pin, actual: Pin | None) -> bool:
        if slot.affinity != target.cpus or not target.met_by(actual):
            return False
        slot.stood = slot.stood or slot.sent == target
        if slot.strikes and self._clock() - slot.wrong_at >= CALM:
            slot.strikes = 0
        return True

    def _enforce(self, container: Container, slot: _Slot, *, may_write: bool) -> Pin | None:
        """Brings one container to its target, and returns its cpuset afterwards.

        If the target changes during a write, the write is made again and does not count as a conflict.
        """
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
                if slot.affinity:
                    slot.affinity |= target.cpus
                slot.sent, slot.stood = target, False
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
        """True while the runtime may still be moving this container, as an NRI reply told it to.

        The runtime moves a new container's neighbours before it lists or starts the new container.
        """
        if slot.making_way is None:
            return False
        new_id, pin, until = slot.making_way
        return pin == target and self._pods.unlisted(new_id) and self._clock() < until

    @contextmanager
    def _still_due(self, container: Container, slot: _Slot, target: Pin, replies: int) -> Iterator[bool]:
        with self._lock:
            yield slot.replies == replies and self._target(container) == target

    def _read(self, container: Container, slot: _Slot, target: Pin) -> Pin | None:
        try:
            actual = self._cgroups.read(container, mems=bool(target.mems))
        except SourceError:  # The `cgroups` source reports the failure.
            slot.affinity = actual = None
        if actual:
            # Until the kernel shows the target, an NRI reply may still be on its way there.
            stale = slot.replies and slot.sent is None and not target.met_by(actual)
            if not stale:
                slot.affinity = actual.cpus
            elif slot.affinity:
                slot.affinity |= actual.cpus
        return actual

    def _strike(self, container: Container, slot: _Slot) -> None:
        slot.strikes, slot.wrong_at = slot.strikes + 1, self._clock()
        if slot.contested:
            pause = backoff(slot.strikes - STRIKES + 1, FIRST_BACKOFF, MAX_BACKOFF)
            slot.retry_at = self._clock() + pause
            log.warning("backing_off", pod_uid=container.pod_uid, container=container.name, seconds=pause)
