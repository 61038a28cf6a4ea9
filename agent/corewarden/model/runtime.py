"""Sandboxes and containers as the runtime lists them, and the cpusets that they run on."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import StrEnum

from corewarden.model.cpuset import EMPTY, CpuSet

SHARES_PER_CPU = 1024
_MOST_SHARES = 262_144  # kubelet gives no more, however many CPUs are requested.
LESSER_QOS = re.compile(r"kubepods[-/](burstable|besteffort)\b")


def is_guaranteed(pod_cgroup: str) -> bool:
    return "kubepods" in pod_cgroup and not LESSER_QOS.search(pod_cgroup)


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
        """True if it is created or running. One whose state the runtime has lost may be running too."""
        return self.state is not State.EXITED


@dataclass(frozen=True, slots=True)
class Run:
    """What kubelet asked of the runtime for one container of a Guaranteed pod, and when it ran.

    The request is taken from the CPU shares. The quota would tell it too, but can be turned off or lifted.
    """

    shares: int
    memory: Mapping[str, int] = field(default_factory=dict, hash=False)  # It has the form of ContainerSpec's.
    # Times are in nanoseconds. One that the runtime has not told yet is only just past, and is infinite here.
    created: float = math.inf
    ended: float = math.inf
    failed: bool = False

    @classmethod
    def of(cls, shares: int, memory_limit: int, hugepages: Mapping[str, int]) -> "Run":
        """A run from the runtime's figures, whose page size "2MB" is the resource `hugepages-2Mi`."""
        sizes = {f"hugepages-{page.removesuffix('B')}i": size for page, size in hugepages.items()}
        return cls(shares, {kind: n for kind, n in {"memory": memory_limit, **sizes}.items() if n > 0})

    @property
    def milli_cpu(self) -> int:
        return -(-self.shares * 1000 // SHARES_PER_CPU)

    @property
    def whole_cpus(self) -> int:
        count, rest = divmod(self.shares, SHARES_PER_CPU)
        return count if not rest and 0 < self.shares < _MOST_SHARES else 0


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
