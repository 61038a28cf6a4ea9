"""Writes one container's cpuset through the runtime, reads it back, and writes the cgroup if it is wrong."""

import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

import structlog

from corewarden.linux.cgroups import Cgroups
from corewarden.model.errors import SourceError
from corewarden.model.runtime import Container, Pin
from corewarden.runtime.cri import Cri
from corewarden.runtime.rpc import TimedOutError

log = structlog.get_logger()

# After a timeout the runtime is skipped for this long, or it would cost a deadline for each container.
HUNG_PAUSE = 10.0
StillDue = Callable[[], AbstractContextManager[bool]]


class CpusetWriter:
    def __init__(
        self, cri: Cri, cgroups: Cgroups, count: Callable[[str, str], None], *, dry_run: bool
    ) -> None:
        self._cri, self._cgroups, self._count, self.dry_run = cri, cgroups, count, dry_run
        self._hung_until = 0.0

    def write(self, container: Container, pin: Pin, still_due: StillDue = lambda: nullcontext(True)) -> bool:
        """Writes the cpuset, and returns True if it took effect.

        `still_due` gives a context that says whether `pin` is still the target. The target cannot change
        inside that context.
        """
        if self.dry_run:
            self._note(container, pin, "cri", "dry_run")
            return False
        refusal = self._through_runtime(container, pin)
        with still_due() as due:
            try:
                actual = self._cgroups.read(container, mems=bool(pin.mems))
                # If the target has changed or the container has no cgroup, only the runtime's answer counts.
                if actual is None or not due:
                    self._note(container, pin, "cri", "failed" if refusal else "ok", refusal)
                    return due and not refusal
                if pin.met_by(actual):
                    self._note(container, pin, "cri", "ok")
                    return True
                self._note(container, pin, "cri", "failed" if refusal else "mismatch", refusal)
                self._cgroups.write(container, pin)
                took = pin.met_by(self._cgroups.read(container, mems=bool(pin.mems)))
            except SourceError as error:
                self._note(container, pin, "cgroup", "failed", str(error))
                return False
        self._note(container, pin, "cgroup", "ok" if took else "mismatch")
        return took

    def _through_runtime(self, container: Container, pin: Pin) -> str | None:
        if time.monotonic() < self._hung_until:
            return "the runtime did not answer the last update"
        try:
            self._cri.update(container.id, pin)
        except SourceError as error:
            if isinstance(error, TimedOutError):
                self._hung_until = time.monotonic() + HUNG_PAUSE
            return str(error)
        return None

    def _note(self, container: Container, pin: Pin, via: str, result: str, error: str | None = None) -> None:
        self._count(via, result)
        # The runtime refuses a container that has just exited, which is no cause for alarm.
        emit = log.warning if via == "cgroup" and result != "ok" else log.info
        details = {"container": container.name, "cpus": str(pin.cpus), "mems": str(pin.mems), "error": error}
        told = {key: value for key, value in details.items() if value}
        emit("cpuset_write", via=via, result=result, pod_uid=container.pod_uid, **told)
