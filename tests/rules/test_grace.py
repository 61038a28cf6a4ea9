from dataclasses import replace

import pytest

from corewarden.formats.podjson import parse_pod
from corewarden.model.findings import Audit
from corewarden.model.leftovers import OrphanState
from corewarden.model.nodestate import AGENT
from corewarden.model.pods import Rejection
from corewarden.model.records import PodRecord
from corewarden.model.runtime import Sandbox
from corewarden.model.state import MemoryBlock, MemoryState
from corewarden.rules.engine import audit
from corewarden.rules.grace import Grace
from tests.rules.fixtures import app, cpus, init, kinds, live, pod

ENTRIES = {"p": {"warm": "4-7", "app": "1"}}
LEAKING = live("0,2-3", ENTRIES, pod("p", init(), app()))
CLEAN = live("0-7", {})
BLIND = replace(LEAKING, pods=None)


def history(*snapshots, grace=30):
    """What is reported after each read, 10 s apart."""
    timers = Grace(grace)
    return [timers.confirm(audit(node_state), 10 * n) for n, node_state in enumerate(snapshots)]


def leaked(results):
    return [None if each.leaks is None else len(each.leaked_cpus) for each in results]


def neighbour(on, *, taken):
    """A shared container on the CPUs `on`, while the CPU `taken` is exclusive."""
    pool = str(cpus("0-7") - cpus(taken))
    db = pod("db", app(state="waiting"))
    return live(pool, {"db": {"app": taken}}, db, pod("web", app(cpu="100m")), on={"web.app": on})


def test_a_leak_is_reported_once_it_has_lasted():
    results = history(*[LEAKING] * 4, CLEAN)
    assert leaked(results) == [0, 0, 0, 4, 0]
    assert [r.unaccounted_cpus for r in results] == [len(r.findings) for r in results] == [0, 0, 0, 1, 0]


def test_no_grace_still_takes_two_reads():
    assert leaked(history(LEAKING, LEAKING, grace=0)) == [0, 4]


def test_a_clean_read_starts_the_timer_again():
    assert not any(leaked(history(LEAKING, LEAKING, LEAKING, CLEAN, LEAKING, LEAKING, LEAKING)))


def test_a_recovered_agent_does_not_show_a_healed_leak():
    results = history(*[LEAKING] * 4, BLIND, BLIND, LEAKING)
    assert leaked(results)[3:] == [4, None, None, 4]
    assert results[-1].findings == results[3].findings
    assert results[-1].unaccounted_cpus == 1


def test_each_leaked_cpu_has_its_own_timer():
    results = history(*[live("0-6", {})] * 3, live("0-5", {}))
    unowned = next(f for f in results[-1].findings if f.kind == "unowned_cpus")
    assert results[-1].leaked_cpus == unowned.cpus == cpus("7")
    assert "use CPU 7:" in unowned.summary


def test_reads_between_kubelets_two_writes_never_add_up():
    torn = [live(str(cpus("0-7") - cpus(str(cpu))), {}) for cpu in range(1, 8)]
    assert not any(result.findings or result.leaks for result in history(*torn))


def test_deleting_a_leaking_pod_causes_no_spike():
    last = history(*[LEAKING] * 4, live("0,2-3", ENTRIES))[-1]
    assert (last.findings, last.leaks, last.unaccounted_cpus) == ((), (), 0)


def test_a_container_that_is_always_one_tick_behind_has_not_drifted():
    lags = [neighbour(str(cpus("0-7") - cpus(str(cpu))), taken=str(cpu + 1)) for cpu in range(1, 7)] * 3
    assert all(audit(node_state).findings for node_state in lags)
    assert not any(result.findings for result in history(*lags))


def test_a_stuck_container_has_drifted_though_the_pool_keeps_changing():
    results = history(*(neighbour("0-7", taken=str(cpu)) for cpu in range(1, 5)))
    assert [kinds(result) for result in results] == [[], [], [], [("cpuset_drift", "warning")]]


def test_a_container_that_a_writer_keeps_moving_has_drifted():
    results = history(*(neighbour(f"{cpu},7", taken="7") for cpu in range(4)))
    assert kinds(results[-1]) == [("cpuset_drift", "warning")]


def test_timers_are_bounded_by_what_is_there():
    grace = Grace(30)
    for n in range(50):
        grace.confirm(audit(live("0-6", {f"gone-{n}": {"app": "7"}})), n)
        grace.confirm(audit(BLIND), n)
        assert sum(map(len, grace._since.values())) == 4
    grace.confirm(audit(CLEAN), 50)
    assert sum(map(len, grace._since.values())) == 0


def test_an_orphan_keeps_its_timer_when_its_state_changes():
    grace = Grace(30)
    assert grace.confirm(Audit(orphans={"p": OrphanState.HAS_VOLUMES}), 0).orphans == {}
    assert grace.confirm(Audit(), 10).orphans is None
    assert grace.confirm(Audit(orphans={"p": OrphanState.EMPTY}), 30).orphans == {"p": OrphanState.EMPTY}


def test_stale_memory_is_a_warning_once_it_outlives_a_later_admission():
    books = MemoryState("Static", {"gone": {"app": (MemoryBlock("memory", 1 << 30, cpus("0")),)}})

    def beside_a_pod(first_seen, *, admitted=True):
        node_state = live("0-7", {}, pod("new", app(cpu="100m")), memory_state=books)
        sandboxes = (Sandbox("s", "new", "prod", "new"),) * admitted
        new = replace(node_state.pods["new"], first_seen=first_seen, sandboxes=sandboxes)
        return replace(node_state, pods={"new": new, "gone": PodRecord("gone", gone=True, live=False)})

    early, waiting, later = beside_a_pod(1), beside_a_pod(40, admitted=False), beside_a_pod(40)
    results = history(early, early, early, early, waiting, later, later, early)
    assert [r.findings[0].severity for r in results[3:]] == ["info", "info", "info", "warning", "warning"]


DELETED = live("0-5", {"gone": {"app": "6-7"}})
FINISHED = live("0-5", {"job": {"app": "6-7"}}, pod("job", app(cpu="2", state="done"), phase="Succeeded"))


def unaccounted(*snapshots):
    return [result.unaccounted_cpus for result in history(*snapshots)]


def with_pod_admitted(node_state, at):
    spec, sandbox = parse_pod(pod("new", app(cpu="100m"))), Sandbox("s", "new", "prod", "new")
    new = PodRecord("new", "prod", "new", spec, (sandbox,), first_seen=at)
    return replace(node_state, pods={**node_state.pods, "new": new})


@pytest.mark.parametrize("ended", [DELETED, FINISHED], ids=["deleted", "finished"])
def test_an_ended_pods_entry_is_unaccounted_only_once_it_has_outlived_an_admission(ended):
    assert leaked(history(*[ended] * 6))[-1] == 2
    assert unaccounted(*[ended] * 6) == [0] * 6
    assert unaccounted(*[ended] * 4, *[with_pod_admitted(ended, 40)] * 2, ended) == [0, 0, 0, 0, 0, 2, 2]


def test_an_admission_that_frees_the_entry_causes_no_spike():
    # The checkpoint was read just before the admission, and the pods just after.
    assert not any(unaccounted(*[DELETED] * 4, with_pod_admitted(DELETED, 40), with_pod_admitted(CLEAN, 40)))


def test_an_admission_while_the_pod_was_still_ending_proves_nothing():
    assert not any(unaccounted(DELETED, *[with_pod_admitted(DELETED, 10)] * 6))


def test_an_entry_that_outlives_a_rejection_is_unaccounted():
    refused = replace(parse_pod(pod("api", app(cpu="6"))), rejection=Rejection("TopologyAffinityError", ""))
    rejecting = replace(DELETED, terminal={"api": refused})
    assert unaccounted(*[DELETED] * 4, rejecting, rejecting)[-1] == 2
    assert not any(unaccounted(*[rejecting] * 6)), "it was rejected before the pod ended"


@pytest.mark.parametrize("where", [{"offline": True}, {"pinner": AGENT}], ids=["probe", "ledger"])
def test_a_stale_entry_counts_at_once_where_no_admission_can_be_awaited(where):
    assert unaccounted(*[replace(DELETED, **where)] * 4)[-1] == 2
