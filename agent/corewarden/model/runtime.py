"""Sandboxes and containers as the runtime lists them, and the cpusets that they run on."""

from dataclasses import dataclass
from enum import StrEnum

from corewarden.model.cpuset import EMPTY, CpuSet


class State(StrEnum):
    CREATED = "created"
    RUNNING = "running"
    EXITED = "exited"
    UNKNOWN = "unknown"


@dataclass(frozen=True, slots=True)
class Sandbox:
    id: str
    pod_uid: str
    namespace: str
    name: str
    ready: bool = True
    attempt: int = 0
    static: bool = False


@dataclass(frozen=True, slots=True)
class Container:
    id: str
    sandbox_id: str
    pod_uid: str
    name: str
    state: State = State.RUNNING

    @property
    def active(self) -> bool:
        """Created or running. One whose state the runtime has lost may be running too."""
        return self.state is not State.EXITED


@dataclass(frozen=True, slots=True)
class RuntimeView:
    sandboxes: tuple[Sandbox, ...] = ()
    containers: tuple[Container, ...] = ()


@dataclass(frozen=True, slots=True)
class Pin:
    """A container's `cpuset.cpus` and `cpuset.mems`. In a write, an empty set means "keep"."""

    cpus: CpuSet
    mems: CpuSet = EMPTY

    def met_by(self, actual: "Pin | None") -> bool:
        return actual is not None and self.cpus == actual.cpus and (not self.mems or self.mems == actual.mems)
