"""One change that a repair wants to make."""

from collections.abc import Callable
from dataclasses import dataclass

from corewarden.model.findings import Finding


@dataclass(frozen=True, slots=True)
class Action:
    name: str  # for the log
    target: str  # a container ID or a pod UID
    finding: Finding
    detail: str
    # Looks at the node again, then acts. False if there was no longer anything to do; SourceError on failure.
    apply: Callable[[], bool]
