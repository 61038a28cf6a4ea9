"""What a source is, and how its last read went."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import Enum, IntEnum, auto


class Need(IntEnum):
    """What cannot do without a source. Each level includes the ones before it."""

    NOTHING = auto()
    CHECK = auto()  # Without the source, `check` cannot call the node clean.
    READINESS = auto()


class Absent(Enum):
    """The node has no such source, which is no fault."""

    ABSENT = auto()


ABSENT = Absent.ABSENT


@dataclass(frozen=True, slots=True)
class Down:
    reason: str
    need: Need = Need.CHECK
    damaged: bool = False  # True for a file that kubelet could not parse either.


@dataclass(frozen=True, slots=True)
class Source:
    name: str
    need: Need
    means: str

    def health(self, problem: str | None) -> "Health":
        return {self.name: None if problem is None else Down(problem, self.need)}


# Each source's name maps to None while it is up. An absent source has no entry.
Health = Mapping[str, Down | None]


def outages(health: Health, need: Need = Need.NOTHING) -> dict[str, str]:
    return {name: down.reason for name, down in health.items() if down and down.need >= need}
