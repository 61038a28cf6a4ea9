"""A real kubelet rejects pods, and the agent says why and what to change."""

import json
import shlex

import pytest

from tests.e2e.node import KUBELET_DIR
from tests.e2e.pods import container, leaky, pinned, pod
from tests.e2e.waiting import eventually, until


def deployment(template):
    name = template["metadata"]["name"]
    labels = {"app": name}
    # One node has no room for the old pod and the new one at once.
    spec = {
        "strategy": {"type": "Recreate"},
        "selector": {"matchLabels": labels},
        "template": {"metadata": {"labels": labels}, "spec": template["spec"]},
    }
    return {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": name}, "spec": spec}


def pods_of(node, name, phase):
    return node.get("pods", "-l", f"app={name}", "--field-selector", f"status.phase={phase}")["items"]


def scale(node, name, replicas):
    node.kubectl("scale", f"deployment/{name}", f"--replicas={replicas}")


def reject(node, template):
    """A Deployment that has had some pods rejected, and makes no more."""
    name = template["metadata"]["name"]
    node.create(deployment(template))
    until("rejections", lambda: len(pods_of(node, name, "Failed")) >= 3)
    scale(node, name, 0)
    until("the last to fail", lambda: not pods_of(node, name, "Pending"))


def findings(agent, kind):
    """By workload. Each has at most one."""
    code, report = agent.check("--grace", "2s")
    found = [each for each in report["findings"] if each["kind"] == kind]
    by_workload = {f"{each['workload']['kind']}/{each['workload']['name']}": each for each in found}
    assert (code, len(by_workload)) == (1, len(found)), report
    return by_workload


def paste(node, finding):
    program, *arguments = shlex.split(finding["command"])
    assert program == "kubectl"
    node.kubectl(*arguments)


@pytest.fixture
def static(node, agent):
    """`static(memory, **settings)`: an agent beside a kubelet with these settings, which are then undone."""
    changed = []

    def start(memory="None", **settings):
        if settings:
            agent.remove()
            node.use_policy("static", memory)
            changed.append(settings)
            lines = "".join(f"{key}: {json.dumps(value)}\n" for key, value in settings.items())
            node.sh(f"cat >>{KUBELET_DIR}/config.yaml && systemctl restart kubelet", stdin=lines)
        agent.run(policy="static", memory=memory)

    yield start
    node.kubectl("delete", "deployments", "--all", "--cascade=foreground", "--timeout", "180s")
    if changed:
        agent.remove()
        node.clear()
        node.lab("kubelet", "static")


def test_a_leak_rejects_a_deployment_and_the_patch_cures_it(node, agent, static, figure, run_check):
    static()
    node.create(deployment(leaky("db")))
    (db,) = until("db to run", lambda: pods_of(node, "db", "Running"))
    node.create(deployment(pinned("api", 3)))
    # While the pods still fail, each newer than the last.
    until("a warning", lambda: "pod_rejected" in agent.scrape().warnings)
    scale(node, "api", 0)

    @eventually
    def every_rejected_pod_is_counted():
        assert not pods_of(node, "api", "Pending")
        labels = {"namespace": "default", "reason": "UnexpectedAdmissionError"}
        counted = agent.scrape().by("rejected_pods", "workload", **labels)
        assert counted == {"Deployment/api": len(pods_of(node, "api", "Failed"))}

    failed = pods_of(node, "api", "Failed")
    assert {each["status"]["message"] for each in failed} == {
        "Pod was rejected: Allocate failed due to not enough cpus available to satisfy request: "
        "requested=3, available=2, which is unexpected"
    }
    ((workload, found),) = findings(agent, "pod_rejected").items()
    figure(f"{found['summary']} {found['remedy']}")
    assert (workload, found["severity"]) == ("Deployment/api", "warning")
    assert f"{len(failed)} pods of Deployment default/api" in found["summary"]
    assert f"pod default/{db['metadata']['name']} keeps CPUs" in found["summary"]
    names = {each["metadata"]["name"] for each in failed}
    events = node.get("events", "--field-selector", "reason=PodRejected")["items"]
    assert sum(event["involvedObject"]["name"] in names for event in events) == 1

    _, saved = run_check(node.cpu_state(), node.get("pods", "-A"))
    assert [each for each in saved["findings"] if each["kind"] == "pod_rejected"] == [found]

    paste(node, found)
    node.kubectl("rollout", "status", "deployment/db", "--timeout", "180s")
    scale(node, "api", 1)
    (api,) = until("api to run", lambda: pods_of(node, "api", "Running"))
    assert len(node.assigned(api["metadata"]["name"])["app"]) == 3
    assert pods_of(node, "db", "Running")[0]["status"]["qosClass"] == "Guaranteed"
    node.kubectl("delete", "pods", "-l", "app=api", "--field-selector", "status.phase=Failed")

    @eventually
    def nothing_is_left():
        scrape = agent.scrape()
        assert scrape.total("leaked_exclusive_cpus") == 0
        assert not scrape.warnings and not scrape.select("rejected_pods")


def test_full_pcpus_only_rejects_an_odd_count(node, agent, static, figure):
    static(cpuManagerPolicyOptions={"full-pcpus-only": "true"})
    reject(node, pinned("router", 3))
    node.create(pod("both", container(cpu=4), init=[container("warm", 4, "true")]))
    node.await_phase("both", "Failed")

    found = findings(agent, "pod_rejected")
    figure("\n".join(each["summary"] for each in found.values()))
    assert "3 CPUs, which is not a whole number of cores" in found["Deployment/router"]["summary"]
    assert "Its own init containers" in found["Pod/both"]["summary"]

    paste(node, found["Deployment/router"])
    scale(node, "router", 1)
    (router,) = until("router to run", lambda: pods_of(node, "router", "Running"))
    assert len(node.assigned(router["metadata"]["name"])["app"]) == 4


def test_single_numa_node_rejects_a_pod_that_is_too_large(node, agent, static, figure):
    static("Static", topologyManagerPolicy="single-numa-node")
    reject(node, pinned("wide", 5))
    node.create(pod("heavy", container(cpu=1, memory="4Gi")))
    node.await_phase("heavy", "Failed")
    loose = container(cpu=2)
    loose["resources"]["requests"] = {"memory": "32Mi"}
    node.create(deployment(pod("loose", loose)))
    until("loose to run", lambda: pods_of(node, "loose", "Running"))

    found = findings(agent, "pod_rejected")
    figure("\n".join(f"{each['summary']} {each['remedy']}" for each in found.values()))
    assert "NUMA node 0 has 3 CPUs and " in found["Deployment/wide"]["summary"]
    assert "NUMA node 1 has 4 CPUs and " in found["Deployment/wide"]["summary"]
    assert "at most 4 CPUs" in found["Deployment/wide"]["remedy"]
    assert "Mi of memory, or run it" in found["Pod/heavy"]["remedy"]

    paste(node, findings(agent, "not_exclusive")["Deployment/loose"])
    node.kubectl("rollout", "status", "deployment/loose", "--timeout", "180s")
    (pinned_now,) = pods_of(node, "loose", "Running")
    assert len(node.assigned(pinned_now["metadata"]["name"])["app"]) == 2
