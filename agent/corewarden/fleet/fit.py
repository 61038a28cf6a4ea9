"""`fit`'s answer for each workload and node."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from sys import intern

from corewarden.admission import Admitted, Detail, Node, Placement, Rejected, Unknown, count_replicas
from corewarden.admission.demand import CPU, requested_by_pod
from corewarden.explain.causes import Diagnosis, diagnose
from corewarden.explain.edits import Advice, Objection, listed
from corewarden.explain.patches import with_flags
from corewarden.explain.phrases import cpu_list
from corewarden.explain.refusal import explain_refusal
from corewarden.fleet.eligibility import Constraints
from corewarden.fleet.states import CollectedNode
from corewarden.model.findings import Cause
from corewarden.model.nodestate import NodeState
from corewarden.model.pods import NodeInfo, Pod
from corewarden.model.policy import TopologyPolicy

MOST_REPLICAS = 500  # On one node, the count stops here.
NOT_OFFERED = "not_offered"
# Each clause follows a count such as "41 nodes", and its first word is a verb in the plural.
_CLAUSES = {
    Cause.DEVICE_PLUGIN: "lack healthy devices of {}",
    Cause.PARTIAL_CORES: "admit only whole cores",
    Cause.LEAK: "have leaked the CPUs",
    Cause.OWN_INIT: "refuse it for its own pinned init containers",
    Cause.TOO_LARGE: "refuse it even when empty, over {}",
    Cause.NO_ROOM: "have too little {} free",
}


@dataclass(frozen=True, slots=True)
class Ask:
    """One workload to place."""

    pod: Pod
    replicas: int | None  # It is None for a DaemonSet, which wants one on each node that it may go to.
    constraints: Constraints
    unchecked: Sequence[str] = ()  # The scheduler also weighs these.
    doubt: str = ""  # It says why no node can be judged.
    objection: Objection | None = None  # It tells which changes the namespace's LimitRanges refuse.


@dataclass(frozen=True, slots=True)
class NodeFit:
    node: str
    admitted: bool | None
    least: int = 0  # At least this many replicas fit, and at most `most`.
    most: int = 0
    containers: Sequence[tuple[str, Placement]] = ()
    reason: str = ""
    cause: str = ""
    resources: tuple[str, ...] = ()
    clause: str = ""  # Nodes with the same clause are counted together.
    advice: Advice = field(default=Advice("", ""))
    excluded: bool = False  # True if the pod may not go there at all.


class Fitter:
    """Judges one node at a time.

    Without `in_full`, it counts no more replicas than are wanted, and words only the first refusal of each
    kind, since finding a remedy asks the model many more questions.
    """

    def __init__(self, asks: Sequence[Ask], *, in_full: bool, kubectl_flags: str = "") -> None:
        self._asks, self._in_full, self._kubectl_flags = asks, in_full, kubectl_flags
        self._worded: set[tuple[int, str]] = set()

    def wants(self, node: NodeInfo) -> bool:
        return any(not ask.constraints.excludes(node) for ask in self._asks)

    def judge(self, collected: CollectedNode) -> list[NodeFit]:
        """One answer for each workload. Each is judged by itself, on the node as it is."""
        node = Node.of(collected.state) if collected.state else None
        return [self._fit(index, collected, node) for index in range(len(self._asks))]

    def _fit(self, index: int, collected: CollectedNode, node: Node | None) -> NodeFit:
        ask, name, state = self._asks[index], collected.name, collected.state
        if collected.info and (excluded := ask.constraints.excludes(collected.info)):
            refused = NodeFit(name, False, reason=excluded.reason, cause=excluded.cause, excluded=True)
            return replace(refused, advice=Advice(intern(excluded.summary), ""))
        if ask.doubt:
            return _unknown(name, ask.doubt)
        if node is None or state is None:
            return _unknown(name, f"Cannot judge it: {collected.error}.")
        if collected.info is None:
            return _unknown(name, "Its snapshot lacks the Node, with its labels, taints and resources.")
        if missing := node.not_offered(ask.pod):
            advice = Advice(f"It offers no {listed(missing)}.", "")
            clause = f"have no {listed(missing)}"
            return NodeFit(
                name, False, cause=NOT_OFFERED, resources=tuple(missing), clause=clause, advice=advice
            )

        replicas = count_replicas(node, ask.pod, self._limit(ask))
        verdict = replicas.first
        if isinstance(verdict, Unknown):
            return _unknown(name, verdict.message)
        if isinstance(verdict, Rejected):
            return self._refused(index, name, state, node, verdict)
        containers = _placements(verdict, state, ask.pod)
        summary = _admitted_summary(verdict, containers, state, replicas.refusal)
        most = MOST_REPLICAS if replicas.refusal is None else replicas.most
        return NodeFit(name, True, replicas.least, most, containers, advice=Advice(intern(summary), ""))

    def _limit(self, ask: Ask) -> int:
        if ask.replicas is None:
            return 1
        return MOST_REPLICAS if self._in_full else min(max(ask.replicas, 1), MOST_REPLICAS)

    def _refused(self, index: int, name: str, state: NodeState, node: Node, verdict: Rejected) -> NodeFit:
        pod = self._asks[index].pod
        diagnosis = diagnose(node, pod, verdict)
        clause = intern(_clause(node, pod, diagnosis))
        advice = Advice("", "")
        if self._in_full or (index, clause) not in self._worded:
            self._worded.add((index, clause))
            advice = explain_refusal(node, pod, diagnosis, state.pods or {}, self._asks[index].objection)
            advice = replace(advice, command=with_flags(advice.command, self._kubectl_flags))
        cause, resources = diagnosis.cause, diagnosis.resources
        return NodeFit(name, False, 0, 0, (), verdict.reason, cause, resources, clause, advice)


def _unknown(node: str, why: str) -> NodeFit:
    return NodeFit(node, None, 0, MOST_REPLICAS, clause="cannot be judged", advice=Advice(intern(why), ""))


def _placements(verdict: Admitted, state: NodeState, pod: Pod) -> list[tuple[str, Placement]]:
    """What each container gets. In manage mode kubelet pins nothing, and the agent chooses later."""
    placements = dict(verdict.containers)
    if not state.pinner.assigns_once:
        for container in pod.containers:
            if container.exclusive_cpus:
                placements[container.name] = replace(placements[container.name], cpus=None, numa_nodes=None)
    return list(placements.items())


def _admitted_summary(
    verdict: Admitted,
    containers: Sequence[tuple[str, Placement]],
    state: NodeState,
    refusal: Rejected | Unknown | None,
) -> str:
    pinned = [
        f"{name} gets {cpu_list(each.cpus)} on NUMA {each.numa_nodes}"
        for name, each in containers
        if each.cpus
    ]
    if any(each.cpus is None for _, each in containers):
        chooser = listed(verdict.open) if state.pinner.assigns_once else "manage mode's choice"
        summary = f"Its exclusive CPUs depend on {chooser}."
    elif pinned:
        summary = f"In the first replica, {listed(pinned, limit=8)}."
    else:
        summary = "It runs in the shared pool."
    if isinstance(refusal, Rejected):
        return f"{summary} One more would be refused: {refusal.message}"
    return f"{summary} More may fit: {refusal.message}" if refusal else summary


def _clause(node: Node, pod: Pod, diagnosis: Diagnosis) -> str:
    resources = diagnosis.resources
    if diagnosis.cause is Cause.NO_ROOM and diagnosis.verdict.detail is Detail.ALIGNMENT:
        free = node.free_by_numa().values()
        asked = {each: requested_by_pod(pod, each) for each in resources}
        if all(sum(own.get(each, 0) for own in free) >= amount for each, amount in asked.items()):
            single = node.policy.topology_policy is TopologyPolicy.SINGLE_NUMA_NODE
            names = listed("CPUs" if each == CPU else each for each in resources)
            return f"have the {names} but not on {'one NUMA node' if single else 'few enough NUMA nodes'}"
    if diagnosis.cause is Cause.NO_ROOM and resources == (CPU,):
        return "have too few CPUs free"
    return _CLAUSES[diagnosis.cause].format(listed(resources))


@dataclass(frozen=True, slots=True)
class WorkloadFit:
    ask: Ask
    nodes: Sequence[NodeFit]

    @property
    def wanted(self) -> int:
        if self.ask.replicas is None:
            return sum(not each.excluded for each in self.nodes)
        return self.ask.replicas

    @property
    def certain(self) -> int:
        """The number of wanted replicas that fit for certain."""
        return min(sum(each.least for each in self.nodes), self.wanted)

    @property
    def fits(self) -> bool | None:
        """True if every wanted replica fits, False if not, and None if that depends on something unknown."""
        if self.ask.replicas is None and not self.wanted:
            return None  # A DaemonSet that may go to none of these nodes has not been judged.
        if self.certain == self.wanted:
            return True
        each_at_most = 1 if self.ask.replicas is None else MOST_REPLICAS
        return None if sum(min(each.most, each_at_most) for each in self.nodes) >= self.wanted else False
