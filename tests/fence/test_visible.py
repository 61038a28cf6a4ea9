"""The agent with `--repair rejections` on the simulated node, and what the chart gives it."""

import time

import pytest

from corewarden.demo.sim.manifest import app, guaranteed
from corewarden.explain.phrases import utc
from corewarden.model.errors import InputError
from corewarden.settings import Repair
from tests.agent.harness import LEAKER, wait_for
from tests.deploy.chart import environment, host_mounts, pod_spec, render
from tests.sim.storm import rejected_pod

CACHE = guaranteed("cache", app("app", 3), deployment="cache")
FENCING = {"repair": frozenset([Repair.REJECTIONS]), "fence_image": "image", "fence_namespace": "fences"}


def rejection(rig):
    [found] = [each for each in rig.outlast_grace().audit.findings if each.kind == "pod_rejected"]
    return found


def test_a_fence_shows_in_the_finding_the_metric_and_an_event_and_goes_with_the_agent(make_node, audit):
    node = make_node("static")
    rig = audit(node, **FENCING)
    rig.run(LEAKER)
    rig.look()
    failed = node.create(CACHE)
    wait_for(lambda: rig.agent.fences)  # No pass has run since the rejection.
    assert node.create(CACHE).reason == "Unschedulable"
    assert rejection(rig).remedy.startswith("A fence keeps this revision off the node")
    assert rig.scrape().by("fenced_workloads", "workload") == {"Deployment/cache": 1}
    [event] = wait_for(
        lambda: [e for e in list(node.cluster.events.values()) if e["reason"] == "WorkloadFenced"]
    )
    about = event["involvedObject"]
    assert (about["kind"], about["name"], about["uid"]) == ("Deployment", "cache", "uid-of-cache")

    node.remove(failed)
    found = rejection(rig)
    assert (found.severity, found.cause) == ("warning", "leak"), "its pod still waits"
    rig.stop()
    wait_for(lambda: not node.cluster.select("fences"))


def test_without_the_repair_the_finding_names_it_and_the_way_to_tidy_up(make_node, audit):
    node = make_node("static")
    rig = audit(node)
    rig.run(LEAKER), rig.run(CACHE), rig.run(CACHE)
    remedy = rejection(rig).full_remedy
    assert "--repair rejections" in remedy and "--field-selector=status.phase=Failed" in remedy
    assert not node.cluster.select("fences")


def test_a_bare_pods_finding_says_why_it_has_no_fence(make_node, audit):
    rig = audit(make_node("static"), **FENCING)
    rig.run(LEAKER), rig.run(guaranteed("bare", app("app", 3)))
    assert "No fence applies, because no controller makes the pod again" in rejection(rig).remedy


@pytest.mark.parametrize("wrong", [{"fence_image": ""}, {"fence_priority_class": "system-node-critical"}])
def test_settings_that_make_no_harmless_fence_are_refused(make_node, audit, wrong):
    with pytest.raises(InputError, match="--fence-"):
        audit(make_node("static"), **FENCING | wrong)


def test_the_chart_adds_no_writable_mount_and_always_brings_the_policy():
    objects = render(repair=["rejections"])
    spec = pod_spec(objects)
    [agent] = spec["containers"]
    assert all(mount["readOnly"] for mount in host_mounts(spec, agent).values())
    assert (
        environment(agent)["COREWARDEN_FENCE_PRIORITY_CLASS"] == objects["PriorityClass"]["metadata"]["name"]
    )
    assert {"Role", "ValidatingAdmissionPolicy", "ValidatingAdmissionPolicyBinding"} <= objects.keys()
    assert "Role" not in render(repair=["rejections"], dryRun=True)


def test_fences_keep_the_charts_class_where_the_agent_has_a_system_one():
    objects = render(repair=["rejections"], priorityClassName="system-node-critical")
    [agent] = pod_spec(objects)["containers"]
    assert (
        environment(agent)["COREWARDEN_FENCE_PRIORITY_CLASS"] == objects["PriorityClass"]["metadata"]["name"]
    )


def test_a_stateful_sets_loop_is_reported_though_its_failed_pods_are_deleted_at_once(make_node, audit):
    node = make_node("static")
    rig = audit(node)
    rig.run(LEAKER)
    owner = {"apiVersion": "apps/v1", "kind": "StatefulSet", "name": "api", "uid": "set", "controller": True}
    for number in range(8):
        failed = rejected_pod(number, "sim")
        failed["metadata"] |= {"name": "api-0", "labels": {}, "ownerReferences": [owner]}
        node.cluster.put_pod(failed)
        node.cluster.delete_pod(failed["metadata"]["uid"])
        rig.look(5)
    found = rejection(rig)
    assert (str(found.workload), found.count, found.severity) == ("StatefulSet/api", 8, "warning")
    assert rig.scrape().by("rejected_pods", "workload") == {"StatefulSet/api": 8}
    assert not [each for each in rig.look(301).audit.findings if each.kind == "pod_rejected"]


def test_a_topology_error_disproves_a_configuration_without_a_strict_policy(make_node, audit):
    node = make_node("static")
    rig = audit(node)
    assert rig.look().node_state.kubelet_policy.topology_policy == "none"
    failed = rejected_pod(0, "sim", reason="TopologyAffinityError")
    failed["status"]["startTime"] = utc(time.time() + 10)
    node.cluster.put_pod(failed)
    assert rig.look().node_state.kubelet_policy.topology_policy is None
