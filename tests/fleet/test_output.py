"""The text, at any size."""

import sys

from corewarden.fleet.output import text
from corewarden.fleet.results import ClusterSource, NodeResult, Owner, by_workload
from corewarden.model.cpuset import CpuSet
from corewarden.model.findings import Finding, Severity
from corewarden.model.pods import Workload
from tests.fleet.objects import leaky, node


def finding(name, cpus="", kind="init_container_leak", severity=Severity.WARNING):
    owner = Workload("Deployment", name)
    return Finding(
        kind, severity, "", f"Change {name}.", "", "prod", "pod", "", CpuSet.parse(cpus), workload=owner
    )


def measured(name, *findings):
    leaked = CpuSet(cpu for each in findings for cpu in each.cpus)
    return NodeResult(name, ClusterSource.AGENTS, None, leaked, 0, (), findings)


def test_totals_come_first_then_workloads_by_waste_then_nodes():
    rows = [
        measured("a", finding("small", "1")),
        measured("b", finding("large", "2-4"), finding("small", "5")),
        measured("c", finding("usual", kind="cpu_throttled", severity=Severity.INFO)),
        NodeResult(
            "d",
            ClusterSource.SPECS,
            findings=(finding("maybe", severity=Severity.INFO),),
            at_risk={Owner("prod", "Deployment", "maybe"): 9},
        ),
        NodeResult("e", ClusterSource.AGENTS, "agent: no answer in 20 s"),
    ]
    assert text(rows, colour=False).splitlines()[:-3] == [
        "Leaked CPUs:      5, on 2 of 3 measured nodes",
        "Unaccounted CPUs: 0",
        "At risk:          1 node can leak up to 9 CPUs",
        "Findings:         3 warning, 2 info",
        "Nodes:            2 not clean, 1 at risk, 1 unknown, 1 clean",
        "From:             agents (4), specs (1)",
        "",
        "Workloads to change",
        "  Deployment prod/large: leaks 3 CPUs (1 pod)",
        "    Change large.",
        "  Deployment prod/small: leaks 2 CPUs (2 pods)",
        "    Change small.",
        "  Deployment prod/maybe: can leak up to 9 CPUs (1 pod)",
        "    Change maybe.",
        "",
        "Nodes that are not clean",
        "  b  agents  4 leaked (2-5)",
        "  a  agents  1 leaked (1)",
        "  d  specs   can leak up to 9",
        "",
        "Unknown nodes",
        "  e",
        "    agent: no answer in 20 s",
    ]


def test_a_cpu_counts_once_and_only_if_it_is_leaked():
    findings = (
        finding("a", "1-2"),
        finding("b", "2-3", "stale_assignment"),
        finding("b", "0-7", "cpuset_drift"),
    )
    row = NodeResult("n", ClusterSource.AGENTS, None, CpuSet.parse("1-3,7"), 0, (), findings)
    assert [(total.owner.name, total.leaked) for total in by_workload([row])] == [("a", 2), ("b", 1)]


def test_it_fits_a_terminal_at_5000_nodes_and_names_stay_text():
    rows = [measured(f"node-{n}", finding(f"\x1b[2J{n}", "1-4")) for n in range(4000)]
    rows += (NodeResult(f"lost-{n}", ClusterSource.AGENTS, f"reason \x1b[2J{n}") for n in range(1000))
    lines = text(rows, colour=False).splitlines()
    assert len(lines) <= 50 and all(len(line) <= 80 and line.isprintable() for line in lines)
    assert "  and 3,992 more workloads: see --output json" in lines


def test_one_node_gets_its_findings_whole(api, cluster):
    api.add(node("n1"), node("n2"), leaky("cache-a", "n1"))
    assert "kubectl patch" not in cluster(output="text").out
    assert "kubectl patch deployment cache" in cluster("-l", "kubernetes.io/hostname=n1", output="text").out


def test_the_progress_bar_is_for_a_terminal_only(api, cluster, monkeypatch):
    api.add(node("n1"))
    plain = cluster()
    monkeypatch.setattr(type(sys.stderr), "isatty", lambda _: True)
    shown = cluster()
    assert (plain.err, shown.out) == ("", plain.out) and "Nodes" in shown.err
