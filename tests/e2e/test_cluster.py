"""`corewarden cluster` on this machine: against the real node, and against a real apiserver alone."""

import json
import re
import signal
import subprocess
from collections.abc import Iterator
from pathlib import Path

import pytest
import yaml

from tests.agent.harness import COMMAND, environment
from tests.e2e.apiserver import ApiServer, apiserver
from tests.e2e.node import NAME, Node, parse_cpus
from tests.e2e.pods import IMAGE, Manifest, container, leaky, pinned, pod
from tests.e2e.waiting import until
from tests.fleet import objects

MANUAL = Path(__file__).parents[2] / "docs/cluster.md"
PROBE = "--from=probe", f"--image={IMAGE}"
PROBES = "pods", "-A", "-l", "app.kubernetes.io/name=corewarden-probe"


def start(kubeconfig: Path, *flags: str) -> subprocess.Popen[str]:
    return subprocess.Popen(
        [*COMMAND, "cluster", "--output=json", *flags],
        env=environment() | {"KUBECONFIG": str(kubeconfig)},
        stdout=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),  # a background job would ignore it
    )


def cluster(kubeconfig: Path, *flags: str) -> tuple[int, Manifest, dict[str, Manifest]]:
    """The exit code, the first node, and the workloads by name."""
    child = start(kubeconfig, *flags)
    report = json.loads(child.communicate()[0])
    return child.returncode, report["nodes"][0], {each["name"]: each for each in report["workloads"]}


def roles() -> dict[str, Manifest]:
    """As the manual gives them."""
    [block] = re.findall(r"```yaml\n(.*?)```", MANUAL.read_text(), re.DOTALL)
    return {each["metadata"]["name"].removeprefix("corewarden-"): each for each in yaml.safe_load_all(block)}


def binding(role: Manifest, user: str) -> Manifest:
    return {
        "apiVersion": role["apiVersion"],
        "kind": f"{role['kind']}Binding",
        "metadata": {"name": f"{role['metadata']['name']}-{user}"},
        "roleRef": {
            "apiGroup": "rbac.authorization.k8s.io",
            "kind": role["kind"],
            "name": role["metadata"]["name"],
        },
        "subjects": [{"kind": "User", "name": user}],
    }


def grants(*ways: str) -> str:
    """Each way's user has that way's role, and that of `specs`."""
    known = roles()
    bound = [binding(known[role], way) for way in ways for role in {"specs", way}]
    return json.dumps({"apiVersion": "v1", "kind": "List", "items": [*known.values(), *bound]})


def as_user(admin: str, user: str, folder: Path) -> Path:
    config = yaml.safe_load(admin)
    config["users"][0]["user"]["as"] = user
    (path := folder / f"{user}.kubeconfig").write_text(json.dumps(config))
    return path


@pytest.fixture
def users(node: Node, tmp_path: Path) -> Iterator[dict[str, Path]]:
    """A kubeconfig for each way, with its least rights."""
    ways, admin = ("specs", "agents", "probe"), node.kubectl("config", "view", "--raw")
    node.kubectl("apply", "-f", "-", stdin=grants(*ways))
    yield {way: as_user(admin, way, tmp_path) for way in ways}
    node.kubectl("delete", "-f", "-", stdin=grants(*ways))
    node.kubectl("delete", "deployments", "--all", "--cascade=foreground")


def agent_pod(port: int = 9770) -> Manifest:
    """Port-forward to a pod on the host network reaches the guest's unit."""
    made = pod("agent", container("agent") | {"ports": [{"name": "metrics", "containerPort": port}]})
    made["metadata"]["labels"] = {"app.kubernetes.io/name": "corewarden"}
    return made


def test_each_way_names_a_leaking_deployment(node, agent, users):
    agent.run(policy="static")
    labels = {"app": "cache"}
    template = {"metadata": {"labels": labels}, "spec": leaky()["spec"]}
    spec = {"selector": {"matchLabels": labels}, "template": template}
    node.create({"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "cache"}, "spec": spec})
    node.start(agent_pod())
    node.kubectl("rollout", "status", "deployment/cache", "--timeout=180s")
    held = node.assigned(node.get("pods", "-l", "app=cache")["items"][0]["metadata"]["name"])
    idle = held["warm"] - held["app"]
    until(
        "the agent to confirm the leak", lambda: agent.report()["leaked_cpus"] and not agent.report()["error"]
    )

    code, row, workloads = cluster(users["specs"], "--from=specs")
    assert (code, row["node"], row["error"], row["leaked_cpus"]) == (0, NAME, None, None)
    assert (workloads["cache"]["kind"], workloads["cache"]["leaked_cpu_count"]) == ("Deployment", None)
    assert 0 < len(idle) <= workloads["cache"]["at_risk_cpu_count"]

    for way, flags in ("agents", ()), ("probe", PROBE):
        code, row, workloads = cluster(users[way], *flags)
        assert (row["from"], row["error"]) == (way, None)
        assert (code, parse_cpus(row["leaked_cpus"])) == (1, idle)
        assert (workloads["cache"]["kind"], workloads["cache"]["leaked_cpu_count"]) == (
            "Deployment",
            len(idle),
        )
    assert not node.get(*PROBES)["items"]

    node.create(pinned("db", 3))
    node.await_phase("db", "Failed")
    code, row, _ = cluster(users["specs"])
    assert (code, row["from"]) == (1, "specs") and "portforward is forbidden" in row["error"]
    found = {(each["kind"], each["severity"]) for each in row["findings"]}
    assert found == {("pod_rejected", "warning"), ("init_container_leak", "warning")}

    agent.stop()
    assert "connection refused" in cluster(users["agents"], "--from=agents")[1]["error"]


def test_no_probe_is_left_by_an_interrupt_or_a_failure(node, users):
    child = start(users["probe"], *PROBE)
    until(
        "the probe to run", lambda: any(p["status"]["phase"] == "Running" for p in node.get(*PROBES)["items"])
    )
    child.send_signal(signal.SIGINT)
    assert (child.wait(), node.get(*PROBES)["items"]) == (130, [])
    until("its container to end", lambda: not any(name == "probe" for _, name in node.containers()))

    code, row, _ = cluster(users["probe"], *PROBE, "--kubelet-dir=/var/lib/absent", "--timeout=20s")
    assert code == 2 and "--kubelet-dir" in row["error"]
    assert not node.sh("ls -d /var/lib/absent", check=False)
    code, row, _ = cluster(users["probe"], *PROBE, "--kubelet-dir=/var/lib/kubelet/pods")
    assert code == 2 and "there is no cpu_manager_state" in row["error"]
    code, row, _ = cluster(users["probe"], "--from=probe", "--image=localhost/absent")
    assert code == 2 and "another --image" in row["error"]
    assert not node.get(*PROBES)["items"]


@pytest.fixture(scope="module")
def api(tmp_path_factory) -> Iterator[ApiServer]:
    with apiserver(tmp_path_factory.mktemp("apiserver")) as server:
        server.request("POST", "/api/v1/nodes", objects.node("n1"))
        yield server


def test_pod_security_s_refusal_names_a_cure_that_works(api):
    api.namespace("guarded", **{"pod-security.kubernetes.io/enforce": "baseline"})
    code, row, _ = cluster(api.kubeconfig, "--from=probe", "--namespace=guarded")
    assert code == 2 and "Pod Security in namespace guarded" in row["error"]
    for command in re.findall(r"`kubectl (.*?)`", row["error"]):
        assert not api.kubectl(*command.split()).returncode
    api.namespace("corewarden")
    _, row, _ = cluster(api.kubeconfig, "--from=probe", "--namespace=corewarden", "--timeout=2s")
    assert "did not start" in row["error"]  # it was admitted, and here is no kubelet
    assert not api.request("GET", "/api/v1/pods")["items"]


def test_without_a_role_nothing_is_clean_and_nothing_is_made(api, tmp_path):
    assert not api.kubectl("apply", "-f", "-", stdin=grants("specs")).returncode
    admin = api.kubeconfig.read_text()
    reader = as_user(admin, "specs", tmp_path)
    until("the role", lambda: not api.kubectl("auth", "can-i", "list", "nodes", "--as=specs").returncode)
    assert cluster(reader)[0] == 0
    code, row, _ = cluster(reader, "--from=probe")
    assert code == 2 and 'cannot delete resource "pods"' in row["error"]
    nobody = start(as_user(admin, "nobody", tmp_path))
    assert (nobody.communicate()[0], nobody.returncode) == ("", 2)
