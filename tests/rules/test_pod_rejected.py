"""The messages are kubelet's own, from 1.34 unless a case says otherwise."""

from dataclasses import replace
from datetime import datetime

import pytest

from corewarden.model.policy import CpuOption, KubeletPolicy, Scope, TopologyPolicy
from corewarden.model.rejections import MAX_GROUPS
from corewarden.model.state import CpuState, DevicePool, DeviceState, MemoryBlock, MemoryState
from corewarden.rules.engine import audit
from tests.rules.fixtures import GIB, app, cpu_state, cpus, init, live, machine, only, patch_of, pod, pod_list

GPU = "example.com/gpu"
KNOWN = KubeletPolicy(
    version=(1, 34),
    cpu_options=frozenset(),
    memory_policy="None",
    topology_policy=TopologyPolicy.NONE,
    topology_scope=Scope.CONTAINER,
    prefer_closest=False,
    pod_level_managers=False,
)
WHOLE_CORES = replace(KNOWN, cpu_options=frozenset([CpuOption.FULL_PCPUS_ONLY]))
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


def refused(why, *members, name="api-0", owner="api", at=NOON, **more):
    made = pod(name, *members or [app(cpu="3")], meta=of(owner))
    made["status"] = {"phase": "Failed", "reason": why[0], "message": why[1], "startTime": at}
    for amounts in made["spec"]["containers"][0]["resources"].values():
        amounts |= {GPU if key == "gpu" else key.replace("_", "-"): size for key, size in more.items()}
    return made


def leaker(**options):
    return pod("db", init(), app(), **{"meta": of("db"), **options})


def judge(*args, after=60, **changes):
    changes = {"kubelet_policy": KNOWN, "devices": DeviceState(), **changes}
    return audit(live(*args, wall_time=datetime.fromisoformat(NOON).timestamp() + after, **changes))


def explained(*args, **changes):
    result = judge(*args, **changes)
    assert not result.failed
    return only(result, "pod_rejected")


def on_two_nodes(*args, policy="single-numa-node", scope="container", options=KNOWN, **changes):
    policy, scope = policy and TopologyPolicy(policy), scope and Scope(scope)
    config = replace(options, topology_policy=policy, topology_scope=scope)
    return explained(*args, **{"topology": machine(2, 4), "kubelet_policy": config, **changes})


def gpus(healthy, used=(), unlisted=0):
    """Each healthy GPU is given as its NUMA node. Pod `a` holds those at the indexes in `used`."""
    pool = DevicePool({f"gpu{n}": cpus(node) for n, node in enumerate(healthy)}, unlisted=unlisted)
    return DeviceState({GPU: pool}, {"a": {"app": {GPU: frozenset(f"gpu{n}" for n in used)}}} if used else {})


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
    assert (found.cause, found.resources, found.count) == ("leak", ("cpu",), 40)
    assert found.command.startswith("kubectl patch statefulset db -n prod -p ")
    amounts = {"requests": {"cpu": "3999m"}, "limits": {"cpu": "3999m"}}
    assert patch_of(found.command)["template"]["spec"] == {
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
    assert found.cause == "no_room" and "In its way: pod prod/db holds 6 CPUs." in found.summary


def test_words_that_are_not_known_are_quoted():
    found = explained("0-7", {}, refused((UNEXPECTED[0], "Pod was rejected: a new excuse")))
    assert found.cause == "unknown"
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


@pytest.mark.parametrize(("held", "count"), [("", "4"), ("1-2,5-6", "2"), ("1-3,5-7", None)])
def test_an_odd_count_becomes_one_that_has_room(held, count):
    entries = {"a": {"app": held}} if held else {}
    others = [pod("a", app(cpu=str(len(cpus(held)))))] if held else []
    node = {"topology": machine(1, 4, 2), "kubelet_policy": WHOLE_CORES}
    found = explained(str(cpus("0-7") - cpus(held)), entries, *others, refused(ODD), **node)
    assert found.cause == "partial_cores"
    if count:
        [container] = patch_of(found.command)["template"]["spec"]["containers"]
        assert container["resources"]["limits"] == {"cpu": count}
    else:
        assert not found.command and "no room for that either" in found.remedy


def test_the_sibling_of_a_reserved_cpu_is_the_cpu_that_whole_cores_lack():
    held = {"big": {"app": "2,6"}}, pod("big", app(cpu="2"))
    four = refused(few_cores(2, 4), app(cpu="4"))
    found = explained(
        "0-1,3-5,7", *held, four, topology=machine(1, 4, 2), reserved=cpus("0-1"), kubelet_policy=WHOLE_CORES
    )
    assert found.cause == "no_room"
    assert "cannot use CPUs 4-5" in found.remedy and "reservedSystemCPUs: 0-1,4-5" in found.remedy


@pytest.mark.parametrize(
    ("why", "members", "says"),
    [
        (TOPOLOGY, [init(cpu="5"), app()], "need not be pinned"),
        (TOPOLOGY, [init(cpu="1"), app(cpu="4")], "ties later containers"),
    ],
)
def test_a_pod_s_own_init_container_is_the_cause(why, members, says):
    found = on_two_nodes("0-7", {}, refused(why, *members))
    assert found.cause == "own_init" and says in found.summary and '999m"' in found.command


def test_a_pod_s_own_init_container_can_take_the_whole_cores():
    twice = refused(few_cores(2, 4), init(), app(cpu="4"))
    found = explained("0-7", {}, twice, topology=machine(1, 4, 2), kubelet_policy=WHOLE_CORES)
    assert found.cause == "own_init" and "3999m" in found.command


def test_a_pod_larger_than_any_numa_node_is_told_the_most_that_fits():
    found = on_two_nodes("0-7", {}, refused(TOPOLOGY, app(cpu="5")))
    assert (found.cause, found.resources) == ("too_large", ("cpu",))
    assert "empty node, where NUMA node 0 has 3 CPUs; NUMA node 1 has 4 CPUs" in found.summary
    assert "at most 4 CPUs, or run it where topologyManagerPolicy is restricted" in found.remedy


def test_the_most_that_fits_is_whole_cores_under_full_pcpus_only():
    node = {"topology": machine(2, 2, 2), "options": WHOLE_CORES, "reserved": cpus("0,2")}
    assert "at most 2 CPUs" in on_two_nodes("0-7", {}, refused(TOPOLOGY, app(cpu="4")), **node).remedy


def test_only_the_pods_that_are_in_the_way_are_named():
    held = {"a": {"app": "1"}, "b": {"app": "4-6"}, "c": {"app": "2"}}
    others = pod("a", app()), pod("b", app(cpu="3")), pod("c", app())
    found = on_two_nodes("0,3,7", held, *others, refused(TOPOLOGY))
    assert (found.cause, found.resources) == ("no_room", ("cpu",))
    assert "In its way: pod prod/b holds 3 CPUs. Free now: NUMA nodes 0-1 each have 1 CPU." in found.summary
    assert found.remedy.startswith("Move pod prod/b off this node, or give container app")
    assert "best-effort" not in found.remedy, "two free CPUs are too few under any policy"


def test_cpus_on_one_numa_node_and_huge_pages_on_the_other():
    wants = refused(TOPOLOGY, app(cpu="4"), hugepages_2Mi="2Gi")
    state = replace(
        memory((8, 2), (8, 1)), entries={"a": {"app": (MemoryBlock("hugepages-2Mi", GIB, cpus("1")),)}}
    )
    found = on_two_nodes("0-7", {}, pod("a", app(cpu="500m")), wants, kubelet_memory=state)
    assert (found.cause, found.resources) == ("no_room", ("cpu", "hugepages-2Mi"))
    assert "pod prod/a holds 1Gi of hugepages-2Mi" in found.summary


def test_a_leak_that_fills_a_numa_node_is_the_cause():
    found = on_two_nodes("0,2-3", LEAK, leaker(), refused(TOPOLOGY))
    assert found.cause == "leak" and "pod prod/db keeps CPUs 4-7 idle" in found.summary


@pytest.mark.parametrize(
    ("scope", "cause", "says"),
    [
        ("pod", "too_large", "Under topologyManagerScope pod, its containers together need 6 CPUs"),
        ("container", "unknown", "does not account for that"),
        (None, "unknown", "depends on topologyManagerScope. Give what kubelet is running with"),
    ],
)
def test_containers_that_fit_only_apart(scope, cause, says):
    found = on_two_nodes("0-7", {}, refused(TOPOLOGY, app(cpu="3"), app("b", "3")), scope=scope)
    assert found.cause == cause and says in found.summary


def test_under_an_unknown_policy_only_what_holds_for_both_strict_ones_is_said():
    found = on_two_nodes("0-7", {}, refused(TOPOLOGY, app(cpu="5")), policy=None)
    assert found.cause == "unknown" and "depends on topologyManagerPolicy" in found.summary
    found = on_two_nodes("0,2-3", LEAK, leaker(), refused(TOPOLOGY), policy=None)
    assert found.cause == "leak" and "single-numa-node" not in found.summary


def test_a_pod_that_still_ran_at_the_time_had_leaked_nothing():
    job = pod("job", app(cpu="5", state="done"), phase="Succeeded")
    job["status"]["containerStatuses"][0]["state"] = {"terminated": {"finishedAt": "2026-01-05T12:00:30Z"}}
    assert explained("0,2-3", {"job": {"app": "1,4-7"}}, job, refused(SHORT)).cause == "unknown"


def test_fractions_that_the_scheduler_does_not_count_add_up():
    held = {"a": {"warm": "1", "app": "2-3"}, "b": {"warm": "4", "app": "5-6"}}
    pods = [pod(name, init(cpu="1"), app(cpu="2"), app("log", "100m")) for name in held]
    why = SHORT[0], SHORT[1].replace("requested=3, available=2", "requested=2, available=1")
    found = {f.kind: f.summary for f in judge("0,7", held, *pods, refused(why, app(cpu="2"))).findings}
    assert "are leaked: pod prod/a keeps CPU 1 idle for a finished init container." in found["pod_rejected"]
    assert "several such pods" in found["init_container_leak"]


def test_restricted_wants_cpus_and_memory_on_equally_many_numa_nodes():
    wide = refused(TOPOLOGY, app(cpu="5"))
    assert on_two_nodes("0-7", {}, wide, policy="restricted").cause == "unknown"
    found = on_two_nodes("0-7", {}, wide, policy="restricted", kubelet_memory=memory((8, 2), (8, 2)))
    assert (found.cause, found.resources) == ("too_large", ("cpu", "memory"))


@pytest.mark.parametrize(
    ("size", "blocks", "cause"),
    [("10Gi", "01", "no_room"), ("17Gi", "01", "too_large"), ("10Gi", "", "unknown")],
)
def test_memory_that_the_memory_manager_could_not_place(size, blocks, cause):
    state = memory((7, 2), (7, 2), blocks=blocks)
    found = on_two_nodes("0-7", {}, refused(NO_MEMORY, memory=size), policy="none", kubelet_memory=state)
    assert (found.cause, found.resources) == (cause, ("memory",))


def test_gpus_that_are_split_over_numa_nodes_are_not_cured_by_fewer_cpus():
    devices = gpus("0011", used=[0, 2])
    found = on_two_nodes("0-7", {}, pod("a", app(cpu="500m")), refused(TOPOLOGY, gpu="2"), devices=devices)
    assert (found.cause, found.resources) == ("no_room", (GPU,))
    assert f"pod prod/a holds 2 {GPU}" in found.summary
    assert f"at most 1 {GPU}" in found.remedy and "CPU" not in found.remedy


@pytest.mark.parametrize(
    "words",
    [
        f"no healthy devices present; cannot allocate unhealthy devices {GPU}",
        f"previously allocated devices are no longer healthy; cannot allocate unhealthy devices {GPU}",
        f"cannot allocate unregistered device {GPU}",
        f"requested number of devices unavailable for {GPU}. Requested: 1, Available: 0",
        "rpc error: code = Unavailable desc = connection refused",
        "device plugin GetPreferredAllocation rpc failed with err: boom",
        f"unknown Device Plugin {GPU}",
    ],
)
def test_a_device_plugin_s_failures_are_named_by_kubelet_s_words(words):
    failed = refused((UNEXPECTED[0], UNEXPECTED[1].format(words)), app(cpu="500m"), gpu="1")
    failed["status"]["qosClass"] = "Burstable"
    found = explained("0-7", {}, failed, devices=gpus("01"))
    assert (found.cause, found.resources) == ("device_plugin", (GPU,))


@pytest.mark.parametrize(("unlisted", "cause"), [(2, "device_plugin"), (0, "too_large")])
def test_unhealthy_devices_can_show_as_a_topology_error(unlisted, cause):
    found = on_two_nodes("0-7", {}, refused(TOPOLOGY, gpu="2"), devices=gpus("01", unlisted=unlisted))
    assert (found.cause, found.resources) == (cause, (GPU,))


def test_a_pod_that_ran_was_refused_by_a_restarted_kubelet():
    ended = pod("ticker", app(cpu="4", state="done"), phase="Succeeded", spec={"restartPolicy": "Always"})
    found = explained("0-7", {}, ended)
    assert found.cause == "readmission" and "Nothing restarts a bare pod" in found.remedy
    ended["status"] |= dict(zip(("reason", "message"), few_cores(2, 4), strict=True), phase="Failed")
    found = explained("0-7", {}, ended)
    assert (found.cause, found.resources) == ("readmission", ("cpu",)) and "Before 1.37" in found.summary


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
    [found] = report["findings"]
    assert found["cause"] == "unknown" and "the NUMA layout" in found["summary"]


def test_saved_files_take_the_reservation_from_kubelet_s_figures_and_say_so(run_check):
    state = cpu_state("0-3", {"db": {"warm": "4-7", "app": "8"}})
    _, report = run_check(state, pod_list(leaker(), refused(SHORT)))
    [found] = [each for each in report["findings"] if each["kind"] == "pod_rejected"]
    assert found["cause"] == "leak" and "takes 2 CPUs to be reserved" in found["summary"]
