"""A node's state at one moment, with all that is needed to judge it again elsewhere."""

from dataclasses import dataclass

from corewarden.model.cpuset import CpuSet
from corewarden.model.findings import Leak, Severity, Unaccounted
from corewarden.model.nodestate import NodeState

FindingKey = tuple[str, str, str, str]


@dataclass(frozen=True, slots=True)
class Revision:
    """A finding as it was reported, where earlier reads narrowed it or made it more severe."""

    key: FindingKey
    severity: Severity
    cpus: CpuSet
    summary: str
    remedy: str


@dataclass(frozen=True, slots=True, kw_only=True)
class History:
    """What earlier reads add to the last one, which by itself cannot tell a fault from a short lag.

    It holds only the differences, so that a later release still judges the state by its own rules.
    """

    unconfirmed: tuple[FindingKey, ...] = ()  # The findings that had not outlasted the grace period.
    revised: tuple[Revision, ...] = ()
    # The confirmed totals. None means that they are what the state shows.
    leaks: tuple[Leak, ...] | None = None
    unaccounted: tuple[Unaccounted, ...] | None = None
    just_started: bool = False  # The agent had had no time to confirm anything.
    stalled: str | None = None  # Why the state is out of date, if the agent had stopped reading it.


@dataclass(frozen=True, slots=True, kw_only=True)
class Snapshot:
    version: int  # Of the format.
    release: str  # Of the corewarden that read the node.
    node: str
    partial: bool = False  # It has only what kubelet's admission depends on.
    state: NodeState
    history: History
