from collections.abc import Iterator
from itertools import groupby
from operator import itemgetter

from corewarden.explain.phrases import finding, pod_name
from corewarden.model.cpuset import EMPTY
from corewarden.model.errors import CannotTellError, some
from corewarden.model.findings import Finding, Severity
from corewarden.model.nodestate import NodeState
from corewarden.model.records import Records
from corewarden.model.shield import Part
from corewarden.pods.platforms import placed_by_runtime
from corewarden.rules.declare import rule


@rule(Severity.CRITICAL)
def competing_writer(node_state: NodeState) -> Iterator[Finding]:
    """Something else sets what manage mode or the shield sets."""
    if node_state.rival:
        yield finding(
            f"The agent has stopped writing cpusets: {node_state.rival.rstrip('.')}.",
            "A node can have one CPU manager. Run the agent with --mode audit here, or switch the node as "
            "docs/manage.md describes.",
        )
    yield from _contested_shield(node_state)
    if node_state.pods is None:
        raise CannotTellError
    if node_state.foreign:
        yield from _other_plugin(node_state, node_state.pods)
    if node_state.contested:
        yield from _contested_cpusets(node_state, node_state.pods)


def _contested_shield(node_state: NodeState) -> Iterator[Finding]:
    for part, lost in groupby(node_state.shield.contested, key=itemgetter(0)):
        optional = node_state.ledger is None or part is not Part.PAUSE
        way_out = f", or take {part} out of --shield" if optional else ""
        yield finding(
            f"Something keeps undoing the shield on {some([label for _, label in lost])}, so the agent has "
            "backed off.",
            "Find the other writer (tuned, a script, an irqbalance whose socket the agent cannot see) and "
            f"stop it{way_out}.",
            subject=f"shield {part}",
        )


def _other_plugin(node_state: NodeState, pods: Records) -> Iterator[Finding]:
    if taken := sorted(
        f"{c.name} of pod {pod_name(pod)}"
        for pod in pods.values()
        for c in pod.active
        if c.id in node_state.foreign and not placed_by_runtime(pod, c.name)
    ):
        yield finding(
            f"Another NRI plugin sets cpusets here, so the agent leaves container {some(taken)} alone.",
            "A node can have one CPU manager. Remove the other plugin (the DRA CPU driver, nri-plugins) and "
            "recreate those pods, or run `corewarden release` and audit here.",
            subject="plugin",
        )


def _contested_cpusets(node_state: NodeState, pods: Records) -> Iterator[Finding]:
    for pod in pods.values():
        for container in pod.containers:
            if container.id in node_state.contested:
                pin = (node_state.pins or {}).get(container.id)
                yield finding(
                    f"Something keeps undoing the cpuset of container {container.name} of pod "
                    f"{pod_name(pod)}, so the agent has backed off.",
                    "Find the other writer (an NRI plugin, a tuning daemon, a script) and stop it, or run "
                    "the agent with --mode audit here.",
                    pod,
                    container=container.name,
                    cpus=pin.cpus if pin else EMPTY,
                )
