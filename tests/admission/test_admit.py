"""What the model answers about a new pod. `test_recorded.py` compares it with the real kubelet."""

from dataclasses import replace
from typing import Any

import pytest

from corewarden.admission import (
    Admitted,
    Detail,
    Missing,
    Node,
    Rejected,
    Unknown,
    Verdict,
    admit,
    count_replicas,
    without_pinned_init,
)
from corewarden.admission.packing import Layout, reserved_by_quantity, take_packed
from corewarden.admission.versions import behaviours
from corewarden.model.cpuset import EMPTY, CpuSet
from corewarden.model.nodestate import NodeState
from corewarden.model.policy import KubeletPolicy, Scope
from corewarden.model.records import PodRecord
from corewarden.model.state import DevicePool, DeviceState
from corewarden.model.topology import Topology
from tests.admission.nodes import GPU, NIC, TWO_NODES, app, container, cpus, node, pod, running
from tests.allocate.machines import GI, machine

ALIGNMENT, SMT, UNEXPECTED = "TopologyAffinityError", "SMTAlignmentError", "UnexpectedAdmissionError"
FOUR_NODES = machine(sockets=2, nodes=4, caches=8, cores=16)
LEAKY = pod(container("init", 4), container("app", 1))


def refusal(verdict: Verdict) -> tuple[str, Detail, tuple[str, ...]]:
    assert isinstance(verdict, Rejected), verdict
    return verdict.reason, verdict.detail, verdict.resources


def test_an_init_container_keeps_its_cpus_and_the_next_pod_is_refused() -> None:
    assert cpus(admit(node(), LEAKY)) == {"init": "4-7", "app": "1"}
    assert refusal(admit(running(node(), LEAKY), app(3))) == (UNEXPECTED, Detail.CPU_SHORTAGE, ("cpu",))


def test_an_init_container_ties_the_app_to_its_numa_node() -> None:
    used = running(node("single-numa-node"), app(2))
    tied = pod(container("init", 1), container("app", 2))
    assert admit(used, tied) == Rejected(ALIGNMENT, "app", ("cpu",), Detail.ALIGNMENT)
    assert cpus(admit(used, without_pinned_init(tied))) == {"init": "", "app": "4-5"}


def test_the_resources_at_fault_are_those_that_cannot_be_had() -> None:
    split = node("single-numa-node", devices={GPU: ["0", "1"], NIC: ["0"]})
    assert refusal(admit(split, app(1, gpu=2, nic=1)))[2] == (GPU,)
    assert refusal(admit(split, app(4, gpu=1, nic=1)))[2] == ("cpu", NIC)
    assert refusal(admit(split, app(5, gpu=2)))[2] == ("cpu", GPU)


def test_a_plugin_that_has_not_registered_has_no_healthy_devices() -> None:
    late = node("single-numa-node", devices={GPU: []})
    assert refusal(admit(late, app("500m", gpu=1))) == (UNEXPECTED, Detail.NO_HEALTHY_DEVICES, (GPU,))


def test_a_request_for_no_devices_still_wants_one_numa_node() -> None:
    restricted = node("restricted", devices={GPU: ["0"]})
    assert cpus(admit(restricted, app(6))) == {"app": "2-7"}
    assert refusal(admit(restricted, app(6, gpu=0)))[0] == ALIGNMENT


def test_a_size_that_is_no_whole_number_of_bytes_is_refused_by_the_memory_manager() -> None:
    assert refusal(admit(node(memory=True), app(1, "1.1Gi")))[:2] == (UNEXPECTED, Detail.FRACTIONAL_MEMORY)
    assert cpus(admit(node(), app(1, "1.1Gi"))) == {"app": "1"}


def test_kubelet_repeats_the_schedulers_test_of_requests() -> None:
    small = replace(node(), allocatable={"cpu": 7000, "memory": 3 * GI, "pods": 110})
    assert refusal(admit(running(small, app("6500m")), app("600m")))[0] == "OutOfcpu"
    assert refusal(admit(small, app("1m", huge="2Mi")))[0] == "OutOfhugepages-2Mi"
    replicas = count_replicas(small, app("100m"), 10)
    assert (replicas.least, replicas.most) == (3, 3)
    assert replicas.refusal == Rejected("OutOfmemory", "", ("memory",), Detail.NODE_FULL)
    assert small.not_offered(app(1, gpu=1)) == [GPU]


def test_replicas_stop_at_the_first_refusal_or_at_the_limit() -> None:
    replicas = count_replicas(node("single-numa-node"), app(2), 8)
    assert (replicas.least, replicas.most, cpus(replicas.first)) == (3, 3, {"app": "2-3"})
    assert replicas.refusal == Rejected(ALIGNMENT, "app", ("cpu",), Detail.ALIGNMENT)
    assert count_replicas(node("single-numa-node"), app(2), 3).refusal is None


def test_a_reservation_by_quantity_fills_one_socket_first() -> None:
    even, odd = CpuSet(range(0, 12, 2)), CpuSet(range(1, 12, 2))
    cores = tuple(CpuSet([cpu, cpu + 6]) for cpu in range(6))
    alternating = Topology(even | odd, cores, (even, odd), (even, odd), {0: even, 1: odd})
    assert str(reserved_by_quantity(alternating, 6)) == "0,2,4,6,8,10"
    one_node = replace(alternating, numa_nodes={0: even | odd}, socket_ids=(3, 0))
    assert str(reserved_by_quantity(one_node, 2)) == "1,7"


# What is random or unknown


def test_an_unknown_policy_is_named_only_where_it_matters() -> None:
    assert admit(node(None), app(6)) == Unknown((Missing.TOPOLOGY_POLICY,))
    one = admit(node(None), app(1))
    assert isinstance(one, Admitted)
    assert (cpus(one), one.exact) == ({"app": "1"}, True)
    assert admit(node(None), app(8)) == Rejected(
        "", "app", ("cpu",), Detail.CPU_SHORTAGE, (Missing.TOPOLOGY_POLICY,)
    )


def test_with_no_setting_known_the_answer_holds_for_all_their_values() -> None:
    blank = replace(node(), policy=KubeletPolicy(reserved=CpuSet([0])))
    assert cpus(admit(blank, app("500m"))) == {"app": ""}
    odd = admit(blank, app(3))
    assert odd == Unknown((Missing.CPU_OPTIONS,))
    assert isinstance(odd, Unknown)
    assert odd.message.startswith("kubelet's decision depends on cpuManagerPolicyOptions. Give ")
    even = admit(blank, app(2))
    assert isinstance(even, Admitted)
    assert (cpus(even), Missing.CPU_OPTIONS in even.open) == ({"app": None}, True)


def test_a_random_device_makes_only_what_follows_from_it_uncertain() -> None:
    gpus = node("best-effort", devices={GPU: ["0", "0", "1", "1"]}, reserved="0-1")
    alone = admit(gpus, app(2, gpu=1))
    assert isinstance(alone, Admitted)
    assert (cpus(alone), alone.containers["app"].devices) == ({"app": "2-3"}, {GPU: None})
    # The first container leaves one GPU, on either NUMA node, and the second goes where that is.
    both = admit(gpus, pod(container("first", "500m", gpu=3), container("second", 2, gpu=1)))
    assert isinstance(both, Admitted)
    assert (cpus(both), both.open) == ({"first": "", "second": None}, (Missing.DEVICE_CHOICE,))


def test_a_random_device_can_decide_the_verdict() -> None:
    gpus = node("restricted", devices={GPU: ["0", "0", "1", "1"]})
    wide = pod(container("first", "500m", gpu=3), container("second", 4, gpu=1))
    assert admit(gpus, wide) == Unknown((Missing.DEVICE_CHOICE,))


def test_unhealthy_devices_that_are_out_of_sight_can_narrow_what_is_preferred() -> None:
    pool = DevicePool({"a": CpuSet([0]), "b": CpuSet([1])})
    split = replace(node("restricted"), devices=DeviceState({GPU: pool}))
    assert isinstance(admit(split, app("1m", gpu=2)), Admitted)
    hidden = replace(split, devices=DeviceState({GPU: replace(pool, unlisted=1)}))
    assert admit(hidden, app("1m", gpu=2)) == Unknown((Missing.UNHEALTHY_DEVICES,))


@pytest.mark.parametrize(
    ("change", "missing"),
    [
        ({"topology": None}, Missing.LAYOUT),
        ({"cpus": None}, Missing.CPU_STATE),
        ({"memory": None}, Missing.MEMORY_STATE),
        ({"devices": None}, Missing.DEVICE_STATE),
        ({"pods_known": False}, Missing.PODS),
    ],
)
def test_state_that_could_not_be_read_is_named(change: dict[str, Any], missing: Missing) -> None:
    blind = replace(node("single-numa-node", devices={GPU: ["0"]}), **change)
    assert admit(blind, app(1, gpu=1)) == Unknown((missing,))


def test_without_the_layout_a_count_still_decides_under_policy_none() -> None:
    saved = replace(running(node(), LEAKY), topology=None)
    assert refusal(admit(saved, app(3))) == (UNEXPECTED, Detail.CPU_SHORTAGE, ("cpu",))
    fits = admit(saved, app(2))
    assert isinstance(fits, Admitted)
    assert (cpus(fits), fits.open) == ({"app": None}, (Missing.LAYOUT,))


def test_34_numa_nodes_get_an_answer() -> None:
    nodes = {**TWO_NODES.numa_nodes, **dict.fromkeys(range(2, 34), EMPTY)}
    memory = {each: {"memory": 16 * GI} for each in range(34)}
    large = replace(TWO_NODES, numa_nodes=nodes, memory=memory)
    gpus = {GPU: ["0,2-9", "0,10-17", "1,18-25", "1,26-33"]}
    assert cpus(admit(node("restricted", topology=large, memory=True, devices=gpus), app(4, gpu=2))) == {
        "app": "4-7"
    }
    lax = node("best-effort", topology=large, memory=True, devices=gpus)
    assert cpus(admit(lax, app(6, gpu=1))) == {"app": "2-7"}
    assert admit(lax, app("1m", gpu=4)) == Unknown((Missing.TOO_MANY_NODES,))


# Changed nodes


def test_a_node_is_as_kubelet_finds_it_after_freeing_what_ended_pods_held() -> None:
    ended = app(2, gpu=1)
    full = running(node(memory=True, devices={GPU: ["0"]}), LEAKY, ended)
    records = {
        LEAKY.uid: PodRecord(LEAKY.uid, spec=LEAKY, init_finished=True),
        ended.uid: PodRecord(ended.uid, spec=ended, live=False),
    }
    state = NodeState(
        topology=TWO_NODES,
        kubelet_policy=full.policy,
        kubelet_cpu=full.cpus,
        kubelet_memory=full.memory,
        devices=full.devices,
        pods=records,
    )
    found = Node.of(state)
    assert found.free_by_numa() == {
        0: {"cpu": 2, "memory": 15 * GI, GPU: 1},
        1: {"cpu": 0, "memory": 16 * GI, GPU: 0},
    }
    assert str(found.without_leaks().free_cpus) == "2-7"
    assert str(found.without_leaks([ended.uid]).free_cpus) == "2-3"
    assert str(found.without([LEAKY.uid]).free_cpus) == "1-7"
    assert found.emptied().free_by_numa()[0] == {"cpu": 3, "memory": 16 * GI, GPU: 1}


# Versions


def test_before_1_32_memory_spans_a_numa_node_of_another_group() -> None:
    def verdict(minor: int) -> Verdict:
        used = running(node("best-effort", memory=True, version=(1, minor)), app("1m", "10Gi"))
        return admit(used, app("1m", "20Gi"))

    assert isinstance(verdict(31), Admitted)
    assert refusal(verdict(32)) == (UNEXPECTED, Detail.MEMORY_GROUP, ("memory",))


@pytest.mark.parametrize(("minor", "expected"), [(37, "4-5"), (38, "4,6")])
def test_from_1_38_cpus_are_spread_by_core(minor: int, expected: str) -> None:
    spread = node("none", "distribute-cpus-across-cores", reserved="0-3", version=(1, minor))
    assert cpus(admit(spread, app(2))) == {"app": expected}


def test_pod_level_resources_pin_nothing_unless_their_gate_is_on() -> None:
    budget = {"limits": {"cpu": 4, "memory": "4Gi"}, "requests": {"cpu": 4, "memory": "4Gi"}}
    mixed = pod(container("app", 2), {"name": "helper"}, resources=budget)
    assert cpus(admit(node(), mixed)) == {"app": "", "helper": ""}
    gated = node("restricted", version=(1, 36), pod_level_managers=True)
    assert cpus(admit(gated, mixed)) == {"app": "2-3", "helper": ""}
    whole = replace(gated, policy=replace(gated.policy, topology_scope=Scope.POD))
    assert cpus(admit(whole, mixed)) == {"app": "4-5", "helper": "6-7"}
    greedy = pod(container("app", 4), {"name": "helper"}, resources=budget)
    assert refusal(admit(whole, greedy))[:2] == (ALIGNMENT, Detail.EMPTY_POD_POOL)
    lax = node("best-effort", version=(1, 36), pod_level_managers=True, topology_scope=Scope.POD)
    assert refusal(admit(lax, greedy))[0] == "EmptyPodSharedPoolError"


@pytest.mark.parametrize(("minor", "expected"), [(37, "0-1"), (38, "4-5")])
def test_from_1_38_a_core_is_free_only_if_all_its_own_threads_are(minor: int, expected: str) -> None:
    """With cores of mixed sizes the mean has one thread, so older kubelets hand out a reserved CPU."""
    cores = tuple(map(CpuSet.parse, ("0-1", "2-3", "4", "5")))
    everything = CpuSet.parse("0-5")
    layout = Layout(everything, (0,), (everything,), (everything,), (everything,), cores)
    [behaviour] = behaviours((1, minor))
    assert str(take_packed(layout, CpuSet.parse("1-5"), 2, behaviour=behaviour)) == expected
