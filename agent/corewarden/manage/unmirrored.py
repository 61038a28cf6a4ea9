"""Asks the runtime about the containers of Guaranteed static pods whose spec the apiserver lacks."""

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
        # A static pod is never resized, so each container is asked about once in each of its states.
        self._asked: dict[Container, Run | None] = {}

    def runs(self, seen: Reading, api: ApiView | None) -> dict[str, Run]:
        """Each container's resources and times, by its ID.

        A container that the runtime did not answer for is left out, and is asked about again at the next
        call.
        """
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
        # A hung runtime must cost one deadline in all, not one for each container.
        with suppress(SourceError):
            for container in wanted:
                if container not in self._asked:
                    with suppress(RejectedError):  # The container has just been removed.
                        self._asked[container] = self._cri.run(container.id)
        return {c.id: run for c, run in self._asked.items() if run}
