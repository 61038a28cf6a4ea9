from collections.abc import Iterator

from corewarden.explain.phrases import cpu_list, finding, reset
from corewarden.model.errors import CannotTellError
from corewarden.model.findings import Finding, Severity
from corewarden.model.nodestate import NodeState
from corewarden.model.state import CpuState
from corewarden.pods.leaks import unlisted_cpus
from corewarden.rules.declare import rule


@rule(Severity.WARNING, per_cpu=True)
def unowned_cpus(node_state: NodeState, cpu_state: CpuState) -> Iterator[Finding]:
    """Online CPUs are in no assignment, pool or reservation."""
    if (cpus := unlisted_cpus(node_state, cpu_state)) is None:
        raise CannotTellError
    if cpus:
        remedy = f"kubelet takes in new CPUs only with a new checkpoint: {reset('cpu_manager_state')}."
        summary = f"No container can use {cpu_list(cpus)}: online, but in no assignment, pool or reservation."
        yield finding(summary, node_state.pinner.remedy or remedy, cpus=cpus)
