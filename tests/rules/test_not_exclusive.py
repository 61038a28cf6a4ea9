from dataclasses import replace

import pytest

from corewarden.model.cpuset import CpuSet
from corewarden.model.policy import CpuOption, KubeletPolicy
from corewarden.model.state import CpuState
from corewarden.rules.engine import audit
from tests.rules.fixtures import app, init, kinds, live, machine, only, pod

OWNER = {
    "ownerReferences": [{"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "feed", "controller": True}]
}


def burstable(*members, phase="Running", spec=(), **resources):
    """Each keyword replaces the resources of the container of that name."""
    made = pod("feed-x", *members, phase=phase, meta=OWNER, spec=spec)
    made["status"]["qosClass"] = "Burstable"
    for container in made["spec"]["initContainers"] + made["spec"]["containers"]:
        container["resources"] = resources.get(container["name"], container["resources"])
    return made


def test_a_helper_without_limits_is_named_and_no_value_is_made_up_for_a_command():
    found = only(audit(live("0-7", {}, burstable(app(cpu="4"), app("shipper"), shipper={}))), "not_exclusive")
    assert (found.severity, found.container, str(found.workload)) == ("info", "shipper", "DaemonSet/feed")
    assert "container app has its 4 CPUs in the shared pool" in found.summary
    assert "container shipper has no limits.cpu and no limits.memory" in found.summary
    assert not found.command


def test_a_memory_request_below_its_limit_is_raised():
    low = {"limits": {"cpu": "4", "memory": "2Gi"}, "requests": {"cpu": "4000m", "memory": "1Gi"}}
    found = only(audit(live("0-7", {}, burstable(app(), app=low))), "not_exclusive")
    assert "requests.memory 1Gi against a limit of 2Gi" in found.summary
    assert '"requests":{"memory":"2Gi"},"limits":{"memory":"2Gi"}' in found.command


def test_no_command_makes_a_limit_of_a_request():
    unlimited = {"limits": {"cpu": "4"}, "requests": {"memory": "64Mi"}}
    found = only(audit(live("0-7", {}, burstable(app(), app=unlimited))), "not_exclusive")
    assert "In place of 64Mi, use what it needs" in found.remedy
    assert not found.command


def test_the_cure_does_not_pin_a_helper():
    proxy = {"limits": {"cpu": "1", "memory": "1Gi"}, "requests": {"cpu": "100m"}}
    made = burstable(app(cpu="4"), app("proxy"), proxy=proxy)
    assert '"limits":{"cpu":"999m"}' in only(audit(live("0-7", {}, made)), "not_exclusive").command


def test_the_cure_does_not_get_the_pod_rejected():
    low = {"limits": {"cpu": "3", "memory": "2Gi"}, "requests": {"memory": "1Gi"}}
    node = {
        "topology": machine(1, 4, 2),
        "kubelet_policy": KubeletPolicy(cpu_options=frozenset([CpuOption.FULL_PCPUS_ONLY])),
    }
    found = only(audit(live("0-7", {}, burstable(app(), app=low), **node)), "not_exclusive")
    assert '"limits":{"memory":"2Gi","cpu":"4"}' in found.command
    assert "full-pcpus-only" in found.remedy


def test_the_cure_does_not_start_a_leak():
    uneven = {"limits": {"cpu": "2", "memory": "1Gi"}, "requests": {"cpu": "100m"}}
    made = burstable(init("first", "1"), init("second"), app(cpu="4"), second=uneven)
    command = only(audit(live("0-7", {}, made)), "not_exclusive").command
    assert command.index('"999m"') < command.index('"1999m"')


@pytest.mark.parametrize(
    "made",
    [
        burstable(app(cpu="1500m"), app("b"), b={}),
        burstable(app(), app={"requests": {"cpu": "2"}}),
        burstable(app(), app={"requests": {"cpu": "1"}, "limits": {"cpu": "2"}}),
        burstable(init(), app(), app={}),
        burstable(app(state="done"), app("b", state="done"), b={}, phase="Succeeded"),
    ],
    ids=["a fraction", "no limit", "below the limit", "only an init container", "finished"],
)
def test_a_pod_that_asked_for_no_pinning_is_not_reported(made):
    assert kinds(audit(live("0-7", {}, made))) == []


def test_a_node_that_does_not_pin_has_none():
    result = audit(live("0-7", {}, burstable(app(), app("b"), b={}), cpu_state=CpuState("none")))
    assert "not_exclusive" in result.judged
    assert kinds(result) == []


def test_no_command_is_offered_where_the_node_would_refuse_the_guaranteed_pod():
    low = {"limits": {"cpu": "4", "memory": "2Gi"}, "requests": {"cpu": "4", "memory": "1Gi"}}
    neighbour = pod("db", app(cpu="4"))
    state = live("0-3", {neighbour["metadata"]["uid"]: {"app": "4-7"}}, neighbour, burstable(app(), app=low))
    state = replace(state, kubelet_policy=replace(state.kubelet_policy, reserved=CpuSet([0])))
    found = only(audit(state), "not_exclusive")
    assert not found.command and "would refuse it as a Guaranteed pod" in found.remedy
