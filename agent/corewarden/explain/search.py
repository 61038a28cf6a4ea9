"""The least changes with which the model admits a pod that it refuses."""

from bisect import bisect_left
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from corewarden.admission import Admitted, Node, Rejected, admit
from corewarden.admission.demand import CPU, MEMORY, requested, resized
from corewarden.explain.causes import cpu_multiple
from corewarden.formats.quantity import parse_bytes
from corewarden.model.pods import ContainerSpec, Pod
from corewarden.model.policy import Scope, TopologyPolicy

_MOST_SEARCHES = 4  # A text names no more pods than this.


def fewest(candidates: Sequence[str], suffice: Callable[[Sequence[str]], bool]) -> list[str]:
    """Some candidates that suffice, the earlier ones preferred. Empty if all together do not.

    Each one found takes a binary search, so the cost hardly grows with the number of pods on the node.
    """
    needed: list[str] = []
    rest = list(candidates)
    if not suffice(rest):
        return []
    while rest and len(needed) < _MOST_SEARCHES:
        count = bisect_left(range(len(rest)), True, key=lambda n: suffice([*needed, *rest[:n]]))
        if count == 0:
            return needed
        needed, rest = [rest[count - 1], *needed], rest[: count - 1]
    return needed if suffice(needed) else [*rest, *needed]


def leakers_in_the_way(node: Node, pod: Pod) -> list[str]:
    """The UIDs of pods whose leaks keep this one out. Empty if it takes CPUs that no pod owns, too."""
    worst_first = sorted(node.leaked, key=lambda uid: (-len(node.leaked[uid]), uid))
    return fewest(worst_first, lambda uids: not isinstance(admit(node.without_leaks(uids), pod), Rejected))


def pods_in_the_way(node: Node, pod: Pod, resources: Sequence[str]) -> list[str]:
    """The UIDs of pods without which this one is not refused. Large holders of the resources come first."""

    def rank(uid: str) -> tuple[list[int], list[int], str]:
        held = node.holdings(uid)
        asked = node.pods[uid].effective_requests if uid in node.pods else {}
        return [-held.get(each, 0) for each in resources], [-asked.get(each, 0) for each in resources], uid

    holders = sorted(node.holders() - {pod.uid}, key=rank)
    return fewest(holders, lambda uids: not isinstance(admit(node.without(uids), pod), Rejected))


def smaller_requests(
    node: Node, pod: Pod, resources: Sequence[str]
) -> Iterator[tuple[ContainerSpec, str, int]]:
    """For each resource, a container and a smaller amount with which kubelet admits the pod."""
    if pod.pod_level:
        return
    for resource in resources:
        container = max(pod.long_running, key=lambda c: requested(c, resource), default=None)
        if container and (amount := _most_admitted(node, pod, container, resource)):
            yield container, resource, amount


def _most_admitted(node: Node, pod: Pod, container: ContainerSpec, resource: str) -> int:
    step = _step(node, resource)
    smaller = range(step, requested(container, resource), step)

    def refused(amount: int) -> bool:
        changed = resized(pod, container.name, resource, amount * 1000 if resource == CPU else amount)
        return not isinstance(admit(node, changed), Admitted)

    # Less is not always easier to admit. But the search ends just after an amount that it saw admitted.
    first_refused = bisect_left(smaller, True, key=refused)
    return smaller[first_refused - 1] if first_refused else 0


def _step(node: Node, resource: str) -> int:
    if resource == CPU:
        return cpu_multiple(node)
    if resource.startswith("hugepages-"):
        return max(parse_bytes(resource.removeprefix("hugepages-")), 1)
    return 64 << 20 if resource == MEMORY else 1


def looser_setting(node: Node, pod: Pod) -> str:
    """The least change to the topology manager under which kubelet admits the pod, or "" if there is none."""
    policy = node.policy
    if policy.topology_policy not in (TopologyPolicy.SINGLE_NUMA_NODE, TopologyPolicy.RESTRICTED):
        return ""
    changes = {
        "topologyManagerScope is container": replace(policy, topology_scope=Scope.CONTAINER),
        "topologyManagerPolicy is restricted": replace(policy, topology_policy=TopologyPolicy.RESTRICTED),
        "topologyManagerPolicy is best-effort": replace(policy, topology_policy=TopologyPolicy.BEST_EFFORT),
    }
    for words, changed in changes.items():
        if changed != policy and isinstance(admit(replace(node, policy=changed), pod), Admitted):
            return words
    return ""
