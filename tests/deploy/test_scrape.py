"""The dashboard and the rules, against a real Prometheus that scrapes real agents on simulated nodes."""

import json
import re
import subprocess
import sys
from contextlib import ExitStack, contextmanager

import pytest
import yaml

from corewarden.demo.sim.manifest import app, best_effort, guaranteed, init
from corewarden.demo.sim.node import SimNode
from tests.deploy.chart import OPERATOR, render
from tests.deploy.prometheus import free_address, get, prometheus, query
from tests.deploy.tools import DEPLOY, RULES, run, tool
from tests.e2e.waiting import until

DASHBOARD = json.loads((DEPLOY / "grafana/corewarden.json").read_text())
QUERIES = {
    f"{panel['title']} ({target['refId']})": target["expr"]
    for panel in DASHBOARD["panels"]
    for target in panel.get("targets", ())
}
[GROUP] = yaml.safe_load(RULES.read_text())["groups"]
LEAKY = guaranteed("db", init("warm", 4), app("db", 1), volume=True)


@contextmanager
def agent_on(node: SimNode, *flags: str):
    address = free_address()
    command = [sys.executable, "-m", "corewarden", "run", *node.flags(), f"--listen={address}", *flags]
    with subprocess.Popen([*command, "--interval=200ms", "--grace=0"]) as process:
        try:
            until("the agent to be ready", lambda: get(address, "/readyz"), 60)
            yield address
        finally:
            process.kill()


def await_a_whole_pass(address: str) -> bool:
    def passes() -> float:
        return float(re.findall(r"reconcile_duration_seconds_count (.+)", get(address, "/metrics"))[0])

    before = passes()
    return until("a pass", lambda: passes() >= before + 2, 60)


@pytest.fixture(scope="module")
def fleet(tmp_path_factory):
    """A node on which kubelet leaks, and a managed one: their agents' addresses, and Prometheus'."""
    tool("prometheus")
    with ExitStack() as stack:
        audited, managed = (stack.enter_context(SimNode(policy)) for policy in ("static", "none"))
        agents = {
            "audited": stack.enter_context(
                agent_on(
                    audited, "--repair=drift,rejections", "--fence-image=sleep", "--fence-namespace=fences"
                )
            ),
            "managed": stack.enter_context(agent_on(managed, "--mode=manage", "--shield=pause")),
        }
        for node in (audited, managed):
            node.run(best_effort("web"))
        passing = audited.run(best_effort("passing", volume=True))
        db = audited.run(LEAKY)
        (audited.cgroups.folder(db.containers["db"].id) / "memory.numa_stat").write_text(
            "anon N0=0 N1=99000000\n"
        )
        managed.run(LEAKY)
        assert (
            audited.run(guaranteed("refused", app("app", 3), deployment="refused")).reason
            == "UnexpectedAdmissionError"
        )
        server = stack.enter_context(prometheus(tmp_path_factory.mktemp("prometheus"), agents, "200ms"))
        until("the first scrapes", lambda: query(server, "count(corewarden_build_info) == 2"), 60)
        passing.delete()
        while await_a_whole_pass(agents["audited"]) and passing.step():
            pass
        yield agents, server


def filled_in(expr: str, node: str = ".+") -> str:
    return expr.replace("$__rate_interval", "5m").replace("$node", node)


@pytest.mark.parametrize("node", ["audited", "managed"])
def test_scrape_passes_promtools_lint(fleet, node):
    scrape = get(fleet[0][node], "/metrics")
    assert "corewarden_leaked_exclusive_cpus" in scrape
    run("promtool", "check", "metrics", stdin=scrape)


@pytest.mark.parametrize("panel", QUERIES)
def test_panel_gets_data(fleet, panel):
    def numbers():
        return [each for each in query(fleet[1], filled_in(QUERIES[panel])) if each["value"][1] != "NaN"]

    assert until(f"data for {panel}", numbers, 20)


def test_every_panel_follows_the_node_variable(fleet):
    for panel, expr in QUERIES.items():
        left = query(fleet[1], filled_in(expr, "elsewhere"))
        assert [each["value"][1] for each in left] == (["0"] if "vector(0)" in expr else []), panel


def test_leaking_pods_labels_survive_the_scrape(fleet):
    [worst] = until("the leak", lambda: query(fleet[1], filled_in(QUERIES["Worst pods (A)"])), 20)
    assert worst["metric"] == {
        "node": "audited",
        "namespace": "default",
        "pod": "db",
        "reason": "init_container",
    }


def test_pod_monitor_labels_series_as_the_plain_job_does(fleet, tmp_path):
    [endpoint] = render(*OPERATOR)["PodMonitor"]["spec"]["podMetricsEndpoints"]
    # The operator gives each target these labels, and then applies the PodMonitor's relabelings.
    given = {
        "job": "corewarden/corewarden",
        "namespace": "corewarden",
        "pod": "agent-x",
        "container": "agent",
    }
    steps = [{"target_label": label, "replacement": value} for label, value in given.items()]
    names = {"sourceLabels": "source_labels", "targetLabel": "target_label"}
    steps += [{names.get(key, key): value for key, value in step.items()} for step in endpoint["relabelings"]]
    job = {"relabel_configs": steps, "honor_labels": endpoint["honorLabels"]}

    def labels(server: str) -> list[dict[str, str]]:
        leaks = '{__name__=~"corewarden_(pod_)?unaccounted_exclusive_cpus", node="audited"}'
        found = until("a scrape", lambda: query(server, leaks), 60)
        return sorted((each["metric"] for each in found), key=len)

    with prometheus(tmp_path, fleet[0], "200ms", **job) as operated:
        assert labels(operated) == labels(fleet[1])
        assert [each.get("pod") for each in labels(operated)] == [None, "db"]


def test_every_selector_in_the_rules_matches_a_real_series(fleet):
    """Label values too: a rule that names a result or a kind that does not exist would never fire."""
    text = " ".join(rule["expr"] for rule in GROUP["rules"])
    selectors = {found[0] for found in re.finditer(r"(?<![:\w])corewarden_\w+(\{[^}]*\})?", text)}
    selectors.remove('corewarden_source_up{source="netlink"}')  # only a real node has it: see tests/e2e
    for selector in selectors:
        assert until(selector, lambda selector=selector: query(fleet[1], selector), 20)
    recorded = {rule["record"] for rule in GROUP["rules"] if "record" in rule}
    assert set(re.findall(r"\w+:\w+:\w+", text)) == recorded
