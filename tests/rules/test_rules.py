"""The rules that need a live node, and what stays unknown without each source."""

from dataclasses import replace
from pathlib import Path

import pytest

from corewarden.model.health import Down
from corewarden.model.ledger import Entry, Hint, Ledger
from corewarden.model.nodestate import AGENT, NodeState
from corewarden.model.policy import CpuOption, Policy, TopologyPolicy
from corewarden.model.records import PodRecord
from corewarden.model.runtime import Container, Pin
from corewarden.model.state import CpuState, MemoryBlock, MemoryState
from corewarden.pods.pinned import pools
from corewarden.rules.engine import RULES, audit
from tests.rules.fixtures import GIB, app, cpus, edited, init, kinds, live, machine, only, pod

LEAKING = live("0,2-3", {"p": {"warm": "4-7", "app": "1"}}, pod("p", init(), app()))
PAIR = ("0-6", {"db": {"app": "7"}}, pod("db", app()), pod("web", app(cpu="500m")))
TWO_NODES = machine(nodes=2, cores=4)
INVALID = ("checkpoint_invalid", "critical")


def memory(uid, nodes, size=GIB):
    return MemoryState("Static", {uid: {"app": (MemoryBlock("memory", size, cpus(nodes)),)}})


def test_every_kind_has_a_runbook_section():
    lines = (Path(__file__).parents[2] / "docs/findings.md").read_text().splitlines()
    assert {f"## {kind}" for kind in RULES} <= set(lines)


def test_without_sources_nothing_is_called_clean():
    result = audit(NodeState(pinner=AGENT))
    assert (result.judged, result.leaks, result.unaccounted) == (frozenset(), None, None)


@pytest.mark.parametrize(
    ("source", "unknown", "leaks_known"),
    [
        (
            "pods",
            {"init_container_leak", "stale_assignment", "cpuset_drift", "unpinned_container"},
            False,
        ),
        ("topology", {"unowned_cpus", "numa_misaligned", "checkpoint_invalid"}, False),
        ("pins", {"cpuset_drift", "cpu_overlap"}, True),
        ("kubelet_cpu", {"checkpoint_invalid"}, True),
    ],
)
def test_a_dead_source_blanks_what_depends_on_it(source, unknown, leaks_known):
    assert unknown <= audit(LEAKING).judged
    result = audit(replace(LEAKING, **{source: None}))
    assert unknown.isdisjoint(result.judged)
    assert "shared_pool_empty" in result.judged
    assert (result.leaks is not None) == leaks_known


def test_policy_none_is_healthy_whatever_containers_run_on():
    none = CpuState("none")
    node_state = live(
        "", {}, pod("p", app()), on={"p.app": "3"}, cpu_state=none, kubelet_cpu=none, reserved=None
    )
    result = audit(node_state)
    assert (result.findings, result.leaks, result.unaccounted) == ((), (), ())
    assert pools(node_state, result)["shared"] == cpus("0-7")


def test_a_pod_that_the_watch_has_not_shown_proves_nothing():
    record = PodRecord("p", containers=(Container("p.app", "s", "p", "app"),))
    result = audit(replace(LEAKING, pods={"p": record}, pins={"p.app": Pin(cpus("0-7"))}))
    assert (result.findings, result.leaks, result.unaccounted) == ((), (), ())


def test_pools_divide_the_online_cpus():
    found = {name: str(each) for name, each in pools(LEAKING, audit(LEAKING)).items()}
    assert found == {"reserved": "0", "shared": "2-3", "exclusive": "1", "leaked": "4-7"}
    blind = replace(LEAKING, reserved=None)
    assert pools(blind, audit(blind)) is None


def test_a_cpu_in_no_list_is_unowned():
    result = audit(live("0-5", {}))
    assert kinds(result) == [INVALID, ("unowned_cpus", "warning")]
    assert (result.leaked_cpus, result.unaccounted_cpus) == (cpus("6-7"), 0)


def test_a_strict_reservation_is_not_unowned_even_when_kubelet_is_silent():
    assert audit(live("1-7", {})).findings == ()
    result = audit(live("1-7", {}, reserved=None))
    assert (result.findings, result.leaks) == ((), None)


def test_drift_of_a_pinned_container():
    assert audit(live(*PAIR, on={"db.app": "7", "web.app": "0-6"})).findings == ()
    result = audit(live(*PAIR, on={"db.app": "0-7", "web.app": "0-6"}))
    assert kinds(result) == [("cpuset_drift", "warning")]
    assert "runs on CPUs 0-7 but should be on CPU 7" in result.findings[0].summary


def test_a_neighbour_on_an_exclusive_cpu_is_an_overlap_too():
    result = audit(live(*PAIR, on={"db.app": "7", "web.app": "0-7"}))
    assert only(result, "cpuset_drift").pod == "web"
    assert (only(result, "cpu_overlap").pod, only(result, "cpu_overlap").cpus) == ("db", cpus("7"))


def test_an_offline_cpu_invalidates_the_checkpoint_but_is_no_drift():
    node_state = live(
        "0-7", {}, pod("web", app(cpu="500m")), on={"web.app": "0-6"}, topology=machine(cores=7)
    )
    assert kinds(audit(node_state)) == [INVALID]


def test_the_agents_own_memory_pin_can_drift():
    node_state = live(*PAIR, pinner=AGENT, topology=TWO_NODES, memory_state=memory("db", "1"))
    assert (
        audit(replace(node_state, pins={**node_state.pins, "db.app": Pin(cpus("7"), cpus("1"))})).findings
        == ()
    )
    result = audit(replace(node_state, pins={**node_state.pins, "db.app": Pin(cpus("7"), cpus("0-1"))}))
    assert "NUMA nodes 0-1" in only(result, "cpuset_drift").summary


@pytest.mark.parametrize(
    ("node_state", "why"),
    [
        (
            live(*PAIR, health={"memory_checkpoint": Down("it is empty", damaged=True)}),
            "memory_manager_state",
        ),
        (live(*PAIR, kubelet_config=edited(cpu_policy="none")), "now says none"),
        (live(*PAIR, pinner=AGENT, kubelet_config=edited(cpu_policy="static")), "now says static"),
        (live(*PAIR, kubelet_config=edited(reserved=cpus("0,7"))), "lacks CPU 7"),
        (live(*PAIR, kubelet_config=edited(cpu_options={CpuOption.STRICT_RESERVATION})), "reserved CPU 0"),
        (live("1-7", {}, kubelet_config=edited(cpu_options=frozenset())), "lacks CPU 0"),
        (live("1-7", {}, kubelet_config=edited(reserved=cpus("0-1"))), "reserved CPU 1"),
        (live("0-6", {}, reserved=cpus("0,7")), "brought online"),
        (live(*PAIR, kubelet_memory=MemoryState("None", defects=("bad sum",))), "bad sum"),
        (
            live(
                *PAIR,
                kubelet_memory=MemoryState("None"),
                kubelet_config=edited(memory_policy="Static"),
            ),
            "Static",
        ),
        (
            live(
                *PAIR,
                kubelet_memory=MemoryState("Static", machine={0: {"memory": 8 * GIB, "hugepages-1Gi": GIB}}),
            ),
            "huge",
        ),
    ],
)
def test_reasons_for_kubelet_to_refuse(node_state, why):
    assert why in only(audit(node_state), "checkpoint_invalid").summary


def test_changes_that_kubelet_accepts():
    config = edited(
        cpu_policy="static", memory_policy="Static", reserved=cpus("0-1"), cpu_options=frozenset()
    )
    topology = replace(machine(), memory={0: {"memory": 7 * GIB, "hugepages-1Gi": GIB}})
    books = MemoryState("Static", machine={0: {"memory": 8 * GIB, "hugepages-1Gi": GIB}})
    result = audit(live("0-7", {}, kubelet_config=config, kubelet_memory=books, topology=topology))
    assert result.findings == ()


@pytest.mark.parametrize(
    ("changes", "why"),
    [
        ({"reserved": cpus("0-5")}, "Only 1 of the unreserved"),
        ({"policy": Policy(frozenset({CpuOption.FULL_PCPUS_ONLY}))}, "full-pcpus-only"),
        ({"rival": "kubelet is static"}, "stopped writing"),
    ],
)
def test_manage_mode_says_why_a_container_is_unpinned(changes, why):
    result = audit(live(*PAIR, pod("big", app(cpu="3")), pinner=AGENT, **changes))
    assert why in only(result, "unpinned_container").summary


def test_manage_mode_reports_a_container_that_could_not_grow():
    given = "0", {"p": {"app": "1-7"}}, pod("p", app(cpu="8"))
    assert "has only CPUs 1-7" in only(audit(live(*given, pinner=AGENT)), "unpinned_container").summary
    assert kinds(audit(live(*given))) == [("wrong_cpu_count", "warning")]


def test_a_shortage_names_the_pod_that_will_not_end():
    old = pod("old", app(cpu="6"), meta={"deletionTimestamp": "now"})
    result = audit(live("0-1", {"old": {"app": "2-7"}}, old, pod("new", app(cpu="3")), pinner=AGENT))
    assert "prod/old is ending and still holds CPUs 2-7" in only(result, "unpinned_container").summary


def test_competing_writers():
    assert (
        only(audit(live(*PAIR, pinner=AGENT, contested=frozenset({"db.app"}))), "competing_writer").pod
        == "db"
    )
    assert kinds(audit(NodeState(pinner=AGENT, rival="kubelet is static"))) == [
        ("competing_writer", "critical")
    ]


def test_no_remedy_in_manage_mode_touches_kubelets_files():
    entries = {"p": {"warm": "4-5", "app": "1"}, "q": {"app": "1"}, "gone": {"app": "6"}}
    pods = pod("p", init(), app()), pod("q", app())
    result = audit(
        live("0,2-3", entries, *pods, on={"q.app": "2"}, pinner=AGENT, memory_state=memory("gone", "0"))
    )
    assert len({f.kind for f in result.findings}) == 6
    assert not [f for f in result.findings if "kubelet" in f.remedy]


def placed(own, *, meta=(), **changes):
    entries = {"p": {"app": own}}
    given = pod("p", app(cpu=len(cpus(own))), meta=meta)
    return audit(live(str(cpus("0-7") - cpus(own)), entries, given, topology=TWO_NODES, **changes))


def test_cpus_are_misaligned_only_if_one_node_would_do():
    assert kinds(placed("4-7")) == kinds(placed("3-7")) == []
    assert kinds(placed("3-4")) == [("numa_misaligned", "info")]
    assert kinds(placed("3-4", topology_policy="best-effort")) == [("numa_misaligned", "warning")]


def test_memory_is_misaligned_only_if_one_node_would_do():
    assert "memory on NUMA 0" in only(placed("4", memory_state=memory("p", "0")), "numa_misaligned").summary
    assert kinds(placed("4", memory_state=memory("p", "0-1", 12 * GIB))) == []


@pytest.mark.parametrize(("allocatable", "found"), [(7 * GIB, []), (8 * GIB, [("numa_misaligned", "info")])])
def test_memory_that_is_reserved_makes_no_room(allocatable, found):
    sizes = {node: {"memory": allocatable} for node in (0, 1)}
    state = replace(memory("p", "0-1", 15 * GIB // 2), allocatable=sizes)
    assert kinds(placed("4", memory_state=state)) == found


@pytest.mark.parametrize(
    ("node", "said"), [(1, ""), (-1, ""), (0, "eth1 on NUMA 0"), ("no such link", "no such link")]
)
def test_the_named_interface(node, said):
    meta = {"annotations": {"corewarden/near-interface": "eth1"}}
    result = placed("4", meta=meta, pinner=AGENT, interfaces={"eth1": node})
    assert [said in f.summary for f in result.findings] == [True] * bool(said)


def test_a_pod_that_kubelet_would_reject_is_a_warning():
    ledger = Ledger(pods={"p": Entry(hints={"app": Hint(cpus("0-1"), admissible=False)})})
    policy = Policy(topology=TopologyPolicy.SINGLE_NUMA_NODE)
    assert kinds(placed("3-7", pinner=AGENT, ledger=ledger, policy=policy)) == [
        ("numa_misaligned", "warning")
    ]
