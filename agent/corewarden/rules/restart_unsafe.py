from collections.abc import Iterator
from dataclasses import replace

from corewarden.admission import Detail
from corewarden.explain.phrases import finding, pod_name
from corewarden.model.errors import CannotTellError
from corewarden.model.findings import Finding, Severity
from corewarden.model.nodestate import NodeState
from corewarden.model.records import Records
from corewarden.restart.forecast import Ending, forecast
from corewarden.rules.declare import rule

_MOVE_FIRST = "move the pod off the node, or drain the node, before kubelet restarts"


@rule(Severity.INFO, Severity.WARNING)
def restart_unsafe(node_state: NodeState, pods: Records) -> Iterator[Finding]:
    """kubelet's next start will end this running pod."""
    if node_state.offline:  # Saved files show neither kubelet's settings nor the CPUs' layout.
        raise CannotTellError
    outcome = forecast(node_state)
    # A kubelet that does not start ends nothing, and other findings say why it will not.
    if outcome.starts is False:
        return
    for ending in outcome.endings:
        record, verdict = pods[ending.pod.uid], ending.verdict
        settings = "its changed configuration" if ending.by_change else "nothing changed"
        summary = (
            f"With {settings}, kubelet's next start will end pod {pod_name(record)}"
            f"{f' with {verdict.reason}' if verdict.reason else ''}. {verdict.message}"
        )
        found = finding(summary, _remedy(ending), record, warn=ending.by_change)
        # Without a change this can last for the pod's whole life, so `check` need not wait to confirm it.
        yield replace(found, resources=verdict.resources, usual=not ending.by_change)
    if outcome.pod_doubts:
        raise CannotTellError


def _remedy(ending: Ending) -> str:
    if ending.by_change:
        return f"Undo the change, or {_MOVE_FIRST}. `corewarden preflight` gives the steps."
    remedy = f"An upgrade, a reboot or a crash restarts kubelet too. If you can, {_MOVE_FIRST}."
    if ending.verdict.detail is Detail.NO_FREE_CORES:
        return f"{remedy} Before 1.37, kubelet counts a pod's own cores as taken when it admits it again."
    return remedy
