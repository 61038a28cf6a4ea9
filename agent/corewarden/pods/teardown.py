"""Follows each ending pod through the phases of its teardown."""

from collections.abc import Mapping
from contextlib import suppress
from datetime import datetime

from corewarden.memo import remember_last
from corewarden.model.leftovers import Phase, Teardown
from corewarden.model.nodestate import Reading
from corewarden.model.records import PodRecord, Records

Timings = list[tuple[Phase, float]]

_ORDER = tuple(Phase)
_RUNNING = Teardown(Phase.CONTAINERS)
# The pod has finished and is cleaned up, as a Job's pod is until someone deletes it.
_KEPT = Teardown(Phase.API_OBJECT)
_DEFAULT_GRACE = 30  # Kubernetes' own default serves for a pod whose spec the agent never saw.


def follow(before: Mapping[str, Teardown], seen: Reading) -> tuple[Mapping[str, Teardown], Timings]:
    """Where each pod stands, and the phases that were finished since the last pass, with their seconds.

    Running pods have an entry too: only a teardown that was seen from its start is timed.
    """
    if seen.pods is None:
        return {}, []
    running, ending = _running_and_ending(seen.pods)
    after, timings = dict(running), []
    for record in ending:
        if current := _advance(before.get(record.uid), record, seen):
            after[record.uid] = current
    can_tell = seen.pod_cgroups is not None and seen.volumes is not None
    for uid, old in before.items():
        new = after.get(uid)
        seen_throughout = old.timed and (new.timed if new else can_tell)
        if new is not old and seen_throughout:
            timings += _finished_phases(old, new, seen.now)
    return after, timings


def _finished_phases(old: Teardown, new: Teardown | None, now: float) -> Timings:
    """The phases between two passes. All the time since the first of them began is counted as its own."""
    first = _ORDER.index(old.phase)
    end = _ORDER.index(new.phase) if new else len(_ORDER)
    spent = 0.0 if old.since is None else now - old.since
    return [(phase, spent if phase is old.phase else 0.0) for phase in _ORDER[first:end]]


@remember_last
def _running_and_ending(pods: Records) -> tuple[Mapping[str, Teardown], list[PodRecord]]:
    # A static pod's end is only known long after it.
    running = {uid: _RUNNING for uid, r in pods.items() if r.spec and not r.static and not _ending(r)}
    return running, [r for r in pods.values() if _ending(r)]


def _ending(record: PodRecord) -> bool:
    # A static pod that waits for a volume has no sandbox either, but its mirror says that it is wanted.
    waiting = record.static and record.in_api and record.spec is not None and not record.spec.finished
    return record.ending and not waiting


def _advance(old: Teardown | None, record: PodRecord, seen: Reading) -> Teardown | None:
    now = seen.now
    if record.active:
        phase = Phase.CONTAINERS
    elif seen.volumes is None or seen.pod_cgroups is None:
        return None
    elif record.uid in seen.volumes:
        phase = Phase.VOLUMES
    elif record.uid in seen.pod_cgroups:
        phase = Phase.CGROUP
    elif not record.in_api or record.static:
        return None
    elif record.spec and record.spec.deleting:
        phase = Phase.API_OBJECT
    else:
        return _KEPT
    if old is None:
        return Teardown(phase, now, now + _grace_left(record, seen.wall_time), timed=False)
    if phase is old.phase and old.since is not None:
        return old
    due = now + _grace(record) if old.since is None else old.due
    return Teardown(phase, now, due, timed=old.timed and _ORDER.index(phase) >= _ORDER.index(old.phase))


def _grace(record: PodRecord) -> float:
    return record.spec.grace_seconds if record.spec else _DEFAULT_GRACE


def _grace_left(record: PodRecord, wall_time: float | None) -> float:
    """The seconds left to a pod that was already ending when the agent first looked."""
    if not record.spec or not record.spec.deleting:
        return _grace(record) if record.active else 0
    if wall_time is not None:
        with suppress(ValueError):
            left = datetime.fromisoformat(record.spec.deletion_deadline).timestamp() - wall_time
            # A forced deletion sets the deadline to its own time, yet kubelet still gives the full period.
            return min(_grace(record), left + _grace(record))
    return _grace(record)


@remember_last
def leaving(records: Records) -> list[PodRecord]:
    """The pods that are ending or have ended. They are few, so a settled pass need not look at every pod."""
    return [r for r in records.values() if r.ending or not r.live]
