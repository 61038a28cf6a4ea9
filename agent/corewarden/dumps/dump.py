"""Fits a saved pod list to a saved checkpoint: which of its pods are this node's, and what is in doubt."""

from collections import Counter
from collections.abc import Iterable, Set
from dataclasses import dataclass, field, replace

from corewarden.explain.phrases import plural
from corewarden.model.errors import InputError, first_of, quoted
from corewarden.model.ledger import Ledger
from corewarden.model.nodestate import AGENT, NodeState
from corewarden.model.pods import Pod
from corewarden.model.state import CpuState, MemoryState
from corewarden.pods.platforms import with_platform_cpus
from corewarden.pods.records import records_from_dump


@dataclass(slots=True)
class _Survey:
    """What is kept of a dump."""

    # They include all of the chosen node's pods, and perhaps others.
    candidates: list[Pod] = field(default_factory=list)
    nodes: set[str] = field(default_factory=set)
    namespaces: set[str] = field(default_factory=set)
    home: str | None = None  # The checkpoint's own pods are on this node.
    newest: float = 0.0  # The latest time in any pod stands in for when the dump was saved.


def _survey(pods: Iterable[Pod], assigned: Set[str], node: str) -> _Survey:
    """Read the pods once, dropping those of other nodes from the moment that the node is known."""
    seen = _Survey()
    mirrors: Counter[str] = Counter()  # Their keys are annotations, which prove less than a UID.
    for pod in pods:
        seen.nodes.add(pod.node_name)
        seen.namespaces.add(pod.namespace)
        seen.newest = max(seen.newest, pod.changed_at)
        if not seen.home and not assigned.isdisjoint(_keys(pod)):
            if pod.static:
                mirrors[pod.node_name] += 1
            else:
                seen.home, node = pod.node_name, node or pod.node_name
        if not node or pod.node_name in (node, ""):
            seen.candidates.append(pod)
    seen.nodes.discard("")
    if seen.home is None and mirrors:
        seen.home = mirrors.most_common(1)[0][0]
    return seen


def dump_snapshot(
    pods: Iterable[Pod], cpu: CpuState | Ledger, memory: MemoryState | None, node_name: str
) -> NodeState:
    if isinstance(cpu, Ledger):
        # A ledger does not list the shared pool. Its reserved CPUs stand in, as in kubelet's default set.
        seen = dump_snapshot(pods, cpu.cpu_state(cpu.reserved), cpu.memory_state(), node_name)
        return replace(seen, ledger=cpu, kubelet_cpu=None, kubelet_memory=memory, pinner=AGENT)
    uids = {*cpu.entries, *cpu.pod_entries, *(memory.entries if memory else ())}
    assigned = uids | cpu.by_container_id.keys()
    dump = _survey(pods, assigned, node_name)
    nodes, home = dump.nodes, dump.home
    if node_name and nodes and node_name not in nodes and (home or len(nodes) > 1 or not assigned):
        raise InputError(f"no pod in --pods is on node {quoted(node_name)}. It has {some_nodes(nodes)}.")
    if not node_name and not assigned and len(nodes) > 1 and cpu.pins:
        raise InputError(
            f"--pods has {some_nodes(nodes)}, and the checkpoint names no pod that tells which one it is "
            "from. Add --node-name."
        )
    node = node_name or home or ""
    if not node and len(nodes) == 1:
        (node,) = nodes
    own = [pod for pod in dump.candidates if pod.node_name in (node, "")]
    absent = assigned - {key for pod in own for key in _keys(pod)}
    records = records_from_dump(own, uids)
    cpu = with_platform_cpus(cpu, records, None)
    return NodeState(
        now=dump.newest,
        wall_time=dump.newest,
        offline=True,
        pods=records,
        cpu_state=cpu,
        memory_state=memory,
        kubelet_cpu=cpu,
        kubelet_memory=memory,
        doubt=_doubt(dump, node) if absent else None,
    )


def _keys(pod: Pod) -> list[str]:
    return [pod.uid, *(key for c in pod.containers for key in (c.container_id, c.previous_id) if key)]


def _doubt(dump: _Survey, node: str) -> str:
    """Why pods that the list lacks may be alive all the same."""
    nodes, home = dump.nodes, dump.home
    if not dump.namespaces:
        return "the pod list is empty, so it may be of the wrong node or namespace"
    reasons = []
    if home is None:
        where = f" (it has {some_nodes(nodes)})" if nodes else ""
        reasons.append(f"the list has none of the checkpoint's pods, so it may be of the wrong node{where}")
    elif home not in (node, ""):
        reasons.append(f"the checkpoint's pods are on node {quoted(home)}, so --node-name may be wrong")
    # The second is what `cluster-info dump` saves without -A.
    if len(dump.namespaces) == 1 or dump.namespaces == {"default", "kube-system"}:
        names = " and ".join(f"namespace {quoted(name)}" for name in sorted(dump.namespaces))
        reasons.append(f"the list has only {names}, so it may lack pods of others")
    return "; and ".join(reasons)


def some_nodes(nodes: set[str]) -> str:
    return f"{plural('node', len(nodes))} {first_of([quoted(name) for name in sorted(nodes)], 3)}"
