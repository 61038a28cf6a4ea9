"""`corewarden cluster` on this machine: against the real node, and against a real apiserver alone."""

import json
import re
import signal
import subprocess
from collections.abc import Iterator
from pathlib import Path

import pytest
import yaml

from corewarden.fleet import probepod
from tests.agent.harness import INTERRUPTIBLE, environment
from tests.e2e.apiserver import ApiServer, apiserver
from tests.e2e.node import KUBELET_DIR, NAME, Node, parse_cpus
from tests.e2e.pods import IMAGE, Manifest, container, leaky, pinned, pod
from tests.e2e.waiting import until
from tests.fleet import objects

MANUAL = Path(__file__).parents[2] / "docs/cluster.md"
PROBE = "--from=probe", f"--image={IMAGE}"
HERE = "--namespace=default"
PROBES = "pods", "-A", "-l", "app.kubernetes.io/name=corewarden-probe"


def start(kubeconfig: Path, *flags: str, stderr: int | None = None) -> subprocess.Popen[str]:
    return subprocess.Popen(
        [*INTERRUPTIBLE, "cluster", "--output=json", *flags],
        env=environment() | {"KUBECONFIG": str(kubeconfig)},
        stdout=subprocess.PIPE,
        stderr=stderr,
        text=True,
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
    assert (code, row["node"], row["error"], row["leaked_cpus"]) == (2, NAME, None, None)
    assert (workloads["cache"]["kind"], workloads["cache"]["leaked_cpu_count"]) == ("Deployment", None)
    assert 0 < len(idle) <= workloads["cache"]["at_risk_cpu_count"]

    for way, flags in ("agents", (HERE,)), ("probe", PROBE):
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
    code, row, _ = cluster(users["specs"], HERE)
    assert (code, row["from"]) == (1, "specs") and "portforward is forbidden" in row["error"]
    found = {(each["kind"], each["severity"]) for each in row["findings"]}
    assert found == {("pod_rejected", "warning"), ("init_container_leak", "warning")}

    agent.stop()
    assert "connection refused" in cluster(users["agents"], "--from=agents", HERE)[1]["error"]


def test_no_probe_is_left_by_an_interrupt_or_a_failure(node, users):
    child = start(users["probe"], *PROBE)
    until("the probe to run", lambda: any(name == "first-read" for _, name in node.containers()))
    child.send_signal(signal.SIGINT)
    assert (child.wait(), node.get(*PROBES)["items"]) == (130, [])
    until("its container to end", lambda: not any(name.endswith("-read") for _, name in node.containers()))

    node.sh(f"mkdir -p /run/half && cp {KUBELET_DIR}/cpu_manager_state /run/half")
    code, row, _ = cluster(users["probe"], *PROBE, "--kubelet-dir=/run/half")
    assert node.sh("ls /run/half; rm -r /run/half").split() == ["cpu_manager_state"]
    assert code == 2 and "there is no /run/half/memory_manager_state. " in row["error"]
    code, row, _ = cluster(users["probe"], "--from=probe", "--image=localhost/absent")
    assert code == 2 and "another --image" in row["error"]
    assert not node.get(*PROBES)["items"]


def test_the_second_read_sees_that_a_pod_deleted_just_before_is_gone(node, users):
    node.use_policy("static")
    node.start(pinned("brief", 2))
    uid, child = node.uid("brief"), start(users["probe"], *PROBE)
    name = until("the probe", lambda: node.get(*PROBES)["items"])[0]["metadata"]["name"]
    until("the first read", lambda: uid in node.kubectl("logs", name, "-c", "first-read", check=False))
    mounts = node.sh(f"cat /proc/$(head -1 {node.running(name, 'first-read').cgroup}/cgroup.procs)/mounts")
    assert sorted(re.findall(r" (/kubelet\S*) \S+ (r[ow])", mounts)) == [
        ("/kubelet/cpu_manager_state", "ro"),
        ("/kubelet/memory_manager_state", "ro"),
    ]
    node.kubectl("delete", "pod", "brief", "--force")
    [row] = json.loads(child.communicate()[0])["nodes"]
    assert (child.returncode, row["error"], row["leaked_cpus"], row["findings"]) == (0, None, "", [])

    # `cluster` has removed its pod, so the two reads are made again in one whose logs stay.
    node.start(pinned("brief", 2))
    uid = node.uid("brief")
    node.create(probepod.manifest("kept", "", NAME, IMAGE, KUBELET_DIR, 120))
    until("the first read", lambda: uid in node.kubectl("logs", "kept", "-c", "first-read", check=False))
    node.kubectl("delete", "pod", "brief", "--force")
    node.await_phase("kept", "Succeeded")
    second = node.kubectl("logs", "kept", "-c", "second-read")
    assert "defaultCpuSet" in second and uid not in second


def test_a_tenant_s_own_daemon_set_does_not_speak_for_the_node(node, agent, users):
    agent.run(policy="static")
    template = {key: agent_pod()[key] for key in ("metadata", "spec")}
    spec = {"selector": {"matchLabels": template["metadata"]["labels"]}, "template": template}
    node.create({"apiVersion": "apps/v1", "kind": "DaemonSet", "metadata": {"name": "mine"}, "spec": spec})
    try:
        node.kubectl("rollout", "status", "daemonset/mine", "--timeout=120s")
        output, errors = start(users["agents"], stderr=subprocess.PIPE).communicate()
        assert json.loads(output)["nodes"][0]["from"] == "specs" and "--namespace default" in errors
        assert cluster(users["agents"], HERE)[1]["from"] == "agents"
    finally:
        node.kubectl("delete", "daemonset", "mine", "--cascade=foreground")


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
