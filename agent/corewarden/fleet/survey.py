"""Chooses the source for each node, and collects the results."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace

from corewarden.fleet import agents, probe
from corewarden.fleet.agentpods import find_agents
from corewarden.fleet.nodes import Node, list_nodes
from corewarden.fleet.results import ClusterSource, NodeResult
from corewarden.fleet.specs import MALFORMED, from_specs
from corewarden.fleet.work import Track, each
from corewarden.kube.api import describe
from corewarden.kube.session import Session
from corewarden.model.errors import SourceError, quoted


@dataclass(frozen=True, slots=True)
class Request:
    source: ClusterSource | None  # None for agents where they run, and specs elsewhere
    selector: str
    namespace: str | None
    image: str
    kubelet_dir: str
    timeout: float | None


def survey(api: Session, request: Request, track: Track, warn: Callable[[str], None]) -> list[NodeResult]:
    """A result for each node, by name."""
    try:
        nodes = list(track(list_nodes(api, request.selector), "Nodes"))
    except (SourceError, *MALFORMED) as error:
        raise SourceError(f"cannot list the nodes: {describe(error)}") from None
    if not nodes:
        which = f" that matches {quoted(request.selector)}" if request.selector else ""
        raise SourceError(f"the cluster has no node{which}")
    if request.source is ClusterSource.SPECS:
        results = list(from_specs(api, nodes, track))
    elif request.source is ClusterSource.PROBE:
        namespace, timeout = request.namespace or api.namespace, request.timeout or probe.TIMEOUT
        with probe.Prober(api, namespace, request.image, request.kubelet_dir, timeout, warn) as prober:
            results = list(track(each(prober.probe, nodes, api.stopping), "Probes", len(nodes)))
    else:
        results = list(_agents_first(api, nodes, request, track))
    return sorted(results, key=lambda result: result.node)


def _agents_first(
    api: Session, nodes: Sequence[Node], request: Request, track: Track
) -> Iterator[NodeResult]:
    absent = "no agent runs on it" + f" in namespace {request.namespace}" * bool(request.namespace)
    unasked = NodeResult("", ClusterSource.AGENTS, absent if request.source else None)
    try:
        pods = find_agents(api, request.namespace)
    except (SourceError, *MALFORMED) as error:
        pods, unasked = {}, NodeResult("", ClusterSource.AGENTS, f"cannot look for agents: {describe(error)}")
    timeout, served = request.timeout or agents.TIMEOUT, [node for node in nodes if node.name in pods]
    answers = each(lambda node: agents.from_agent(api, node, pods[node.name], timeout), served, api.stopping)
    results = {result.node: result for result in track(answers, "Agents", len(served))} if served else {}
    rest = []
    for node in nodes:
        result = results.setdefault(node.name, replace(unasked, node=node.name))
        silent = result.leaked is None and not result.findings
        if result.old_agent or (silent and not request.source):
            rest.append(node)
        else:
            yield result
    # A node whose agent did not answer stays unknown, whatever its specs show.
    for result in from_specs(api, rest, track) if rest else ():
        asked = results[result.node]
        yield replace(result, error=asked.error or result.error, old_agent=asked.old_agent)
