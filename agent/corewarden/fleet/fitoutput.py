"""Renders `fit`'s answer as JSON, which has every node, or as text, which is short for any cluster."""

import json
from collections.abc import Iterator, Sequence

from corewarden.explain.edits import listed, workload_name
from corewarden.explain.phrases import counted
from corewarden.export.terminal import paragraph, printable
from corewarden.fleet.fit import NodeFit, WorkloadFit
from corewarden.model.errors import first_of

NODES, GROUPS = 5, 6  # The text shows at most this many of each.
_NOT_THE_SCHEDULER = (
    "This is kubelet's answer, for each workload by itself. fit is not the scheduler, which chooses among "
    "the nodes and may choose one that refuses the pod."
)
_SINGULAR = {"have": "has", "cannot": "cannot"}


def json_lines(workloads: Sequence[WorkloadFit]) -> Iterator[str]:
    """Yields the JSON with a line for each node, so that only one node is in memory as text."""
    yield '{"workloads": ['
    for number, each in enumerate(workloads, 1):
        pod = each.ask.pod
        assert pod.workload
        head = {"namespace": pod.namespace, "kind": pod.workload.kind, "name": pod.workload.name}
        fields = json.dumps({**head, "wanted": each.wanted, "fits": each.fits})
        yield f'  {fields.removesuffix("}")}, "nodes": ['
        for place, node in enumerate(each.nodes, 1):
            yield f"    {json.dumps(_node_json(node))}{'' if place == len(each.nodes) else ','}"
        yield "  ]}" if number == len(workloads) else "  ]},"
    yield "]}"


def _node_json(fit: NodeFit) -> dict[str, object]:
    containers = [
        {
            "container": name,
            "cpus": None if each.cpus is None else str(each.cpus),
            "numa_nodes": None if each.numa_nodes is None else list(each.numa_nodes),
        }
        for name, each in fit.containers
    ]
    return {
        "node": fit.node,
        "admitted": fit.admitted,
        "replicas": fit.least,
        "containers": containers,
        "reason": fit.reason,
        "cause": fit.cause,
        "resources": list(fit.resources),
        "summary": f"{fit.advice.summary} {fit.advice.remedy}".rstrip(),
        "command": fit.advice.command,
    }


def as_text(workloads: Sequence[WorkloadFit]) -> str:
    sections = ("\n".join(_section(each)) for each in workloads)
    return "\n\n".join([*sections, paragraph(_NOT_THE_SCHEDULER)])


def _section(workload: WorkloadFit) -> Iterator[str]:
    groups = _groups(workload.nodes)
    yield paragraph(_headline(workload, groups))
    admitting = sorted((each for each in workload.nodes if each.admitted), key=lambda each: -each.least)
    for each in admitting[:NODES]:
        yield paragraph(f"{each.node} admits {each.least:,}. {each.advice.summary}", "  ", "    ")
    if len(admitting) > NODES:
        yield f"  and {counted(len(admitting) - NODES, 'more node')}: see --output json"
    for group in groups[:GROUPS]:
        yield from _group(group)
    if excluded := [each for each in workload.nodes if each.excluded]:
        example = f"{excluded[0].node}: {excluded[0].advice.summary}"
        yield paragraph(f"It may not go to {counted(len(excluded), 'node')}, such as {example}", "  ", "    ")
    if workload.ask.unchecked:
        yield paragraph(f"The scheduler also weighs its {listed(workload.ask.unchecked, 8)}.", "  ")


def _groups(nodes: Sequence[NodeFit]) -> list[list[NodeFit]]:
    """The nodes that refuse it or cannot be judged, by their clause. The largest group comes first."""
    by_clause: dict[str, list[NodeFit]] = {}
    for each in nodes:
        if each.clause:
            by_clause.setdefault(each.clause, []).append(each)
    return sorted(by_clause.values(), key=len, reverse=True)


def _headline(workload: WorkloadFit, groups: Sequence[Sequence[NodeFit]]) -> str:
    count = f"{workload.certain:,} of {counted(workload.wanted, 'replica')}"
    answer = f"{count} {'fits' if workload.wanted == 1 else 'fit'}"
    if workload.fits is None:
        answer += " for certain"
    clauses = (f"{counted(len(group), 'node')} {_agreeing(group)}" for group in groups[:GROUPS])
    return f"{workload_name(workload.ask.pod)}: {'; '.join([answer, *clauses])}."


def _agreeing(group: Sequence[NodeFit]) -> str:
    """The group's clause, with its verb in the singular for one node."""
    if len(group) > 1:
        return group[0].clause
    verb, _, rest = group[0].clause.partition(" ")
    return f"{_SINGULAR.get(verb, f'{verb}s')} {rest}"


def _group(group: Sequence[NodeFit]) -> Iterator[str]:
    example = next(each for each in group if each.advice.summary)
    names = first_of([each.node for each in group], 3)
    reason = f" ({example.reason})" if example.reason else ""
    where = f"On {example.node}: " if len(group) > 1 else ""
    yield paragraph(f"{names} {_agreeing(group)}{reason}. {where}{example.advice.summary}", "  ", "    ")
    if example.advice.remedy:
        yield paragraph(example.advice.remedy, "    To do: ")
    if example.advice.command:
        yield f"    Run:   {printable(example.advice.command)}"  # It stays on one line, to be pasted.
