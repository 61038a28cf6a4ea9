"""A live `check`, which runs the agent read-only for as long as it takes to be sure."""

import time
from collections.abc import Hashable

from corewarden.agent.loop import Agent
from corewarden.manage.detect import with_mode
from corewarden.model.kubelet import Liveness
from corewarden.model.report import Report
from corewarden.settings import Settings
from corewarden.sources.cpu_counters import SHORTEST

# A pod whose grace period leaves it longer than this to stop is not waited for.
LONGEST_STOP = 30.0


def audit_once(settings: Settings) -> Report:
    """Audits the node, and watches whatever is in doubt until it clears or would be reported."""
    with Agent(settings if settings.mode else with_mode(settings), read_only=True) as agent:
        report = agent.run_pass()
        first, pause = _suspects(report, settings.grace), 0.2
        if report.node_state.contention:  # A rate takes two reads.
            time.sleep(SHORTEST)
            first = _suspects(agent.run_pass(), settings.grace) | first
        while True:
            time.sleep(pause)
            report, pause = agent.run_pass(), 0.5
            still = _suspects(report, settings.grace).keys() & first.keys()
            # The margin lets one read fall after a suspect has surfaced, and another after its grace period.
            if all(report.node_state.now >= first[key] + 3 * pause for key in still):
                return report


def _suspects(report: Report, grace: float) -> dict[Hashable, float]:
    """Maps each thing that is still in doubt to the time at which it would be reported."""
    node_state, found, now = report.node_state, report.unconfirmed, report.node_state.now
    due: dict[Hashable, float] = {finding.key: now + grace for finding in found.findings}
    if found.unaccounted != report.audit.unaccounted:
        due["unaccounted"] = now + grace
    if node_state.kubelet and node_state.kubelet.liveness is not Liveness.UP:  # It may be restarting.
        due["kubelet"] = now + grace
    for uid, teardown in (node_state.teardowns or {}).items():
        if teardown.since is not None and teardown.due <= now + LONGEST_STOP:
            due[uid] = max(now, teardown.due) + grace
    for uid, pod in (node_state.pods or {}).items():
        # Such a pod counts as live for one grace period before a finding's own begins.
        if pod.static and not (pod.sandboxes or pod.in_api):
            due[uid] = now + 2 * grace
    for finding in report.audit.findings:
        due.pop(finding.key, None)
        due.pop(finding.pod_uid, None)
    return due
