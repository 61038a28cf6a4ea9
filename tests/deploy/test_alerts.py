import re
from pathlib import Path

import yaml

from corewarden.model.findings import Severity
from corewarden.rules import engine
from tests.deploy.tools import ROOT, RULES, run

CASES = Path(__file__).with_name("rules.test.yaml")
[GROUP] = yaml.safe_load(RULES.read_text())["groups"]
ALERTS = {rule["alert"]: rule for rule in GROUP["rules"] if "alert" in rule}
# These alert through gauges of their own, which say how many CPUs or pods.
COUNTED = {"init_container_leak", "stale_assignment", "unowned_cpus", "pod_rejected"}
# Harm that is going on. Every other kind is a risk or a leftover, and so a ticket.
PAGES = {
    "competing_writer",
    "cpu_contended",
    "cpu_overlap",
    "kubelet_down",
    "shared_pool_empty",
    "unpinned_container",
}


def anchors(page: str) -> set[str]:
    headings = re.findall(r"^#+ (.+)", (ROOT / page).read_text(), re.M)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def finding_case(kind: str, severity: Severity) -> dict:
    """Open on three nodes: for good in a pod, for good in none, and briefly. Each agent restarts."""
    labels = f'kind="{kind}", severity="{severity}"'
    in_pod, long_running = f'{labels}, namespace="shop", pod="db"', "1x19 stale _x2 0 1x9"
    series = {
        **{f'up{{job="corewarden", node="{node}"}}': "1x19 0x2 1x11" for node in ("pod", "podless", "brief")},
        f'corewarden_findings{{node="pod", {labels}}}': long_running,
        f'corewarden_pod_findings{{node="pod", {in_pod}}}': "1x19 stale _x3 1x9",
        f'corewarden_findings{{node="podless", {labels}}}': long_running,
        f'corewarden_findings{{node="brief", {labels}}}': "1x2 0x14 1x1 stale _x2 0x10",
        f'corewarden_pod_findings{{node="brief", {in_pod}}}': "1x2 stale _x14 1x1 stale",
    }
    urgency = "critical" if kind in PAGES else "warning"
    firing = [f'{{node="pod", pod="db", severity="{urgency}"}}', f'{{node="podless", severity="{urgency}"}}']
    expected = [] if severity is Severity.INFO else [{"labels": each, "value": 1} for each in firing]
    ever = 'count by (node, pod, severity) (count_over_time(ALERTS{alertstate="firing"}[1h]))'
    now = 'count by (node, pod, severity) (ALERTS{alertstate="firing"})'
    checks = [(now, "16m"), (now, "22m"), (now, "23m30s"), (now, "26m"), (ever, "32m")]
    return {
        "name": f"{kind} at {severity}",
        "interval": "1m",
        "input_series": [{"series": name, "values": values} for name, values in series.items()],
        "promql_expr_test": [{"expr": e, "eval_time": at, "exp_samples": expected} for e, at in checks],
    }


def test_alerts_fire_hold_resolve_and_stay_quiet():
    assert "SUCCESS" in run("promtool", "test", "rules", CASES)


def test_harm_pages_a_risk_is_a_ticket_and_info_never_alerts(tmp_path):
    cases = [
        finding_case(kind, s)
        for kind, rule in engine.RULES.items()
        if kind not in COUNTED
        for s in rule.severities
    ]
    file = tmp_path / "findings.yaml"
    file.write_text(
        yaml.safe_dump({"rule_files": [str(RULES)], "evaluation_interval": "30s", "tests": cases})
    )
    assert "SUCCESS" in run("promtool", "test", "rules", file)


def test_rules_pass_lint():
    assert "SUCCESS" in run("promtool", "check", "rules", "--lint-fatal", RULES)


def test_every_alert_has_a_delay_a_severity_a_node_and_a_runbook():
    sections = anchors("docs/alerts.md")
    assert {name.lower() for name in ALERTS} == {each for each in sections if each.startswith("corewarden")}
    for name, rule in ALERTS.items():
        assert rule["for"] and rule["labels"]["severity"] in set(Severity)
        assert "$labels.node" in rule["annotations"]["summary"]
        assert rule["annotations"]["runbook"] == f"docs/alerts.md#{name.lower()}"


def test_docs_give_each_alerts_own_severity_and_delay():
    rows = re.findall(r"^\| \[(\w+)\]\S+ \| (\w+) \| (\w+) \|", (ROOT / "docs/alerts.md").read_text(), re.M)
    assert set(rows) == {(name, rule["labels"]["severity"], rule["for"]) for name, rule in ALERTS.items()}


def test_every_kind_has_the_section_that_alerts_point_to():
    assert set(engine.RULES) <= anchors("docs/findings.md")
