"""Whether kubelet runs."""

from dataclasses import dataclass
from enum import Enum, auto

from corewarden.model.cpuset import CpuSet


class Liveness(Enum):
    UP = auto()
    STARTING = auto()  # it answers, but has not got past its checkpoints yet
    SILENT = auto()


@dataclass(frozen=True, slots=True)
class KubeletStatus:
    liveness: Liveness
    root: str
    allocatable_cpus: CpuSet | None = None
    looping: bool = False  # it has started more than once since it was last up
    node_ready: bool = False  # asked only while it is not up. False also if the apiserver cannot tell.
