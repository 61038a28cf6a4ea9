"""Reduces a probe's two reads, and the pod lists around them, to the findings that all of them agree on."""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TypeVar

from corewarden.dumps.dump import dump_snapshot
from corewarden.fleet.probepod import CPU, MEMORY, Read
from corewarden.fleet.results import ClusterSource, NodeResult
from corewarden.kubelet.checkpoints import parse_cpu_state, parse_memory_state
from corewarden.model.errors import DamagedCheckpointError, SourceError
from corewarden.model.findings import by_severity
from corewarden.model.health import Down
from corewarden.model.nodestate import NodeState
from corewarden.model.pods import Pod
from corewarden.model.report import blind_spots
from corewarden.pods.records import records_from_dump
from corewarden.rules.engine import audit
from corewarden.rules.grace import Grace

T = TypeVar("T")
_MANAGED = "kubelet's policy is none, and an agent may be managing its CPUs. Use --from agents."


def confirmed(
    node: str, reads: tuple[Read, Read], lists: Sequence[Sequence[Pod]], *, managed: bool
) -> NodeResult:
    """The node's result, with the findings that hold in both reads and under every pod list.

    The last list is later than the second read, and the others are earlier. With only the last, a pod that
    ended after the second read would seem to hold CPUs beyond its end.
    """
    snapshots = [_snapshot(node, reads[0], pods) for pods in lists[:-1]]
    snapshots.append(last := _snapshot(node, reads[1], lists[-1]))
    grace = Grace(len(snapshots) - 1)
    for step, node_state in enumerate(snapshots):
        latest = audit(node_state)
        result = grace.confirm(latest, step)
    findings = (
        # Rejections are facts that need no checkpoint, so the latest list is enough.
        *(each for each in latest.findings if each.kind == "pod_rejected"),
        *(each for each in result.findings if each.kind != "pod_rejected"),
    )
    findings = by_severity(findings)
    spots = blind_spots(last, result) or blind_spots(snapshots[0], result)
    if last.cpu_state and not last.cpu_state.pins and managed:
        return NodeResult(node, ClusterSource.PROBE, _MANAGED, findings=findings)
    if result.leaks is None or not all(node_state.cpu_state for node_state in snapshots):
        return NodeResult(node, ClusterSource.PROBE, f"probe: {spots[0]}", findings=findings)
    error = f"probe: {spots[0]}" if spots else None
    return NodeResult(
        node,
        ClusterSource.PROBE,
        error,
        result.leaked_cpus,
        result.unaccounted_cpus,
        result.containers,
        findings,
    )


def _snapshot(node: str, read: Read, pods: Sequence[Pod]) -> NodeState:
    cpu, cpu_down = _parse(parse_cpu_state, read[CPU])
    memory, memory_down = _parse(parse_memory_state, read[MEMORY])
    if cpu:
        seen = dump_snapshot(pods, cpu, memory, node)
    else:
        seen = NodeState(offline=True, pods=records_from_dump(pods, ()))
    health = {"cpu_checkpoint": cpu_down, "memory_checkpoint": memory_down}
    return replace(seen, health=health, wall_time=time.time(), doubt=None, read_twice=True)


def _parse(parse: Callable[[str], T], text: str) -> tuple[T | None, Down | None]:
    try:
        return parse(text), None
    except SourceError as error:
        return None, Down(str(error), damaged=isinstance(error, DamagedCheckpointError))
