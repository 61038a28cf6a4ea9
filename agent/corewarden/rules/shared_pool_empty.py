from collections.abc import Iterator

from corewarden.explain.phrases import finding
from corewarden.model.findings import Finding, Severity
from corewarden.model.nodestate import NodeState
from corewarden.model.state import CpuState
from corewarden.rules.declare import rule


@rule(Severity.CRITICAL)
def shared_pool_empty(_: NodeState, cpu_state: CpuState) -> Iterator[Finding]:
    """No CPU is left for containers without exclusive ones."""
    if cpu_state.pins and not cpu_state.default:
        yield finding(
            "The shared pool is empty, so containers without exclusive CPUs have none to run on.",
            "Move a pod that has exclusive CPUs to another node. Under strict-cpu-reservation, keep at least "
            "one unreserved CPU out of what such pods request.",
        )
