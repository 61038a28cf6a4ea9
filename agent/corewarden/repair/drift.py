"""`--repair drift`: put back the cpuset that kubelet's checkpoint gives."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

from corewarden.audit.drift import expected_cpus
from corewarden.audit.validity import checkpoint_invalid
from corewarden.model.books import CpuBooks
from corewarden.model.cpuset import CpuSet
from corewarden.model.errors import SourceError
from corewarden.model.findings import Audit, Kind
from corewarden.model.runtime import Container, Pin
from corewarden.model.snapshot import Snapshot
from corewarden.node.checkpoints import read_cpu_checkpoint
from corewarden.node.cpusets import CpusetWriter
from corewarden.repair.action import Action

_MAX_WRITES = 5


def drift_actions(
    snapshot: Snapshot, audit: Audit, kubelet_dir: Path, writer: CpusetWriter
) -> Iterator[Action]:
    books = snapshot.kubelet_cpu
    drifts = [finding for finding in audit.findings if finding.kind is Kind.CPUSET_DRIFT]
    if not drifts or snapshot.pods is None or snapshot.pins is None or books is None or not _trusted(books):
        return
    if any(refusal.subject.startswith("cpu ") for refusal in checkpoint_invalid(snapshot)):
        return
    for finding in drifts:
        record = snapshot.pods.get(finding.pod_uid)
        for container in record.active if record else ():
            actual, cpus = snapshot.pins.get(container.id), expected_cpus(books, container)
            if container.name == finding.container and actual and cpus and actual.cpus != cpus:
                restore = partial(_restore, container, cpus, kubelet_dir, writer)
                yield Action("restore_cpuset", container.id, finding, str(cpus), restore)


def _trusted(books: CpuBooks) -> bool:
    return books.policy == "static" and not books.defects


def _restore(container: Container, cpus: CpuSet, kubelet_dir: Path, writer: CpusetWriter) -> bool:
    if _on_file(container, kubelet_dir) != cpus:
        return False  # kubelet has changed its mind since the audit, and will write the new set itself
    for _ in range(_MAX_WRITES):
        written = writer.write(container, Pin(cpus))
        # kubelet compares only with what it last sent. If that landed before this write, it will not resend.
        latest = _on_file(container, kubelet_dir)
        if latest == cpus:
            if not written:
                raise SourceError(f"the container's cgroup does not show CPUs {cpus} after the write")
            return True
        cpus = latest
    raise SourceError("kubelet's checkpoint changed during every write")


def _on_file(container: Container, kubelet_dir: Path) -> CpuSet:
    books = read_cpu_checkpoint(kubelet_dir)
    cpus = expected_cpus(books, container)
    if not _trusted(books) or not cpus:
        raise SourceError("kubelet's checkpoint is no longer a valid one of the static policy")
    return cpus
