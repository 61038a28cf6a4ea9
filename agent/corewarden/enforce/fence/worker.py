"""The fences' thread. A rejection reaches it straight from the pod watch, and waits for no pass."""

import threading
import time
from collections.abc import Callable

import structlog

from corewarden.admission import Node
from corewarden.enforce.fence.fencer import IDLE, MAX_LOOPS, SOON, Fencer
from corewarden.enforce.fence.pods import FencePods
from corewarden.kube.api import Api
from corewarden.model.errors import InputError
from corewarden.model.fences import Fence
from corewarden.model.pods import Pod
from corewarden.settings import Settings

log = structlog.get_logger()

STOP_WAIT = 3.0


class FenceWorker:
    """`on_change` is called when the fences are no longer as the last pass saw them."""

    def __init__(self, fencer: Fencer, on_change: Callable[[], None]) -> None:
        self._fencer, self._on_change = fencer, on_change
        self._thread = threading.Thread(target=self._work, name="fence", daemon=True)
        self._changed = threading.Condition()
        self._rejected: dict[str, Pod] = {}  # Each controller's newest, until it is handed on.
        self._newest: dict[str, Pod] = {}  # Each controller's newest that has been seen.
        self._newer_node: Callable[[], Node | None] | None = None
        self._stopping = False

    @property
    def fences(self) -> tuple[Fence, ...]:
        return self._fencer.fences

    def start(self) -> None:
        self._thread.start()

    def close(self) -> None:
        """Lifts the fences. A hung apiserver does not hold up the exit: they then end by themselves."""
        with self._changed:
            self._stopping = True
            self._changed.notify()
        if self._thread.is_alive():
            self._thread.join(STOP_WAIT)

    def saw(self, pod: Pod) -> None:
        """Takes any pod that has changed. Only a rejection that is recent, and not seen before, counts."""
        if not (pod.rejection and pod.controller) or time.time() - pod.changed_at > IDLE:
            return
        key = pod.controller.key
        with self._changed:
            known = self._newest.get(key)
            if known and (known.uid == pod.uid or known.changed_at > pod.changed_at):
                return
            for by_controller in self._newest, self._rejected:
                by_controller.pop(key, None)
                by_controller[key] = pod
                if len(by_controller) > MAX_LOOPS:
                    del by_controller[next(iter(by_controller))]
            self._changed.notify()

    def publish(self, node: Callable[[], Node | None]) -> None:
        """Takes a way to get the node's present state, which is asked for only while there is a loop."""
        with self._changed:
            self._newer_node = node
            if not self._fencer.idle:
                self._changed.notify()

    def _work(self) -> None:
        node: Node | None = None
        while True:
            with self._changed:
                if not (self._rejected or self._stopping or (self._newer_node and not self._fencer.idle)):
                    self._changed.wait(None if self._fencer.idle else SOON)
                if self._stopping:
                    break
                rejected, self._rejected = self._rejected, {}
                newer_node, self._newer_node = self._newer_node, None
            before = self.fences
            try:
                if newer_node:
                    node = newer_node()
                self._fencer.step(node, rejected.values())
            except Exception:  # The thread must outlive an answer that nobody foresaw.
                log.exception("fence_step_failed")
            if self.fences != before:
                self._on_change()
        self._fencer.lift_all()


def fence_worker(
    api: Api,
    settings: Settings,
    node_uid: Callable[[], str],
    count: Callable[[str, str], None],
    on_change: Callable[[], None],
) -> FenceWorker:
    """Raises InputError if the settings do not say what a fence is made of."""
    if not (settings.dry_run or (settings.fence_image and settings.fence_namespace)):
        raise InputError(
            "--repair rejections needs --fence-image, which is any image with `sleep`, and --fence-namespace"
        )
    if settings.fence_priority_class.startswith("system-"):
        raise InputError(
            "--fence-priority-class must not be a system- class: kubelet would end pods to admit a fence"
        )
    fencer = Fencer(api, FencePods(api, settings, node_uid), settings, time.monotonic, count)
    return FenceWorker(fencer, on_change)
