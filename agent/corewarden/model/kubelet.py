"""Whether kubelet runs, and what its configuration says."""

import re
from dataclasses import dataclass, field, replace
from enum import StrEnum, auto

from corewarden.model.cpuset import CpuSet
from corewarden.model.policy import KubeletPolicy

Flags = tuple[tuple[str, str], ...]  # names without their dashes, and values
_FLAG = re.compile(r"""--([a-z-]+)(?:=| +(?!-))\\?["']?([^\s"'\\]*)""")


def parse_flags(command_line: str) -> Flags:
    return tuple(_FLAG.findall(command_line))


class Liveness(StrEnum):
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
    started_at: float | None = None  # when it made its PodResources socket


@dataclass(frozen=True, slots=True, kw_only=True)
class KubeletConfig:
    """kubelet's configuration as it lies on disk. Flags that are out of sight may override it."""

    stated: KubeletPolicy = field(default_factory=KubeletPolicy)  # the settings that it names
    policy: KubeletPolicy = field(default_factory=KubeletPolicy)  # the same, with kubelet's defaults
    edited: bool = True  # since kubelet last started
    accepted: bool = False  # kubelet has got past its checkpoints with it, which a moved root does not show
    path: str = field(default="its configuration", compare=False)

    @property
    def pending(self) -> KubeletPolicy:
        """The settings that kubelet has yet to compare with its checkpoints.

        What it has started with once, it will accept again, whatever the files say.
        """
        return self._named if self.edited else KubeletPolicy()

    @property
    def presumed(self) -> KubeletPolicy:
        """As if no flag overrode the files. It is a lead once kubelet is down."""
        if not self.accepted:
            return self.policy
        if self._named.strict_reservation is False:
            return KubeletPolicy(cpu_options=self._named.cpu_options)
        return KubeletPolicy()

    @property
    def _named(self) -> KubeletPolicy:
        """A file that names the CPU policy is taken to name all its options too."""
        if self.stated.cpu_policy is None:
            return self.stated
        return replace(self.stated, cpu_options=self.policy.cpu_options)
