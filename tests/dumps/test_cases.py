"""The definitions of leaked and unaccounted CPUs, case by case, through `check`."""

import pytest

from tests.rules.fixtures import app, cpu_state, cpus, init, pod, pod_list, sidecar

HASH = "0123456789abcdef0123456789abcdef"
MIRROR = {"annotations": {"kubernetes.io/config.hash": HASH, "kubernetes.io/config.mirror": HASH}}
DELETING = {"deletionTimestamp": "2026-01-01T00:00:00Z"}
LEAK, IDLE, STALE = "init_container_leak warning", "init_container_leak info", "stale_assignment warning"
OVERLAP, UNPINNED = "cpu_overlap critical", "unpinned_container warning"

# default set, entries, pods -> leaked, unaccounted, findings
CASES = {
    "init surplus that the scheduler counts": (
        ("0-3", {"p": {"warm": "4-7", "app": "4"}}, [pod("p", init(), app())]),
        ("5-7", 0, [IDLE]),
    ),
    "fractional app behind a whole-CPU init": (
        ("0-5", {"p": {"warm": "6-7"}}, [pod("p", init(cpu="2"), app(cpu="500m"))]),
        ("6-7", 0, [IDLE]),
    ),
    "sidecar before the init adds to the need": (
        (
            "0-4",
            {"p": {"proxy": "5", "warm": "6-7", "app": "6"}},
            [pod("p", sidecar(), init(cpu="2"), app())],
        ),
        ("7", 0, [IDLE]),
    ),
    "sidecar after the init does not": (
        (
            "0-4",
            {"p": {"proxy": "5", "warm": "6-7", "app": "6"}},
            [pod("p", init(cpu="2"), sidecar(), app())],
        ),
        ("7", 1, [LEAK]),
    ),
    "sidecar reuses its init's CPU": (
        ("0-5", {"p": {"warm": "6", "proxy": "6", "app": "7"}}, [pod("p", init(cpu="1"), sidecar(), app())]),
        ("", 0, []),
    ),
    "init runs on an earlier sidecar's CPU": (
        (
            "0-5",
            {"p": {"proxy": "6", "warm": "6", "app": "7"}},
            [pod("p", sidecar(), init(cpu="1", state="running"), app(state="waiting"), phase="Pending")],
        ),
        ("", 0, [OVERLAP]),
    ),
    "running init shares with its successor": (
        (
            "0-3",
            {"p": {"warm": "4-7", "app": "4"}},
            [pod("p", init(state="running"), app(state="waiting"), phase="Pending")],
        ),
        ("", 0, []),
    ),
    "init runs again while Initialized is true": (
        ("0,2-3", {"p": {"warm": "4-7", "app": "1"}}, [pod("p", init(state="running"), app(state="failed"))]),
        ("", 1, []),
    ),
    "first of two inits is done": (
        (
            "0-4",
            {"p": {"a": "5-6", "b": "7"}},
            [
                pod(
                    "p",
                    init("a", "2"),
                    init("b", "1", "running"),
                    app(cpu="100m", state="waiting"),
                    phase="Pending",
                )
            ],
        ),
        ("", 1, []),
    ),
    "app in a crash loop keeps its CPUs": (
        ("0-6", {"p": {"app": "7"}}, [pod("p", app(state="waiting"))]),
        ("", 0, []),
    ),
    "overhead counts towards the need": (
        (
            "0,2-3",
            {"p": {"warm": "4-7", "app": "1"}},
            [pod("p", init(), app(), spec={"overhead": {"cpu": "250m"}})],
        ),
        ("4-7", 0, [IDLE]),
    ),
    "failed pod is stale before it is an init leak": (
        (
            "0,2-3",
            {"p": {"warm": "4-7", "app": "1"}},
            [pod("p", init(), app(state="failed"), phase="Failed")],
        ),
        ("1,4-7", 5, [STALE]),
    ),
    "terminating pod that still runs": (
        ("0-6", {"p": {"app": "7"}}, [pod("p", app(), meta=DELETING)]),
        ("", 0, []),
    ),
    "terminating pod that has stopped": (
        ("0-6", {"p": {"app": "7"}}, [pod("p", app(state="done"), meta=DELETING)]),
        ("7", 1, [STALE]),
    ),
    "recreated under the same name": (
        ("0-5", {"old": {"app": "6"}, "p": {"app": "7"}}, [pod("p", app())]),
        ("6", 1, [STALE]),
    ),
    "static pod leaks under its config hash": (
        ("0,2-3", {HASH: {"warm": "4-7", "app": "1"}}, [pod("etcd", init(), app(), meta=MIRROR)]),
        ("4-7", 1, [LEAK]),
    ),
    "two pods on one CPU": (
        ("0-6", {"p": {"app": "7"}, "q": {"app": "7"}}, [pod("p", app()), pod("q", app())]),
        ("", 0, [OVERLAP]),
    ),
    "finished init's CPU is in use by another pod": (
        (
            "0-6",
            {"p": {"warm": "7"}, "q": {"app": "7"}},
            [pod("p", init(cpu="1"), app(cpu=".5")), pod("q", app())],
        ),
        ("", 0, []),
    ),
    "whole CPUs however they are spelled": (
        ("0-7", {}, [pod("p", app("a", 2), app("b", "2000m"), app("c", "1500m"), app("d", "2", "waiting"))]),
        ("", 0, [UNPINNED, UNPINNED]),
    ),
    "pod-level resources are never unpinned": (
        ("0-7", {}, [pod("p", app(), spec={"resources": {"limits": {"cpu": "2"}}})]),
        ("", 0, ["not_exclusive info"]),
    ),
    "empty shared pool": (
        ("", {"p": {"app": "0-7"}}, [pod("p", app(cpu="8"))]),
        ("", 0, ["checkpoint_invalid critical", "shared_pool_empty critical"]),
    ),
}


@pytest.mark.parametrize(("given", "expected"), CASES.values(), ids=CASES)
def test_case(run_check, given, expected):
    default, entries, pods = given
    code, out = run_check(cpu_state(default, entries), pod_list(*pods))
    found = [f"{f['kind']} {f['severity']}" for f in out["findings"]]
    assert (out["leaked_cpus"], out["unaccounted_cpus"], found) == expected
    assert code == any(not each.endswith("info") for each in found)


def test_policy_none_is_clean(run_check):
    code, out = run_check(cpu_state("", {}, "none"), pod_list(pod("p", init(), app())))
    assert [(each["severity"], each["cause"]) for each in out.pop("findings")] == [("info", "policy_none")]
    assert (code, out) == (0, {"leaked_cpus": "", "unaccounted_cpus": 0, "containers": []})


def test_v1_entries_are_matched_by_container_id(run_check):
    state = {
        "policyName": "static",
        "defaultCpuSet": "0,3",
        "entries": {"p.warm": "4-7", "p.app": "1", "lost": "2"},
    }
    _, out = run_check(state, pod_list(pod("p", init(), app())))
    assert (out["leaked_cpus"], out["unaccounted_cpus"]) == ("2,4-7", 2)
    assert [(f["kind"], f["pod"]) for f in out["findings"]] == [
        ("init_container_leak", "p"),
        ("stale_assignment", "lost"),
    ]


def test_containers_may_share_their_pod_level_set(run_check):
    state = {
        "policyName": "static",
        "defaultCpuSet": "0-3",
        "entries": {"p": {"warm": "4-5", "a": "5", "b": "5"}},
        "podEntries": {"p": {"cpuSet": "4-5"}, "gone": {"cpuSet": "6-7"}},
    }
    shared = pod("p", init(cpu="2"), app("a"), app("b"), spec={"resources": {"limits": {"cpu": "2"}}})
    _, out = run_check(state, pod_list(shared))
    assert (out["leaked_cpus"], [f["kind"] for f in out["findings"]]) == ("6-7", ["stale_assignment"])


@pytest.mark.parametrize(
    ("last", "phase", "leaked", "found"),
    [
        ("old", "Running", "2-3", [("stale_assignment", "p", "app", "2-3")]),
        ("p.app", "Running", "2-3", [("stale_assignment", "old", "", "2-3")]),  # as in a crash loop
        ("old", "Succeeded", "2-5", [("stale_assignment", "p", "app", "2-5")]),
    ],
)
def test_a_v1_entry_of_a_dead_predecessor_belongs_to_its_pod(run_check, last, phase, leaked, found):
    state = {"policyName": "static", "defaultCpuSet": "0-1", "entries": {"old": "2-3", "p.app": "4-5"}}
    restarted = pod("p", app(cpu="2", state="running" if phase == "Running" else "done"), phase=phase)
    restarted["status"]["containerStatuses"][0]["lastState"] = {
        "terminated": {"containerID": f"docker://{last}"}
    }
    _, out = run_check(state, restarted)
    assert (out["leaked_cpus"], out["unaccounted_cpus"]) == (leaked, len(cpus(leaked)))
    assert [(f["kind"], f["pod"], f["container"], f["cpus"]) for f in out["findings"]] == found
    assert ("earlier run" in out["findings"][0]["summary"]) is ((last, phase) == ("old", "Running"))
