"""`--from agents`: a node's result from its agent's `/report`."""

import json
from sys import intern
from typing import Annotated

import msgspec

from corewarden.fleet.agentpods import AgentPod
from corewarden.fleet.agents import fetch
from corewarden.fleet.nodes import LOST, Node
from corewarden.fleet.results import ClusterSource, NodeResult
from corewarden.formats.codec import UNDECODABLE, convert
from corewarden.kube.session import Session
from corewarden.model.cpuset import CpuSet
from corewarden.model.errors import SourceError
from corewarden.model.findings import Finding, Severity
from corewarden.model.neighbours import Pinned
from corewarden.model.pods import Workload

MAX_BYTES = 16 << 20
_Count = Annotated[int, msgspec.Meta(ge=0, le=1 << 32)]


class _Container(msgspec.Struct):
    namespace: str
    pod: str
    container: str
    cpus: CpuSet
    numa_nodes: list[int] | None


class _Finding(msgspec.Struct):
    kind: str
    severity: str
    namespace: str
    pod: str
    workload: Workload | None
    container: str
    cpus: CpuSet
    cause: str
    resources: tuple[str, ...]
    count: _Count
    summary: str
    remedy: str
    command: str
    advice: str = ""
    cleanup: str = ""


class _Report(msgspec.Struct):
    leaked_cpus: CpuSet | None
    unaccounted_cpus: _Count | None
    containers: list[_Container] | None
    findings: list[_Finding]
    error: str | None


def from_agent(api: Session, node: Node, pod: AgentPod, timeout: float) -> NodeResult:
    if node.lost:
        return NodeResult(node.name, ClusterSource.AGENTS, LOST)
    try:
        body = fetch(api, pod, "/report", timeout, limit=MAX_BYTES)
        return _result(node.name, convert(json.loads(body), _Report))
    except SourceError as error:
        why = str(error)
    except UNDECODABLE as error:
        why = f"its /report is malformed, or is of an older release ({str(error)[:200]}): upgrade the agent"
    return NodeResult(node.name, ClusterSource.AGENTS, f"agent: {why}")


def _result(node: str, report: _Report) -> NodeResult:
    error = report.error
    if not error and report.leaked_cpus is None:
        error = "cannot tell which CPUs are leaked"
    return NodeResult(
        node,
        ClusterSource.AGENTS,
        error=f"agent: {error}" if error else None,
        leaked=report.leaked_cpus,
        unaccounted=report.unaccounted_cpus,
        containers=None if report.containers is None else tuple(map(_container, report.containers)),
        findings=tuple(map(_finding, report.findings)),
    )


def _container(sent: _Container) -> Pinned:
    numa_nodes = None if sent.numa_nodes is None else CpuSet(sent.numa_nodes)
    return Pinned("", intern(sent.namespace), sent.pod, intern(sent.container), sent.cpus, numa_nodes)


def _finding(sent: _Finding) -> Finding:
    """Converts a finding. Thousands of nodes can send the same text, so `intern` keeps one copy."""
    # A severity that only a newer agent knows must not pass for information.
    severity = next((known for known in Severity if known == sent.severity), Severity.WARNING)
    return Finding(
        intern(sent.kind),
        severity,
        intern(sent.summary),
        intern(sent.advice or sent.remedy),
        namespace=intern(sent.namespace),
        pod=intern(sent.pod),
        container=intern(sent.container),
        cpus=sent.cpus,
        workload=sent.workload,
        command=intern(sent.command),
        cleanup=sent.cleanup,
        cause=intern(sent.cause),
        resources=sent.resources,
        count=sent.count,
    )
