"""The CPU state joined to the pods, whichever way its entries are keyed."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass, replace

from corewarden.memo import remember_last
from corewarden.model.cpuset import EMPTY, CpuSet, union
from corewarden.model.records import PodRecord, Records
from corewarden.model.state import CpuState


@dataclass(frozen=True, slots=True)
class Assignment:
    pod: PodRecord
    containers: Mapping[str, CpuSet]
    whole_pod: CpuSet  # This is a pod-level set, which the pod's containers divide or share.
    cpus: CpuSet  # These are all the CPUs that the pod holds.
    earlier_run: bool = False  # True if a v1 checkpoint keeps them for containers that have since restarted.


Assignments = Mapping[str, Assignment]


@remember_last  # Most rules ask for this in each pass.
def assignments(state: CpuState, records: Records) -> Assignments:
    """What each pod holds, in order of UID. A pod without a record counts as live."""
    if not state.pins:
        return {}
    if state.by_container_id:
        return _by_container_id(state.by_container_id, records)
    pods = (records.get(uid) or PodRecord(uid) for uid in sorted({*state.entries, *state.pod_entries}))
    found = (_assignment(p, _exclusive(state, p.uid), state.pod_entries.get(p.uid, EMPTY)) for p in pods)
    return {each.pod.uid: each for each in found if each.cpus}


def assigned_cpus(state: CpuState) -> CpuSet:
    by_name = union(cpus for uid in state.entries for cpus in _exclusive(state, uid).values())
    return by_name | union(state.pod_entries.values()) | union(state.by_container_id.values())


def _exclusive(state: CpuState, uid: str) -> Mapping[str, CpuSet]:
    """The pod's entries, without those that only put a platform container on the CPUs that it shares."""
    held = state.entries.get(uid, {})
    if not state.platform:
        return held
    return {name: cpus for name, cpus in held.items() if not cpus <= state.platform}


def _by_container_id(entries: Mapping[str, CpuSet], records: Records) -> Assignments:
    owners: dict[str, tuple[str, str]] = {}
    replaced: set[str] = set()
    for uid, pod in records.items():
        containers = pod.spec.containers if pod.spec else ()
        for c in containers:
            owners |= dict.fromkeys((c.previous_id, c.container_id), (uid, c.name))
            if pod.live and c.previous_id != c.container_id:
                replaced.add(c.previous_id)
        owners |= {c.id: (uid, c.name) for c in pod.containers}
    held: defaultdict[tuple[str, bool], dict[str, CpuSet]] = defaultdict(dict)
    for container_id, cpus in entries.items():
        # A container that no pod has stands in for its lost pod.
        uid, name = owners.get(container_id, (container_id, ""))
        own = held[uid, container_id in replaced]
        own[name] = own.get(name, EMPTY) | cpus
    found = {}
    for (uid, earlier), own in sorted(held.items()):
        pod = records.get(uid) or PodRecord(uid, gone=True, live=False)
        if earlier:  # Those runs have ended as a pod does, while the pod itself goes on.
            ended = _assignment(replace(pod, live=False, containers=()), own, EMPTY)
            found[f"{uid} earlier"] = replace(ended, earlier_run=True)
        else:
            found[uid] = _assignment(pod, own, EMPTY)
    return found


def _assignment(pod: PodRecord, containers: Mapping[str, CpuSet], whole_pod: CpuSet) -> Assignment:
    return Assignment(pod, containers, whole_pod, union(containers.values()) | whole_pod)
