"""The cluster as JSON, which has everything, and as text, whose length does not depend on the cluster's."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from corewarden.export.jsonreport import report_fields
from corewarden.export.terminal import findings_text, paragraph, tally
from corewarden.fleet.rows import ClusterSource, NodeResult, Total, by_workload, rejections
from corewarden.model.errors import first_of
from corewarden.model.findings import RANK, Finding, Severity
from corewarden.rules.engine import RULES

WORKLOADS, NODES, REASONS, FINDINGS = 8, 8, 4, 8  # the most that the text shows
_MARGIN = 18


def json_lines(rows: Sequence[NodeResult]) -> Iterator[str]:
    """A line for each node and workload, so that no more than one is in memory as text."""
    yield '{"nodes": ['
    yield from _elements(map(_node_json, rows), len(rows))
    yield '], "workloads": ['
    totals = by_workload(rows)
    yield from _elements(map(_workload_json, totals), len(totals))
    yield "]}"


def _elements(values: Iterable[object], count: int) -> Iterator[str]:
    return (f"  {json.dumps(value)}{',' * (number < count)}" for number, value in enumerate(values, 1))


def _node_json(row: NodeResult) -> dict[str, object]:
    head = {"node": row.node, "from": row.way, "error": row.error}
    return head | report_fields(row.leaked, row.unaccounted, row.containers, row.findings)


def _workload_json(total: Total) -> dict[str, object]:
    return {
        **total.owner._asdict(),
        "kinds": sorted(total.kinds),
        "pods": total.pods,
        "leaked_cpu_count": total.leaked,
        "at_risk_cpu_count": total.at_risk,
    }


def text(rows: Sequence[NodeResult], *, colour: bool) -> str:
    sections = (
        _totals(rows),
        _workloads(rows),
        _nodes(rows),
        _unknown(rows),
        _one_node(rows, colour),
        _next(rows),
    )
    return "\n\n".join(filter(None, map("\n".join, sections)))


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def _unusual(kind: str) -> bool:
    return not (kind in RULES and RULES[kind].usual)


def _at_risk(row: NodeResult) -> int:
    return sum(row.at_risk.values())


def _troubled(row: NodeResult) -> bool:
    return bool(row.leaked or _at_risk(row) or row.severity is not Severity.INFO)


def _standing(row: NodeResult) -> str:
    if row.error:
        return "unknown"
    if row.leaked or row.severity is not Severity.INFO:
        return "not clean"
    if row.way is ClusterSource.SPECS:
        return "at risk" if _at_risk(row) else "not measured"
    return "clean"


def _totals(rows: Sequence[NodeResult]) -> Iterator[str]:
    measured = [row for row in rows if row.leaked is not None]
    standings, ways = Counter(map(_standing, rows)), Counter(row.way for row in rows)
    order = "not clean", "at risk", "unknown", "not measured", "clean"
    lines = {"Leaked CPUs": "not measured"}
    if measured:
        leaks = [len(row.leaked) for row in measured if row.leaked]
        lines["Leaked CPUs"] = (
            f"{sum(leaks):,}, on {len(leaks):,} of {_count(len(measured), 'measured node')}"
        )
        lines["Unaccounted CPUs"] = f"{sum(row.unaccounted or 0 for row in rows):,}"
    if risks := list(filter(None, map(_at_risk, rows))):
        lines["At risk"] = f"{_count(len(risks), 'node')} can leak up to {_count(sum(risks), 'CPU')}"
    if rejected := sum(rejections(finding) for row in rows for finding in row.findings):
        lines["Rejected pods"] = f"{rejected:,}"
    complete = len(measured) == len(rows) and not standings["unknown"]
    lines["Findings"] = tally((finding for row in rows for finding in row.findings), complete=complete)
    lines["Nodes"] = ", ".join(f"{standings[each]:,} {each}" for each in order if standings[each])
    lines["From"] = ", ".join(f"{way} ({ways[way]:,})" for way in ClusterSource if ways[way])
    return (paragraph(value, f"{name + ':':<{_MARGIN}}") for name, value in lines.items())


def _workloads(rows: Sequence[NodeResult]) -> Iterator[str]:
    totals = [total for total in by_workload(rows) if any(map(_unusual, total.kinds))]
    if totals:
        yield "Workloads to change"
    for total in totals[:WORKLOADS]:
        facts = [f"leaks {_count(total.leaked, 'CPU')}"] if total.leaked else []
        if total.at_risk:
            facts.append(f"can leak up to {_count(total.at_risk, 'CPU')}{' more' * bool(facts)}")
        kinds = sorted(k for k in total.kinds if _unusual(k) and not (facts and k == "init_container_leak"))
        namespace, kind, name = total.owner
        what = ", ".join((*facts, *kinds))
        yield paragraph(f"{kind} {namespace}/{name}: {what} ({_count(total.pods, 'pod')})", "  ", "      ", 2)
        yield paragraph(_change(total.worst), "    ", "    ", 4)
    yield from _more(len(totals) - WORKLOADS, "workload")


def _change(finding: Finding) -> str:
    return finding.remedy.removeprefix("kubelet frees these CPUs only when the pod ends. ")


def _nodes(rows: Sequence[NodeResult]) -> Iterator[str]:
    troubled = sorted(
        filter(_troubled, rows), key=lambda row: (RANK[row.severity], -len(row.leaked or ()), -_at_risk(row))
    )
    if troubled:
        yield "Nodes that are not clean"
    width = min(max((len(row.node) for row in troubled[:NODES]), default=0), 46)
    for row in troubled[:NODES]:
        facts = [f"{len(row.leaked)} leaked ({row.leaked})"] if row.leaked else []
        facts += [f"can leak up to {_at_risk(row)}"] * bool(_at_risk(row))
        serious = (f.kind for f in row.findings if f.severity is not Severity.INFO)
        facts += (kind for kind in dict.fromkeys(serious) if kind != "init_container_leak")
        yield paragraph(f"{row.node:<{width}}  {row.way:<6}  {', '.join(facts)}", "  ", "      ", 2)
    yield from _more(len(troubled) - NODES, "node")


def _unknown(rows: Sequence[NodeResult]) -> Iterator[str]:
    nodes: defaultdict[str, list[str]] = defaultdict(list)
    for row in rows:
        if row.error:
            nodes[row.error].append(row.node)
    groups = sorted(nodes.items(), key=lambda group: -len(group[1]))
    if groups:
        yield "Unknown nodes"
    for reason, names in groups[:REASONS]:
        yield paragraph(first_of(names, 2), "  ", "  ", 2)
        yield paragraph(reason, "    ", "    ", 6)
    yield from _more(sum(len(names) for _, names in groups[REASONS:]), "node")


def _one_node(rows: Sequence[NodeResult], colour: bool) -> Iterator[str]:
    findings = [each for each in rows[0].findings if _unusual(each.kind)] if len(rows) == 1 else []
    if findings:
        yield findings_text(findings[:FINDINGS], colour=colour)
    yield from _more(len(findings) - FINDINGS, "finding")


def _next(rows: Sequence[NodeResult]) -> Iterator[str]:
    if old := sum(row.old_agent for row in rows):
        yield paragraph(f"Specs stand in for {_count(old, 'agent')} of a release without /report.")
    if any(row.way is ClusterSource.SPECS and not row.error for row in rows):
        yield "Specs show what can leak where kubelet pins. --from probe measures what has."
    if len(rows) > 1 and any(map(_troubled, rows)):
        yield "For one node's findings and commands, add -l kubernetes.io/hostname=NAME."


def _more(number: int, noun: str) -> Iterator[str]:
    if number > 0:
        yield f"  and {_count(number, f'more {noun}')}: see --output json"
