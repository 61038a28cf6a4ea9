"""`--repair drift` puts back the cpuset that kubelet's checkpoint gives."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from corewarden.enforce.action import Action
from corewarden.enforce.cpusets import CpusetWriter
from corewarden.kubelet.checkpoints import read_cpu_checkpoint
from corewarden.model.cpuset import CpuSet
from corewarden.model.errors import SourceError
from corewarden.model.findings import Audit
from corewarden.model.nodestate import NodeState
from corewarden.model.runtime import Container, Pin
from corewarden.model.state import CpuState
from corewarden.pods.platforms import placed_by_runtime
from corewarden.restart.nextstart import next_start
from corewarden.restart.refusals import refusals
from corewarden.rules.cpuset_drift import cpuset_drift, expected_cpus

_MAX_WRITES = 5


def drift_actions(
    node_state: NodeState, audit: Audit, kubelet_dir: Path, writer: CpusetWriter
) -> Iterator[Action]:
    state = None if node_state.ledger else node_state.kubelet_cpu  # Manage mode undoes drift by itself.
    drifts = [finding for finding in audit.findings if finding.kind == cpuset_drift.__name__]
    if (
        not drifts
        or node_state.pods is None
        or node_state.pins is None
        or state is None
        or not _trusted(state)
    ):
        return
    if any(refusal.manager == "cpu" for refusal in refusals(node_state, next_start(node_state).pending)):
        return
    for finding in drifts:
        record = node_state.pods.get(finding.pod_uid)
        if record is None or placed_by_runtime(record, finding.container):
            continue
        for container in record.active:
            actual, cpus = node_state.pins.get(container.id), expected_cpus(state, container)
            if container.name == finding.container and actual and cpus and actual.cpus != cpus:
                restore = partial(_restore, container, cpus, kubelet_dir, writer)
                yield Action("restore_cpuset", container.id, finding, str(cpus), restore)


def _trusted(state: CpuState) -> bool:
    return state.policy == "static" and not state.defects


def _restore(container: Container, cpus: CpuSet, kubelet_dir: Path, writer: CpusetWriter) -> bool:
    if _on_file(container, kubelet_dir) != cpus:
        return False  # kubelet has changed the assignment since the audit, and will write the new set itself.
    for _ in range(_MAX_WRITES):
        written = writer.write(container, Pin(cpus))
        # kubelet compares a cpuset only with what it last sent. If this write has overwritten a newer one of
        # kubelet's, kubelet will not send it again.
        latest = _on_file(container, kubelet_dir)
        if latest == cpus:
            if not written:
                raise SourceError(f"the container's cgroup does not show CPUs {cpus} after the write")
            return True
        cpus = latest
    raise SourceError("kubelet's checkpoint changed during every write")


def _on_file(container: Container, kubelet_dir: Path) -> CpuSet:
    state = read_cpu_checkpoint(kubelet_dir)
    cpus = expected_cpus(state, container)
    if not _trusted(state) or not cpus:
        raise SourceError("kubelet's checkpoint is no longer a valid one of the static policy")
    return cpus
