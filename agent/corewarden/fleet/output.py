"""Renders `cluster`'s answer as JSON, which has everything, or as text, which is short for any cluster."""

import json
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

from corewarden.explain.phrases import counted
from corewarden.export.jsonreport import report_fields
from corewarden.export.terminal import findings_text, labelled, paragraph, printable, tally
from corewarden.fleet.results import ClusterSource, NodeResult, Total, by_workload, rejections
from corewarden.model.errors import first_of
from corewarden.model.findings import RANK, Severity
from corewarden.rules.engine import RULES

WORKLOADS, NODES, REASONS, FINDINGS = 8, 8, 4, 8  # The text shows at most this many of each.


def json_lines(results: Sequence[NodeResult]) -> Iterator[str]:
    """Yields the JSON with a line for each node and workload, so that only one is in memory as text."""
    yield '{"nodes": ['
    yield from _elements(map(_node_json, results), len(results))
    yield '], "workloads": ['
    totals = by_workload(results)
    yield from _elements(map(_workload_json, totals), len(totals))
    yield "]}"


def _elements(values: Iterable[object], count: int) -> Iterator[str]:
    for number, value in enumerate(values, 1):
        comma = "," if number < count else ""
        yield f"  {json.dumps(value)}{comma}"


def _node_json(result: NodeResult) -> dict[str, object]:
    head = {"node": result.node, "from": result.source, "error": result.error}
    return head | report_fields(result.leaked, result.unaccounted, result.containers, result.findings)


def _workload_json(total: Total) -> dict[str, object]:
    return {
        **total.owner._asdict(),
        "kinds": sorted(total.kinds),
        "pods": total.pods,
        "leaked_cpu_count": total.leaked,
        "at_risk_cpu_count": total.at_risk,
    }


def text(results: Sequence[NodeResult], advice: Sequence[str] = (), *, colour: bool) -> str:
    sections: tuple[Iterable[str], ...] = (
        _totals(results),
        _workloads(results),
        _nodes(results),
        _unknown(results),
        _one_node(results, colour),
        _next(results, advice),
    )
    return "\n\n".join(filter(None, map("\n".join, sections)))


def _unusual(kind: str) -> bool:
    return not (kind in RULES and RULES[kind].usual)


def _troubled(result: NodeResult) -> bool:
    return bool(result.leaked or result.cpus_at_risk or result.severity is not Severity.INFO)


def _standing(result: NodeResult) -> str:
    if result.error:
        return "unknown"
    if result.leaked or result.severity is not Severity.INFO:
        return "not clean"
    if result.source is ClusterSource.SPECS:
        return "at risk" if result.cpus_at_risk else "not measured"
    return "clean"


def _totals(results: Sequence[NodeResult]) -> list[str]:
    measured = [result for result in results if result.leaked is not None]
    standings, sources = Counter(map(_standing, results)), Counter(result.source for result in results)
    order = "not clean", "at risk", "unknown", "not measured", "clean"
    lines = {"Leaked CPUs": "not measured"}
    if measured:
        leaks = [len(result.leaked) for result in measured if result.leaked]
        lines["Leaked CPUs"] = (
            f"{sum(leaks):,}, on {len(leaks):,} of {counted(len(measured), 'measured node')}"
        )
        lines["Unaccounted CPUs"] = f"{sum(result.unaccounted or 0 for result in results):,}"
    if risks := [result.cpus_at_risk for result in results if result.cpus_at_risk]:
        lines["At risk"] = f"{counted(len(risks), 'node')} can leak up to {counted(sum(risks), 'CPU')}"
    if rejected := sum(rejections(finding) for result in results for finding in result.findings):
        lines["Rejected pods"] = f"{rejected:,}"
    complete = len(measured) == len(results) and not standings["unknown"]
    lines["Findings"] = tally(
        (finding for result in results for finding in result.findings), complete=complete
    )
    lines["Nodes"] = ", ".join(f"{standings[each]:,} {each}" for each in order if standings[each])
    lines["From"] = ", ".join(
        f"{source} ({sources[source]:,})" for source in ClusterSource if sources[source]
    )
    return [labelled(lines)]


def _workloads(results: Sequence[NodeResult]) -> Iterator[str]:
    totals = [total for total in by_workload(results) if any(map(_unusual, total.kinds))]
    if totals:
        yield "Workloads to change"
    for total in totals[:WORKLOADS]:
        facts = [f"leaks {counted(total.leaked, 'CPU')}"] if total.leaked else []
        if total.at_risk:
            more = " more" if facts else ""
            facts.append(f"can leak up to {counted(total.at_risk, 'CPU')}{more}")
        kinds = sorted(k for k in total.kinds if _unusual(k) and not (facts and k == "init_container_leak"))
        namespace, kind, name = total.owner
        what = ", ".join((*facts, *kinds))
        yield paragraph(
            f"{kind} {namespace}/{name}: {what} ({counted(total.pods, 'pod')})", "  ", "      ", 2
        )
        yield paragraph(total.worst.remedy, "    ", "    ", 5)
    yield from _more(len(totals) - WORKLOADS, "workload")


def _nodes(results: Sequence[NodeResult]) -> Iterator[str]:
    troubled = sorted(
        filter(_troubled, results),
        key=lambda result: (RANK[result.severity], -len(result.leaked or ()), -result.cpus_at_risk),
    )
    if troubled:
        yield "Nodes that are not clean"
    width = min(max((len(result.node) for result in troubled[:NODES]), default=0), 46)
    for result in troubled[:NODES]:
        facts = [f"{len(result.leaked)} leaked ({result.leaked})"] if result.leaked else []
        if result.cpus_at_risk:
            facts.append(f"can leak up to {result.cpus_at_risk}")
        serious = (f.kind for f in result.findings if f.severity is not Severity.INFO)
        facts += (kind for kind in dict.fromkeys(serious) if kind != "init_container_leak")
        yield paragraph(f"{result.node:<{width}}  {result.source:<6}  {', '.join(facts)}", "  ", "      ", 2)
    yield from _more(len(troubled) - NODES, "node")


def _unknown(results: Sequence[NodeResult]) -> Iterator[str]:
    nodes: defaultdict[str, list[str]] = defaultdict(list)
    for result in results:
        if result.error:
            nodes[result.error].append(result.node)
    groups = sorted(nodes.items(), key=lambda group: -len(group[1]))
    if groups:
        yield "Unknown nodes"
    for reason, names in groups[:REASONS]:
        yield paragraph(first_of(names, 2), "  ", "  ", 2)
        yield paragraph(reason, "    ", "    ", 6)
    yield from _more(sum(len(names) for _, names in groups[REASONS:]), "node")


def _one_node(results: Sequence[NodeResult], colour: bool) -> Iterator[str]:
    findings = [each for each in results[0].findings if _unusual(each.kind)] if len(results) == 1 else []
    if findings:
        yield findings_text(findings[:FINDINGS], colour=colour)
    yield from _more(len(findings) - FINDINGS, "finding")


def measuring_advice(results: Sequence[NodeResult], command: str) -> list[str]:
    """A sentence about the risks that were not measured and the command that measures them, or nothing."""
    at_risk = sum(1 for result in results if result.cpus_at_risk)
    if not at_risk:
        return []
    return [
        f"CPUs can leak on {counted(at_risk, 'node')}, and that was not measured. To measure it, run:",
        command,
    ]


def _next(results: Sequence[NodeResult], advice: Sequence[str]) -> Iterator[str]:
    if advice:
        sentence, command = advice
        yield paragraph(sentence)
        yield f"  {printable(command)}"  # It stays on one line, to be pasted.
    elif any(result.source is ClusterSource.SPECS and not result.error for result in results):
        yield "Specs show what can leak where kubelet pins. --from probe measures what has."
    if len(results) > 1 and any(map(_troubled, results)):
        yield "For one node's findings and commands, add -l kubernetes.io/hostname=NAME."


def _more(number: int, noun: str) -> Iterator[str]:
    if number > 0:
        yield f"  and {counted(number, f'more {noun}')}: see --output json"
