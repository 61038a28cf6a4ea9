"""The messages are kubelet's own, from 1.34 unless a case says otherwise."""

import json
import shlex
from dataclasses import replace
from datetime import datetime

import pytest

from corewarden.model.policy import CpuOption, KubeletPolicy
from corewarden.model.rejections import MAX_GROUPS
from corewarden.model.state import CpuState, MemoryBlock, MemoryState
from corewarden.rules.engine import audit
from tests.rules.fixtures import GIB, app, cpu_state, cpus, init, live, machine, only, pod, pod_list

NOON = "2026-01-05T12:00:00Z"
UNEXPECTED = "UnexpectedAdmissionError", "Pod was rejected: Allocate failed due to {}, which is unexpected"
SHORT = (
    UNEXPECTED[0],
    UNEXPECTED[1].format("not enough cpus available to satisfy request: requested=3, available=2"),
)
SHORT_BEFORE_1_29 = (
    UNEXPECTED[0],
    ("Pod Allocate failed due to not enough cpus available to satisfy request, which is unexpected"),
)
NO_MEMORY = (
    UNEXPECTED[0],
    UNEXPECTED[1].format(
        "[memorymanager] failed to get the default NUMA affinity, "
        "no NUMA nodes with enough memory is available"
    ),
)
ODD = (
    "SMTAlignmentError",
    ("Pod was rejected: SMT Alignment Error: requested 3 cpus not multiple cpus per core = 2"),
)
TOPOLOGY = "TopologyAffinityError", "Pod was rejected: Resources cannot be allocated with Topology locality"
LEAK = {"db": {"warm": "4-7", "app": "1"}}


def few_cores(available, requested):
    return "SMTAlignmentError", (
        "Pod was rejected: SMT Alignment Error: not enough free physical CPUs: "
        f"available physical CPUs = {available}, requested CPUs = {requested}, CPUs per core = 2"
    )


def of(name, kind="StatefulSet", group="apps"):
    owner = {"apiVersion": f"{group}/v1", "kind": kind, "name": name, "controller": True}
    return {"ownerReferences": [owner]}


def refused(why, *members, name="api-0", owner="api", at=NOON, **memory):
    made = pod(name, *members or [app(cpu="3")], meta=of(owner))
    made["status"] = {"phase": "Failed", "reason": why[0], "message": why[1], "startTime": at}
    for amounts in made["spec"]["containers"][0]["resources"].values():
        amounts |= {key.replace("_", "-"): size for key, size in memory.items()}
    return made


def leaker(**options):
    return pod("db", init(), app(), **{"meta": of("db"), **options})


def judge(*args, after=60, **changes):
    return audit(live(*args, wall_time=datetime.fromisoformat(NOON).timestamp() + after, **changes))


def explained(*args, **changes):
    result = judge(*args, **changes)
    assert not result.failed
    return only(result, "pod_rejected")


def on_two_nodes(*args, policy="single-numa-node", scope=None, **changes):
    config = KubeletPolicy(topology_policy=policy, topology_scope=scope)
    return explained(*args, topology=machine(2, 4), kubelet_policy=config, **changes)


def memory(*free, blocks=()):
    """Two NUMA nodes of 8Gi and 2Gi of huge pages, with so many Gi of each free."""
    sizes = [{"memory": m * GIB, "hugepages-2Mi": h * GIB, "hugepages-1Gi": 0} for m, h in (*free, (8, 2))]
    entries = {"other": {str(n): (MemoryBlock("memory", GIB, cpus(n)),) for n in blocks}}
    return MemoryState(
        "Static", entries, allocatable=dict.fromkeys((0, 1), sizes[2]), free=dict(enumerate(sizes[:2]))
    )


@pytest.mark.parametrize("why", [SHORT, SHORT_BEFORE_1_29])
def test_many_pods_make_one_finding_that_names_the_leak_and_its_cure(why):
    pods = [refused(why, name=f"api-{n}", at=f"2026-01-05T11:59:{n:02}Z") for n in range(40)]
    found = explained("0,2-3", LEAK, leaker(), *pods)
    assert (found.severity, found.pod, str(found.workload)) == ("warning", "api-39", "StatefulSet/api")
    assert "40 pods of StatefulSet prod/api" in found.summary
    assert "pod prod/db keeps CPUs 4-7 idle" in found.summary
    assert "StatefulSet prod/db" in found.remedy
    *command, patch = shlex.split(found.command)
    assert command == ["kubectl", "patch", "statefulset", "db", "-n", "prod", "-p"]
    amounts = {"requests": {"cpu": "3999m"}, "limits": {"cpu": "3999m"}}
    assert json.loads(patch)["spec"]["template"]["spec"] == {
        "initContainers": [{"name": "warm", "resources": amounts}]
    }


def test_the_finding_stays_the_same_one_as_more_pods_are_rejected():
    first = refused(SHORT)
    later = refused(SHORT, name="api-1", at="2026-01-05T12:00:05Z")
    assert explained("0-7", {}, first).key == explained("0-7", {}, first, later).key


@pytest.mark.parametrize(("after", "severity"), [(3599, "warning"), (3601, "info")])
def test_it_is_a_warning_for_an_hour(after, severity):
    assert explained("0-7", {}, refused(ODD), after=after).severity == severity


def test_an_init_container_that_still_runs_is_already_the_cause():
    starting = pod("db", init(state="running"), app(state="waiting"), phase="Pending", meta=of("db"))
    assert (
        "prod/db holds CPUs 4-7 for an init container"
        in explained("0,2-3", LEAK, starting, refused(SHORT)).summary
    )


def test_an_ended_pod_that_holds_cpus_is_the_cause():
    found = explained(
        "0,2-3", {"job": {"app": "1,4-7"}}, pod("job", app(state="done"), phase="Succeeded"), refused(SHORT)
    )
    assert "prod/job has ended but still holds CPUs 1,4-7" in found.summary
    assert not found.command


@pytest.mark.parametrize(
    ("default", "entries", "pods"),
    [
        ("0-7", {}, []),
        ("0,2-3", LEAK, [leaker(meta={"creationTimestamp": "2026-01-05T12:00:30Z"})]),
        (
            "0,7",
            {"new": {"app": "1-6"}},
            [pod("new", app(cpu="6"), meta={"creationTimestamp": "2026-01-05T13:00:00Z"})],
        ),
        ("0-3", {"api-0": {"app": "4-7"}}, []),
    ],
    ids=["the leak has gone", "a later leak", "a later pod", "its own remains"],
)
def test_what_was_not_there_is_not_blamed(default, entries, pods):
    summary = explained(default, entries, *pods, refused(SHORT)).summary
    assert 'cannot be told. kubelet said: "Allocate failed due to not enough cpus' in summary


def test_a_leak_too_small_to_matter_is_not_blamed():
    why = SHORT[0], SHORT[1].replace("requested=3, available=2", "requested=5, available=1")
    held = {"db": {"warm": "1", "app": "3-7"}}
    found = explained("0,2", held, pod("db", init(cpu="1"), app(cpu="5")), refused(why, app(cpu="5")))
    assert "too few even without leaks: pod prod/db holds 6" in found.summary


def test_words_that_are_not_known_are_quoted():
    found = explained("0,2-3", LEAK, leaker(), refused((UNEXPECTED[0], "Pod was rejected: a new excuse")))
    assert 'The cause cannot be told. kubelet said: "a new excuse".' in found.summary


def test_a_node_that_has_left_the_static_policy_says_so():
    assert "policy is none now" in explained("0-7", {}, refused(SHORT), kubelet_cpu=CpuState("none")).summary


def test_an_odd_count_is_rounded_up_and_an_odd_init_container_is_unpinned():
    found = explained("0-7", {}, refused(ODD, init(cpu="1"), app(cpu="3"), app("even", "2")))
    assert "container app asks for 3 CPUs, which is not a whole number of cores" in found.summary
    assert (
        "warm a request and limit of cpu: 999m and container app a request and limit of cpu: 4"
        in found.remedy
    )
    assert "even" not in found.summary + found.command


def test_the_sibling_of_a_reserved_cpu_is_the_cpu_that_whole_cores_lack():
    held = {"big": {"app": "2,6"}}, pod("big", app(cpu="2"))
    four = refused(few_cores(2, 4), app(cpu="4"))
    found = explained("0-1,3-5,7", *held, four, topology=machine(1, 4, 2), reserved=cpus("0-1"))
    assert "cannot use CPUs 4-5" in found.summary
    assert "reservedSystemCPUs: 0-1,4-5" in found.remedy


def test_an_init_container_that_was_refused_first_took_nothing():
    large = refused(few_cores(6, 8), init(cpu="8"), app(cpu="2"))
    assert "too few even without leaks" in explained("0-7", {}, large, topology=machine(1, 4, 2)).summary


def test_an_init_container_too_large_for_a_numa_node_need_not_be_pinned():
    assert "4999m" in on_two_nodes("0-7", {}, refused(TOPOLOGY, init(cpu="5"), app())).command


def test_a_topology_policy_that_is_not_known_is_named_as_an_assumption():
    assert (
        "(if the topology policy"
        in on_two_nodes("0-7", {}, refused(TOPOLOGY, app(cpu="5")), policy=None).summary
    )


def test_memory_that_fits_says_nothing_of_cpus_that_saved_files_do_not_show():
    saved = {"topology": None, "offline": True, "kubelet_memory": memory((8, 2), (8, 2))}
    summary = explained("0-7", {}, refused(TOPOLOGY), **saved).summary
    assert "run check on the node. Free now: NUMA nodes 0-1 each have 8Gi" in summary


def test_a_pod_s_own_init_container_can_take_the_whole_cores():
    found = explained("0-7", {}, refused(few_cores(2, 4), init(), app(cpu="4")), topology=machine(1, 4, 2))
    assert "Its own init containers" in found.summary
    assert "3999m" in found.command


def test_a_pod_larger_than_any_numa_node_is_told_the_most_that_fits():
    found = on_two_nodes("0-7", {}, refused(TOPOLOGY, app(cpu="5")), kubelet_memory=memory((7, 2), (8, 1)))
    assert "even when it is empty" in found.summary
    assert (
        "NUMA node 0 has 3 CPUs, 7Gi of memory and 2Gi of hugepages-2Mi; "
        "NUMA node 1 has 4 CPUs, 8Gi of memory and 1Gi of hugepages-2Mi."
    ) in found.summary
    assert "at most 4 CPUs" in found.remedy


def test_room_that_is_split_over_numa_nodes():
    found = on_two_nodes("0,2-5", {"a": {"app": "1,6-7"}}, pod("a", app(cpu="3")), refused(TOPOLOGY))
    assert "none has that much free" in found.summary
    assert "NUMA nodes 0-1 each have 2 CPUs" in found.summary


def test_cpus_on_one_numa_node_and_huge_pages_on_the_other():
    wants = refused(TOPOLOGY, app(cpu="4"), hugepages_2Mi="2Gi")
    found = on_two_nodes("0-7", {}, wants, kubelet_memory=memory((8, 2), (8, 1)))
    assert (
        "needs 4 CPUs, 1Gi of memory and 2Gi of hugepages-2Mi from one NUMA node, and none" in found.summary
    )


def test_a_leak_that_fills_a_numa_node_is_the_cause():
    found = on_two_nodes("0,2-3", LEAK, leaker(), refused(TOPOLOGY))
    assert "pod prod/db keeps CPUs 4-7 idle" in found.summary


@pytest.mark.parametrize(
    ("config", "says"),
    [
        ({"scope": "pod"}, "Under topologyManagerScope pod, its containers together need 6 CPUs from one"),
        ({"policy": None}, "If topologyManagerScope is pod, its containers together need 6 CPUs from one"),
        ({"scope": "container"}, "cannot be told"),
        ({}, "cannot be told"),
    ],
)
def test_containers_that_fit_only_apart(config, says):
    assert says in on_two_nodes("0-7", {}, refused(TOPOLOGY, app(cpu="3"), app("b", "3")), **config).summary


def test_a_container_can_take_the_room_that_the_next_one_needs():
    two = refused(TOPOLOGY, app(cpu="3"), app("b", "3"))
    found = on_two_nodes("0,2-7", {"a": {"app": "1"}}, pod("a", app()), two)
    assert "container b needs 3 CPUs from one NUMA node, and none has that much left" in found.summary
    assert "Scope" not in found.summary
    held = {"db": {"warm": "1", "app": "4"}}
    found = on_two_nodes("0,2-3,5-7", held, pod("db", init(cpu="1"), app()), two)
    assert "pod prod/db keeps CPU 1 idle" in found.summary


def test_the_most_that_fits_is_whole_cores_under_full_pcpus_only():
    config = KubeletPolicy(topology_policy="single-numa-node", cpu_options={CpuOption.FULL_PCPUS_ONLY})
    node = {"topology": machine(2, 2, 2), "kubelet_policy": config, "reserved": cpus("0,2")}
    assert "at most 2 CPUs" in explained("0-7", {}, refused(TOPOLOGY, app(cpu="4")), **node).remedy


def test_a_pod_that_still_ran_at_the_time_had_leaked_nothing():
    job = pod("job", app(cpu="5", state="done"), phase="Succeeded")
    job["status"]["containerStatuses"][0]["state"]["terminated"]["finishedAt"] = "2026-01-05T12:00:30Z"
    assert "cannot be told" in explained("0,2-3", {"job": {"app": "1,4-7"}}, job, refused(SHORT)).summary


def test_a_leak_that_the_scheduler_counts_did_not_mislead_it():
    found = explained("0,5-7", {"db": {"warm": "1-4", "app": "1"}}, leaker(), refused(SHORT))
    assert "cannot be told" in found.summary
    assert "prod/db" in found.summary
    assert not found.command


def test_fractions_that_the_scheduler_does_not_count_add_up():
    held = {"a": {"warm": "1", "app": "2-3"}, "b": {"warm": "4", "app": "5-6"}}
    pods = [pod(name, init(cpu="1"), app(cpu="2"), app("log", "100m")) for name in held]
    why = SHORT[0], SHORT[1].replace("requested=3, available=2", "requested=2, available=1")
    found = {f.kind: f.summary for f in judge("0,7", held, *pods, refused(why, app(cpu="2"))).findings}
    assert "The CPUs that it lacked are leaked" in found["pod_rejected"]
    assert "several such pods" in found["init_container_leak"]


def test_restricted_lets_a_large_pod_span_numa_nodes():
    wide = refused(TOPOLOGY, app(cpu="5"))
    assert "cannot be told" in on_two_nodes("0-7", {}, wide, policy="restricted").summary
    found = on_two_nodes("0-7", {}, wide, policy="restricted", kubelet_memory=memory((8, 2), (8, 2)))
    assert "The CPUs fit in 2 of the NUMA nodes and the memory in 1" in found.summary


def test_a_pod_that_fits_may_have_lacked_a_device():
    assert "a device" in on_two_nodes("0-7", {}, refused(TOPOLOGY)).summary


@pytest.mark.parametrize(
    ("size", "blocks", "says"),
    [
        ("10Gi", "01", "never mixes"),
        ("15Gi", "01", "more than the machine has free"),
        ("10Gi", "", "cannot be told"),
    ],
)
def test_memory_that_the_memory_manager_could_not_place(size, blocks, says):
    state = memory((7, 2), (7, 2), blocks=blocks)
    assert says in on_two_nodes("0-7", {}, refused(NO_MEMORY, memory=size), kubelet_memory=state).summary


def test_findings_are_bounded_however_many_workloads():
    pods = [refused(ODD, name=f"p{n}", owner=f"w{n}") for n in range(MAX_GROUPS + 25)]
    findings = judge("0-7", {}, *pods).findings
    assert len({f.key for f in findings}) == len(findings) == MAX_GROUPS + 1
    assert sum("25 pods of further workloads" in f.summary for f in findings) == 1


def test_nothing_is_judged_without_the_pods():
    result = audit(replace(live("0-7", {}, wall_time=0.0), pods=None))
    assert "pod_rejected" not in result.judged
    assert result.rejected is None


def test_in_saved_files_now_is_the_newest_time_in_the_dump(run_check):
    rejected = refused(SHORT)
    code, report = run_check(cpu_state("0,2-3", LEAK), pod_list(leaker(), rejected))
    found = {f["kind"]: f for f in report["findings"]}
    assert (code, found["pod_rejected"]["severity"]) == (1, "warning")
    assert "prod/db" in found["pod_rejected"]["summary"]
    assert found["init_container_leak"]["workload"] == {"kind": "StatefulSet", "name": "db", "guessed": False}

    newer = pod("web", app(cpu="500m"), meta={"creationTimestamp": "2026-01-05T14:00:00Z"})
    code, report = run_check(cpu_state("0-7", {}), pod_list(newer, rejected))
    assert (code, [f["severity"] for f in report["findings"]]) == (0, ["info"])


def test_saved_files_say_that_they_cannot_explain_topology(run_check):
    _, report = run_check(cpu_state("0-7", {}), pod_list(refused(TOPOLOGY)))
    assert "run check on the node" in report["findings"][0]["summary"]
