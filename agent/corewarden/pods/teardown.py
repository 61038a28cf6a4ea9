"""Teardown (F5): follow each ending pod through its phases, and report what is stuck or left behind."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import datetime

from corewarden.model.findings import Audit, Finding, Kind, Severity
from corewarden.model.leftovers import Leftovers, OrphanState, Phase, PodCgroup, PodVeth, Teardown
from corewarden.model.records import PodRecord, Records
from corewarden.model.snapshot import Snapshot

Timings = list[tuple[Phase, float]]

_ORDER = tuple(Phase)
_RUNNING = Teardown(Phase.CONTAINERS)
_KEPT = Teardown(Phase.API_OBJECT)  # finished and cleaned up, as a Job's pod is until someone deletes it
_DEFAULT_GRACE = 30  # Kubernetes' own, for a pod whose spec the agent never saw

_FREE_THE_MOUNT = (
    "Look in kubelet's log for why the unmount fails, and check the volume's CSI driver or server. "
    "`fuser -vm` on the mount point shows what keeps it busy. Do not delete files under it."
)
_END_THE_PROCESS = (
    "Look at the processes on the node (`systemd-cgls`, or cgroup.procs). One in state D is waiting for "
    "a device or a file server. Once they have ended, kubelet removes the cgroup."
)
_CHECK_KUBELET = "Check that kubelet is running, and look for the pod's UID in its log."


def follow(
    before: Mapping[str, Teardown], records: Records | None, leftovers: Leftovers, now: float
) -> tuple[Mapping[str, Teardown], Timings]:
    """Where each pod stands, and the phases that were finished since the last pass, with their seconds.

    Running pods have an entry too: only a teardown that was seen from its start is timed.
    """
    if records is None:
        return {}, []
    after, timings = {}, []
    for uid, record in records.items():
        if not _ending(record):
            if record.spec and not record.static:  # a static pod's end is only known long after it
                after[uid] = _RUNNING
        elif current := _advance(before.get(uid), record, leftovers, now):
            after[uid] = current
    for uid, old in before.items():
        new = after.get(uid)
        if new is not old and old.timed and (new.timed if new else _can_tell(leftovers)):
            finished = _ORDER[_ORDER.index(old.phase) : _ORDER.index(new.phase) if new else None]
            spent = 0.0 if old.since is None else now - old.since
            timings += [(phase, spent if phase is old.phase else 0.0) for phase in finished]
    return after, timings


def _ending(record: PodRecord) -> bool:
    # A static pod that waits for a volume has no sandbox either, but its mirror says that it is wanted.
    waiting = record.static and record.in_api and record.spec is not None and not record.spec.finished
    return record.ending and not waiting


def _can_tell(leftovers: Leftovers) -> bool:
    return leftovers.cgroups is not None and leftovers.volumes is not None


def _advance(old: Teardown | None, record: PodRecord, leftovers: Leftovers, now: float) -> Teardown | None:
    if record.active:
        phase = Phase.CONTAINERS
    elif leftovers.volumes is None or leftovers.cgroups is None:
        return None
    elif record.uid in leftovers.volumes:
        phase = Phase.VOLUMES
    elif record.uid in leftovers.cgroups:
        phase = Phase.CGROUP
    elif not record.in_api or record.static:
        return None
    elif record.spec and record.spec.deleting:
        phase = Phase.API_OBJECT
    else:
        return _KEPT
    if old is None:
        return Teardown(phase, now, now + _grace_left(record, leftovers.wall_time), timed=False)
    if phase is old.phase and old.since is not None:
        return old
    due = now + _grace(record) if old.since is None else old.due
    return Teardown(phase, now, due, timed=old.timed and _ORDER.index(phase) >= _ORDER.index(old.phase))


def _grace(record: PodRecord) -> float:
    return record.spec.grace_seconds if record.spec else _DEFAULT_GRACE


def _grace_left(record: PodRecord, wall_time: float | None) -> float:
    """For a pod that was already ending when the agent first looked."""
    if not record.spec or not record.spec.deleting:
        return _grace(record) if record.active else 0
    if wall_time is not None:
        with suppress(ValueError):
            left = datetime.fromisoformat(record.spec.deletion_deadline).timestamp() - wall_time
            # A forced deletion sets the deadline to its own time, yet kubelet still gives the full period.
            return min(_grace(record), left + _grace(record))
    return _grace(record)


def teardown_rules(snapshot: Snapshot) -> Audit:
    records, left = snapshot.pods, snapshot.leftovers
    findings: list[Finding] = []
    judged: set[Kind] = set()
    orphans = None
    if records is not None and left.orphaned_veths is not None:
        judged.add(Kind.ORPHANED_VETH)
        findings += map(_orphaned_veth, left.orphaned_veths)
    if records is not None and left.cgroups is not None and left.volumes is not None:
        judged |= {Kind.ORPHANED_POD_CGROUP, Kind.STUCK_TEARDOWN}
        orphans = {}
        for uid, cgroup in left.cgroups.items():
            record = records.get(uid)
            if record and not record.live and not record.in_api:
                orphans[uid], finding = _orphaned_cgroup(record, cgroup, left.volumes.get(uid, ()))
                findings.append(finding)
        for record, phase in _overdue(snapshot, records):
            if record.uid not in orphans:
                held = _holder(record, phase, left.cgroups.get(record.uid), left.volumes.get(record.uid, ()))
                summary = f"Teardown is stuck in phase {phase}: {held[0]}."
                findings.append(_finding(Kind.STUCK_TEARDOWN, record, summary, held[1], phase))
    return Audit(tuple(findings), frozenset(judged), orphans=orphans)


def _overdue(snapshot: Snapshot, records: Records) -> Iterator[tuple[PodRecord, Phase]]:
    for uid, teardown in snapshot.teardowns.items():
        if teardown.since is not None and snapshot.now >= teardown.due and uid in records:
            yield records[uid], teardown.phase


def _holder(
    record: PodRecord, phase: Phase, cgroup: PodCgroup | None, mounts: Sequence[str]
) -> tuple[str, str]:
    """What holds the pod in this phase, and the remedy."""
    running = ", ".join(cgroup.processes) if cgroup else ""
    if phase is Phase.CONTAINERS:
        what = f"container {_some([c.name for c in record.active])} has outlasted the pod's grace period"
        remedy = f"{_CHECK_KUBELET} A process in state D cannot be killed until its I/O returns."
        return what + (f" (processes: {running})" if running else ""), remedy
    if any(sandbox.ready for sandbox in record.sandboxes):
        behind = f"; {_some(mounts)} is still mounted" if mounts else ""
        remedy = f"{_CHECK_KUBELET} A network plugin that fails its DEL keeps a sandbox from stopping."
        return f"its sandbox has not stopped{behind}", remedy
    if phase is Phase.VOLUMES:
        return f"{_some(mounts)} is still mounted", _FREE_THE_MOUNT
    if phase is Phase.CGROUP and cgroup:
        if running:
            return f"{cgroup.path} still has processes: {running}", _END_THE_PROCESS
        return f"{cgroup.path} is empty but has not been removed", _CHECK_KUBELET
    if record.spec and record.spec.finalizers:
        remedy = "Check the controller that owns the finalizer. Removing it by hand skips its clean-up."
        return f"the node is done, and finalizer {_some(record.spec.finalizers)} keeps the pod", remedy
    return "the node is done, but kubelet has not deleted the pod from the apiserver", _CHECK_KUBELET


def _orphaned_cgroup(
    record: PodRecord, cgroup: PodCgroup, mounts: Sequence[str]
) -> tuple[OrphanState, Finding]:
    holders = [f"{_some(mounts)} is still mounted"] if mounts else []
    if cgroup.processes:
        state, remedy = OrphanState.HAS_PROCESSES, _END_THE_PROCESS
        holders.insert(0, f"it still has processes: {', '.join(cgroup.processes)}")
    elif mounts:
        state, remedy = OrphanState.HAS_VOLUMES, f"{_FREE_THE_MOUNT} Leave the cgroup until it is unmounted."
    else:
        state = OrphanState.EMPTY
        remedy = "Check kubelet, which removes these within seconds. --repair pod-cgroups removes it too."
    summary = f"The pod is gone but its cgroup {cgroup.path} remains; {'; '.join(holders) or 'it is empty'}."
    return state, _finding(Kind.ORPHANED_POD_CGROUP, record, summary, remedy)


def _orphaned_veth(veth: PodVeth) -> Finding:
    return _finding(
        Kind.ORPHANED_VETH,
        PodRecord(veth.pod_uid, veth.namespace, veth.pod),
        f"Link {veth.name} remains though its sandbox {veth.sandbox_id[:13]} is gone, "
        "so something still holds the sandbox's network namespace.",
        f"Match the link-netnsid of `ip link show {veth.name}` in `lsns -t net` or `ip netns` to find the "
        "process or mount that holds it. The link goes when that does.",
        veth.name,
    )


def _finding(kind: Kind, record: PodRecord, summary: str, remedy: str, subject: str = "") -> Finding:
    name = record.name or record.uid
    return Finding(
        kind, Severity.WARNING, summary, remedy, record.uid, record.namespace, name, subject=subject
    )


def _some(names: Sequence[str]) -> str:
    return "".join(names[:1]) + (f" (and {len(names) - 1} more)" if len(names) > 1 else "")
