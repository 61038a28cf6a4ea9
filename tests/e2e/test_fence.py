"""The chart's own DaemonSet ends rejection loops on the real node, with the stock scheduler."""

import json

import pytest

from tests.e2e.chart import NAMESPACE
from tests.e2e.node import NAME, Node
from tests.e2e.pods import container, controlled, job, pinned, pod
from tests.e2e.test_full_node import why_unscheduled
from tests.e2e.waiting import until

FEW = 10  # Without a fence, some 200 pods fail in a minute.


def fences(node: Node):
    return node.get(*NAMESPACE, "pods", "--selector=app.kubernetes.io/name=corewarden-fence")["items"]


def await_fenced(node: Node, app: str):
    until(f"{app} to wait", lambda: "anti-affinity" in why_unscheduled(node, "pods", f"--selector=app={app}"))


def wake_scheduler(node: Node):
    """Before 1.36, a fence's deletion wakes no pod for up to 5 minutes. A change of the Node does."""
    node.kubectl("taint", "node", NAME, "lab=wake:PreferNoSchedule")
    node.kubectl("taint", "node", NAME, "lab-")
    node.kubectl("label", "node", NAME, "lab=wake")
    node.kubectl("label", "node", NAME, "lab-")


@pytest.fixture
def fragmented(node):
    """One CPU is free on one NUMA node, and two on the other."""
    node.configure(topologyManagerPolicy="single-numa-node")
    node.start(pinned("left", 2))
    node.start(pinned("right", 2))
    yield
    node.clear()
    node.configure()


def test_a_loop_ends_and_its_pod_runs_once_there_is_room(node, fragmented, release, figure):
    release.install("repair={rejections}")
    node.create(controlled("Deployment", pinned("api", 3)))
    await_fenced(node, "api")
    until("the fence to run", lambda: [each["status"]["phase"] for each in fences(node)] == ["Running"])
    node.create(controlled("Deployment", pod("other")))
    until("another workload to start", lambda: node.pods_of("other", "Running"))

    metric = 'corewarden_fenced_workloads{namespace="default",workload="Deployment/api"} 1'
    until("the metric", lambda: metric in node.sh("curl -fsS 127.0.0.1:9770/metrics"))
    until("the Event", lambda: "WorkloadFenced" in node.kubectl("describe", "deployment", "api"))
    drained = node.kubectl(
        "drain", NAME, "--ignore-daemonsets", "--dry-run=client", "--pod-selector=app.kubernetes.io/name"
    )
    assert "drained" in drained

    def finding():
        findings = json.loads(node.sh("curl -fsS 127.0.0.1:9770/report"))["findings"]
        return [each for each in findings if each["kind"] == "pod_rejected"]

    [found] = until("the finding", finding)
    failed = len(node.pods_of("api", "Failed"))
    assert (found["cause"], found["count"]) == ("no_room", failed) and failed <= FEW
    figure(f"{failed} pods failed before the fence. {found['summary']} {found['remedy']}")

    node.delete("right")
    until("the fence to go", lambda: not fences(node))
    wake_scheduler(node)
    until("the waiting pod to run", lambda: node.pods_of("api", "Running"), 400)
    assert len(node.pods_of("api", "Failed")) == failed
    if failed > 1:
        assert node.paste(found["cleanup"]).returncode == 0
        assert not node.pods_of("api", "Failed") and node.pods_of("api", "Running")


def test_a_corrected_stateful_set_runs_and_no_fence_outlasts_its_agent(node, fragmented, release):
    release.install("repair={rejections}")
    node.create(controlled("StatefulSet", pinned("db", 3)))
    await_fenced(node, "db")
    node.kubectl("set", "resources", "statefulset/db", "--limits=cpu=2", "--requests=cpu=2")
    until("the fence to go", lambda: not fences(node))
    wake_scheduler(node)
    until("the corrected pod to run", lambda: node.pods_of("db", "Running"), 400)
    node.kubectl("delete", "statefulset", "db", "--cascade=foreground")

    retrying = job("batch", container(cpu=3))
    retrying["spec"]["backoffLimit"] = 6
    node.create(retrying)
    [fence] = until("the Job's fence", lambda: fences(node))
    until("its pod to wait", lambda: "anti-affinity" in why_unscheduled(node, "pods"))
    # kubelet ends a dead agent's fence at its deadline, which can only be lowered.
    agent = node.running(release.pod(), "agent").cgroup
    node.sh(f"kill -STOP $(cat {agent}/cgroup.procs)")
    assert fence["spec"]["activeDeadlineSeconds"] < 900
    sooner = json.dumps({"spec": {"activeDeadlineSeconds": 5}})
    node.kubectl(*NAMESPACE, "patch", "pod", fence["metadata"]["name"], "-p", sooner)
    until("kubelet to end the fence", lambda: fences(node)[0]["status"]["phase"] == "Failed")

    node.sh(f"kill -9 $(cat {agent}/cgroup.procs)")
    wake_scheduler(node)
    until("a new fence", lambda: [each["status"]["phase"] for each in fences(node)] == ["Running"], 400)
    release.uninstall()
    until("every fence to go", lambda: not fences(node), 60)
