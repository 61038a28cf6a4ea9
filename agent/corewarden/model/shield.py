"""The shield's parts, what it has changed, and how it is doing."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from corewarden.model.cpuset import CpuSet


class Part(StrEnum):
    HOST = "host"
    PAUSE = "pause"
    IRQ = "irq"
    QUOTA = "quota"


NO_QUOTA = -1
Value = CpuSet | int  # A value is the CPUs that something may use, or a CFS quota in microseconds.


@dataclass(frozen=True, slots=True)
class SavedOriginal:
    """One setting that the shield has changed, or is about to."""

    found: Value
    # The shield has set these. During a write they are the values before and after it.
    ours: tuple[Value, ...]


@dataclass(frozen=True, slots=True)
class ShieldStatus:
    # Each part that is on, or not yet undone, maps to what is wrong with it.
    parts: Mapping[Part, str | None] = field(default_factory=dict)
    contested: tuple[tuple[Part, str], ...] = ()  # Something else keeps changing these settings.
    writes: int = field(default=0, compare=False)


@dataclass(frozen=True, slots=True)
class Stranded:
    """What corewarden has set on the node and no agent keeps."""

    containers: frozenset[str] = frozenset()  # These container IDs are still pinned or confined.
    parts: frozenset[Part] = frozenset()
    command: str = ""  # It releases the node, and is empty while a running agent would be in its way.
