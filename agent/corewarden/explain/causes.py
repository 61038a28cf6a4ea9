"""Why kubelet refused a pod: its own message, held against what the node shows now."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

from corewarden.admission.demand import partial_cores
from corewarden.explain.advice import leak_cure, whole_cores
from corewarden.explain.edits import Advice, container_name, listed, rollout, workload_name
from corewarden.explain.phrases import cpu_count, cpu_list, pod_name, utc
from corewarden.explain.room import (
    CPU,
    Amounts,
    Room,
    crowded_out,
    demand,
    fits,
    free_in_words,
    in_words,
    lacking,
    pod_demand,
    room,
    spanned,
)
from corewarden.model.cpuset import EMPTY, CpuSet, union
from corewarden.model.nodestate import NodeState
from corewarden.model.pods import Pod, Role
from corewarden.model.policy import Scope, TopologyPolicy
from corewarden.pods.assignments import Assignment, Assignments
from corewarden.pods.leaks import excess, misleads, pod_leaks

# Before 1.29 the first has no figures.
_TOO_FEW = re.compile(r"not enough cpus available(?:.*requested=([0-9]{1,9}), available=([0-9]{1,9}))?")
_TOO_FEW_CORES = re.compile(r"available physical CPUs = ([0-9]{1,9}), requested CPUs = ([0-9]{1,9})")
_NOT_A_MULTIPLE = re.compile(r"not multiple cpus per core = ([1-9][0-9]{0,3})")
_MEMORY = re.compile(r"\[memorymanager\].*(NUMA|hint)")
_PREFACE = re.compile(r"^Pod (was rejected: )?")

_ELSEWHERE = "keep the workload off this node"
_PASSED = "If no more are rejected, delete the failed pods. Otherwise read kubelet's log from that time."


@dataclass(frozen=True, slots=True)
class _Leaker:
    held: Assignment
    cpus: CpuSet


@dataclass(frozen=True, slots=True)
class _Case:
    pod: Pod
    words: str  # kubelet's
    node_state: NodeState
    assignments: Assignments  # of the pods that were there when it was rejected
    pool: CpuSet | None  # the shared pool, as it would be without later pods
    free: CpuSet | None  # the same less the reserved CPUs, which saved files do not show
    leakers: Sequence[_Leaker]

    @property
    def leaked(self) -> CpuSet:
        return union(each.cpus for each in self.leakers)

    def mended(self, free: Room) -> Room:
        """The room that there would be without the leaks."""
        if not self.node_state.topology or self.free is None:
            return free
        return room(self.node_state.topology, self.free | self.leaked, _without_cpus(free))


def _without_cpus(within: Room) -> Room:
    return {node: {r: n for r, n in has.items() if r != CPU} for node, has in within.items()}


def cause(pod: Pod, node_state: NodeState, assignments: Assignments) -> Advice:
    """`assignments` are kubelet's. The summary goes on from a sentence that names the pod's workload."""
    state, reserved = node_state.kubelet_cpu, node_state.kubelet_reserved
    earlier = {uid: held for uid, held in assignments.items() if _was_there(held, pod)}
    since = union(held.cpus for uid, held in assignments.items() if uid not in earlier)
    pool = state.default | since if state and state.pins else None
    free = pool - reserved if pool is not None and reserved is not None else None
    reason, words = (pod.rejection.reason, pod.rejection.message) if pod.rejection else ("", "")
    words = _PREFACE.sub("", words).strip()
    case = _Case(pod, words, node_state, earlier, pool, free, _leakers(earlier))
    if reason == "TopologyAffinityError":
        return _misfit(case, cpus=True)
    if _MEMORY.search(words):
        return _misfit(case, cpus=False)
    if state and not state.pins:
        return _unknown(case, "kubelet's CPU manager policy is none now, so it pins no CPUs.")
    if (found := _NOT_A_MULTIPLE.search(words)) and partial_cores(pod, int(found[1])):
        advice = whole_cores(pod, int(found[1]))
        return Advice(advice.summary, advice.remedy + rollout(pod), advice.command)
    if found := _TOO_FEW_CORES.search(words):
        said = f"It needed {cpu_count(int(found[2]))} in whole cores, and kubelet had {found[1]}."
        return _too_few_cores(case, said, int(found[2]), max(1, int(found[2]) - int(found[1])))
    if found := _TOO_FEW.search(words):
        said = "kubelet had too few free CPUs for it."
        if found[1]:
            said = f"It needed {cpu_count(int(found[1]))}, and kubelet had {found[2]} free."
        return _too_few(case, said, int(found[1]) - int(found[2]) if found[1] else None)
    return _unknown(case)


def shows_pinning(pod: Pod) -> bool:
    """Whether it was refused in words that only the `static` policy uses."""
    refusal = pod.rejection
    return bool(refusal and (refusal.reason == "SMTAlignmentError" or _TOO_FEW.search(refusal.message)))


def _was_there(held: Assignment, rejected: Pod) -> bool:
    """As it is now: one that has ended since had not leaked its CPUs. A refused pod can hold some briefly."""
    spec, then = held.pod.spec, rejected.changed_at
    if spec is None:
        return True
    later = then and (spec.created > utc(then) or (spec.finished and spec.changed_at > then))
    return not (spec.rejection or later)


def _leakers(assignments: Assignments) -> list[_Leaker]:
    """The worst first."""
    found = {leak.pod_uid: leak.cpus for leak in pod_leaks(assignments)}
    for uid, held in assignments.items():
        # kubelet assigns all at admission, so the harm begins while the init containers still run.
        if uid not in found and held.pod.spec and excess(held):
            long_running = union(held.containers.get(c.name, EMPTY) for c in held.pod.spec.long_running)
            found[uid] = union(held.containers.get(c.name, EMPTY) for c in held.pod.spec.inits) - long_running
    leakers = (_Leaker(assignments[uid], cpus) for uid, cpus in found.items() if cpus)
    return sorted(leakers, key=lambda each: (-excess(each.held), -len(each.cpus), each.held.pod.uid))


def _blame(said: str, leakers: Sequence[_Leaker]) -> Advice:
    def keeps(leaker: _Leaker) -> str:
        name, cpus = pod_name(leaker.held.pod), cpu_list(leaker.cpus)
        if not leaker.held.pod.live:
            return f"pod {name} has ended but still holds {cpus}"
        if not leaker.held.pod.init_finished:
            return f"pod {name} holds {cpus} for an init container, and will keep them"
        return f"pod {name} keeps {cpus} idle for a finished init container"

    summary = f"{said} The CPUs that it lacked are leaked: {listed(map(keeps, leakers))}."
    spec = leakers[0].held.pod.spec
    if not (spec and leakers[0].held.pod.live):
        return Advice(summary, "Have kubelet free them, as the stale_assignment finding describes.")
    remedy, command = leak_cure(spec, spec.inits)
    others = " Each other leak has a finding of its own." * (len(leakers) > 1)
    return Advice(summary, f"End the leak. {remedy}{rollout(spec)}{others}", command)


def _too_few(case: _Case, said: str, short: int | None) -> Advice:
    """`short` is how many it lacked, where kubelet's message tells."""
    if case.pool is None:
        return _unknown(case)
    # Where the reserved CPUs are not known this is too low, and so blames no more than is sure.
    least = _exclusive(case.pod) - len(case.pool if case.free is None else case.free)
    if case.leakers and len(case.leaked) >= max(least, short or 0):
        if any(misleads(each.held) for each in case.leakers):
            return _blame(said, case.leakers)
        names = listed(f"pod {pod_name(each.held.pod)}" for each in case.leakers)
        return _unknown(
            case,
            f"The scheduler counts the CPUs leaked by {names}, so either this pod bypassed it, as with "
            "nodeName, or the pod at fault has gone.",
        )
    if least > len(case.leaked):
        return _full(case, said)
    return _unknown(case, "No leak from that time remains that would account for it.")


def _exclusive(pod: Pod) -> int:
    return pod.peak({c.name: c.exclusive_cpus for c in pod.containers})


def _too_few_cores(case: _Case, said: str, asked: int, short: int) -> Advice:
    pod, topology, reserved = case.pod, case.node_state.topology, case.node_state.kubelet_reserved
    if len(case.leaked) >= short:
        return _blame(said, case.leakers)
    refused = max((n for n, c in enumerate(pod.containers) if c.exclusive_cpus == asked), default=0)
    if sum(c.exclusive_cpus for c in pod.containers[:refused] if c.role is Role.INIT) >= short:
        remedy, command = leak_cure(pod, pod.inits)
        return Advice(
            f"{said} Its own init containers had taken theirs first, and under full-pcpus-only kubelet does "
            "not count those as free for the next container.",
            remedy + rollout(pod),
            command,
        )
    if not (topology and reserved and case.free is not None):
        return _unknown(case)
    siblings = union(core for core in topology.cores if not core.isdisjoint(reserved)) - reserved
    if len(siblings | case.leaked) >= short:
        also = f" Leaks hold {cpu_list(case.leaked)} as well." if case.leaked else ""
        return Advice(
            f"{said} full-pcpus-only cannot use {cpu_list(siblings)}, whose sibling threads are reserved, "
            f"though the scheduler counts every CPU that is not reserved.{also}",
            f"Reserve whole cores, with reservedSystemCPUs: {reserved | siblings}. The scheduler then sends "
            f"here only what fits. Until then, ask for fewer CPUs or {_ELSEWHERE}.",
        )
    return _full(case, said) if len(case.free | case.leaked) < _exclusive(pod) else _unknown(case)


def _full(case: _Case, said: str) -> Advice:
    holders = sorted(case.assignments.values(), key=lambda held: -len(held.cpus))
    held = listed(f"pod {pod_name(each.pod)} holds {len(each.cpus)}" for each in holders)
    return Advice(
        f"{said} The node has too few even without leaks: {held or 'no pod holds any'}.",
        "The scheduler would not place it here now, so see whether it sets nodeName or is a static pod. "
        f"Ask for fewer CPUs, move a pinned pod away, or {_ELSEWHERE}.",
    )


def _misfit(case: _Case, *, cpus: bool) -> Advice:
    """The pod's CPUs and memory, or only its memory, could not be had from few enough NUMA nodes."""
    node_state, pod = case.node_state, case.pod
    topology, memory = node_state.topology if cpus else None, node_state.kubelet_memory
    usable = None
    if topology and case.free is not None:
        usable = topology.online - (node_state.kubelet_reserved or EMPTY)
    free = room(topology, case.free, memory.free if memory else {})
    capacity = room(topology, usable, memory.allocatable if memory else {})
    note = "Its memory fits now."
    if cpus and not usable and any(c.exclusive_cpus for c in pod.containers):
        note = (
            "Saved files do not show NUMA nodes' CPUs: run check on the node." if node_state.offline else ""
        )
    elif cpus:
        note = "Its CPUs and memory fit, so a device did not, or room has come free since."
    if not pod_demand(pod, free):
        return _unknown(case, note if cpus else "")
    state = node_state.kubelet_cpu
    unassigned = usable & state.default if usable and state else None
    now = f"Free now: {free_in_words(room(topology, unassigned, memory.free if memory else {}), capacity)}."
    advice = next(filter(None, _misfits(case, free, capacity, cpus=cpus)), None) or _unknown(case, note)
    return replace(advice, summary=f"{advice.summary} {now}")


def _misfits(case: _Case, free: Room, capacity: Room, *, cpus: bool) -> Iterator[Advice | None]:
    pod = case.pod
    for container in pod.containers:
        if not (asked := demand(container, free)):
            continue
        needs = f"Its {container_name(container)} needs {in_words(asked)}"
        misfit = partial(_numa_misfit, capacity=capacity) if cpus else _memory_misfit
        advice = misfit(case, needs, asked, free)
        if advice and container.role is Role.INIT and fits({**asked, CPU: 0}, free) and CPU in asked:
            remedy, command = leak_cure(pod, pod.inits)
            advice = Advice(advice.summary, remedy + rollout(pod), command)
        yield advice
    if not cpus:
        return
    config = case.node_state.kubelet_policy
    if not (as_one := config.topology_scope == Scope.POD):
        yield _crowded(case, free)
    # Where the file has neither setting, both are flags.
    if as_one or not (config.topology_scope or config.topology_policy):
        asked = pod_demand(pod, free)
        scope = "Under topologyManagerScope pod" if as_one else "If topologyManagerScope is pod"
        needs = f"{scope}, its containers together need {in_words(asked)}"
        yield _numa_misfit(case, needs, asked, free, capacity)


def _crowded(case: _Case, free: Room) -> Advice | None:
    """Each container would fit in one NUMA node by itself, but not after those before it."""
    pod = case.pod
    if not all(fits(demand(c, free), free) for c in pod.long_running) or not (last := crowded_out(pod, free)):
        return None
    said = (
        f"Its {container_name(last)} needs {in_words(demand(last, free))} from one NUMA node, and none has "
        "that much left once the containers before it have theirs."
    )
    if not crowded_out(pod, case.mended(free)):
        return _blame(said, case.leakers)
    return Advice(said, f"Ask for less in {workload_name(pod)}, make room, or {_ELSEWHERE}.")


def _numa_misfit(case: _Case, needs: str, asked: Amounts, free: Room, capacity: Room) -> Advice | None:
    config, topology = case.node_state.kubelet_policy, case.node_state.topology
    policy = config.topology_policy if config else None
    width = 1
    if policy == TopologyPolicy.RESTRICTED and topology:
        # kubelet counts the reserved CPUs when it works out the fewest nodes.
        whole = {node: {**has, CPU: len(topology.numa_nodes.get(node, ()))} for node, has in capacity.items()}
        parts = ({r: n for r, n in asked.items() if (r == CPU) == cpu} for cpu in (True, False))
        widths = [_fewest(part, whole) for part in parts if part]
        width = widths[0]
        if len(set(widths)) > 1:
            return Advice(
                f"{needs}. The CPUs fit in {widths[0]} of the NUMA nodes and the memory in {widths[1]}, and "
                "topology policy restricted admits a pod only where the two numbers are equal.",
                f"In {workload_name(case.pod)}, ask for amounts that take equally many NUMA nodes, or run it "
                "on nodes whose topologyManagerPolicy is best-effort.",
            )
    if fits(asked, free, width):
        return None
    known = policy == TopologyPolicy.SINGLE_NUMA_NODE or (policy == TopologyPolicy.RESTRICTED and topology)
    assuming = "" if known else " (if the topology policy is single-numa-node)"
    said = f"{needs} from {'one NUMA node' if width == 1 else f'{width} NUMA nodes'}{assuming}"
    if not fits(asked, capacity, width):
        most = _most(case, asked, capacity, width)
        less = f"at most {in_words(most)}" if most else "no more than one NUMA node has"
        return Advice(
            f"{said}, which is more than this machine has there even when it is empty.",
            f"In {workload_name(case.pod)}, ask for {less}, or run it on nodes with larger NUMA nodes or "
            "with topologyManagerPolicy best-effort.",
        )
    if topology and case.free is not None:
        mended = case.mended(free)
        if fits(asked, mended, width):
            useful = CpuSet(n for n, has in mended.items() if width > 1 or fits(asked, {n: has}))
            at_fault = [each for each in case.leakers if not each.cpus.isdisjoint(topology.cpus_of(useful))]
            return _blame(f"{said}.", at_fault)
    most = _most(case, asked, free, width)
    return Advice(
        f"{said}, and none has that much free. The scheduler counts only the machine's total.",
        f"Move a pinned pod away, {f'ask for at most {in_words(most)} in ' if most else 'ask for less in '}"
        f"{workload_name(case.pod)}, or {_ELSEWHERE}. A NUMA-aware scheduler would not send it here.",
    )


def _most(case: _Case, asked: Amounts, within: Room, width: int) -> Amounts:
    """What to ask for instead, in amounts that kubelet would admit."""
    multiple = case.node_state.cpu_multiple
    most = {r: n - n % multiple if r == CPU else n for r, n in lacking(asked, within, width).items()}
    return {resource: amount for resource, amount in most.items() if amount}


def _fewest(asked: Amounts, capacity: Room) -> int:
    return next((n for n in range(1, len(capacity)) if fits(asked, capacity, n)), len(capacity))


def _memory_misfit(case: _Case, needs: str, asked: Amounts, free: Room) -> Advice | None:
    """kubelet gives a NUMA node's memory either to blocks that lie on it alone, or to one group of nodes."""
    memory = case.node_state.kubelet_memory
    groups = spanned(memory) if memory else set()
    untouched = CpuSet(free) - union(groups)
    for group in (*groups, untouched):
        if not lacking(asked, {node: free[node] for node in group if node in free}, len(group) or 1):
            return None
    why = "more than the machine has free."
    if not lacking(asked, free, len(free)):
        why = (
            "which it could have only by spanning NUMA nodes that other pods use by themselves or in other "
            "groups. kubelet's memory manager never mixes those."
        )
    return Advice(
        f"{needs}, {why}",
        f"Move a Guaranteed pod away, ask for less in {workload_name(case.pod)}, or {_ELSEWHERE}.",
    )


def _unknown(case: _Case, note: str = "") -> Advice:
    said = f'kubelet said: "{case.words}".' if case.words else "kubelet gave no message."
    return Advice(f"The cause cannot be told. {said} {note}".rstrip(), _PASSED)
