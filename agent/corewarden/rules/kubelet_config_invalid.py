from collections.abc import Iterator

from corewarden.explain.phrases import finding
from corewarden.model.errors import CannotTellError
from corewarden.model.findings import Finding, Severity
from corewarden.model.kubelet import KubeletConfig
from corewarden.model.nodestate import NodeState
from corewarden.restart.nextstart import next_start
from corewarden.restart.validate import NOT_JUDGED
from corewarden.rules.declare import rule


@rule(Severity.CRITICAL)
def kubelet_config_invalid(node_state: NodeState, kubelet_config: KubeletConfig) -> Iterator[Finding]:
    """kubelet will refuse its configuration at its next start."""
    start = next_start(node_state)
    # A field has one finding, so that each keeps its key while the others are corrected.
    first_faults = {(fault.where, fault.field): fault for fault in reversed(start.certain_faults)}
    for (where, name), fault in first_faults.items():
        yield finding(
            f"kubelet will refuse {where} at its next start: {fault.why}.",
            f"Do not restart kubelet or reboot yet. {fault.fix}. {NOT_JUDGED}",
            subject=f"{where} {name}",
        )
    if start.faults or not kubelet_config.parts:
        raise CannotTellError
