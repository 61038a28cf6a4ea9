"""Collects nodes' states, from their agents or from snapshot files, for the commands that judge them."""

import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import TypeVar

from corewarden.dumps.snapshot import read_snapshot
from corewarden.fleet import agents
from corewarden.fleet.agentpods import NAMESPACE, AgentPod, agents_elsewhere, find_agents
from corewarden.fleet.nodes import LOST, Node, list_nodes
from corewarden.fleet.work import Listener, in_parallel
from corewarden.formats.snapshot import MAX_BYTES, decode
from corewarden.kube.api import MALFORMED, describe
from corewarden.kube.session import Session
from corewarden.model.errors import InputError, SourceError, quoted
from corewarden.model.nodestate import NodeState
from corewarden.model.pods import NodeInfo
from corewarden.model.snapshot import Snapshot

T = TypeVar("T")

_MINIMAL = {"Prefer": "return=minimal"}
_MAX_MINIMAL_BYTES = 16 << 20


@dataclass(frozen=True, slots=True)
class CollectedNode:
    name: str
    # It comes from the Node object. Only a snapshot that was taken without one lacks it.
    info: NodeInfo | None
    state: NodeState | None = None
    error: str = ""  # It says why there is no state.


@dataclass(frozen=True, slots=True)
class AgentQuery:
    selector: str = ""
    namespace: str | None = None
    timeout: float | None = None


def from_files(paths: Sequence[str]) -> Iterator[CollectedNode]:
    seen: set[str] = set()
    for path in paths:
        snapshot = read_snapshot(path)
        if snapshot.node in seen:
            raise InputError(f"two snapshots are of node {quoted(snapshot.node)}: give one for each node")
        seen.add(snapshot.node)
        yield _collected(snapshot)


def _collected(snapshot: Snapshot) -> CollectedNode:
    if stalled := snapshot.history.stalled:
        return CollectedNode(snapshot.node, snapshot.state.node, error=f"agent: {stalled}")
    return CollectedNode(snapshot.node, snapshot.state.node, snapshot.state)


def from_agents(
    api: Session,
    query: AgentQuery,
    listener: Listener,
    judge: Callable[[CollectedNode], T],
    wanted: Callable[[NodeInfo], bool],
) -> list[T]:
    """What `judge` makes of each node. The agent of a node that is not `wanted` is not asked.

    Each state is dropped once it has been judged, so memory does not grow with the cluster.
    """
    nodes = list_nodes(api, query.selector, listener.track)
    namespace = query.namespace or NAMESPACE
    pods = _find_agents(api, namespace, listener)
    # One node is judged at a time. Otherwise the threads that wait for an answer would seldom get to run.
    judging = threading.Lock()

    def collect(node: Node) -> CollectedNode:
        if not wanted(node.info):
            return CollectedNode(node.name, node.info, error="it was not asked")
        try:
            return _collected(_ask(api, node, pods.get(node.name), query, minimal=True))
        except SourceError as error:
            return CollectedNode(node.name, node.info, error=str(error))

    def job(node: Node) -> T:
        collected = collect(node)
        with judging:
            return judge(collected)

    return list(listener.track(in_parallel(job, nodes, api.stopping), "Agents", len(nodes)))


def snapshot_of(api: Session, name: str, query: AgentQuery, listener: Listener) -> Snapshot:
    """One node's whole snapshot."""
    [node] = list_nodes(api, "", listener.track, name=name)
    pods = _find_agents(api, query.namespace or NAMESPACE, listener, name)
    try:
        return _ask(api, node, pods.get(name), query, minimal=False)
    except SourceError as error:
        raise SourceError(f"node {quoted(name)}: {error}") from None


def _find_agents(api: Session, namespace: str, listener: Listener, node: str = "") -> dict[str, AgentPod]:
    try:
        pods = find_agents(api, namespace, node)
    except (SourceError, *MALFORMED) as error:
        raise SourceError(f"cannot look for agents: {describe(error)}") from None
    if note := agents_elsewhere(api, namespace):
        listener.note(note)
    return pods


def _ask(api: Session, node: Node, pod: AgentPod | None, query: AgentQuery, *, minimal: bool) -> Snapshot:
    if node.lost:
        raise SourceError(LOST)
    if pod is None:
        raise SourceError(f"no agent runs on it in namespace {query.namespace or NAMESPACE}")
    limit, headers = (_MAX_MINIMAL_BYTES, _MINIMAL) if minimal else (MAX_BYTES, {})
    try:
        body = agents.fetch(
            api, pod, "/snapshot", query.timeout or agents.TIMEOUT, limit=limit, headers=headers
        )
        snapshot = decode(body)
    except SourceError as error:
        raise SourceError(f"agent: {error}") from None
    except InputError as error:
        raise SourceError(f"agent: cannot read its /snapshot: {error}") from None
    # The agent reads its Node seldom, so the labels, taints and allocatable resources just listed are newer.
    return replace(snapshot, node=node.name, state=replace(snapshot.state, node=node.info))
