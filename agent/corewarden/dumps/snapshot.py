"""Makes a snapshot of a Report, reads one from a file, and gets the Report back."""

from dataclasses import replace

from corewarden import __version__
from corewarden.dumps.text import read_file
from corewarden.formats.snapshot import MAX_BYTES, VERSION, decode_file
from corewarden.model.errors import InputError
from corewarden.model.findings import Finding, by_severity
from corewarden.model.report import Report
from corewarden.model.snapshot import History, Revision, Snapshot
from corewarden.rules.engine import audit


def take(report: Report, node: str, *, just_started: bool = False, stalled: str | None = None) -> Snapshot:
    confirmed, seen = report.audit, report.unconfirmed
    reported = {finding.key for finding in confirmed.findings}
    as_seen = set(map(_revision, seen.findings))
    history = History(
        unconfirmed=tuple(finding.key for finding in seen.findings if finding.key not in reported),
        revised=tuple(each for each in map(_revision, confirmed.findings) if each not in as_seen),
        leaks=None if confirmed.leaks == seen.leaks else confirmed.leaks,
        unaccounted=None if confirmed.unaccounted == seen.unaccounted else confirmed.unaccounted,
        just_started=just_started,
        stalled=stalled,
    )
    return Snapshot(version=VERSION, release=__version__, node=node, state=report.node_state, history=history)


def _revision(finding: Finding) -> Revision:
    return Revision(finding.key, finding.severity, finding.cpus, finding.summary, finding.remedy)


def for_admission(snapshot: Snapshot) -> Snapshot:
    """The snapshot without its bulkiest parts, none of which kubelet's admission depends on."""
    records = snapshot.state.pods
    state = replace(
        snapshot.state,
        pods=records and {uid: replace(each, sandboxes=(), containers=()) for uid, each in records.items()},
        terminal=None,
        runtime=None,
        pins=None,
        pod_cgroups=None,
        volumes=None,
        pod_folders=None,
        outsiders=None,
        contention=None,
        anonymous_memory=None,
    )
    return replace(snapshot, state=state, history=History(stalled=snapshot.history.stalled), partial=True)


def replay(snapshot: Snapshot) -> Report:
    """The Report that the node gave, by running the rules on the saved state."""
    seen, history = audit(snapshot.state), snapshot.history
    unconfirmed, revisions = set(history.unconfirmed), {each.key: each for each in history.revised}
    findings = []
    for finding in seen.findings:
        if then := revisions.get(finding.key):
            findings.append(
                replace(
                    finding, severity=then.severity, cpus=then.cpus, summary=then.summary, remedy=then.remedy
                )
            )
        elif finding.key not in unconfirmed:
            findings.append(finding)
    confirmed = replace(
        seen,
        findings=by_severity(findings),
        leaks=seen.leaks if history.leaks is None else history.leaks,
        unaccounted=seen.unaccounted if history.unaccounted is None else history.unaccounted,
    )
    return Report(snapshot.state, confirmed, seen, maps={}, ended_pods=0)


def read_snapshot(path: str) -> Snapshot:
    """Reads a file, or standard input for "-"."""
    try:
        return decode_file("".join(read_file(path, MAX_BYTES)).encode())
    except InputError as error:
        raise InputError(f"--snapshot {'(standard input)' if path == '-' else path}: {error}") from None
