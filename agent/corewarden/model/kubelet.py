"""Whether kubelet runs, and what its configuration says."""

import re
from dataclasses import dataclass, field, replace
from enum import StrEnum, auto

from corewarden.model.cpuset import CpuSet
from corewarden.model.policy import KubeletPolicy

Flags = tuple[tuple[str, str], ...]  # Each flag is its name without the dashes, and its value.
_FLAG = re.compile(r"""--([a-z-]+)(?:=| +(?!-))\\?["']?([^\s"'\\]*)""")


def parse_flags(command_line: str) -> Flags:
    return tuple(_FLAG.findall(command_line))


class Liveness(StrEnum):
    UP = auto()
    STARTING = auto()  # It answers, but has not got past its checkpoints yet.
    SILENT = auto()


@dataclass(frozen=True, slots=True)
class KubeletStatus:
    liveness: Liveness
    root: str
    allocatable_cpus: CpuSet | None = None
    looping: bool = False  # True if it has started more than once since it was last up.
    # It is asked only while kubelet is not up, and is also false if the apiserver cannot tell.
    node_ready: bool = False
    started_at: float | None = None  # This is when it made its PodResources socket.


@dataclass(frozen=True, slots=True)
class ConfigFault:
    """Something in its configuration that stops kubelet from starting."""

    field: str  # Such as "reservedMemory". It is empty if the whole file is at fault.
    why: str  # A sentence without its full stop.
    fix: str  # The same, as an order.
    where: str = ""  # The file, or the flags.
    omitted: str = ""  # The field or feature gate whose absence is the fault. A flag could supply it.
    option: str = ""  # The policy option that needs an omitted feature gate.
    certain: bool = True  # False if the node suggests that a flag does supply what is omitted.


@dataclass(frozen=True, slots=True)
class ConfigPart:
    """One file of the configuration, cut down to the fields of the resource managers and the reservations."""

    path: str
    fields: str = "{}"  # As JSON. A field of the wrong type is left out.
    faults: tuple[ConfigFault, ...] = ()  # What keeps kubelet from decoding the file.
    drop_in: bool = False


@dataclass(frozen=True, slots=True, kw_only=True)
class KubeletConfig:
    """kubelet's configuration as it lies on disk. Flags that are out of sight may override it."""

    # It has only the settings that the files name.
    stated: KubeletPolicy = field(default_factory=KubeletPolicy)
    policy: KubeletPolicy = field(default_factory=KubeletPolicy)  # It has kubelet's defaults for the rest.
    # These are in the order in which kubelet merges them. There are none if one is out of sight.
    parts: tuple[ConfigPart, ...] = ()
    flags: Flags = ()  # These are the flags in kubeadm-flags.env that bear on admission.
    unreadable: str = ""  # It says why no policy can be read from the files.
    edited: bool = True  # True if the files have changed since kubelet last started.
    # True if kubelet is known to have got past its checkpoints with it. A moved root does not show that.
    accepted: bool = False
    path: str = field(default="its configuration", compare=False)

    @property
    def pending(self) -> KubeletPolicy:
        """The settings that kubelet has yet to compare with its checkpoints.

        What it has started with once, it will accept again, whatever the files say.
        """
        return self._named if self.edited else KubeletPolicy()

    @property
    def presumed(self) -> KubeletPolicy:
        """The settings if no flag overrides the files. They are a lead once kubelet is down."""
        if not self.accepted:
            return self.policy
        if self._named.strict_reservation is False:
            return KubeletPolicy(cpu_options=self._named.cpu_options)
        return KubeletPolicy()

    @property
    def _named(self) -> KubeletPolicy:
        """The settings that the files name. Naming the CPU policy counts as naming all its options."""
        if self.stated.cpu_policy is None:
            return self.stated
        return replace(self.stated, cpu_options=self.policy.cpu_options)
