"""Chooses the source for each node, and collects the results."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

from corewarden.fleet import agents, probe
from corewarden.fleet.agentpods import NAMESPACE, agents_elsewhere, find_agents
from corewarden.fleet.nodes import Node, list_nodes
from corewarden.fleet.reports import from_agent
from corewarden.fleet.results import ClusterSource, NodeResult
from corewarden.fleet.specs import from_specs
from corewarden.fleet.work import Listener, in_parallel
from corewarden.kube.api import MALFORMED, describe
from corewarden.kube.session import Session
from corewarden.model.errors import SourceError


@dataclass(frozen=True, slots=True)
class Request:
    source: ClusterSource | None  # None means agents where they run, and specs elsewhere.
    selector: str
    namespace: str | None
    image: str
    kubelet_dir: str
    timeout: float | None


def survey(api: Session, request: Request, listener: Listener) -> list[NodeResult]:
    """A result for each node, in the order of their names."""
    nodes = list_nodes(api, request.selector, listener.track)
    if request.source is ClusterSource.SPECS:
        results = list(from_specs(api, nodes, listener.track))
    elif request.source is ClusterSource.PROBE:
        results = _from_probes(api, nodes, request, listener)
    elif request.source is ClusterSource.AGENTS:
        answers, unasked = _from_agents(api, nodes, request, listener)
        absent = unasked or f"no agent runs on it in namespace {request.namespace or NAMESPACE}"
        results = [answers.get(n.name) or NodeResult(n.name, ClusterSource.AGENTS, absent) for n in nodes]
    else:
        results = list(_from_agents_or_specs(api, nodes, request, listener))
    return sorted(results, key=lambda result: result.node)


def _from_probes(
    api: Session, nodes: Sequence[Node], request: Request, listener: Listener
) -> list[NodeResult]:
    with probe.Prober(
        api,
        namespace=request.namespace or api.namespace,
        agents_namespace=request.namespace or NAMESPACE,
        image=request.image,
        kubelet_dir=request.kubelet_dir,
        timeout=request.timeout or probe.TIMEOUT,
        warn=listener.warn,
    ) as prober:
        return list(listener.track(in_parallel(prober.probe, nodes, api.stopping), "Probes", len(nodes)))


def _from_agents(
    api: Session, nodes: Sequence[Node], request: Request, listener: Listener
) -> tuple[dict[str, NodeResult], str | None]:
    """The results of the nodes that have an agent, and the reason if no agent could be looked for."""
    namespace, timeout = request.namespace or NAMESPACE, request.timeout or agents.TIMEOUT
    try:
        pods = find_agents(api, namespace)
    except (SourceError, *MALFORMED) as error:
        return {}, f"cannot look for agents: {describe(error)}"
    if note := agents_elsewhere(api, namespace):
        listener.note(note)
    served = [node for node in nodes if node.name in pods]
    if not served:
        return {}, None
    answers = in_parallel(lambda node: from_agent(api, node, pods[node.name], timeout), served, api.stopping)
    return {result.node: result for result in listener.track(answers, "Agents", len(served))}, None


def _from_agents_or_specs(
    api: Session, nodes: Sequence[Node], request: Request, listener: Listener
) -> Iterator[NodeResult]:
    answers, unasked = _from_agents(api, nodes, request, listener)
    rest = []
    for node in nodes:
        answer = answers.get(node.name)
        if answer and (answer.leaked is not None or answer.findings):
            yield answer
        else:
            rest.append(node)
    if not rest:
        return
    for result in from_specs(api, rest, listener.track):
        # A node whose agent did not answer stays unknown, whatever its specs show.
        failure = answers[result.node].error if result.node in answers else unasked
        yield replace(result, error=failure or result.error)
