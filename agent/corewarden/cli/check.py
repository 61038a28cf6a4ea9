"""`corewarden check`: one audit, of this node, a snapshot or saved files."""

import sys

from corewarden.cli.output import exit_code, wants_colour, write
from corewarden.dumps.saved import read_saved, saved_pods
from corewarden.dumps.specs import judge_dump
from corewarden.explain.phrases import cpu_count
from corewarden.export.jsonreport import report_json
from corewarden.export.terminal import cpu_map, findings_text, labelled, owners_text, paragraph, totals
from corewarden.model.errors import InputError
from corewarden.model.findings import Audit
from corewarden.model.health import outages
from corewarden.model.nodestate import NodeState
from corewarden.model.report import blind_spots
from corewarden.pods.pinned import pools
from corewarden.rules.engine import audit
from corewarden.settings import Settings

_NO_PRESSURE = "Contention cannot be told: this kernel gives cgroups no CPU pressure."
_MEASURED = "sibling_busy", "threads_piled", "memory_remote"
_NO_INTERRUPTS = "Interrupts cannot be told: their folder is missing. Check --irq-root."
_SPECS = "Pods alone show rejections and risks. Add --cpu-state to measure leaks."
_OFFLINE = "Saved files do not show drift, unowned CPUs, the reservation, NUMA or teardown."


def check(
    settings: Settings,
    *,
    cpu_state: str | None,
    memory_state: str | None,
    pods: str | None,
    output: str,
    snapshot: str | None = None,
) -> int:
    has_saved_files = (cpu_state, memory_state, pods) != (None, None, None)
    if snapshot is not None and has_saved_files:
        raise InputError("a snapshot holds the whole node: leave out --cpu-state, --memory-state and --pods")
    if snapshot is not None:
        return _snapshot(snapshot, output)
    if not has_saved_files:
        return _live(settings, output)
    if pods is not None and cpu_state is None and memory_state is None:
        return _specs(pods, settings.node_name, output)
    if cpu_state is None or pods is None:
        raise InputError(
            "a check of saved files needs both --cpu-state (kubelet's cpu_manager_state) and --pods "
            "(from: kubectl get pods -A -o json)"
        )
    node_state = read_saved(
        cpu_state=cpu_state, pods=pods, memory_state=memory_state, node_name=settings.node_name
    )
    if node_state.cpu_state and not node_state.cpu_state.pins:
        print("Policy none shows nothing of manage mode: give --cpu-state its ledger.json.", file=sys.stderr)
    return _report(node_state, audit(node_state), output)


def _live(settings: Settings, output: str) -> int:
    from corewarden.agent.once import audit_once  # Files need neither gRPC nor the Kubernetes client.

    report = audit_once(settings)
    return _report(report.node_state, report.audit, output)


def _snapshot(path: str, output: str) -> int:
    from corewarden.dumps.snapshot import read_snapshot, replay  # Nothing else here needs the codec.

    snapshot = read_snapshot(path)
    report, history = replay(snapshot), snapshot.history
    doubts = []
    if history.stalled:
        doubts.append(f"The snapshot is of an agent that had stalled: {history.stalled}.")
    if history.just_started and report.awaits_confirmation:
        doubts.append("The snapshot is of an agent that had just started, with findings still to confirm.")
    if snapshot.partial:
        doubts.append("The snapshot holds only what `fit` and `preflight` need.")
    for doubt in doubts:
        print(paragraph(doubt, rest="  "), file=sys.stderr)
    return _report(report.node_state, report.audit, output, in_doubt=bool(doubts))


def _report(node_state: NodeState, result: Audit, output: str, *, in_doubt: bool = False) -> int:
    complete = not in_doubt and not blind_spots(node_state, result)
    for source, why in outages(node_state.health).items():
        print(paragraph(f"Cannot read {source}: {why}", rest="  "), file=sys.stderr)
    text = report_json(result) if output == "json" else _text(node_state, result, complete)
    return _conclude(result, text, complete)


def _specs(pods: str, node_name: str, output: str) -> int:
    result, at_risk = judge_dump(saved_pods(pods), node_name)
    if output == "json":
        return _conclude(result, report_json(result), not result.failed)
    sections = (
        findings_text(result.findings, colour=wants_colour()),
        f"{totals(result, complete=False)}\n{labelled({'Can leak': f'up to {cpu_count(at_risk)}'})}",
        _SPECS,
    )
    return _conclude(result, "\n\n".join(filter(None, sections)), not result.failed)


def _conclude(result: Audit, text: str, complete: bool) -> int:
    for kind, trace in result.failed.items():
        print(paragraph(f"Rule {kind} failed: {trace.splitlines()[-1]}", rest="  "), file=sys.stderr)
    write(text)
    return exit_code(result.findings, complete=complete)


def _text(node_state: NodeState, result: Audit, complete: bool) -> str:
    colour = wants_colour()
    by_pool = pools(node_state, result)
    unpinned = node_state.cpu_state is not None and not node_state.cpu_state.pins
    sections = (
        cpu_map(by_pool, node_state.topology, colour=colour) if by_pool and any(by_pool.values()) else "",
        "kubelet's CPU manager policy is none: all CPUs are shared." if unpinned else "",
        owners_text(result.containers or ()),
        findings_text(result.findings, colour=colour),
        totals(result, complete=complete),
        _OFFLINE if node_state.offline else "",
        _unmeasured(result) if node_state.contention is not None else "",
        _NO_INTERRUPTS if node_state.shows_interrupts is False and result.containers else "",
    )
    return "\n\n".join(filter(None, sections))


def _unmeasured(result: Audit) -> str:
    """Says which causes of slowness are unknown, because the kernel lacks their counters."""
    lines = [] if "cpu_contended" in result.judged else [_NO_PRESSURE]
    if unknown := [kind for kind in _MEASURED if kind not in result.judged]:
        lines.append(paragraph(f"Unknown, for lack of the kernel's counters: {', '.join(unknown)}."))
    return "\n".join(lines)
