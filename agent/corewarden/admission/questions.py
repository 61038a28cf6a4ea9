"""The questions that the model answers, each with what holds in every run."""

from collections import Counter
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

from corewarden.admission.demand import CPU, MEMORY
from corewarden.admission.kubelet import Kubelet
from corewarden.admission.node import Node
from corewarden.admission.verdict import (
    Admitted,
    Detail,
    Missing,
    Placement,
    Rejected,
    Replicas,
    UndecidedError,
    Unknown,
    Verdict,
)
from corewarden.admission.worlds import Runs, World, explore
from corewarden.memo import remember_last
from corewarden.model.pods import Pod
from corewarden.model.policy import KubeletPolicy
from corewarden.model.state import CpuState, MemoryState

T = TypeVar("T")


def admit(node: Node, pod: Pod) -> Verdict:
    """kubelet's decision if the pod came to the node now. Whatever it already holds there is freed first."""
    if not node.pods_known:
        return Unknown((Missing.PODS,))
    node = node.without([pod.uid])
    try:
        return _certain(explore(node.policy, lambda world: Kubelet(node, world).admit(pod)))
    except UndecidedError as error:
        return Unknown((error.missing,))


def count_replicas(node: Node, pod: Pod, limit: int) -> Replicas:
    """How many copies of the pod kubelet admits in a row, up to a limit of at least 1."""
    first = admit(node, pod)
    if isinstance(first, Rejected):
        return Replicas(0, 0, first, first)
    if isinstance(first, Unknown):
        return Replicas(0, limit, first, first)
    if limit <= 1:
        return Replicas(1, 1, first, None)
    node = node.without([pod.uid])

    def run(world: World) -> list[Verdict]:
        kubelet = Kubelet(node, world, more_follow=True)
        verdicts = [kubelet.admit(pod)]
        while len(verdicts) < limit and isinstance(verdicts[-1], Admitted):
            verdicts.append(kubelet.admit(replace(pod, uid=f"{pod.uid} {len(verdicts)}")))
        return verdicts

    try:
        runs = explore(node.policy, run)
    except UndecidedError as error:
        return Replicas(1, limit, first, Unknown((error.missing,)))
    counts = [sum(isinstance(verdict, Admitted) for verdict in verdicts) for verdicts in runs.results]
    least = min(counts)
    if least == limit:
        return Replicas(limit, limit, first, None)
    undecided = any(isinstance(verdicts[-1], Unknown) for verdicts in runs.results)
    refusal = _certain(Runs(runs.paths, [verdicts[least] for verdicts in runs.results]))
    assert not isinstance(refusal, Admitted)  # At least one run did not admit this copy.
    return Replicas(max(least, 1), limit if undecided else max(counts), first, refusal)


def readmit(
    node: Node,
    policy: KubeletPolicy | None = None,
    allocatable: Mapping[str, int] | None = None,
    removed: Collection[str] = (),
) -> dict[str, Verdict]:
    """kubelet's decision on each active pod when it starts again under this policy, by UID.

    The checkpoints stay, except those of the `removed` managers, "cpu" and "memory", and that of a manager
    whose policy changes, since kubelet starts only once it is deleted. The pods' requests are tested only if
    the `allocatable` to come is given.
    """
    node = replace(restarted(node, policy or node.policy, removed), allocatable=allocatable)
    if not _all_have_room(node):
        return _readmit(node)
    # The pods that no manager acts on then cannot matter. They are most pods, and come and go the most.
    managed = {uid: pod for uid, pod in node.pods.items() if _may_be_managed(pod)}
    others = {uid: pod for uid, pod in node.pods.items() if uid not in managed}
    node = replace(node, allocatable=None)
    return {**_readmit_managed(replace(node, pods=managed)), **_readmit(replace(node, pods=others))}


def _all_have_room(node: Node) -> bool:
    if node.allocatable is None:
        return True
    requested: Counter[str] = Counter()
    for pod in node.pods.values():
        requested.update(pod.effective_requests)
    return all(
        amount <= node.allocatable.get(resource, 0)
        for resource, amount in requested.items()
        if resource in node.allocatable or resource.startswith("hugepages-")
    )


def _may_be_managed(pod: Pod) -> bool:
    return pod.guaranteed or pod.pod_level or any(container.devices for container in pod.containers)


@remember_last
def _readmit_managed(node: Node) -> dict[str, Verdict]:
    return _readmit(node)


def _readmit(node: Node) -> dict[str, Verdict]:
    pods = sorted(node.pods.values(), key=lambda pod: pod.created)

    def run(world: World) -> list[Verdict]:
        kubelet = Kubelet(node, world, restarting=True, more_follow=True)
        return [kubelet.admit(pod) for pod in pods]

    try:
        runs = explore(node.policy, run)
    except UndecidedError as error:
        return {pod.uid: Unknown((error.missing,)) for pod in pods}
    by_pod = zip(pods, zip(*runs.results, strict=True), strict=True)
    return {pod.uid: _certain(Runs(runs.paths, list(verdicts))) for pod, verdicts in by_pod}


def restarted(node: Node, policy: KubeletPolicy, removed: Collection[str] = ()) -> Node:
    """The node as a kubelet finds it that starts under this policy, as in `readmit`."""
    cpus, memory, topology = node.cpus, node.memory, node.topology
    if CPU in removed or (cpus and policy.cpu_policy not in (None, cpus.policy)):
        cpus = CpuState(policy.cpu_policy, topology.online) if topology and policy.cpu_policy else None
    if MEMORY in removed or (memory and policy.memory_policy not in (None, memory.policy)):
        memory = None
        if policy.memory_policy != "None" and topology and policy.reserved_memory is not None:
            tables = {node_id: {MEMORY: 0, **sizes} for node_id, sizes in topology.memory.items()}
            for node_id, sizes in tables.items():
                for resource, size in policy.reserved_memory.get(node_id, {}).items():
                    sizes[resource] = max(sizes.get(resource, 0) - size, 0)
            memory = MemoryState("Static", allocatable=tables, free=tables)
    return replace(node, policy=policy, cpus=cpus, memory=memory)


def _certain(runs: Runs[Verdict]) -> Verdict:
    """What all the runs agree on."""
    verdicts = runs.results
    if len(verdicts) == 1:
        return verdicts[0]
    admitted = [verdict for verdict in verdicts if isinstance(verdict, Admitted)]
    rejected = [verdict for verdict in verdicts if isinstance(verdict, Rejected)]
    if len(admitted) == len(verdicts):
        return _all_admitted(Runs(runs.paths, admitted))
    if len(rejected) == len(verdicts):
        return _all_rejected(Runs(runs.paths, rejected))
    undecided = (
        missing for verdict in verdicts if isinstance(verdict, Unknown) for missing in verdict.missing
    )
    return Unknown(_in_order({*runs.deciding(type), *undecided}))


def _all_admitted(runs: Runs[Admitted]) -> Admitted:
    def pinned(verdict: Admitted) -> Hashable:
        return tuple((each.cpus, each.memory) for each in verdict.containers.values())

    first = runs.results[0]
    containers = {
        name: _agreed_placement([verdict.containers[name] for verdict in runs.results])
        for name in first.containers
    }
    gaps = (missing for verdict in runs.results for missing in verdict.open)
    return Admitted(containers, first.after, _in_order({*runs.deciding(pinned), *gaps}))


def _agreed_placement(placements: Sequence[Placement]) -> Placement:
    def agreed(part: Callable[[Placement], T]) -> T | None:
        return _agreed([part(each) for each in placements])

    resources = dict.fromkeys(resource for each in placements for resource in each.devices)
    return Placement(
        agreed(lambda each: each.cpus),
        agreed(lambda each: each.numa_nodes),
        agreed(lambda each: each.memory),
        {resource: _agreed([each.devices.get(resource) for each in placements]) for resource in resources},
        agreed(lambda each: each.hint),
    )


def _all_rejected(runs: Runs[Rejected]) -> Rejected:
    # At least one run got past every step that the model cannot follow.
    seen = [verdict for verdict in runs.results if verdict.detail is not Detail.UNSEEN]
    common = [r for r in seen[0].resources if all(r in verdict.resources for verdict in seen)]
    resources = common or list(dict.fromkeys(r for verdict in seen for r in verdict.resources))
    return Rejected(
        _agreed([verdict.reason for verdict in runs.results]) or "",
        _agreed([verdict.container for verdict in seen]) or "",
        tuple(resources),
        seen[0].detail,
        _in_order(runs.deciding(lambda verdict: verdict.reason)),
    )


def _agreed(values: Sequence[T]) -> T | None:
    return values[0] if all(value == values[0] for value in values) else None


def _in_order(missing: Iterable[Missing]) -> tuple[Missing, ...]:
    return tuple(sorted(missing, key=list(Missing).index))
