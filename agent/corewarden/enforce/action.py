"""One change that a repair wants to make."""

from collections.abc import Callable
from dataclasses import dataclass

from corewarden.model.findings import Finding


@dataclass(frozen=True, slots=True)
class Action:
    name: str  # The log shows it.
    target: str  # It is a container ID or a pod UID.
    finding: Finding
    detail: str
    # It reads the node again, and then acts. It returns False if there was no longer anything to do, and
    # raises SourceError if it fails.
    apply: Callable[[], bool]
