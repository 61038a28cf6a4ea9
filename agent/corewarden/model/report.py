"""What one pass leaves for scrapes, Events and the terminal."""

from collections.abc import Mapping
from dataclasses import dataclass

from corewarden.model.findings import Audit, Finding
from corewarden.model.health import Need, outages
from corewarden.model.nodestate import NodeState


@dataclass(frozen=True, slots=True)
class Report:
    node_state: NodeState
    audit: Audit  # It has only what has outlasted the grace period.
    unconfirmed: Audit  # It has all that this one read showed.
    maps: Mapping[str, int]
    ended_pods: int
    notices: tuple[Finding, ...] = ()  # What has happened once. Each gets an Event, and nothing else.

    @property
    def synced(self) -> bool:
        return not outages(self.node_state.health, Need.READINESS)

    @property
    def awaits_confirmation(self) -> bool:
        """True if the last read shows something unusual that has not been reported yet."""
        confirmed = {finding.key for finding in self.audit.findings}
        return any(finding.key not in confirmed for finding in self.unconfirmed.unusual)

    def blind_spots(self, *, new: bool) -> list[str]:
        """Why a lack of findings does not make the node clean. A `new` agent has had no time to confirm."""
        spots = blind_spots(self.node_state, self.audit)
        if new and self.awaits_confirmation:
            spots.append("it has just started, and has findings still to confirm")
        return spots


def blind_spots(node_state: NodeState, audit: Audit) -> list[str]:
    """What the audit could not see, each as a clause."""
    spots = [f"cannot read {source}: {why}" for source, why in outages(node_state.health, Need.CHECK).items()]
    spots += (f"rule {kind} failed" for kind in audit.failed)
    if not spots and audit.leaks is None:
        spots.append("cannot tell which CPUs are leaked")
    return spots
