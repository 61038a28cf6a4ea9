"""Faults that leave kubelet's checkpoint looking sound, or that look like something else."""

from dataclasses import replace

import pytest

from corewarden.model.kubelet import KubeletStatus, Liveness
from corewarden.model.nodestate import AGENT
from corewarden.model.policy import KubeletPolicy
from corewarden.model.runtime import Pin
from corewarden.model.state import CpuState, DevicePool, DeviceState
from corewarden.rules.engine import audit
from corewarden.rules.grace import Grace
from tests.rules.fixtures import (
    app,
    cpu_state,
    cpus,
    init,
    kinds,
    live,
    machine,
    only,
    pod,
    pod_list,
    sidecar,
)

GPU, NIC = "example.com/gpu", "example.com/nic"


def found(node_state, kind):
    result = audit(node_state)
    assert not result.failed
    assert kind in result.judged
    return [each for each in result.findings if each.kind == kind]


@pytest.mark.parametrize(
    ("asks", "says"), [("2", "can be rejected"), ("6", "cannot use the rest"), ("1500m", "asks for 1500m")]
)
@pytest.mark.parametrize("role", [app, sidecar])
def test_a_resized_container_that_kept_its_cpus(role, asks, says):
    resized = pod("db", role("main", asks), app("log", "100m"))
    (each,) = found(live("0-3", {"db": {"main": "4-7"}}, resized), "wrong_cpu_count")
    assert (each.severity, each.pod, each.container, each.cpus) == ("warning", "db", "main", cpus("4-7"))
    assert says in each.summary


def test_a_resize_that_kubelet_has_not_accepted_changes_nothing():
    waiting = pod("db", app(cpu="2"))
    waiting["status"]["containerStatuses"][0]["allocatedResources"] = {"cpu": "4", "memory": "1Gi"}
    assert not found(live("0-3", {"db": {"app": "4-7"}}, waiting), "wrong_cpu_count")


def test_a_container_that_manage_mode_cannot_grow_is_reported_once():
    node_state = live("0-5", {"db": {"app": "6-7"}}, pod("db", app(cpu="4")), pinner=AGENT)
    assert kinds(audit(node_state)) == [("unpinned_container", "warning")]


@pytest.mark.parametrize(
    ("state", "expected"),
    [
        (CpuState("static", cpus("0-5")), ["4-5"]),
        (CpuState("static", cpus("0-3")), []),
        (CpuState("none"), ["4-7"]),
    ],
)
def test_isolated_cpus_in_the_shared_pool(state, expected):
    node_state = live("0-7", {}, isolated=cpus("4-7"), cpu_state=state)
    assert [str(each.cpus) for each in found(node_state, "isolated_cpus")] == expected


def test_a_container_with_both_isolated_and_ordinary_cpus():
    held = {"mixed": {"app": "3-4"}, "whole": {"app": "5-7"}}
    pods = pod("mixed", app(cpu="2")), pod("whole", app(cpu="3"))
    (each,) = found(live("0-2", held, *pods, isolated=cpus("4-7")), "isolated_cpus")
    assert (each.pod, each.container, each.cpus) == ("mixed", "app", cpus("4"))


def under_policy_none(*pods, on="0-7"):
    none = CpuState("none")
    return live("0-7", {}, *pods, cpu_state=none, kubelet_cpu=none, pins={"feed.app": Pin(cpus(on))})


def test_policy_none_is_named_only_for_a_pod_that_qualifies_and_that_nothing_else_pins():
    pods = pod("feed", app(cpu="4")), pod("web", init(cpu="2"), app(cpu="500m"))
    (each,) = found(under_policy_none(*pods), "not_exclusive")
    assert (each.pod, each.cause, each.severity) == ("feed", "policy_none", "info")
    assert not found(under_policy_none(*pods, on="4-7"), "not_exclusive")


def test_check_does_not_wait_for_policy_none():
    result, grace = audit(under_policy_none(pod("feed", app(cpu="4")))), Grace(30, hurried=True)
    grace.confirm(result, 0)
    assert only(grace.confirm(result, 1), "not_exclusive").cause == "policy_none"


def pod_level(*members):
    return pod("mixer", *members, spec={"resources": {"limits": {"cpu": "4", "memory": "2Gi"}}})


def test_pod_level_resources_leave_a_qualifying_container_unpinned(run_check):
    code, report = run_check(cpu_state("0-7", {}), pod_list(pod_level(app("log", "500m"), app(cpu="2"))))
    (each,) = report["findings"]
    assert (code, each["kind"], each["cause"]) == (0, "not_exclusive", "pod_level_resources")
    assert each["container"] == "app"


def test_pod_level_resources_are_no_fault_where_kubelet_pins_them_or_nothing_qualifies():
    whole = pod_level(app(cpu="2"))
    assert not found(live("0-5", {"mixer": {"app": "6-7"}}, whole), "not_exclusive")
    assert not found(
        live("0-7", {}, whole, kubelet_policy=KubeletPolicy(pod_level_managers=True)), "not_exclusive"
    )
    assert not found(live("0-7", {}, pod_level(app(cpu="1500m"))), "not_exclusive")


@pytest.mark.parametrize(("allocatable", "new"), [("1-7", False), (None, False), ("3-7", True)])
def test_a_pod_level_set_that_was_given_twice_is_not_taken_for_new_cpus(allocatable, new):
    node_state = live("0,5-7", {"mixer": {"app": "3-4"}}, pod_level(app(cpu="2")))
    state = replace(node_state.cpu_state, pod_entries={"mixer": cpus("3-4")})
    kubelet = KubeletStatus(Liveness.UP, "/k", allocatable and cpus(allocatable))
    result = audit(replace(node_state, cpu_state=state, kubelet_cpu=state, kubelet=kubelet))
    assert only(result, "unowned_cpus").cpus == cpus("1-2")
    assert ("prod/mixer" in only(result, "unowned_cpus").summary) != new
    assert ("chcpu" in only(result, "checkpoint_invalid").remedy) == new


def with_devices(on, held, offered, **changes):
    """On two NUMA nodes of four CPUs. Devices are named by resource, and given as their NUMA nodes."""
    pools = {
        name: DevicePool({str(n): cpus(at) for n, at in enumerate(each)}) for name, each in offered.items()
    }
    entries = {"infer": {"app": {name: frozenset(map(str, ids)) for name, ids in held.items()}}}
    infer = pod("infer", app(cpu=str(len(cpus(on)))))
    rest = str(cpus("0-7") - cpus(on))
    devices = DeviceState(pools, entries)
    node_state = live(rest, {"infer": {"app": on}}, infer, topology=machine(2, 4), devices=devices, **changes)
    return found(node_state, "numa_misaligned")


@pytest.mark.parametrize(("policy", "severity"), [("none", "info"), ("best-effort", "warning")])
def test_a_device_on_the_other_numa_node(policy, severity):
    (each,) = with_devices("1-2", {GPU: [1]}, {GPU: ["0", "1"]}, topology_policy=policy)
    assert (each.severity, each.resources) == (severity, ("cpu", GPU))
    assert f"CPUs 1-2 on NUMA 0, {GPU} on NUMA 1" in each.summary
    assert "dragged" not in each.summary
    assert "topologyManagerPolicy to single-numa-node" in each.remedy


@pytest.mark.parametrize(
    ("on", "held", "offered"),
    [
        ("4-5", [1], ["0", "1"]),
        ("1-2", [0], ["0-1"]),
        ("1-2", [0], [""]),
        ("1-2", [0], ["2"]),
        ("1-2", [0, 1], ["0", "1"]),
        ("2-7", [0], ["1"]),
    ],
    ids=["beside it", "on both", "on none", "on a node without CPUs", "one on each node", "too many CPUs"],
)
def test_devices_that_lie_as_well_as_they_can(on, held, offered):
    assert not with_devices(on, {GPU: held}, {GPU: offered})


def test_a_device_that_dragged_the_cpus_is_named():
    (split,) = with_devices("3-5", {GPU: [0]}, {GPU: ["1"]}, topology_policy="best-effort")
    assert f"Its {GPU} dragged its CPUs to NUMA 1" in split.summary
    offered = {GPU: ["1"], NIC: ["0"]}
    assert not with_devices("4-5", {GPU: [0], NIC: [0]}, offered, topology_policy="best-effort")
    offered[NIC].append("1")
    (torn,) = with_devices("4-5", {GPU: [0], NIC: [0]}, offered, topology_policy="best-effort")
    assert f"Its {GPU} dragged" in torn.summary
    assert torn.resources == ("cpu", NIC, GPU)


def test_cpus_that_could_not_fit_beside_their_device_are_reported_without_a_warning():
    (each,) = with_devices("4-7", {GPU: [0]}, {GPU: ["0"]}, topology_policy="best-effort")
    assert each.severity == "info"
