"""What the chart's defaults ask of a cluster: no pod's room, no open report and no broad right."""

import json
from pathlib import Path

import pytest
import yaml

from tests.deploy.chart import OPERATOR, TEMPLATE, environment, pod_spec, render
from tests.deploy.tools import attempt

FIRST_VALUES = yaml.safe_load(Path(__file__).with_name("values-0.1.0.yaml").read_text())


@pytest.mark.parametrize("mode", ["audit", "manage", "release"])
def test_agent_has_a_class_below_the_system_ones_that_never_preempts(mode):
    objects = render(mode=mode)
    own = objects["PriorityClass"]
    assert pod_spec(objects)["priorityClassName"] == own["metadata"]["name"]
    assert own["preemptionPolicy"] == "Never"
    assert own["value"] == 1_000_000_000
    assert not own.get("globalDefault")


def test_class_that_is_asked_for_replaces_the_charts_own():
    objects = render(priorityClassName="system-node-critical", distribution="gke")
    assert pod_spec(objects)["priorityClassName"] == "system-node-critical"
    assert "PriorityClass" not in objects and "ResourceQuota" in objects
    assert "ResourceQuota" not in render(distribution="gke")


@pytest.mark.parametrize(
    ("values", "cpu"),
    [
        ({}, None),
        ({"mode": "release"}, None),
        ({"shield": ["host"]}, None),
        ({"mode": "manage"}, "500m"),
        ({"mode": "manage", "manage": {"cpuRequest": "250m"}}, "250m"),
        ({"mode": "manage", "resources": {"requests": {"cpu": "1"}}}, "1"),
        ({"resources": {"requests": {"cpu": "20m"}}}, "20m"),
    ],
    ids=str,
)
def test_only_manage_mode_requests_cpu_unless_asked_to(values, cpu):
    spec = pod_spec(render(**values))
    for container in (*spec.get("initContainers", ()), *spec["containers"]):
        assert container["resources"]["requests"].get("cpu") == cpu
        assert "cpu" not in container["resources"]["limits"]


def test_first_releases_whole_values_render_as_they_are_written():
    spec = pod_spec(render(*OPERATOR, **FIRST_VALUES))
    assert spec["priorityClassName"] == "system-node-critical"
    assert spec["containers"][0]["resources"]["requests"] == {"cpu": "20m", "memory": "96Mi"}


def test_agent_listens_on_loopback_and_its_pods_address_alone():
    [agent] = pod_spec(render())["containers"]
    assert environment(agent)["COREWARDEN_LISTEN"] == "127.0.0.1:9770,[192.0.2.7]:9770"


@pytest.mark.parametrize("admission", [{}, {"confineNodePatch": False}])
def test_node_condition_always_brings_its_policy(admission):
    objects = render(nodeCondition=True, admission=admission)
    assert objects["ValidatingAdmissionPolicyBinding"]["spec"]["validationActions"] == ["Deny"]
    assert "ValidatingAdmissionPolicy" not in render(admission=admission)


def test_node_condition_is_refused_where_no_policy_can_confine_it():
    done = attempt(
        "helm", *TEMPLATE, "--kube-version=1.29.4-eks-1", stdin=json.dumps({"nodeCondition": True})
    )
    assert done.returncode != 0 and "set nodeCondition to false" in done.stderr
