"""`--from agents`, and the default."""

import json
import subprocess
import threading

import pytest

from corewarden.fleet import reports
from corewarden.kube.session import CONNECTIONS
from tests.agent.harness import LEAKER, wait_for
from tests.fleet.apiserver import Refusal, answering, local
from tests.fleet.objects import agent, leaky, node

CLEAN = {"leaked_cpus": "", "unaccounted_cpus": 0, "containers": [], "findings": [], "error": None}
HEALTHY = answering(report=(200, CLEAN))
FINDING = {
    "kind": "pod_rejected",
    "severity": "warning",
    "namespace": "prod",
    "pod": "api-1",
    "workload": {"kind": "Deployment", "name": "api", "guessed": False},
    "container": "",
    "cpus": "",
    "cause": "leak",
    "resources": ["cpu"],
    "count": 30,
    "summary": "In other words.",
    "remedy": "Mend it. Run: mend",
    "advice": "Mend it.",
    "command": "mend",
    "cleanup": "",
}


def serve(api, name, port=HEALTHY):
    api.add(node(name), agent(name))
    api.ports[f"agent-{name}", 9770] = port


def real_agent(api, simulated, spawn, *flags):
    process = spawn("run", *simulated.flags(), "--interval=50ms", *flags).wait_ready()
    api.add(node("n1"), agent("n1", port=1234))
    api.ports["agent-n1", 1234] = local(process.port)
    return lambda: json.loads(process.get("/report")[1])


def test_a_row_is_the_real_agent_s_report_until_a_source_goes_down(api, cluster, make_node, spawn):
    simulated = make_node("static")
    simulated.run(LEAKER)
    report = real_agent(api, simulated, spawn, "--grace=0")
    wait_for(lambda: (now := report())["leaked_cpus"] and not now["error"])
    ran = cluster()
    row, leaks = ran.nodes["n1"], [each for each in report()["findings"] if each["pod"] == "db"]
    assert row | {"findings": 0} == {"node": "n1", "from": "agents"} | report() | {"findings": 0}
    assert leaks and all(each in row["findings"] for each in leaks)
    assert (ran.code, ran.workloads["db"]["leaked_cpu_count"]) == (1, 4)
    assert all(call.query.get("labelSelector") for call in api.calls if call.path == "/api/v1/pods")

    (simulated.settings().kubelet_dir / "memory_manager_state").write_text('{"of": "a later kubelet"}')
    wait_for(lambda: report()["error"])
    assert "agent: cannot read memory_checkpoint" in cluster().nodes["n1"]["error"]


def test_an_agent_that_has_yet_to_confirm_a_leak_is_not_clean(api, cluster, make_node, spawn):
    simulated = make_node("static")
    simulated.run(LEAKER)
    assert real_agent(api, simulated, spawn, "--grace=1h")()["leaked_cpus"] == ""
    ran = cluster()
    assert ran.code == 2 and "just started" in ran.nodes["n1"]["error"]


def without(mapping, key):
    return {name: value for name, value in mapping.items() if name != key}


def test_facts_come_from_a_report_s_fields(api, cluster):
    serve(api, "n1", answering(report=(200, CLEAN | {"findings": [FINDING | {"later": 1}], "later": 1})))
    ran = cluster()
    assert (ran.code, ran.nodes["n1"]["findings"], ran.workloads["api"]["pods"]) == (1, [FINDING], 30)
    assert cluster(output="text").words.count("Run: mend") == 1


@pytest.mark.parametrize(
    "old",
    [
        answering(),
        answering(report=(200, without(CLEAN, "error"))),
        answering(report=(200, CLEAN | {"findings": [without(FINDING, "count")]})),
    ],
)
def test_an_older_agent_s_node_is_unknown(api, cluster, old):
    serve(api, "new")
    serve(api, "old", old)
    for ran in cluster(), cluster("--from=agents"):
        assert (ran.code, ran.nodes["new"]["error"]) == (2, None)
        assert "upgrade the agent" in ran.nodes["old"]["error"]


def malformed_reports():
    container = {"namespace": "prod", "pod": "db", "container": "app", "cpus": "1", "numa_nodes": [0]}
    for wrong in [[]], {"kind": {}}, float("inf"), -1, 10**30:
        yield wrong
        yield from (CLEAN | {key: wrong} for key in CLEAN)
        yield from (CLEAN | {"findings": [FINDING | {key: wrong}]} for key in FINDING)
        yield from (CLEAN | {"containers": [container | {key: wrong}]} for key in container)
    yield CLEAN | {"leaked_cpus": "9-1"}
    yield CLEAN | {"containers": [container | {"numa_nodes": [-1]}]}
    yield "[" * 100_000


@pytest.mark.parametrize("output", ["json", "text"])
def test_a_malformed_report_makes_only_its_node_unknown(api, cluster, output):
    serve(api, "good")
    for number, report in enumerate(malformed := list(malformed_reports())):
        serve(api, f"bad-{number}", answering(report=(200, report)))
    ran = cluster("--from=agents", output=output)
    assert ran.code == 2
    if output == "json":
        assert [name for name, row in ran.nodes.items() if "malformed" not in str(row["error"])] == ["good"]
    else:
        assert f"Nodes: {len(malformed)} unknown, 1 clean" in ran.words


def test_a_tenant_s_daemon_set_is_named_and_never_asked(api, cluster):
    serve(api, "n1")
    api.add(node("n2"))
    for name in "n1", "n2":
        api.add(agent(name, "manage", namespace="tenant", name=f"tenant-{name}"))
        api.ports[f"tenant-{name}", 9770] = answering(report=(200, CLEAN | {"findings": [FINDING]}))
    ran = cluster()
    assert (ran.code, [row["from"] for row in ran.nodes.values()]) == (0, ["agents", "specs"])
    assert "--namespace tenant" in ran.err
    assert not any("tenant" in call.path for call in api.calls)
    assert cluster("--namespace=tenant").code == 1


def test_the_right_to_list_one_namespace_is_enough(api, cluster):
    def admit(call):
        if call.path == "/api/v1/pods":
            raise Refusal(403)

    serve(api, "n1")
    api.admit = admit
    assert cluster("--from=agents").code == 0


def test_the_port_can_come_from_an_annotation(api, cluster):
    pod = agent("n1")
    del pod["spec"]["containers"][0]["ports"]
    pod["metadata"]["annotations"] = {"corewarden/port": "1234"}
    api.add(node("n1"), pod)
    api.ports["agent-n1", 1234] = HEALTHY
    assert cluster("--from=agents").code == 0


def test_an_agent_s_503_is_tried_again_until_the_timeout(api, cluster):
    starting = answering(report=(503, "the first pass has not ended"))
    answers = [HEALTHY, starting]
    serve(api, "n1", lambda request: answers.pop()(request))
    assert (cluster("--from=agents").code, answers) == (0, [])
    serve(api, "n1", starting)
    assert "503: the first pass" in cluster("--timeout=2s").nodes["n1"]["error"]


@pytest.mark.parametrize("path", ["nodes", "pods", "portforward"])
@pytest.mark.parametrize(("times", "code"), [(2, 0), (100, 2)])
def test_the_apiserver_s_503_is_tried_again_but_not_for_ever(api, cluster, path, times, code):
    refusals = [Refusal(503, "unavailable")] * times

    def admit(call):
        if call.path.endswith(path) and refusals:
            raise refusals.pop()

    serve(api, "n1")
    api.admit = admit
    assert cluster("--from=agents").code == code


def test_a_node_without_an_agent_gets_specs_unless_agents_were_asked_for(api, cluster):
    serve(api, "n1")
    api.add(node("n2"))
    usual, asked = cluster(), cluster("--from=agents")
    assert (usual.code, usual.nodes["n2"]["from"], usual.nodes["n2"]["error"]) == (0, "specs", None)
    assert (asked.code, asked.nodes["n2"]["error"]) == (2, "no agent runs on it in namespace corewarden")
    assert cluster("--namespace=other").nodes["n1"]["from"] == "specs"
    assert not api.created


def refused(_):
    raise OSError("connect: connection refused IPv6 dial tcp6: address localhost: no suitable address found")


FAULTS = {
    "connection refused": refused,
    "400: nginx": answering(report=(400, "nginx")),
    "malformed": answering(report=(200, "<html>")),
    "in chunks": lambda _: b"HTTP/1.1 200 -\r\nTransfer-Encoding: chunked\r\n\r\nffffffffffffffff\r\n",
    "cannot tell": answering(report=(200, CLEAN | {"leaked_cpus": None})),
    "broke off": lambda request: HEALTHY(request)[:-5],
    "closed connection": lambda _: b"",
    "larger than": lambda _: b"HTTP/1.0 200 -\r\n\r\n" + bytes(2 << 20),
}


@pytest.mark.parametrize("reason", FAULTS)
def test_an_agent_that_fails_is_unknown_and_the_rest_is_reported(api, cluster, monkeypatch, reason):
    monkeypatch.setattr(reports, "MAX_BYTES", 1 << 20)
    serve(api, "bad", FAULTS[reason])
    serve(api, "good")
    ran = cluster("--from=agents")
    assert (ran.code, ran.nodes["good"]["error"]) == (2, None)
    assert reason in ran.nodes["bad"]["error"]
    assert "Nodes: 1 unknown, 1 clean" in cluster(output="text").words


@pytest.mark.parametrize("where", ["apiserver", "agent"])
def test_a_slow_node_is_given_up(api, cluster, where):
    over = threading.Event()
    serve(api, "slow", lambda _: over.wait() and b"")
    api.admit = lambda call: where == "apiserver" and "portforward" in call.path and over.wait()
    ran = cluster("--timeout=100ms")
    over.set()
    assert (ran.code, ran.nodes["slow"]["error"]) == (2, "agent: no answer in 0.1 s")


def test_without_the_right_to_forward_a_node_is_unknown_and_its_specs_are_shown(api, cluster):
    def admit(call):
        if "portforward" in call.path:
            raise Refusal(403, "forbidden")

    serve(api, "n1")
    api.add(leaky("cache-a", "n1"))
    api.admit = admit
    ran = cluster()
    assert (ran.code, ran.nodes["n1"]["from"], list(ran.workloads)) == (2, "specs", ["cache"])
    assert "pods/portforward is forbidden in namespace corewarden" in ran.nodes["n1"]["error"]


def test_a_look_alike_does_not_speak_for_an_agent_that_is_down(api, cluster):
    down, other = agent("n1"), agent("n1", name="other")
    down["status"]["containerStatuses"][0]["state"] = {"waiting": {"reason": "CrashLoopBackOff"}}
    del other["metadata"]["ownerReferences"]
    api.add(node("n1"), other, down)
    api.ports["other", 9770] = HEALTHY
    assert "not running: CrashLoopBackOff" in cluster().nodes["n1"]["error"]


def test_agents_are_asked_together_and_no_more_than_the_bound(api, cluster):
    together, lock, now, most = threading.Barrier(CONNECTIONS), threading.Lock(), [], []

    def port(request):
        with lock:
            now.append(request)
            most.append(len(now))
        together.wait(120)
        with lock:
            now.pop()
        return HEALTHY(request)

    for number in range(2 * CONNECTIONS):
        serve(api, f"n{number}", port)
    assert (cluster("--timeout=5m").code, max(most)) == (0, CONNECTIONS)


def test_an_offered_command_goes_to_the_cluster_that_was_asked(api, cluster, tmp_path):
    command = "(trap 'kubectl restore' EXIT && kubectl patch)"
    serve(api, "n1", answering(report=(200, CLEAN | {"findings": [FINDING | {"command": command}]})))
    [finding] = cluster(f"--kubeconfig={api.kubeconfig}").nodes["n1"]["findings"]
    (tmp_path / "kubectl").write_text('#!/bin/sh\necho "$*"\n')
    (tmp_path / "kubectl").chmod(0o755)
    shell = ["/bin/sh", "-c", finding["command"]]
    called = subprocess.run(shell, env={"PATH": str(tmp_path)}, capture_output=True, text=True).stdout
    assert called.splitlines() == [f"--kubeconfig={api.kubeconfig} {verb}" for verb in ("patch", "restore")]
