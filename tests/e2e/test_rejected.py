"""A real kubelet rejects pods, and the agent says why and what to change."""

import json
import subprocess
from pathlib import Path

import pytest

from tests.agent.harness import COMMAND, environment
from tests.e2e.node import NAME, parse_cpus
from tests.e2e.pods import IMAGE, container, controlled, leaky, pinned, pod
from tests.e2e.waiting import eventually, sampling, until


def deployment(template, replicas=1):
    return controlled("Deployment", template, replicas)


def corewarden(node, *args, stdin=""):
    """The command, run outside the guest against the lab's cluster: its exit code and its JSON."""
    kubeconfig = Path(node.lab("bin").strip()).parents[1] / "run/kubeconfig"
    command = [*COMMAND, *args, f"--kubeconfig={kubeconfig}", "--output=json"]
    done = subprocess.run(command, input=stdin, capture_output=True, text=True, env=environment())
    assert done.stdout, done.stderr
    return done.returncode, json.loads(done.stdout)


def scale(node, name, replicas):
    node.kubectl("scale", f"deployment/{name}", f"--replicas={replicas}")


def reject(node, template):
    """A Deployment that has had some pods rejected, and makes no more."""
    name = template["metadata"]["name"]
    node.create(deployment(template))
    until("rejections", lambda: len(node.pods_of(name, "Failed")) >= 3)
    scale(node, name, 0)
    until("the last to fail", lambda: not node.pods_of(name, "Pending"))


def findings(agent, kind):
    """By workload. Each has at most one."""
    code, report = agent.check("--grace", "2s")
    found = [each for each in report["findings"] if each["kind"] == kind]
    by_workload = {f"{each['workload']['kind']}/{each['workload']['name']}": each for each in found}
    assert (code, len(by_workload)) == (1, len(found)), report
    return by_workload


def paste(node, finding):
    done = node.paste(finding["command"])
    assert finding["command"] and done.returncode == 0, done.stdout + done.stderr


@pytest.fixture
def static(node, agent):
    """`static(memory, **settings)`: an agent beside a kubelet with these settings, which are then undone."""
    changed = []

    def start(memory="None", **settings):
        if settings:
            agent.remove()
            changed.append(settings)
            node.configure(memory, **settings)
        agent.run(policy="static", memory=memory)

    yield start
    node.kubectl("delete", "deployments", "--all", "--cascade=foreground", "--timeout", "180s")
    if changed:
        agent.remove()
        node.clear()
        node.configure()


def test_a_leak_rejects_a_deployment_and_the_patch_cures_it(node, agent, static, figure, run_check):
    static()
    node.create(deployment(leaky("db")))
    (db,) = until("db to run", lambda: node.pods_of("db", "Running"))
    node.create(deployment(pinned("api", 3)))
    # While the pods still fail, each newer than the last.
    until("a warning", lambda: "pod_rejected" in agent.scrape().warnings)
    scale(node, "api", 0)

    @eventually
    def every_rejected_pod_is_counted():
        assert not node.pods_of("api", "Pending")
        labels = {"namespace": "default", "reason": "UnexpectedAdmissionError"}
        counted = agent.scrape().by("rejected_pods", "workload", **labels)
        assert counted == {"Deployment/api": len(node.pods_of("api", "Failed"))}

    failed = node.pods_of("api", "Failed")
    assert {each["status"]["message"] for each in failed} == {
        "Pod was rejected: Allocate failed due to not enough cpus available to satisfy request: "
        "requested=3, available=2, which is unexpected"
    }
    ((workload, found),) = findings(agent, "pod_rejected").items()
    figure(f"{found['summary']} {found['remedy']}")
    assert (workload, found["severity"]) == ("Deployment/api", "warning")
    assert f"{len(failed)} pods of Deployment default/api" in found["summary"]
    assert found["cause"] == "leak" and db["metadata"]["name"] in found["summary"]
    names = {each["metadata"]["name"] for each in failed}
    events = node.get("events", "--field-selector", "reason=PodRejected")["items"]
    assert sum(event["involvedObject"]["name"] in names for event in events) == 1

    _, saved = run_check(node.cpu_state(), node.get("pods", "-A"))
    [offline] = [each for each in saved["findings"] if each["kind"] == "pod_rejected"]
    assert (offline["cause"], offline["command"]) == (found["cause"], found["command"])

    paste(node, found)
    node.kubectl("rollout", "status", "deployment/db", "--timeout", "180s")
    scale(node, "api", 1)
    (api,) = until("api to run", lambda: node.pods_of("api", "Running"))
    assert len(node.assigned(api["metadata"]["name"])["app"]) == 3
    assert node.pods_of("db", "Running")[0]["status"]["qosClass"] == "Guaranteed"
    assert node.paste(found["cleanup"]).returncode == 0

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
    assert {name: each["cause"] for name, each in found.items()} == {
        "Deployment/router": "partial_cores",
        "Pod/both": "own_init",
    }

    paste(node, found["Deployment/router"])
    scale(node, "router", 1)
    (router,) = until("router to run", lambda: node.pods_of("router", "Running"))
    assert len(node.assigned(router["metadata"]["name"])["app"]) == 4


def test_single_numa_node_rejects_a_pod_that_is_too_large(node, agent, static, figure):
    static("Static", topologyManagerPolicy="single-numa-node")
    reject(node, pinned("wide", 5))
    node.create(pod("heavy", container(cpu=1, memory="4Gi")))
    node.await_phase("heavy", "Failed")
    loose = container(cpu=2)
    loose["resources"]["requests"] = {"memory": "32Mi"}
    node.create(deployment(pod("loose", loose)))
    until("loose to run", lambda: node.pods_of("loose", "Running"))

    found = findings(agent, "pod_rejected")
    figure("\n".join(f"{each['summary']} {each['remedy']}" for each in found.values()))
    assert {name: (each["cause"], each["resources"]) for name, each in found.items()} == {
        "Deployment/wide": ("too_large", ["cpu"]),
        "Pod/heavy": ("too_large", ["memory"]),
    }

    paste(node, findings(agent, "not_exclusive")["Deployment/loose"])
    node.kubectl("rollout", "status", "deployment/loose", "--timeout", "180s")
    (pinned_now,) = node.pods_of("loose", "Running")
    assert len(node.assigned(pinned_now["metadata"]["name"])["app"]) == 2


def test_pasting_what_cluster_offers_cures_a_full_node_one_replica_at_a_time(node):
    node.use_policy("static")
    template = pod("db", container(cpu="1500m"), init=[container("warm", 2, "true")])
    node.create(deployment(template, replicas=3))
    until("three replicas", lambda: len(node.pods_of("db", "Running")) == 3, 400)
    node.start(pod("filler", container(cpu="1")))
    strategy = node.get("deployment", "db")["spec"]["strategy"]

    _, report = corewarden(node, "cluster", "--from=probe", f"--image={IMAGE}")
    [command] = {each["command"] for each in report["nodes"][0]["findings"] if each["command"]}
    with sampling(lambda: len(node.pods_of("db", "Running")), every=1) as running:
        paste(node, {"command": command})
    assert min(running) == 2 and running[-1] == 3
    assert node.get("deployment", "db")["spec"]["strategy"] == strategy
    assert not any(node.assigned(each["metadata"]["name"]) for each in node.pods_of("db", "Running"))


def test_pasting_what_cluster_offers_leaves_the_leaking_and_the_rejected_deployment_running(node):
    node.use_policy("static")
    node.create(deployment(leaky("db")))
    until("db to run", lambda: node.pods_of("db", "Running"))
    node.create(deployment(pinned("api", 3)))
    until("rejections", lambda: node.pods_of("api", "Failed"))
    _, report = corewarden(node, "cluster", "--from=probe", f"--image={IMAGE}")
    [found] = [each for each in report["nodes"][0]["findings"] if each["kind"] == "pod_rejected"]
    paste(node, found)
    until("both to run", lambda: node.pods_of("db", "Running") and node.pods_of("api", "Running"), 400)


def test_fit_names_the_cpus_that_kubelet_then_gives_and_its_reason_to_refuse(node, static, agent, release):
    static(topologyManagerPolicy="single-numa-node")
    agent.remove()
    release.install()
    node.start(pinned("first", 2))

    def ask(manifest):
        agent.next_pass()  # The answer comes from the agent's last pass.
        code, answer = corewarden(node, "fit", "-", stdin=json.dumps(manifest))
        [workload] = answer["workloads"]
        [on_node] = workload["nodes"]
        assert on_node["node"] == NAME
        return code, on_node

    second = pod("second", container(cpu=2), init=[container("warm", 1, "true")])
    code, refused = ask(second)
    node.create(second)
    node.await_phase("second", "Failed")
    assert (code, refused["cause"]) == (1, "own_init")
    assert refused["reason"] == node.get("pod", "second")["status"]["reason"]

    third = pod("third", container(cpu=3), container("side", 1))
    code, admitted = ask(third)
    node.start(third)
    assert code == 0, admitted
    assert {each["container"]: parse_cpus(each["cpus"]) for each in admitted["containers"]} == node.assigned(
        "third"
    )


def test_the_pod_that_a_restart_ends_is_named_before_and_explained_after(node, agent, static):
    static(cpuManagerPolicyOptions={"full-pcpus-only": "true"})
    node.start(pinned("small", 2))
    assert "restart_unsafe" not in agent.settle().findings
    node.restart_kubelet()
    agent.settle()
    assert not agent.settle().findings and node.get("pod", "small")["status"]["phase"] == "Running"

    node.delete("small")
    node.start(pinned("large", 4))
    until(
        "the forecast",
        lambda: agent.scrape().by("pod_findings", "pod", kind="restart_unsafe") == {"large": 1},
    )
    node.restart_kubelet()
    until("its end", lambda: node.get("pod", "large")["status"]["phase"] != "Running")
    until("the finding", lambda: "pod_rejected" in agent.scrape().warnings)
    assert findings(agent, "pod_rejected")["Pod/large"]["cause"] == "readmission"


def test_the_command_rolls_a_stateful_set_and_a_daemon_set_and_restores_a_strategy_after_a_failure(node):
    node.use_policy("static")
    kinds = {"set": "StatefulSet", "daemon": "DaemonSet", "stuck": "Deployment"}
    for name, kind in kinds.items():
        made = controlled(kind, pod(name, container(cpu="500m"), init=[container("warm", 1, "true")]))
        made["spec"] |= {"progressDeadlineSeconds": 30} if kind == "Deployment" else {}
        node.create(made)
    until("all three to run", lambda: all(node.pods_of(name, "Running") for name in kinds))
    _, report = corewarden(node, "cluster", "--from=specs")
    found = {each["workload"]["name"]: each for each in report["nodes"][0]["findings"]}
    for name in "set", "daemon":
        strategy = node.get(kinds[name], name)["spec"]["updateStrategy"]
        paste(node, found[name])
        [running] = node.pods_of(name, "Running")
        assert not node.assigned(running["metadata"]["name"])
        assert node.get(kinds[name], name)["spec"]["updateStrategy"] == strategy

    node.kubectl("set", "image", "deployment/stuck", "app=localhost/absent")
    strategy = node.get("deployment", "stuck")["spec"]["strategy"]
    assert node.paste(found["stuck"]["command"]).returncode != 0
    assert node.get("deployment", "stuck")["spec"]["strategy"] == strategy
