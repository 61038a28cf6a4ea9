"""Wires the agent's parts together, and decides when it runs a pass."""

import time
from collections.abc import Callable
from functools import partial
from typing import Self

import structlog

from corewarden.admission import Node
from corewarden.agent.auditor import Auditor
from corewarden.agent.pacing import PASS_GAP, Pacer, is_urgent
from corewarden.agent.passes import Passes
from corewarden.agent.unpinned_starts import UnpinnedStarts
from corewarden.enforce.cpusets import CpusetWriter
from corewarden.enforce.ledgerfile import LedgerFile
from corewarden.enforce.repairs import Repairs
from corewarden.enforce.shield.shield import Shield
from corewarden.enforce.stranded import StrandedFinder
from corewarden.export.events import Notifier
from corewarden.export.logs import ChangeLog
from corewarden.export.metrics import Metrics
from corewarden.kube.api import Api
from corewarden.kube.podwatch import PodWatcher
from corewarden.manage.manager import Manager
from corewarden.model.errors import CorewardenError
from corewarden.model.fences import Fence
from corewarden.model.health import Need, outages
from corewarden.model.pods import Pod
from corewarden.model.report import Report
from corewarden.model.shield import Part
from corewarden.pods.erased import ErasedRejections
from corewarden.pods.podmap import PodMap
from corewarden.rules.grace import Grace
from corewarden.settings import Mode, Repair, Settings
from corewarden.sources.observer import Observer

log = structlog.get_logger()

FIRST_LIST_WAIT = 10.0
LONG_LIST_WAIT = 60.0  # `check` waits this long for a first list that has begun to arrive.
WATCH_LAG = 1.0  # A pod on the node may be missing from the watch for this long before a list is asked for.
CATCH_UP = 0.03  # A watch that was reading in batches gets this long to catch up before a pass.
RETRY = 2.0  # This is the longest pause between passes while the runtime is down.
# Without NRI, a new container runs on every CPU until a pass finds it.
POLL, POLL_WITHOUT_NRI = 1.0, 0.2


class Agent:
    def __init__(
        self, settings: Settings, *, clock: Callable[[], float] = time.monotonic, read_only: bool = False
    ) -> None:
        self._settings, self._clock, self._read_only = settings, clock, read_only
        self._pacer = Pacer()
        self._stopping = False
        self._heartbeat = time.monotonic()
        self.metrics = metrics = Metrics(settings.mode or Mode.AUDIT, settings.repair)
        self._api = Api(settings.kubeconfig)
        self.watcher = PodWatcher(self._api, settings.node_name, clock, self._pod_changed)
        self._observer = Observer(settings, self.watcher, lambda: self._mode.wants_mems(), self._api)
        self._pods = pods = PodMap(self.watcher.view, clock, settings.grace)
        clients = self._observer.clients
        writer = CpusetWriter(clients.cri, clients.cgroups, metrics.count_write, dry_run=settings.dry_run)
        self._mode: Auditor | Manager = (
            Manager(clients, pods, writer, metrics, clock, self.wake, read_only=read_only)
            if settings.mode is Mode.MANAGE
            else Auditor(pods, settings.reserved_cpus)
        )
        self._shield = None if read_only else Shield(settings, clients.cri, clock)
        grace = Grace(settings.grace, hurried=read_only)
        stranded = StrandedFinder(settings, clients, read_only=read_only)
        self._unpinned_starts = None
        if settings.mode is Mode.MANAGE and not (read_only or settings.dry_run):
            resumed = LedgerFile(settings.state_dir).path.exists()
            self._unpinned_starts = UnpinnedStarts(metrics.count_unpinned_start, resumed=resumed)
        self._erased = ErasedRejections(clock)
        self._fencing = None
        if Repair.REJECTIONS in settings.repair and not read_only:
            from corewarden.enforce.fence.worker import fence_worker  # Most agents never need it.

            self._fencing = fence_worker(self._api, settings, self._node_uid, metrics.count_repair, self.wake)
        self._passes = Passes(
            self._observer,
            pods,
            self._mode,
            self._shield,
            stranded,
            self._unpinned_starts,
            lambda: self._fencing.fences if self._fencing else None,
            self._erased,
            metrics,
            clock,
            grace,
        )
        self._repairs = Repairs(clients.settings, clients.cgroups, writer, metrics.count_repair)
        self._notifier = Notifier(self._api, settings, clock)
        self._changes = ChangeLog()
        self.report: Report | None = None

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def start(self) -> None:
        self.prepare()
        self.connect()

    def prepare(self) -> None:
        """Reads the node, and in manage mode begins to pin from the ledger. It needs no apiserver."""
        seen = self._observer.read()
        if not self._read_only:
            self._mode.check(seen)
        # Seen before the first list, a pod that went while no agent ran is known to be gone at once.
        self._pods.observe(seen.runtime, self._observer.traces() | self._mode.open())
        self._pods.refresh()
        if self._unpinned_starts:
            self._unpinned_starts.observe(seen)
        if isinstance(self._mode, Manager) and not self._read_only:
            # This step stops before its first write. It makes a plan from the ledger, and registers with NRI.
            self._mode.step(seen, should_continue=lambda: False)
            self._mode.await_registration()

    def connect(self) -> None:
        """Starts the threads that talk to the apiserver, and waits a while for the first list."""
        self.watcher.start()
        self._notifier.start()
        if self._fencing:
            self._fencing.start()
        began = time.monotonic()
        while not (self._stopping or self.watcher.wait_until(lambda: self.watcher.version, 0.2)):
            # The agent can work from its ledger until the list comes, but `check` answers only once.
            patient = self._read_only and self.watcher.receiving
            if time.monotonic() - began > (LONG_LIST_WAIT if patient else FIRST_LIST_WAIT):
                break

    def close(self) -> None:
        # Whoever gets the ledger's lock next expects the shield's record to be free.
        if self._shield:
            self._shield.close()
        self._mode.close()
        if self._fencing:
            self._fencing.close()
        self._notifier.close()
        self.watcher.close()
        self._observer.close()
        self._api.close()

    def wake(self) -> None:
        self._pacer.wake()

    def stop(self) -> None:
        self._stopping = True
        self.wake()

    def resume(self) -> None:
        """Lets `run_forever` run again after a stop."""
        self._stopping = False

    @property
    def standby(self) -> bool:
        """True while another agent keeps the node."""
        return self._mode.standby

    @property
    def fences(self) -> tuple[Fence, ...]:
        return self._fencing.fences if self._fencing else ()

    def narrow_shield(self, keep: frozenset[Part]) -> None:
        """Undoes the shield's parts that are not in `keep`, and leaves them off in later passes."""
        topology = self.report.node_state.topology if self.report else None
        if self._shield is None or topology is None or self._mode.standby:
            return
        try:
            for part, why in self._shield.narrow(keep, topology).items():
                log.warning("shield_not_undone", part=part.value, error=why)
        except CorewardenError as error:
            log.warning("shield_not_undone", error=str(error))

    def run_forever(self) -> None:
        while not self._stopping:
            began, look = time.monotonic(), partial(self._look, *self._observer.fingerprint())
            try:
                self.run_pass()
            except CorewardenError:
                raise
            except Exception:  # This is a bug. /healthz fails if it persists.
                log.exception("pass_failed")
            time.sleep(PASS_GAP)
            self._pacer.wait(began + self._pause(), look, POLL_WITHOUT_NRI if self._mode.must_poll else POLL)
            if self.watcher.flush():
                time.sleep(CATCH_UP)

    def run_pass(self) -> Report:
        began = time.monotonic()
        report = self._passes.run(self._should_continue)
        records, now = (report.node_state.pods or {}).values(), report.node_state.now
        if doubted := [r.first_seen for r in records if r.unconfirmed and now - r.first_seen >= WATCH_LAG]:
            self.watcher.relist(max(doubted))
        seconds = time.monotonic() - began
        self.metrics.publish(report, seconds)
        self.report, self._heartbeat = report, time.monotonic()
        if not self._read_only:
            seen = [" ".join(filter(None, finding.key)) for finding in report.unconfirmed.findings]
            log.debug("pass_ended", seconds=round(seconds, 4), findings_before_grace=seen, **report.maps)
            self._changes.note(report)
            if not self._mode.standby:
                self._repairs.run(report.node_state, report.audit)
                self._notifier.publish(report)
                self._inform_fencing(report)
        return report

    def stalled(self) -> str | None:
        """Why /healthz should fail, or None. A source that is down is no reason to restart the agent."""
        silent = time.monotonic() - self._heartbeat
        return f"no pass has ended for {silent:.0f} s" if silent > 60 + 3 * self._settings.interval else None

    def unready(self) -> str | None:
        """Why /readyz should fail, or None."""
        if self.report is None:
            return "the first pass has not ended"
        down = outages(self.report.node_state.health, Need.READINESS)
        return "\n".join(f"{name}: {why}" for name, why in down.items()) or None

    def _inform_fencing(self, report: Report) -> None:
        if self._fencing is None:
            return
        self._fencing.publish(partial(Node.of, report.node_state))
        # The watch reports single events, but not the pods that a list has brought.
        for group in report.unconfirmed.rejected or ():
            self._fencing.saw(group.newest)

    def _node_uid(self) -> str:
        view = self.watcher.view()
        return view.node.uid if view else ""

    def _should_continue(self) -> bool:
        self._heartbeat = time.monotonic()
        return not self._stopping

    def _pause(self) -> float:
        """The longest time between the start of this pass and the start of the next."""
        pause, records = self._settings.interval, self._pods.records.values()
        if self._mode.standby or (self.report and self.report.node_state.health.get("cri")):
            return min(pause, RETRY)
        # NRI and the cgroup tree both show a stop a moment before the runtime's list does.
        if not self.watcher.problem and any(r.unconfirmed or (r.live and r.ending) for r in records):
            return min(pause, WATCH_LAG)
        return pause

    def _look(self, checkpoints: object, containers: object) -> None:
        """Asks for a pass if the fingerprints have changed from these, which the last pass began with."""
        checkpoints_now, containers_now = self._observer.fingerprint()
        # On cgroup v1, only the watch shows a new container.
        if self._mode.must_poll and not containers:
            self.watcher.flush()
        if containers_now != containers:
            self._pacer.wake()
        elif checkpoints_now != checkpoints:
            # kubelet can write its checkpoints once for each pod that it rejects.
            self._pacer.wake_rate_limited()

    def _pod_changed(self, pod: Pod | None) -> bool:
        """Asks for a pass. Returns True if the watch may read in batches for a while."""
        if pod:
            self._erased.saw(pod)
        if pod and self._fencing:
            self._fencing.saw(pod)
        if pod is None or is_urgent(pod, self._pods.records.get(pod.uid)):
            self._pacer.wake()
            return False
        self._pacer.wake_rate_limited()
        # The fence needs rejections at once: each second's delay costs a new loop several failed pods.
        return self._pacer.flooded and self._fencing is None
