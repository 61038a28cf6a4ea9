"""Asking the runtime about the containers of Guaranteed static pods whose spec the apiserver lacks."""

from contextlib import suppress

from corewarden.model.errors import SourceError
from corewarden.model.nodestate import Reading
from corewarden.model.pods import ApiView
from corewarden.model.runtime import Container, Run, is_guaranteed
from corewarden.runtime.cri import Cri
from corewarden.runtime.rpc import RejectedError


class Unmirrored:
    def __init__(self, cri: Cri) -> None:
        self._cri = cri
        self._asked: dict[Container, Run | None] = {}  # once in each state: a static pod is never resized

    def runs(self, seen: Reading, api: ApiView | None) -> dict[str, Run]:
        """By container ID. One that the runtime did not answer for is left out, and asked for again."""
        if seen.runtime is None or seen.pod_cgroups is None:
            return {}
        uids = {
            each.pod_uid
            for each in seen.runtime.sandboxes
            if each.static
            and not (api and api.get(each.pod_uid))
            and any(map(is_guaranteed, seen.pod_cgroups.get(each.pod_uid, ())))
        }
        wanted = [c for c in seen.runtime.containers if c.pod_uid in uids] if uids else []
        self._asked = {c: self._asked[c] for c in wanted if c in self._asked}
        with suppress(SourceError):  # a hung runtime must cost one deadline, not one for each
            for container in wanted:
                if container not in self._asked:
                    with suppress(RejectedError):  # it has just been removed
                        self._asked[container] = self._cri.run(container.id)
        return {c.id: run for c, run in self._asked.items() if run}
