"""The owner of the pod records, which the pass and the NRI plugin both feed."""

import threading
from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import replace

from corewarden.memo import remember_last
from corewarden.model.pods import ApiView
from corewarden.model.records import Records
from corewarden.model.runtime import Container, Run, RuntimeView, Sandbox, State
from corewarden.pods.records import sweep, track

# A container that NRI announced and the runtime still does not list after this long was never created.
CREATE_TIMEOUT = 60.0


def _active(runtime: RuntimeView) -> tuple[Container, ...]:
    return tuple(c for c in runtime.containers if c.active)


class PodMap:
    def __init__(
        self, api_view: Callable[[], ApiView | None], clock: Callable[[], float], grace: float
    ) -> None:
        self._api_view, self._clock, self._grace = api_view, clock, grace
        self._lock = threading.Lock()  # It is never held across I/O.
        self._runtime = RuntimeView()
        self._runtime_up = False
        self._traces: Set[str] = frozenset()
        self._announced: dict[str, tuple[Sandbox, Container, float]] = {}
        self._stopped: set[str] = set()  # NRI reported these container IDs as stopped before CRI did.
        self._runs: Mapping[str, Run] = {}  # It is keyed by container ID, and is only ever replaced whole.
        self._active = remember_last(_active)
        self._inputs: object = None  # The records were last made from this.
        self.records: Records = {}

    def observe(self, runtime: RuntimeView | None, traces: Set[str]) -> None:
        """Take in a pass's reading. While the runtime is down, its last account stands."""
        with self._lock:
            self._runtime = runtime or self._runtime
            self._runtime_up = runtime is not None
            self._traces = traces
            if self._stopped:
                self._stopped &= {c.id for c in self._runtime.containers if c.active}
            if self._announced:
                listed = {c.id for c in self._runtime.containers}
                oldest = self._clock() - CREATE_TIMEOUT
                self._announced = {
                    container_id: (sandbox, container, at)
                    for container_id, (sandbox, container, at) in self._announced.items()
                    if container_id not in listed and at > oldest
                }

    def describe(self, runs: Mapping[str, Run]) -> None:
        """Take in the runtime's word on the containers of pods that the apiserver has not shown."""
        with self._lock:
            if runs or self._runs:
                present = {c.id for c in self._current().containers}
                self._runs = {cid: run for cid, run in {**self._runs, **runs}.items() if cid in present}

    def announce(self, sandbox: Sandbox, container: Container, run: Run | None = None) -> None:
        """Take in a container that NRI announced, so that an older list does not make its pod look idle."""
        with self._lock:
            self._announced[container.id] = sandbox, container, self._clock()
            if run:
                self._runs = {**self._runs, container.id: run}

    def withdraw(self, container_id: str) -> None:
        """Take in an exit. containerd tells NRI of it at once, and CRI only after its own clean-up."""
        with self._lock:
            self._stopped.add(container_id)
            self._announced.pop(container_id, None)

    def refresh(self) -> tuple[Records, bool]:
        """The swept records, and whether the apiserver and the runtime are both in sync."""
        with self._lock:
            api = self._api_view()
            runtime, traces, runs = self._current(), self._traces, self._runs
            inputs = api, runtime, traces, runs
            # Only a static pod without a sandbox can end by time alone.
            if inputs != self._inputs or any(r.static and not r.sandboxes for r in self.records.values()):
                tracked = track(self.records, api, runtime, traces, self._clock(), self._grace, runs)
                self.records = sweep(tracked, traces)
            self._inputs = inputs
            return self.records, api is not None and self._runtime_up

    def active_containers(self) -> Sequence[Container]:
        with self._lock:
            return self._active(self._current())

    def unlisted(self, container_id: str) -> bool:
        """True if NRI has announced the container, and CRI has not listed it yet."""
        return container_id in self._announced

    def _current(self) -> RuntimeView:
        """The runtime's last list, with what NRI has told since."""
        if not (self._announced or self._stopped):
            return self._runtime
        sandboxes = {s.id: s for s, _, _ in self._announced.values()}
        sandboxes |= {s.id: s for s in self._runtime.sandboxes}
        listed = (
            replace(c, state=State.EXITED) if c.id in self._stopped else c for c in self._runtime.containers
        )
        return RuntimeView(tuple(sandboxes.values()), (*listed, *(c for _, c, _ in self._announced.values())))
