"""The chart's defaults on a node that has no CPU, memory or pod slot to spare."""

import json
import subprocess
from http.client import HTTPConnection

from tests.deploy.tools import CHART, ROOT
from tests.e2e.chart import NAMESPACE
from tests.e2e.node import NAME, Node, parse_cpus
from tests.e2e.pods import container, leaky, pinned, pod
from tests.e2e.waiting import until

RELEASED = "6aedd81"


def workloads(node: Node) -> dict[str, tuple[str, str, bool]]:
    """Each pod's UID and phase, and whether it has been told to end."""
    return {
        p["metadata"]["name"]: (
            p["metadata"]["uid"],
            p["status"]["phase"],
            "deletionTimestamp" in p["metadata"],
        )
        for p in node.get("pods")["items"]
    }


def why_unscheduled(node: Node, *where: str) -> str:
    conditions = (c for p in node.get(*where)["items"] for c in p["status"].get("conditions", ()))
    return " ".join(c["message"] for c in conditions if c.get("reason") == "Unschedulable")


def test_install_on_a_node_without_a_free_cpu_ends_no_pod_and_reports_the_leak(node, release):
    node.use_policy("static")
    node.start(pinned("db", 2), leaky(), pod("web", container() | {"resources": {"requests": {"cpu": "1"}}}))
    before = workloads(node)
    release.install()
    assert workloads(node) == before

    held = node.assigned("leaky")
    report = "curl -fsS 127.0.0.1:9770/report"
    leaked = until("the leak", lambda: json.loads(node.sh(report))["leaked_cpus"])
    assert parse_cpus(leaked) == held["warm"] - held["app"]

    # The forwarded port arrives from outside the guest, at the address that Prometheus would use.
    for path, expected in ("/metrics", 200), ("/report", 403):
        connection = HTTPConnection("127.0.0.1", 9770, timeout=30)
        connection.request("GET", path)
        assert connection.getresponse().status == expected
        connection.close()
    listening = {line.split()[3] for line in node.sh("ss -Hltn sport = :9770").splitlines()}
    assert listening == {"127.0.0.1:9770", "10.0.2.15:9770"}

    # The agent costs no CPU: a pod can take the place of the two that asked for 3 CPUs in all.
    node.delete("db", "web")
    node.create(pod("next", container(cpu="1500m"), container("other", cpu="1500m")))
    node.await_phase("next", "Running")


def test_agent_waits_for_memory_and_for_a_pod_slot(node, release, pod_slots):
    node.use_policy("static")
    pod_slots(2)
    allocatable = node.get("node", NAME)["status"]["allocatable"]["memory"]
    node.start(pod("large", container(cpu=1, memory=allocatable)))
    before = workloads(node)
    node.lab("helm", "install", "corewarden", str(CHART), *NAMESPACE, "--create-namespace")
    why = until("the agent to wait", lambda: why_unscheduled(node, *NAMESPACE, "pods"))
    assert "Insufficient memory" in why and "preemptionPolicy=Never" in why
    node.lab("helm", "uninstall", "corewarden", *NAMESPACE, "--wait")
    assert workloads(node) == before

    node.delete("large")
    node.start(pinned("db", 2), pod("web"))
    before = workloads(node)
    node.lab("helm", "install", "corewarden", str(CHART), *NAMESPACE)
    until("the agent to wait", lambda: "Too many pods" in why_unscheduled(node, *NAMESPACE, "pods"))
    assert workloads(node) == before
    node.delete("web")
    release.await_rollout()
    assert workloads(node) == {"db": before["db"]}


def test_upgrade_with_the_released_charts_values_ends_no_pod_though_one_waits(node, release, tmp_path):
    """The released agent's 20m keep a pod Pending, which takes the last CPU as soon as that agent goes."""
    archive = subprocess.run(["git", "-C", ROOT, "archive", RELEASED, "deploy/helm"], capture_output=True)
    subprocess.run(["tar", "-x", "-C", tmp_path], input=archive.stdout, check=True)
    node.use_policy("static")
    node.lab(
        "helm",
        "install",
        "corewarden",
        f"{tmp_path}/deploy/helm/corewarden",
        *NAMESPACE,
        "--create-namespace",
    )
    release.await_rollout()
    node.start(pinned("db", 4), pinned("cache", 2))
    before = workloads(node)
    node.create(pinned("waiting", 1))
    until("the last pod to wait", lambda: "Insufficient cpu" in why_unscheduled(node, "pods"))

    release.helm("upgrade", "--reuse-values")
    node.await_phase("waiting", "Running")
    assert workloads(node).items() > before.items()
