import shlex
from collections.abc import Iterator, Sequence
from dataclasses import replace

from corewarden.explain.phrases import cpu_list, finding
from corewarden.model.cpuset import EMPTY, union
from corewarden.model.errors import CannotTellError
from corewarden.model.findings import Finding, Severity
from corewarden.model.kubelet import KubeletStatus, Liveness
from corewarden.model.nodestate import NodeState
from corewarden.rules.checkpoint_invalid import Refusal, refusals
from corewarden.rules.declare import rule

_LOG = "`journalctl -u kubelet -n 50`"


@rule(Severity.CRITICAL)
def kubelet_down(node_state: NodeState, kubelet: KubeletStatus) -> Iterator[Finding]:
    """kubelet has stopped answering. Gives the cause where a checkpoint or the configuration shows it."""
    if kubelet.liveness is Liveness.UP:
        return
    shown = list(refusals(node_state))
    # A second kubelet, started by mistake, takes the socket of the one that runs and leaves it dead.
    if kubelet.node_ready and not (kubelet.looping or shown):
        raise CannotTellError
    state = "keeps restarting" if kubelet.looping else "has stopped answering"
    cause, remedy = _diagnosis(node_state, kubelet, shown)
    cpus = union(each.cpus for each in shown)
    yield finding(f"kubelet {state}. Containers run on, but none starts or stops. {cause}", remedy, cpus=cpus)


def _diagnosis(node_state: NodeState, kubelet: KubeletStatus, shown: list[Refusal]) -> tuple[str, str]:
    """In the order in which kubelet would fail."""
    config, topology = node_state.kubelet_config, node_state.topology
    if (down := node_state.health.get("kubelet_config")) and down.damaged:
        return f"It cannot parse {down.reason}", "Correct that file, then `systemctl restart kubelet`."
    reserved = config.pending.reserved if config else None
    if config and reserved and topology and (gone := reserved - topology.online):
        cause = f"It cannot reserve {cpu_list(gone)}, not online, as {config.path} asks."
        return cause, "Correct reservedSystemCPUs or bring those online, then `systemctl restart kubelet`."
    if shown:
        return f"It refuses {_causes(shown)}.", _way_out(node_state, kubelet, shown)
    if presumed := list(refusals(_presumed(node_state))):
        way_out = _way_out(node_state, kubelet, presumed)
        return f"It probably refuses {_causes(presumed)}.", f"Confirm that in {_LOG}. {way_out}"
    blind = list(filter(node_state.health.get, ("cpu_checkpoint", "memory_checkpoint", "kubelet_config")))
    unread = f" ({', '.join(blind)} could not be read)" if blind else ""
    return f"Its files show no cause{unread}.", f"See `systemctl status kubelet` and {_LOG} on the node."


def _presumed(node_state: NodeState) -> NodeState:
    """As if no flag overrode the configuration, and kubelet's defaults held for what it leaves out."""
    if (config := node_state.kubelet_config) is None:
        return node_state
    policy = config.presumed
    if policy.reserved is None and policy.reserved_count and node_state.topology:
        policy = replace(policy, reserved=node_state.topology.lowest(policy.reserved_count))
    # Without a strict reservation, the checkpoint must list every online CPU, whichever are reserved.
    reserved = node_state.kubelet_reserved or (EMPTY if policy.strict_reservation is False else None)
    config = replace(config, stated=policy, policy=policy, edited=True)
    return replace(node_state, kubelet_config=config, kubelet_reserved=reserved)


def _causes(found: Sequence[Refusal]) -> str:
    first = {each.file: each for each in reversed(found)}
    return "; and ".join(f"{file}: {each.why}" for file, each in sorted(first.items()))


def _way_out(node_state: NodeState, kubelet: KubeletStatus, found: Sequence[Refusal]) -> str:
    """No drain comes first: it cannot finish without kubelet."""
    files = " ".join(shlex.quote(f"{kubelet.root}/{file}") for file in sorted({each.file for each in found}))
    reset = (
        f"cordon the node, run `systemctl stop kubelet; rm {files}; systemctl start kubelet`, then recreate "
        "the pods with exclusive CPUs or memory, whose assignments kubelet forgets, and uncordon"
    )
    if node_state.ledger is not None and any(each.subject == "policy" for each in found):
        reset += ". corewarden manages this node: switch it to audit mode before kubelet pins"
    if not all(each.undo for each in found):
        return f"To reset, {reset}."
    undo = " and ".join(dict.fromkeys(each.undo for each in found))
    return f"To keep every assignment, {undo}, then `systemctl restart kubelet`. To keep the change, {reset}."
