"""Following an ending pod, and the findings about it, on plain values."""

from dataclasses import replace

import pytest

from corewarden.model.leftovers import OrphanState, Phase, PodVeth
from corewarden.model.nodestate import NodeState
from corewarden.model.pods import Pod
from corewarden.model.records import PodRecord
from corewarden.model.runtime import Container, Sandbox
from corewarden.pods.teardown import follow
from corewarden.rules.engine import audit

MOUNT = "/var/lib/kubelet/pods/u/volumes/kubernetes.io~nfs/data"
NOON = 43200.0  # 1970-01-01T12:00:00Z
SPEC = Pod("u", "prod", "db", (), api_uid="u", grace_seconds=60)
RUNNING = PodRecord("u", "prod", "db", SPEC, containers=(Container("c", "s", "u", "app"),), in_api=True)
STOPPING = replace(RUNNING, spec=replace(SPEC, deleting=True))
STOPPED = replace(STOPPING, containers=(), live=False)
FINISHED = replace(STOPPED, spec=replace(SPEC, phase="Succeeded"))
GONE = replace(STOPPED, in_api=False, gone=True)


def left(*, cgroup=False, volume=False, processes=()):
    cgroups = {"u": ["/cg/podu"]} if cgroup else {}
    volumes = {"u": (MOUNT,)} if volume else {}
    return NodeState(pod_cgroups=cgroups, volumes=volumes, processes={"u": processes}, wall_time=NOON)


ALL, NOTHING = left(cgroup=True, volume=True), left()


class Passes:
    def __init__(self):
        self.teardowns, self.timings = {}, []

    def at(self, now, record, leftovers):
        seen = replace(leftovers, now=now, pods={"u": record} if record else {})
        self.teardowns, timings = follow(self.teardowns, seen)
        self.timings += timings
        self.audit = audit(replace(seen, teardowns=self.teardowns))
        return self.audit.findings


@pytest.fixture
def passes():
    """An agent that has seen the pod running."""
    passes = Passes()
    passes.at(0, RUNNING, ALL)
    return passes


def test_each_phase_is_timed_once(passes):
    passes.at(100, STOPPING, ALL)
    passes.at(104, STOPPING, ALL)
    passes.at(107, STOPPED, ALL)
    passes.at(110, STOPPED, left(cgroup=True))
    passes.at(112, STOPPED, NOTHING)
    passes.at(113, GONE, NOTHING)
    passes.at(120, GONE, NOTHING)
    assert passes.timings == list(zip(Phase, (7, 3, 2, 1), strict=True))
    assert not passes.teardowns


def test_phases_between_two_passes_count_as_zero(passes):
    passes.at(100, STOPPING, ALL)
    passes.at(105, None, NOTHING)
    assert passes.timings == list(zip(Phase, (5, 0, 0, 0), strict=True))


def test_a_pod_that_was_ending_before_the_agent_started_is_not_timed():
    passes = Passes()
    passes.at(0, STOPPING, ALL)
    passes.at(5, STOPPED, ALL)
    passes.at(9, None, NOTHING)
    assert passes.timings == []


def test_an_outage_is_not_timed(passes):
    passes.at(1, STOPPING, ALL)
    passes.teardowns, timings = follow(passes.teardowns, replace(ALL, now=2))
    passes.at(500, STOPPED, NOTHING)
    passes.at(501, None, NOTHING)
    assert timings == passes.timings == []


def test_unknown_mounts_finish_no_phase_and_judge_nothing(passes):
    passes.at(1, STOPPED, ALL)
    passes.timings.clear()
    assert not passes.at(500, STOPPED, replace(ALL, volumes=None))
    assert (passes.timings, passes.audit.orphans) == ([], None)
    assert passes.audit.judged.isdisjoint({"stuck_teardown", "orphaned_pod_cgroup"})


def test_a_finished_job_that_stays_is_not_stuck_and_its_stay_is_not_timed(passes):
    passes.at(1, FINISHED, ALL)
    passes.at(3, FINISHED, NOTHING)
    assert not passes.at(9000, FINISHED, NOTHING)
    passes.at(9001, None, NOTHING)
    assert passes.timings == list(zip(Phase, (0, 2, 0, 0), strict=True))


@pytest.mark.parametrize(
    ("record", "leftovers", "phase", "holder"),
    [
        (STOPPING, left(cgroup=True, processes=("pid 7 (dd)",)), "containers", "pid 7 (dd)"),
        (replace(STOPPING, in_api=False, gone=True), ALL, "containers", "container app"),
        (STOPPED, ALL, "volumes", MOUNT),
        (FINISHED, ALL, "volumes", MOUNT),
        (GONE, left(volume=True), "volumes", MOUNT),
        (replace(STOPPED, sandboxes=(Sandbox("s", "u", "prod", "db"),)), ALL, "volumes", "sandbox"),
        (STOPPED, left(cgroup=True, processes=("pid 7 (dd)",)), "cgroup", "pid 7 (dd)"),
        (STOPPED, left(cgroup=True), "cgroup", "/cg/podu is empty"),
        (STOPPED, NOTHING, "api_object", "kubelet has not deleted"),
        (replace(STOPPED, spec=replace(STOPPED.spec, finalizers=("a/b",))), NOTHING, "api_object", "a/b"),
    ],
)
def test_stuck_only_after_the_pods_own_grace_period_and_names_what_holds_it(
    passes, record, leftovers, phase, holder
):
    assert not passes.at(100, record, leftovers)
    assert not passes.at(159, record, leftovers)
    [finding] = passes.at(160, record, leftovers)
    assert (finding.kind, finding.namespace, finding.pod) == ("stuck_teardown", "prod", "db")
    assert f"phase {phase}" in finding.summary
    assert holder in finding.summary


@pytest.mark.parametrize(
    ("deadline", "stuck"),
    [
        ("1970-01-01T09:00:00Z", True),
        ("1970-01-01T12:00:20Z", False),
        ("1970-01-01T11:59:50Z", False),
        ("", False),
    ],
)
def test_a_first_look_goes_by_the_deletion_timestamp(deadline, stuck):
    record = replace(STOPPING, spec=replace(STOPPING.spec, deletion_deadline=deadline))
    assert bool(Passes().at(0, record, ALL)) is stuck


@pytest.mark.parametrize(
    ("leftovers", "state", "holder"),
    [
        (left(cgroup=True, volume=True, processes=("pid 7",)), OrphanState.HAS_PROCESSES, "pid 7"),
        (ALL, OrphanState.HAS_VOLUMES, MOUNT),
        (left(cgroup=True), OrphanState.EMPTY, "empty"),
    ],
)
def test_an_orphan_is_reported_once_by_state(passes, leftovers, state, holder):
    passes.at(1, GONE, leftovers)
    [finding] = passes.at(500, GONE, leftovers)
    assert finding.kind == "orphaned_pod_cgroup"
    assert holder in finding.summary
    assert passes.audit.orphans == {"u": state}


def test_a_cgroup_that_the_watch_has_not_caught_up_with_is_no_orphan_and_is_never_timed():
    passes = Passes()
    assert not passes.at(0, PodRecord("u"), ALL)
    passes.at(10, PodRecord("u", gone=True, live=False), ALL)
    passes.at(20, None, NOTHING)
    assert passes.timings == []


def test_a_static_pod_that_waits_to_start_is_neither_stuck_nor_an_orphan():
    passes, waiting = Passes(), replace(STOPPED, spec=replace(SPEC, static=True), static=True)
    passes.at(0, waiting, ALL)
    assert not passes.at(900, waiting, ALL)


def test_veths_are_judged_only_when_known(passes):
    assert "orphaned_veth" not in passes.audit.judged
    [finding] = passes.at(
        1, None, replace(NOTHING, orphaned_veths=(PodVeth("veth1", "s", "u", "prod", "db"),))
    )
    assert (finding.kind, finding.pod, finding.subject) == ("orphaned_veth", "db", "veth1")
    assert "orphaned_veth" in passes.audit.judged
