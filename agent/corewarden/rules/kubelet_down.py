import shlex
from collections.abc import Iterator, Sequence

from corewarden.explain.phrases import finding
from corewarden.model.cpuset import union
from corewarden.model.errors import CannotTellError
from corewarden.model.findings import Finding, Severity
from corewarden.model.kubelet import KubeletStatus, Liveness
from corewarden.model.nodestate import NodeState
from corewarden.restart.nextstart import NextStart, next_start
from corewarden.restart.refusals import Refusal, presumed_refusals, refusals
from corewarden.rules.declare import rule

_LOG = "`journalctl -u kubelet -n 50`"


@rule(Severity.CRITICAL)
def kubelet_down(node_state: NodeState, kubelet: KubeletStatus) -> Iterator[Finding]:
    """kubelet has stopped answering. Gives the cause where a checkpoint or the configuration shows it."""
    if kubelet.liveness is Liveness.UP:
        return
    start = next_start(node_state)
    shown = list(refusals(node_state, start.pending))
    # A second kubelet, started by mistake, takes the socket of the one that runs and leaves it dead.
    if kubelet.node_ready and not (kubelet.looping or shown or start.certain_faults):
        raise CannotTellError
    state = "keeps restarting" if kubelet.looping else "has stopped answering"
    cause, remedy = _diagnosis(node_state, kubelet, start, shown)
    cpus = union(each.cpus for each in shown)
    yield finding(f"kubelet {state}. Containers run on, but none starts or stops. {cause}", remedy, cpus=cpus)


def _diagnosis(
    node_state: NodeState, kubelet: KubeletStatus, start: NextStart, shown: list[Refusal]
) -> tuple[str, str]:
    """The cause and the remedy, tried in the order in which kubelet would fail."""
    if start.faults:
        fault = (start.certain_faults or start.faults)[0]
        remedy = f"{fault.fix}, then `systemctl restart kubelet`."
        if fault.certain:
            return f"It refuses {fault.where}: {fault.why}.", remedy
        return f"It probably refuses {fault.where}: {fault.why}.", f"Confirm that in {_LOG}. {remedy}"
    if shown:
        return f"It refuses {_causes(shown)}.", _way_out(node_state, kubelet, shown)
    if presumed := presumed_refusals(node_state):
        way_out = _way_out(node_state, kubelet, presumed)
        return f"It probably refuses {_causes(presumed)}.", f"Confirm that in {_LOG}. {way_out}"
    blind = list(filter(node_state.health.get, ("cpu_checkpoint", "memory_checkpoint", "kubelet_config")))
    unread = f" ({', '.join(blind)} could not be read)" if blind else ""
    return f"Its files show no cause{unread}.", f"See `systemctl status kubelet` and {_LOG} on the node."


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
