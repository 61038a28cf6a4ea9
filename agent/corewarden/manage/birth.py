"""What the NRI plugin answers. The runtime holds up all other containers meanwhile, so waits are short."""

import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor

from corewarden.enforce.enforcer import Enforcer
from corewarden.export.metrics import Metrics
from corewarden.kube.podwatch import PodWatcher
from corewarden.manage.keeper import Keeper
from corewarden.model.pods import Pod, Role
from corewarden.model.runtime import Container, Pin, Run, Sandbox
from corewarden.pods.podmap import PodMap

BUDGET = 0.45  # for the pod's spec and the ledger write together; the rest of 500 ms is for the reply
MIRROR_WAIT = 0.1


class Births:
    def __init__(
        self,
        keeper: Keeper,
        enforcer: Enforcer,
        pods: PodMap,
        watcher: PodWatcher,
        metrics: Metrics,
        wake: Callable[[], None],
    ) -> None:
        self._keeper, self._enforcer, self._pods, self._watcher = keeper, enforcer, pods, watcher
        self._metrics, self._wake = metrics, wake
        # A write to a slow disk cannot be given a deadline, but the wait for another thread can.
        self._worker = ThreadPoolExecutor(1, "ledger")
        self._worker.submit(int)  # starts the thread now, and not while the runtime waits for a reply

    def create(
        self, sandbox: Sandbox, container: Container, may_be_exclusive: bool, given: Pin, run: Run | None
    ) -> tuple[Pin | None, Mapping[str, Pin]]:
        # The runtime fails a container of which two plugins adjust the same field.
        plan = self._keeper.plan
        foreign = bool(given.cpus or (given.mems and plan and plan.ledger.sets_mems))
        self._pods.announce(sandbox, container, run)
        self._keeper.foreign.judge(container.id, foreign=foreign)
        if foreign:
            return None, {}
        if shortfall := self._allocate(container, may_be_exclusive, inferable=run is not None):
            self._metrics.count_nri_fallback(shortfall)
        pin, updates = self._enforcer.birth(container)
        self._metrics.count_write("nri", "ok", bool(pin) + len(updates))
        return pin, updates

    def update(self, container: Container) -> Pin | None:
        return self._enforcer.update(container)

    def stopped(self, container_id: str) -> None:
        self._pods.withdraw(container_id)
        self._wake()

    def changed(self) -> None:
        self._wake()

    def close(self) -> None:
        self._worker.shutdown(wait=False, cancel_futures=True)

    def _allocate(self, container: Container, may_be_exclusive: bool, *, inferable: bool) -> str | None:
        """Why the container may have to start without what it is due."""
        deadline = time.monotonic() + BUDGET
        plan = self._keeper.plan
        if plan is None:
            return "not_ready" if may_be_exclusive else None
        # A save in progress may be taking an init container's CPUs back, so it always asks the keeper.
        # So does a container of a pod without a mirror, where each birth can change what the others are.
        spec = self._spec(container.pod_uid)
        if plan.exclusive(container) and not self._is_init(container) and not (spec and spec.inferred):
            return None
        if may_be_exclusive and not self._watcher.problem:
            # A mirror that is on its way tells more than the request, but may never come.
            patience = MIRROR_WAIT if inferable else BUDGET
            self._watcher.wait_until(lambda: self._spec(container.pod_uid), patience)
        spec = self._spec(container.pod_uid)
        if inferable and (spec is None or spec.inferred):
            self._pods.refresh()
            spec = self._spec(container.pod_uid)
        if spec is None:
            return "no_spec" if may_be_exclusive else None
        wanted = spec.container(container.name)
        if not wanted or not (wanted.exclusive_cpus or (wanted.memory and plan.ledger.sets_mems)):
            return None
        settled = self._worker.submit(self._keeper.settle)
        settled.add_done_callback(lambda _: self._wake())
        try:
            settled.result(max(0.0, deadline - time.monotonic()))
        except TimeoutError:
            settled.cancel()
            return "ledger"
        return "ledger" if self._keeper.problem else None

    def _is_init(self, container: Container) -> bool:
        spec = self._spec(container.pod_uid)
        wanted = spec.container(container.name) if spec else None
        return wanted is not None and wanted.role is Role.INIT

    def _spec(self, uid: str) -> Pod | None:
        view, record = self._watcher.view(), self._pods.records.get(uid)
        return (view.pods.get(uid) if view else None) or (record.spec if record else None)
