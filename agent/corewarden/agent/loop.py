"""The agent: one pass, and the loop that repeats it."""

import time
from collections.abc import Callable, Mapping
from contextlib import suppress
from queue import Empty, SimpleQueue
from typing import Self

import structlog

from corewarden.enforce.cpusets import CpusetWriter
from corewarden.enforce.repairs import Repairs
from corewarden.export.changes import ChangeLog
from corewarden.export.events import Notifier
from corewarden.export.metrics import Metrics
from corewarden.kube.api import Api
from corewarden.kube.podwatch import PodWatcher
from corewarden.linux.netlink import interface_nodes
from corewarden.manage.keeper import STANDBY
from corewarden.manage.manager import Manager
from corewarden.model.errors import CorewardenError
from corewarden.model.findings import Audit
from corewarden.model.ledger import Ledger
from corewarden.model.leftovers import Teardown
from corewarden.model.memo import remember_last
from corewarden.model.records import Records, named_interfaces
from corewarden.model.report import Report, checkpoint_maps, ledger_maps, pod_maps
from corewarden.model.snapshot import Snapshot
from corewarden.pods.podmap import PodMap
from corewarden.pods.teardown import follow
from corewarden.rules.engine import audit, audit_books
from corewarden.rules.grace import Grace
from corewarden.settings import Mode, Settings
from corewarden.sources.leftovers import LeftoverReader
from corewarden.sources.reader import Observer, Reading

log = structlog.get_logger()

NEEDED = "apiserver", "cri", "sysfs", "cgroups", "cpu_checkpoint", "ledger"
FIRST_LIST_WAIT = 10.0
WATCH_LAG = 1.0  # how long a pod on the node may be missing from the watch before a list settles it
RETRY = 2.0  # the most between passes while the runtime is down
PASS_GAP = 0.05  # lets a burst of changes share one pass
# Without NRI, a new container runs on every CPU until a pass finds it.
POLL, POLL_WITHOUT_NRI = 1.0, 0.2


class Agent:
    def __init__(
        self, settings: Settings, *, clock: Callable[[], float] = time.monotonic, read_only: bool = False
    ) -> None:
        self._settings, self._clock, self._read_only = settings, clock, read_only
        self._wakeups: SimpleQueue[None] = SimpleQueue()  # unlike an Event, safe in a signal handler
        self._stopping = False
        self._heartbeat = time.monotonic()
        self.metrics = metrics = Metrics(settings.mode or Mode.AUDIT, settings.repair)
        self._api = Api(settings.kubeconfig)
        self.watcher = PodWatcher(self._api, settings.node_name, clock, self.wake)
        self._observer = observer = Observer(settings)
        self._pods = PodMap(self.watcher.view, clock, settings.grace)
        self._leftovers = LeftoverReader(
            observer.cgroups,
            kubelet_dir=observer.kubelet_dir,
            proc_root=settings.proc_root,
            sysfs_root=settings.sysfs_root,
        )
        writer = CpusetWriter(observer.cri, observer.cgroups, metrics.count_write, dry_run=settings.dry_run)
        self._manager = (
            Manager(settings, observer, self._pods, self.watcher, writer, metrics, clock, self.wake)
            if settings.mode is Mode.MANAGE
            else None
        )
        self._repairs = Repairs(observer.settings, observer.cgroups, writer, metrics.count_repair)
        self._notifier = Notifier(self._api, settings, clock)
        self._changes = ChangeLog()
        self._book_rules = remember_last(audit_books)
        self._grace = Grace(settings.grace)
        self._teardowns: Mapping[str, Teardown] = {}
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
        if self._manager and not self._read_only:
            self._manager.check(self._observer.read(mems=False))
        # Seen before the first list, a pod that went while no agent ran is known to be gone at once.
        self._observe()
        self._pods.refresh()
        self.watcher.start()
        self._notifier.start()
        deadline = time.monotonic() + FIRST_LIST_WAIT
        while not (self._stopping or self.watcher.version) and time.monotonic() < deadline:
            self.watcher.wait_until(lambda: self.watcher.version, 0.2)

    def close(self) -> None:
        if self._manager:
            self._manager.close()
        self._notifier.close()
        self.watcher.close()
        self._observer.close()
        self._api.close()

    def wake(self) -> None:
        if self._wakeups.empty():
            self._wakeups.put(None)

    def stop(self) -> None:
        self._stopping = True
        self.wake()

    def run_forever(self) -> None:
        while not self._stopping:
            began, fingerprint = time.monotonic(), self._observer.fingerprint()
            with suppress(Empty):
                while True:
                    self._wakeups.get_nowait()
            try:
                self.run_pass()
            except CorewardenError:
                raise
            except Exception:  # a bug. /healthz fails if it persists.
                log.exception("pass_failed")
            time.sleep(PASS_GAP)
            self._wait(began + self._pause(), fingerprint)

    def run_pass(self) -> Report:
        began, manager = time.monotonic(), self._manager
        seen = self._observe()
        if manager:
            records, synced = manager.reconcile(seen, self._go_on, read_only=self._read_only)
        else:
            records, synced = self._pods.refresh()
        if synced and any(
            r.unconfirmed and self._clock() - r.first_seen >= WATCH_LAG for r in records.values()
        ):
            self.watcher.relist()
        snapshot = self._snapshot(seen, records, synced)
        found = audit(snapshot, self._book_rules)
        report = self._report(seen, records, snapshot, found)
        self.metrics.publish(report, time.monotonic() - began)
        self.report, self._heartbeat = report, time.monotonic()
        if not self._read_only:
            self._changes.note(report)
            if not manager or manager.keeper.problem != STANDBY:
                self._repairs.run(snapshot, report.audit)
                self._notifier.publish(report)
        return report

    def stalled(self) -> str:
        """For /healthz. A dead source is no reason to restart the agent."""
        silent = time.monotonic() - self._heartbeat
        return f"no pass has ended for {silent:.0f} s" if silent > 60 + 3 * self._settings.interval else ""

    def unready(self) -> str:
        """For /readyz."""
        if self.report is None:
            return "the first pass has not ended"
        return "\n".join(f"{name}: {why}" for name in NEEDED if (why := self.report.sources.get(name)))

    def _observe(self) -> Reading:
        traces, manager = self._leftovers.pod_uids(), self._manager
        if manager:
            manager.keeper.open(read_only=self._read_only)
            traces = traces | set(manager.keeper.ledger.pods if manager.keeper.ledger else ())
        seen = self._observer.read(mems=bool(manager and manager.reads_mems))
        self._pods.observe(seen.runtime, traces | self._observer.booked_uids(seen))
        return seen

    def _go_on(self) -> bool:
        self._heartbeat = time.monotonic()
        return not self._stopping

    def _snapshot(self, seen: Reading, records: Records, synced: bool) -> Snapshot:
        now = self._clock()
        leftovers = self._leftovers.read(records if synced else {}, seen.runtime)
        self._teardowns, finished = follow(self._teardowns, records if synced else None, leftovers, now)
        for phase, seconds in finished:
            self.metrics.time_teardown(phase, seconds)
        snapshot = Snapshot(
            now=now,
            pods=records if synced else None,
            topology=seen.topology,
            cpu_state=seen.kubelet_cpu,
            memory_state=seen.kubelet_memory,
            reserved=seen.kubelet_reserved,
            pins=seen.pins,
            kubelet_cpu=seen.kubelet_cpu,
            kubelet_memory=seen.kubelet_memory,
            damaged=seen.damaged,
            kubelet_config=seen.kubelet_config,
            leftovers=leftovers,
            teardowns=self._teardowns,
            interfaces=interface_nodes(named_interfaces(records), self._settings.sysfs_root),
        )
        return self._manager.describe(snapshot) if self._manager else snapshot

    def _report(self, seen: Reading, records: Records, snapshot: Snapshot, found: Audit) -> Report:
        view, runtime = self.watcher.view(), seen.runtime
        sources = {"apiserver": self.watcher.problem or "", **snapshot.leftovers.problems}
        sources |= {name: why or sources.get(name, "") for name, why in seen.sources.items()}
        if self._manager:
            maps = pod_maps(records) | ledger_maps(self._manager.keeper.ledger or Ledger())
        else:
            maps = pod_maps(records) | checkpoint_maps(seen.kubelet_cpu, seen.kubelet_memory)
        return Report(
            snapshot=snapshot,
            audit=self._grace.confirm(found, snapshot.now),
            unconfirmed=found,
            sources=sources,
            maps=maps,
            ended_pods=len(records) - maps["pods"],
            runtime_objects=(
                {"sandboxes": len(runtime.sandboxes), "containers": len(runtime.containers)}
                if runtime
                else None
            ),
            node=view.node if view else None,
            synced=not any(sources.get(name) for name in NEEDED),
        )

    def _pause(self) -> float:
        """The most that may lie between the start of this pass and the next."""
        pause, records = self._settings.interval, self._pods.records.values()
        if self.report and (self.report.sources.get("cri") or self.report.sources.get("ledger") == STANDBY):
            return min(pause, RETRY)
        # NRI and the cgroup tree both tell of a stop a moment before the runtime's list does.
        if not self.watcher.problem and any(r.unconfirmed or (r.live and r.ending) for r in records):
            return min(pause, WATCH_LAG)
        return pause

    def _wait(self, deadline: float, fingerprint: object) -> None:
        poll = POLL_WITHOUT_NRI if self._manager and not self._manager.pins_at_birth else POLL
        while not self._stopping and (left := deadline - time.monotonic()) > 0:
            with suppress(Empty):
                return self._wakeups.get(timeout=min(left, poll))
            if self._observer.fingerprint() != fingerprint:
                return None
        return None
