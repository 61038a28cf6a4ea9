"""`preflight`'s answer for each node, as text and as JSON."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from corewarden.explain.phrases import counted
from corewarden.export.terminal import paragraph, printable
from corewarden.fleet.states import CollectedNode
from corewarden.kube.api import MALFORMED
from corewarden.model.errors import first_of
from corewarden.model.kubelet import ConfigPart
from corewarden.model.nodestate import NodeState
from corewarden.restart.forecast import Ending, Forecast, forecast, with_config_file
from corewarden.restart.nextstart import overridden_fields
from corewarden.restart.steps import safe_steps
from corewarden.restart.validate import NOT_JUDGED

_USUAL_ROOT = "/var/lib/kubelet"
_ANY_NODE = "NODE"
_FLAGS = "A flag in kubelet's systemd unit overrides the file, and cannot be seen."


@dataclass(frozen=True, slots=True)
class NodeForecast:
    node: str
    outcome: Forecast = field(default_factory=Forecast)
    root: str = _USUAL_ROOT
    new_file: bool = False
    notes: tuple[str, ...] = ()
    kubectl_flags: str = ""

    @property
    def unsafe(self) -> bool:
        return self.outcome.starts is False or bool(self.outcome.endings)

    def steps(self, node: str) -> list[str]:
        """The safe steps for the node. There are none if nothing is certain, since none would be safe."""
        if self.outcome.doubts and not self.unsafe:
            return []
        return safe_steps(self.outcome, node, self.root, new_file=self.new_file, flags=self.kubectl_flags)


def judge(collected: CollectedNode, part: ConfigPart | None) -> NodeForecast:
    """The forecast for one node. `part` is the configuration file to come, or None for the node's own."""
    if (state := collected.state) is None:
        # A file that kubelet cannot decode fails on any node.
        if part and part.faults:
            return NodeForecast(collected.name, Forecast(faults=part.faults))
        return _unknown(collected.name, collected.error)
    try:
        return _judged(collected.name, state, part)
    except (ValueError, *MALFORMED):
        return _unknown(collected.name, "the copy of kubelet's configuration in its state is damaged")


def _unknown(node: str, why: str) -> NodeForecast:
    return NodeForecast(node, Forecast(start_doubts=(f"Cannot judge it: {why}.",)))


def _judged(node: str, state: NodeState, part: ConfigPart | None) -> NodeForecast:
    notes: list[str] = []
    if part:
        state = with_config_file(state, part)
        assert state.kubelet_config
        overrides = overridden_fields(state.kubelet_config).items()
        notes += (f"{name} in {part.path} is overridden by {where}." for name, where in overrides)
    root = state.kubelet.root if state.kubelet else _USUAL_ROOT
    return NodeForecast(node, forecast(state), root, part is not None, tuple(notes))


def as_json(nodes: Sequence[NodeForecast]) -> str:
    return json.dumps({"nodes": [_node_json(each) for each in nodes]}, indent=2)


def _node_json(each: NodeForecast) -> dict[str, Any]:
    outcome = each.outcome
    endings = [_ending_json(ending) for ending in outcome.endings]
    return {
        "node": each.node,
        "starts": outcome.starts,
        "faults": [
            {"field": fault.field, "file": fault.where, "summary": fault.why, "remedy": fault.fix}
            for fault in outcome.faults
        ],
        "refused_checkpoints": [{"file": r.file, "summary": r.why} for r in outcome.refusals],
        "ends": [] if outcome.refusals else endings,
        "ends_after_reset": endings if outcome.refusals else [],
        "unknown": list(outcome.doubts),
        "notes": list(each.notes),
        "steps": each.steps(each.node),
    }


def _ending_json(ending: Ending) -> dict[str, Any]:
    return {
        "namespace": ending.pod.namespace,
        "pod": ending.pod.name,
        "reason": ending.verdict.reason,
        "resources": list(ending.verdict.resources),
        "because_of_change": ending.by_change,
        "summary": ending.verdict.message,
    }


def as_text(nodes: Sequence[NodeForecast]) -> str:
    """The cluster's answer, and then a section for each group of nodes that have the same answer."""
    groups: dict[tuple[str, ...], list[NodeForecast]] = {}
    for each in sorted(nodes, key=lambda each: (not each.unsafe, not each.outcome.doubts)):
        groups.setdefault((*_facts(each), *each.steps(_ANY_NODE)), []).append(each)
    sections = [paragraph(_headline(nodes)), *map(_section, groups.values())]
    return "\n\n".join([*sections, paragraph(f"{NOT_JUDGED} {_FLAGS}")])


def _headline(nodes: Sequence[NodeForecast]) -> str:
    starting = [each for each in nodes if each.outcome.starts]
    failing = sum(each.outcome.starts is False for each in nodes)
    ended = sum(len(each.outcome.endings) for each in nodes if each.outcome.starts is not False)
    doubtful = sum(bool(each.outcome.doubts) for each in nodes)
    sentences = []
    if failing:
        sentences.append(f"kubelet would not start on {failing:,} of {counted(len(nodes), 'node')}.")
    if starting:
        sentences.append(f"kubelet would start on {len(starting):,} of {counted(len(nodes), 'node')}.")
    if ended:
        sentences.append(f"It would end {counted(ended, 'running pod')}.")
    elif starting and not doubtful:
        sentences.append("It would end no pod there." if failing else "It would end no pod.")
    if doubtful:
        sentences.append(f"For {counted(doubtful, 'node')}, not everything can be told.")
    return " ".join(sentences)


def _facts(each: NodeForecast) -> Iterator[str]:
    outcome = each.outcome
    for fault in outcome.faults:
        yield f"kubelet would refuse {fault.where}: {fault.why}."
    for refusal in outcome.refusals:
        yield f"kubelet would refuse {refusal.file}: {refusal.why}."
    subject = "With the checkpoint removed, it" if outcome.refusals else "kubelet"
    for ending in outcome.endings:
        pod, verdict = ending.pod, ending.verdict
        reason = f" with {verdict.reason}" if verdict.reason else ""
        anyway = "" if ending.by_change else " Any restart would do that, even with nothing changed."
        yield f"{subject} would end pod {pod.namespace}/{pod.name}{reason}. {verdict.message}{anyway}"
    yield from outcome.doubts
    if not (each.unsafe or outcome.doubts):
        yield "kubelet would start, and end no pod."
    yield from each.notes


def _section(group: Sequence[NodeForecast]) -> str:
    first = group[0]
    lines = [paragraph(f"{first_of([each.node for each in group], 5)}:")]
    lines += (paragraph(fact, "  ") for fact in _facts(first))
    if steps := first.steps(first.node if len(group) == 1 else _ANY_NODE):
        lines.append("  Steps:" if len(group) == 1 else "  Steps, one node at a time:")
    # A step is not wrapped, so that its command can be copied.
    lines += (f"  {number}. {printable(step)}" for number, step in enumerate(steps, start=1))
    return "\n".join(lines)
