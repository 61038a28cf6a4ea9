from collections.abc import Iterator

from corewarden.explain.phrases import finding, reset
from corewarden.model.errors import CannotTellError
from corewarden.model.findings import Finding, Severity
from corewarden.model.nodestate import NodeState
from corewarden.pods.leaks import unlisted_cpus
from corewarden.restart.nextstart import next_start
from corewarden.restart.refusals import Refusal, refusals
from corewarden.rules.declare import rule

_BAD_COPY = "This copy may be at fault: compare it with the node's file byte for byte. If they agree:"


@rule(Severity.CRITICAL)
def checkpoint_invalid(node_state: NodeState) -> Iterator[Finding]:
    """kubelet will refuse one of its checkpoints at its next start."""
    for each in refusals(node_state, next_start(node_state).pending):
        yield _finding(each, saved=node_state.offline)
    state = node_state.kubelet_cpu
    blind = node_state.health.get("memory_checkpoint") or node_state.health.get("kubelet_config")
    if blind or state is None or not (node_state.offline or unlisted_cpus(node_state, state) is not None):
        raise CannotTellError


def _finding(refusal: Refusal, *, saved: bool) -> Finding:
    undo = refusal.undo or "undo the change that caused this, if there was one"
    remedy = f"Do not restart kubelet or reboot yet. Either {undo}, or {reset(refusal.file)}."
    if saved and refusal.subject == "content":
        remedy = f"{_BAD_COPY} {remedy}"
    return finding(
        f"kubelet will refuse {refusal.file} at its next start: {refusal.why}.",
        remedy,
        refusal.pod,
        cpus=refusal.cpus,
        subject=f"{refusal.manager} {refusal.subject}",
        symptoms=refusal.cpus,  # An allocation is two writes, and a read can fall between them.
    )
