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
    # Settings are kept between passes, because some of them have state.
    known: dict[str, "Setting[Any]"] = field(default_factory=dict)

    @cached_property
    def cgroups(self) -> Cgroups:
        return Cgroups(self.settings.cgroup_root)

    @cached_property
    def systemd(self) -> "Systemd":
        # An agent that never calls systemd need not load the D-Bus library.
        from corewarden.linux.systemd import Systemd

        return Systemd(self.settings.run)

    def setting(self, key: str) -> "Setting[Any]":
        if key not in self.known:
            kind, _, name = key.partition("/")
            self.known[key] = KINDS[kind](self, name)
        return self.known[key]


class ImmovableError(Exception):
    """The kernel does not let this setting be changed."""


class Setting(ABC, Generic[V]):
    """A setting, which can be found again from its key `kind/name`. Every method may raise SourceError."""

    kind: ClassVar[str]
    part: ClassVar[Part]
    holds: ClassVar[type[CpuSet | int]] = CpuSet
    # True if its owner, such as systemd, remembers a write whatever the kernel shows. The original must then
    # be written back explicitly.
    remembered: ClassVar[bool] = False
    # True if a write shows only after a while, so an old value is never taken for an administrator's change.
    lags: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "kind" in vars(cls):
            KINDS[cls.kind] = cls

    def __init__(self, node: Node, name: str) -> None:
        self.node, self.name = node, name

    @cached_property
    def cgroups(self) -> Cgroups:
        """A cgroup reader for this setting alone, which remembers the setting's folder."""
        return Cgroups(self.node.settings.cgroup_root)

    @cached_property
    def container(self) -> Container:
        """The container of a setting whose name is `pod UID/container ID`."""
        uid, _, container_id = self.name.rpartition("/")
        return Container(container_id, "", uid, "")

    @property
    @abstractmethod
    def label(self) -> str: ...

    @abstractmethod
    def read(self) -> V | None:
        """The current value. It is None only if the setting is gone, never because it cannot be seen."""

    def prepare(self) -> None:
        """Raises if a write cannot work. It is called before anything is recorded."""

    @abstractmethod
    def write(self, value: V) -> None: ...

    def restore(self, found: V, online: CpuSet) -> None:
        self.write(found)

    def leave(self, found: V, online: CpuSet) -> None:
        """Cleans up after a setting that is gone. It is called in place of `restore`."""

    def await_shown(self) -> None:
        """Waits until the last write shows. Only a setting that lags has to wait."""


KINDS: dict[str, type[Setting[Any]]] = {}

# A goal maps a setting's original value to its desired one. None leaves the setting as it is.
Goal = Callable[[Any], Any] | None
# A part yields its goals by key. If it raises, its other settings stay as they are.
Goals = Iterator[tuple[str, Goal]]


@dataclass(frozen=True)
class Desired:
    node_state: NodeState
    topology: Topology
    by_pod: Mapping[str, CpuSet]  # These are each pod's exclusive CPUs, without any reserved ones.
    exclusive: CpuSet

    def narrowed(self, found: CpuSet, but: CpuSet = EMPTY) -> CpuSet:
        """`found` without the exclusive CPUs, other than those in `but`.

        A set that lies wholly on exclusive CPUs was put there on purpose, and is returned as it is.
        """
        return (found & self.topology.online) - (self.exclusive - but) or found
