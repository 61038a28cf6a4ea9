"""Bringing the pod records up to date, and the sweep that empties them."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from typing import TypeVar

from corewarden.model.pods import ApiView, Pod, Role, Status, by_uid
from corewarden.model.records import PodRecord, Records
from corewarden.model.runtime import Container, Run, RuntimeView, Sandbox, State
from corewarden.pods.unmirrored import infer

_STATES = {Status.RUNNING: State.RUNNING, Status.SUCCEEDED: State.EXITED, Status.FAILED: State.EXITED}
T = TypeVar("T", Sandbox, Container)
_CONFIG_HASH = re.compile(r"[0-9a-f]{32}")


def track(
    records: Records,
    api: ApiView | None,
    runtime: RuntimeView,
    traces: Collection[str],
    now: float,
    grace: float,
    runs: Mapping[str, Run] | None = None,
) -> Records:
    """Bring the records up to date. `traces` are the pod UIDs that checkpoints or cgroups mention.

    Without `api`, the containers are followed but no pod is declared terminated. `runs` give a spec to
    pods that the apiserver has not shown.
    """
    sandboxes_of, containers_of = _by_pod(runtime.sandboxes), _by_pod(runtime.containers)

    def follow(uid: str) -> PodRecord:
        old = records.get(uid) or PodRecord(uid, first_seen=now, sandbox_lost=now)
        sandboxes, containers = tuple(sandboxes_of.get(uid, ())), tuple(containers_of.get(uid, ()))
        listed = api.get(uid) if api else None
        spec = listed or old.spec
        shown_before = spec is not None and not old.provisional
        gone = old.gone
        if api:
            gone = not listed and (shown_before or api.listed_at >= old.first_seen)
        same = (sandboxes, containers, gone) == (old.sandboxes, old.containers, old.gone)
        settled = old.live and shown_before and not old.static and not old.ending
        if same and settled and spec is old.spec:
            return old
        if runs and (spec is None or spec.inferred):
            spec = infer(spec, sandboxes, containers, runs)
        named: Pod | Sandbox | PodRecord = spec or next(iter(sandboxes), old)
        static = named.static or (not named.name and _CONFIG_HASH.fullmatch(uid) is not None)
        record = PodRecord(
            uid=uid,
            namespace=named.namespace,
            name=named.name,
            spec=spec,
            sandboxes=sandboxes,
            containers=containers,
            static=static,
            first_seen=old.first_seen,
            sandbox_lost=now if old.sandboxes and not sandboxes else old.sandbox_lost,
            in_api=listed is not None if api else old.in_api,
            gone=gone,
            init_finished=spec is not None and init_is_finished(spec, sandboxes, containers),
        )
        ended = _is_terminated(record, now, grace) and (api is not None or not old.live)
        return replace(record, live=False) if ended else record

    uids = {*records, *(api.pods if api else ()), *sandboxes_of, *containers_of, *traces}
    return {uid: follow(uid) for uid in uids}


def _by_pod(items: Iterable[T]) -> dict[str, list[T]]:
    found = defaultdict(list)
    for each in items:
        found[each.pod_uid].append(each)
    return found


def _is_terminated(record: PodRecord, now: float, grace: float) -> bool:
    if record.active:
        return False
    if not record.static:
        return record.ending
    # A mirror pod comes and goes by itself, and may describe an earlier run of the same manifest.
    if record.spec and record.spec.finished and not any(s.ready for s in record.sandboxes):
        return True
    if record.spec and record.in_api and record.spec.phase == "Pending":
        return False  # Its first sandbox is yet to come.
    return not record.sandboxes and now - record.sandbox_lost >= grace


def init_is_finished(spec: Pod, sandboxes: tuple[Sandbox, ...], containers: tuple[Container, ...]) -> bool:
    """True if the pod's init containers have finished, and none is due to run again.

    The runtime is asked first, because `Initialized` can stay true while a new sandbox runs them.
    """
    inits = spec.inits
    if not inits:
        return True
    if any(c.active and c.name == init.name for c in containers for init in inits):
        return False
    newest = max(sandboxes, key=lambda s: (s.ready, s.attempt), default=None)
    done = all(c.status in (Status.SUCCEEDED, Status.UNREPORTED) for c in inits)
    if newest:
        begun = {c.name for c in containers if c.sandbox_id == newest.id}
    else:
        # A dump has no sandboxes, and there an app that has exited may be from before a re-run.
        begun = {c.name for c in containers if c.active or done}
    if any(c.role is Role.APP and c.name in begun for c in spec.containers):
        return True
    rerun_due = newest is not None and newest.attempt > 0 and inits[-1].name not in begun
    return spec.initialized and done and not rerun_due


def named_interfaces(records: Records) -> set[str]:
    return {r.spec.near_interface for r in records.values() if r.live and r.spec and r.spec.near_interface}


def sweep(records: Records, traces: Collection[str]) -> Records:
    """Drop what belongs to no live pod, so that no map grows. A container's stop removes nothing.

    An ended pod's name stays while the node still shows something of it, so that a finding can say whose
    leftovers they are, and while its deletion is under way.
    """
    return {
        uid: record if record.live or not record.containers else replace(record, containers=())
        for uid, record in records.items()
        if _listed(record) or record.sandboxes or record.containers or uid in traces or _awaited(record)
    }


def _listed(record: PodRecord) -> bool:
    return record.in_api and not (record.spec and record.spec.terminal)


def _awaited(record: PodRecord) -> bool:
    """True if the pod is live and may yet show itself.

    While the apiserver is down no pod ends, but one that came and went meanwhile must not stay.
    """
    return record.live and (record.spec is not None or record.static) and not record.lapsed


def records_from_dump(pods: Iterable[Pod], traces: Collection[str]) -> Records:
    """Records for an audit of saved files, where the pods' status stands in for the runtime."""
    records = {uid: PodRecord(uid, gone=True, live=False) for uid in traces}
    for pod in by_uid(pods).values():
        containers = tuple(
            Container(c.container_id or f"{pod.uid}/{c.name}", "", pod.uid, c.name, _STATES[c.status])
            for c in pod.containers
            if c.status in _STATES
        )
        ending = pod.finished or (pod.deleting and not pod.static)
        records[pod.uid] = PodRecord(
            uid=pod.uid,
            namespace=pod.namespace,
            name=pod.name,
            spec=pod,
            containers=containers,
            static=pod.static,
            in_api=True,
            live=not ending or any(c.active for c in containers),
            init_finished=init_is_finished(pod, (), containers),
        )
    return records
