from collections.abc import Iterator

from corewarden.model.findings import Finding, Severity
from corewarden.model.snapshot import Snapshot
from corewarden.model.state import CpuState
from corewarden.rules.declare import CannotTellError, rule
from corewarden.rules.leaks import unlisted_cpus
from corewarden.rules.phrases import cpu_list, finding, reset


@rule(Severity.WARNING, per_cpu=True)
def unowned_cpus(snapshot: Snapshot, cpu_state: CpuState) -> Iterator[Finding]:
    """Online CPUs are in no assignment, pool or reservation."""
    if (cpus := unlisted_cpus(snapshot, cpu_state)) is None:
        raise CannotTellError
    if cpus:
        remedy = f"kubelet takes in new CPUs only with a new checkpoint: {reset('cpu_manager_state')}."
        summary = f"No container can use {cpu_list(cpus)}: online, but in no assignment, pool or reservation."
        yield finding(summary, snapshot.pinner.remedy or remedy, cpus=cpus)
