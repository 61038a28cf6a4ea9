"""All that is known of a pod, under one record."""

from collections.abc import Mapping
from dataclasses import dataclass

from corewarden.model.pods import Pod
from corewarden.model.runtime import Container, Sandbox


@dataclass(frozen=True, slots=True)
class PodRecord:
    uid: str
    namespace: str = ""  # The namespace and name are empty if only an assignment tells of the pod.
    name: str = ""
    spec: Pod | None = None  # It is the last that the apiserver showed, or else an inferred one.
    sandboxes: tuple[Sandbox, ...] = ()
    containers: tuple[Container, ...] = ()  # An ended pod keeps none.
    static: bool = False
    first_seen: float = 0.0
    sandbox_lost: float = 0.0  # A static pod that has no sandbox has had none since this time.
    in_api: bool = False
    gone: bool = False  # True if the apiserver has shown it gone since it was first seen.
    live: bool = True
    init_finished: bool = False

    @property
    def identity(self) -> tuple[str, str, str]:
        """The UID, namespace and name. The UID stands in for a name that is not known."""
        return self.uid, self.namespace, self.name or self.uid

    @property
    def active(self) -> tuple[Container, ...]:
        return tuple(c for c in self.containers if c.active)

    @property
    def ending(self) -> bool:
        """True if it was told to end, or has finished. It stays live until its containers have stopped."""
        if self.static:
            return not self.live
        return self.gone or (self.spec is not None and (self.spec.finished or self.spec.deleting))

    @property
    def deleted(self) -> bool:
        return not self.live and not self.in_api

    @property
    def forgotten(self) -> bool:
        """True if it was deleted by force. kubelet then drops its entry while its containers still run."""
        return self.gone and not self.static

    @property
    def unconfirmed(self) -> bool:
        """True if only the node shows it: either the watch lags, or the pod went before the agent saw it."""
        return (self.spec is None or self.provisional) and not self.gone and not self.static

    @property
    def provisional(self) -> bool:
        """True if its spec was inferred from NRI's requests, to stand until the apiserver shows the pod."""
        return self.spec is not None and self.spec.inferred and not self.static

    @property
    def lapsed(self) -> bool:
        """True if a provisional pod has stopped. It holds nothing, for the apiserver may never tell of it."""
        return self.provisional and not self.active and not any(each.ready for each in self.sandboxes)


Records = Mapping[str, PodRecord]
