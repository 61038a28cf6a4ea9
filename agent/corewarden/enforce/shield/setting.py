"""One setting of the node that the shield can change."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar

from corewarden.linux.cgroups import Cgroups
from corewarden.model.cpuset import EMPTY, CpuSet
from corewarden.model.nodestate import NodeState
from corewarden.model.runtime import Container
from corewarden.model.shield import Part
from corewarden.model.topology import Topology
from corewarden.runtime.cri import Cri
from corewarden.settings import Settings

if TYPE_CHECKING:
    from corewarden.linux.systemd import Systemd

V = TypeVar("V", CpuSet, int)


@dataclass
class Node:
    settings: Settings
    cri: Cri
    clock: Callable[[], float]
    known: dict[str, "Setting[Any]"] = field(default_factory=dict)  # kept for what they remember

    @cached_property
    def cgroups(self) -> Cgroups:
        return Cgroups(self.settings.cgroup_root)

    @cached_property
    def systemd(self) -> "Systemd":
        from corewarden.linux.systemd import Systemd  # an agent that never calls it need not load D-Bus

        return Systemd(self.settings.run)

    def setting(self, key: str) -> "Setting[Any]":
        if key not in self.known:
            kind, _, name = key.partition("/")
            self.known[key] = KINDS[kind](self, name)
        return self.known[key]


class ImmovableError(Exception):
    """The kernel keeps this setting to itself."""


class Setting(ABC, Generic[V]):
    """Its key, `kind/name`, is all that it takes to find it again. Every method may raise SourceError."""

    kind: ClassVar[str]
    part: ClassVar[Part]
    holds: ClassVar[type[CpuSet | int]] = CpuSet
    # Its keeper remembers what it was told, whatever the kernel shows, so it must be told to give back.
    remembered: ClassVar[bool] = False
    # It shows a write only after a while. So what it shows is never taken for an administrator's change.
    lags: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "kind" in vars(cls):
            KINDS[cls.kind] = cls

    def __init__(self, node: Node, name: str) -> None:
        self.node, self.name = node, name

    @cached_property
    def cgroups(self) -> Cgroups:
        """Its own, to remember its folder."""
        return Cgroups(self.node.settings.cgroup_root)

    @cached_property
    def container(self) -> Container:
        """For one that is named `pod UID/ID`."""
        uid, _, container_id = self.name.rpartition("/")
        return Container(container_id, "", uid, "")

    @property
    @abstractmethod
    def label(self) -> str: ...

    @abstractmethod
    def read(self) -> V | None:
        """None only if it is gone, and never because it cannot be seen."""

    def prepare(self) -> None:
        """Fails, before anything is recorded, if a write cannot work."""

    @abstractmethod
    def write(self, value: V) -> None: ...

    def restore(self, found: V, online: CpuSet) -> None:
        self.write(found)

    def leave(self, found: V, online: CpuSet) -> None:
        """In place of `restore`, for one that is gone."""

    def await_shown(self) -> None:
        """For one that lags."""


KINDS: dict[str, type[Setting[Any]]] = {}

Goal = Callable[[Any], Any] | None  # from what was found to what it should be; None leaves it as it is
Goals = Iterator[tuple[str, Goal]]  # by key. A part that raises leaves its other knobs as they are.


@dataclass(frozen=True)
class Desired:
    node_state: NodeState
    topology: Topology
    by_pod: Mapping[str, CpuSet]  # exclusive CPUs, none of them reserved
    exclusive: CpuSet

    def narrowed(self, found: CpuSet, but: CpuSet = EMPTY) -> CpuSet:
        """What lies wholly on exclusive CPUs was put there on purpose, and stays."""
        return (found & self.topology.online) - (self.exclusive - but) or found
