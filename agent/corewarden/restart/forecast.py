"""Whether kubelet would start now, and which running pods it would end."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace

from corewarden.admission import Node, Rejected, Unknown, Verdict, admit, readmit
from corewarden.admission.questions import restarted
from corewarden.formats.kubeletconfig import stated_policy, with_defaults
from corewarden.model.errors import InputError, first_of
from corewarden.model.kubelet import ConfigFault, ConfigPart, KubeletConfig
from corewarden.model.nodestate import NodeState
from corewarden.model.pods import Pod
from corewarden.restart.nextstart import NextStart, merge_parts, next_start, unchanged_start
from corewarden.restart.refusals import Refusal, presumed_refusals, refusals


@dataclass(frozen=True, slots=True)
class Ending:
    """A pod that runs now, and that the restarted kubelet would refuse."""

    pod: Pod
    verdict: Rejected
    by_change: bool  # It would survive a restart with the settings that kubelet is running with.
    never_fits: Rejected | None  # Why kubelet would refuse its successor even on the empty node.


@dataclass(frozen=True, slots=True, kw_only=True)
class Forecast:
    faults: tuple[ConfigFault, ...] = ()
    refusals: tuple[Refusal, ...] = ()
    # If kubelet refuses a checkpoint, these are the pods that it ends once that has been removed.
    endings: tuple[Ending, ...] = ()
    start_doubts: tuple[str, ...] = ()  # Each is a sentence on why kubelet may fail to start all the same.
    pod_doubts: tuple[str, ...] = ()  # The same, on why it may end further pods.

    @property
    def starts(self) -> bool | None:
        if self.faults or self.refusals:
            return False
        return None if self.start_doubts else True

    @property
    def doubts(self) -> tuple[str, ...]:
        return *self.start_doubts, *self.pod_doubts


def with_config_file(node_state: NodeState, part: ConfigPart) -> NodeState:
    """The node with this in place of kubelet's configuration file. Its drop-ins and flags stay."""
    on_disk = node_state.kubelet_config or KubeletConfig()
    parts = part, *(each for each in on_disk.parts if each.drop_in)
    config = KubeletConfig(parts=parts, flags=on_disk.flags, path=part.path)
    try:
        stated = stated_policy(merge_parts(parts, config.flags, None))
        config = replace(config, stated=stated, policy=with_defaults(stated))
    except InputError as error:
        config = replace(config, unreadable=f"{part.path}: {error}")
    return replace(node_state, kubelet_config=config)


def forecast(node_state: NodeState, removed: Collection[str] = ()) -> Forecast:
    """`removed` names managers whose checkpoints are taken away before the start, beside any refused ones."""
    start = next_start(node_state)
    if start.certain_faults:
        return Forecast(faults=tuple(start.certain_faults))
    refused = tuple(each for each in refusals(node_state, start.pending) if each.manager not in removed)
    start_doubts = () if refused else tuple(_start_doubts(node_state, start, removed))
    if node_state.pods is None:
        unseen = "The node's pods could not be read."
        return Forecast(refusals=refused, start_doubts=start_doubts, pod_doubts=(unseen,))

    node = Node.of(node_state)
    removed = {*removed, *(each.manager for each in refused)}
    verdicts = readmit(node, start.policy, start.allocatable, removed)
    verdicts = {uid: each for uid, each in verdicts.items() if _stays(node.pods[uid])}
    return Forecast(
        refusals=refused,
        endings=tuple(_endings(node_state, node, start, removed, verdicts)),
        start_doubts=start_doubts,
        pod_doubts=tuple(_pod_doubts(node, verdicts)),
    )


def _stays(pod: Pod) -> bool:
    return not (pod.deleting or pod.finished)


def _start_doubts(node_state: NodeState, start: NextStart, removed: Collection[str]) -> Iterator[str]:
    config = node_state.kubelet_config
    if config is None or not config.parts:
        yield "kubelet's configuration is out of sight. Give the one to come with --kubelet-config."
        return
    if config.unreadable:
        yield f"Cannot read {config.unreadable}."
    for fault in start.faults:
        yield f"Unless a flag supplies {fault.omitted}, kubelet refuses {fault.where}: {fault.why}."
    if node_state.kubelet_cpu is None or node_state.health.get("memory_checkpoint"):
        yield "kubelet's checkpoints could not be read."
    if node_state.topology is None:
        yield "The node's CPUs and NUMA nodes could not be read."
    # Where the configuration that kubelet started with is known, what differs from it has been judged.
    if config.edited and node_state.started_config is None:
        for each in presumed_refusals(node_state):
            if each.manager not in removed:
                yield f"Unless flags set what its files leave out, kubelet refuses {each.file}: {each.why}."


def _endings(
    node_state: NodeState,
    node: Node,
    start: NextStart,
    removed: Collection[str],
    verdicts: Mapping[str, Verdict],
) -> Iterator[Ending]:
    rejected = {uid: verdict for uid, verdict in verdicts.items() if isinstance(verdict, Rejected)}
    if not rejected:
        return
    unchanged, without_change = unchanged_start(node_state), verdicts
    if removed or (unchanged.policy, unchanged.allocatable) != (start.policy, start.allocatable):
        without_change = readmit(node, unchanged.policy, unchanged.allocatable)
    empty = replace(restarted(node.emptied(), start.policy, removed), allocatable=start.allocatable)
    for uid, verdict in rejected.items():
        successor = admit(empty, node.pods[uid])
        yield Ending(
            node.pods[uid],
            verdict,
            by_change=not isinstance(without_change[uid], Rejected),
            never_fits=successor if isinstance(successor, Rejected) else None,
        )


def _pod_doubts(node: Node, verdicts: Mapping[str, Verdict]) -> Iterator[str]:
    names: dict[Unknown, list[str]] = {}
    for uid, verdict in verdicts.items():
        if isinstance(verdict, Unknown):
            names.setdefault(verdict, []).append(f"{node.pods[uid].namespace}/{node.pods[uid].name}")
    for verdict, pods in names.items():
        yield f"It may end {first_of(pods, 5)}: {verdict.message}"
