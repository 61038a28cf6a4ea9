"""Answers the runtime's NRI calls.

The runtime holds up all other containers during a call, so every wait is short.
"""

import time
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from corewarden.enforce.enforcer import Enforcer
from corewarden.export.metrics import Metrics
from corewarden.kube.podwatch import PodWatcher
from corewarden.manage.ledgerstore import LedgerStore
from corewarden.manage.succession import Succession
from corewarden.model.pods import Pod
from corewarden.model.runtime import Container, Pin, Run, Sandbox
from corewarden.pods.podmap import PodMap

# The wait for the pod's spec and the ledger write share this budget. The rest of 500 ms is for the reply.
BUDGET = 0.45
MIRROR_WAIT = 0.1


@dataclass
class NriHandler:
    ledger_store: LedgerStore
    succession: Succession
    enforcer: Enforcer
    pods: PodMap
    watcher: PodWatcher
    metrics: Metrics
    wake: Callable[[], None]

    def __post_init__(self) -> None:
        # A write to a slow disk cannot be given a deadline, but the wait for another thread can.
        self._worker = ThreadPoolExecutor(1, "ledger")
        # This starts the thread now, rather than while the runtime waits for a reply.
        self._worker.submit(int)

    def create(
        self, sandbox: Sandbox, container: Container, may_be_exclusive: bool, given: Pin, run: Run | None
    ) -> tuple[Pin | None, Mapping[str, Pin]]:
        self.pods.announce(sandbox, container, run if sandbox.static else None)
        # The runtime fails a container if two plugins adjust the same field of it.
        if self.succession.left_to_predecessor(container, given):
            return None, {}
        plan = self.ledger_store.plan
        foreign = bool(given.cpus or (given.mems and plan and plan.ledger.sets_mems))
        self.ledger_store.foreign.judge(container.id, foreign=foreign)
        if foreign:
            return None, {}
        if shortfall := self._allocate(sandbox, container, may_be_exclusive, run):
            self.metrics.count_nri_fallback(shortfall)
        pin, updates = self.enforcer.create_container(container)
        writes = len(updates) + 1 if pin else len(updates)
        self.metrics.count_write("nri", "ok", writes)
        return pin, updates

    def update(self, container: Container) -> Pin | None:
        return self.enforcer.update(container)

    def stopped(self, container_id: str) -> None:
        self.pods.withdraw(container_id)
        self.wake()

    def changed(self) -> None:
        self.wake()

    def close(self) -> None:
        self._worker.shutdown(wait=False, cancel_futures=True)

    def _allocate(
        self, sandbox: Sandbox, container: Container, may_be_exclusive: bool, run: Run | None
    ) -> str | None:
        """Gets the container its assignment. Returns why it may have to start without one, or None."""
        deadline = time.monotonic() + BUDGET
        plan = self.ledger_store.plan
        if plan is None:
            return "not_ready" if may_be_exclusive else None
        # A save in progress may be taking an init container's CPUs back, so the plan cannot answer for one.
        # Nor can it answer under an inferred spec, where each new container can change the others' roles.
        spec = self._spec(container.pod_uid)
        unsure = spec and (spec.inferred or any(c.name == container.name for c in spec.inits))
        if plan.exclusive(container) and not unsure:
            return None
        if may_be_exclusive and not self.watcher.problem:
            # The spec says more than the NRI request does, so it is worth a wait. A static pod's mirror may
            # never come, so that wait is shorter.
            patience = MIRROR_WAIT if sandbox.static else BUDGET / 2
            self.watcher.wait_until(lambda: self._spec(container.pod_uid), patience)
        spec = self._spec(container.pod_uid)
        if run and (spec is None or spec.inferred):
            self.pods.describe({container.id: run})
            self.pods.refresh()
            spec = self._spec(container.pod_uid)
        if spec is None:
            return "no_spec" if may_be_exclusive else None
        wanted = spec.container(container.name)
        if not wanted or not (wanted.exclusive_cpus or (wanted.memory and plan.ledger.sets_mems)):
            return None
        settled = self._worker.submit(self.ledger_store.settle)
        settled.add_done_callback(lambda _: self.wake())
        try:
            settled.result(max(0.0, deadline - time.monotonic()))
        except TimeoutError:
            settled.cancel()
            return "ledger"
        return "ledger" if self.ledger_store.problem else None

    def _spec(self, uid: str) -> Pod | None:
        view, record = self.watcher.view(), self.pods.records.get(uid)
        return (view.pods.get(uid) if view else None) or (record.spec if record else None)
