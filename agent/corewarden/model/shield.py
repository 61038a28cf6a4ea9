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
Value = CpuSet | int  # the CPUs that something may use, or a CFS quota in microseconds


@dataclass(frozen=True, slots=True)
class SavedOriginal:
    """One setting that the shield has changed, or is about to."""

    found: Value
    ours: tuple[Value, ...]  # the shield's own doing: during a write, the values before and after it


@dataclass(frozen=True, slots=True)
class ShieldStatus:
    parts: Mapping[Part, str | None] = field(default_factory=dict)  # on, or not yet undone; and what is wrong
    contested: tuple[tuple[Part, str], ...] = ()  # what someone else keeps setting
    writes: int = field(default=0, compare=False)


@dataclass(frozen=True, slots=True)
class Stranded:
    """What corewarden has set on the node and no agent keeps."""

    containers: frozenset[str] = frozenset()  # the IDs of those that are still pinned or confined
    parts: frozenset[Part] = frozenset()
    command: str = ""  # releases the node; empty while a running agent would be in its way
