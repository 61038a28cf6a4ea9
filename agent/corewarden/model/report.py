"""What one pass leaves for scrapes, Events and the terminal."""

from collections.abc import Mapping
from dataclasses import dataclass

from corewarden.model.findings import Audit
from corewarden.model.pods import NodeInfo
from corewarden.model.snapshot import Snapshot


@dataclass(frozen=True, slots=True)
class Report:
    snapshot: Snapshot
    audit: Audit  # only what has outlasted the grace period
    unconfirmed: Audit  # all that this one read showed
    sources: Mapping[str, str]  # why each is down; "" when it is up
    maps: Mapping[str, int]
    ended_pods: int
    runtime_objects: Mapping[str, int] | None
    node: NodeInfo | None
    synced: bool  # every source that the mode cannot work without is up
