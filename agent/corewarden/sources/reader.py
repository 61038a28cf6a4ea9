"""How a source is read. The observer runs every Reader that it finds in this folder."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, ClassVar

from corewarden.kube.api import Api
from corewarden.kube.podwatch import PodWatcher
from corewarden.kubelet.podresources import PodResources
from corewarden.linux.cgroups import Cgroups
from corewarden.model.health import Source
from corewarden.model.nodestate import Reading
from corewarden.runtime.cri import Cri
from corewarden.settings import Settings


@dataclass(frozen=True, slots=True)
class Clients:
    settings: Settings
    kubelet_dir: Path
    cri: Cri
    cgroups: Cgroups
    pod_resources: PodResources
    watcher: PodWatcher | None
    wants_mems: Callable[[], bool]
    api: Api | None = None


@dataclass(frozen=True, slots=True)
class Partial:
    """What could be read. The source counts as down all the same."""

    value: object
    reason: str


class Reader(ABC):
    source: ClassVar[Source]
    gives: ClassVar[str]  # It fills this field of the Reading.
    # These fields are read first. With "pods", it runs after their sweep.
    after: ClassVar[tuple[str, ...]] = ()
    by_pod: ClassVar[bool] = False  # True if its value is keyed by pod UID.

    def __init__(self, clients: Clients) -> None:
        self.clients = clients

    @abstractmethod
    def read(self, seen: Reading) -> object:
        """The value, a Partial or ABSENT. A CorewardenError or OSError gives the reason why it is down."""

    def pod_uids(self, value: Any) -> Iterable[str]:
        """The pods that must keep a record while this source mentions them."""
        return value if self.by_pod else ()
