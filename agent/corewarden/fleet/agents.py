"""`--from agents`: each agent's `/report`, through port-forward."""

import json
import re
from dataclasses import replace
from functools import partial
from sys import intern

from corewarden.fleet.agentpods import AgentPod
from corewarden.fleet.nodes import LOST, Node
from corewarden.fleet.results import ClusterSource, NodeResult
from corewarden.kube.api import Api, ApiError, Json
from corewarden.kube.portforward import get
from corewarden.model.cpuset import CpuSet
from corewarden.model.errors import SourceError
from corewarden.model.findings import Finding, Severity
from corewarden.model.neighbours import Pinned
from corewarden.model.workload import Workload

TIMEOUT = 20.0
# For the releases whose report has no `error`. `check` needs none of these four sources.
_DOWN = re.compile(
    rb'^corewarden_(?:source|rule)_up\{\w+="(?!(?:cpu_counters|netlink|nri|outsiders)")(\w+)"\} 0',
    re.MULTILINE,
)


def from_agent(api: Api, node: Node, pod: AgentPod, timeout: float) -> NodeResult:
    if node.lost:
        return NodeResult(node.name, ClusterSource.AGENTS, LOST)
    try:
        return _ask(api, pod, timeout)
    except SourceError as error:
        why = str(error)
        if isinstance(error, ApiError) and error.status == 403:
            why = f"pods/portforward is forbidden in namespace {pod.namespace}. --from specs needs none."
        elif isinstance(error, ApiError) and error.answer.get("message"):
            why = f"port-forward failed: {str(error.answer['message'])[:400]}"
        return NodeResult(node.name, ClusterSource.AGENTS, f"agent: {why}")


def _ask(api: Api, pod: AgentPod, timeout: float) -> NodeResult:
    if pod.idle:
        raise SourceError(f"its pod in namespace {pod.namespace} is not running: {pod.idle}")
    ask = partial(get, api, pod.namespace, pod.name, pod.port, timeout=timeout)
    status, body = ask("/report")
    if status == 404 and body.startswith(b"corewarden serves"):  # as every release has answered
        return NodeResult(pod.node, ClusterSource.AGENTS, old_agent=True)
    if status != 200:
        raise SourceError(f"/report answered {status}: {body[:200].decode(errors='replace').strip()}")
    try:
        report = json.loads(body)
        result = _result(pod.node, report)
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        raise SourceError("/report is not a report of corewarden's") from None
    error = report.get("error")
    if "error" not in report and (down := _DOWN.findall(ask("/metrics")[1])):
        error = f"{b', '.join(down).decode()} down"
    if not error and result.leaked is None:
        error = "cannot tell which CPUs are leaked"
    return replace(result, error=f"agent: {error}") if error else result


def _result(node: str, report: Json) -> NodeResult:
    leaked, unaccounted = report["leaked_cpus"], report["unaccounted_cpus"]
    containers = report.get("containers")
    return NodeResult(
        node,
        ClusterSource.AGENTS,
        leaked=None if leaked is None else CpuSet.parse(leaked),
        unaccounted=None if unaccounted is None else int(unaccounted),
        containers=None if containers is None else tuple(map(_container, containers)),
        findings=tuple(map(_finding, report["findings"])),
    )


def _container(raw: Json) -> Pinned:
    names = (intern(raw[key]) for key in ("namespace", "pod", "container"))
    numa = None if raw["numa_nodes"] is None else CpuSet(raw["numa_nodes"])
    return Pinned("", next(names), next(names), next(names), CpuSet.parse(raw["cpus"]), numa)


def _finding(raw: Json) -> Finding:
    """`intern` takes only text, and keeps one copy of what thousands of nodes say alike."""
    owner, command = raw.get("workload"), intern(raw.get("command", ""))
    return Finding(
        intern(raw["kind"]),
        next((each for each in Severity if each == raw["severity"]), Severity.WARNING),
        intern(raw["summary"]),
        intern(raw["remedy"].removesuffix(f" Run: {command}")),
        namespace=intern(raw["namespace"]),
        pod=intern(raw["pod"]),
        container=intern(raw["container"]),
        cpus=CpuSet.parse(raw["cpus"]),
        workload=Workload(intern(owner["kind"]), intern(owner["name"]), guessed=bool(owner.get("guessed")))
        if owner
        else None,
        command=command,
    )
