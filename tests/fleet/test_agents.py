"""`--from agents`, and the default."""

import json
import threading

import pytest

from corewarden.kube import portforward
from corewarden.kube.session import CONNECTIONS
from tests.agent.harness import LEAKER, wait_for
from tests.fleet.apiserver import Refusal, answering, local
from tests.fleet.objects import agent, leaky, node

CLEAN = {"leaked_cpus": "", "unaccounted_cpus": 0, "containers": [], "findings": []}
HEALTHY = answering(report=(200, CLEAN | {"error": None}))


def serve(api, name, port=HEALTHY):
    api.add(node(name), agent(name))
    api.ports[f"agent-{name}", 9770] = port


def real_agent(api, simulated, spawn, *flags):
    process = spawn("run", *simulated.flags(), "--interval=50ms", *flags).wait_ready()
    api.add(node("n1"), agent("n1", port=1234, namespace="elsewhere"))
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


@pytest.mark.parametrize("flags", [(), ("--from=agents",)])
def test_specs_stand_in_for_an_agent_without_a_report(api, cluster, flags):
    serve(api, "new")
    serve(api, "old", answering())
    api.add(leaky("cache-a", "old"))
    ran = cluster(*flags)
    assert ran.code == 0
    assert [(row["from"], row["error"]) for row in ran.nodes.values()] == [("agents", None), ("specs", None)]
    assert ran.workloads["cache"]["at_risk_cpu_count"] == 4
    assert "1 agent of a release without /report" in cluster(*flags, output="text").words


def test_another_server_on_the_agent_s_port_is_no_older_agent(api, cluster):
    serve(api, "n1", answering(report=(404, "404 page not found")))
    ran = cluster("--from=agents")
    assert (ran.code, ran.nodes["n1"]["error"]) == (2, "agent: /report answered 404: 404 page not found")


def test_a_node_without_an_agent_gets_specs_unless_agents_were_asked_for(api, cluster):
    serve(api, "n1")
    api.add(node("n2"))
    usual, asked = cluster(), cluster("--from=agents")
    assert (usual.code, usual.nodes["n2"]["from"], usual.nodes["n2"]["error"]) == (0, "specs", None)
    assert (asked.code, asked.nodes["n2"]["error"]) == (2, "no agent runs on it")
    assert cluster("--namespace=other").nodes["n1"]["from"] == "specs"
    assert not api.created


def refused(_):
    raise OSError("connect: connection refused IPv6 dial tcp6: address localhost: no suitable address found")


def metrics(source):
    return answering(report=(200, CLEAN), metrics=(200, f'corewarden_source_up{{source="{source}"}} 0.0\n'))


FAULTS = {
    "connection refused": refused,
    "503: the first pass has not ended": answering(report=(503, "the first pass has not ended")),
    "400: nginx": answering(report=(400, "nginx")),
    "not a report": answering(report=(200, "<html>")),
    "a report of": answering(report=(200, CLEAN | {"findings": [{"kind": 1}]})),
    "cannot tell": answering(report=(200, CLEAN | {"leaked_cpus": None})),
    "mounts down": metrics("mounts"),
    "broke off": lambda request: HEALTHY(request)[:-5],
    "closed connection": lambda _: b"",
    "larger than": lambda _: b"HTTP/1.0 200 -\r\n\r\n" + bytes(2 << 20),
}


@pytest.mark.parametrize("reason", FAULTS)
def test_an_agent_that_fails_is_unknown_and_the_rest_is_reported(api, cluster, monkeypatch, reason):
    monkeypatch.setattr(portforward, "MAX_BYTES", 1 << 20)
    serve(api, "bad", FAULTS[reason])
    serve(api, "good", metrics("nri"))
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
