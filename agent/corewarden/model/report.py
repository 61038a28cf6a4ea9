"""What one pass leaves for scrapes, Events and the terminal."""

from collections.abc import Mapping
from dataclasses import dataclass

from corewarden.model.findings import Audit
from corewarden.model.health import Need, outages
from corewarden.model.snapshot import Snapshot


@dataclass(frozen=True, slots=True)
class Report:
    snapshot: Snapshot
    audit: Audit  # only what has outlasted the grace period
    unconfirmed: Audit  # all that this one read showed
    maps: Mapping[str, int]
    ended_pods: int

    @property
    def synced(self) -> bool:
        return not outages(self.snapshot.health, Need.READINESS)
