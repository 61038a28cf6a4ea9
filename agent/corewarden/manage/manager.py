"""Manage mode's part of a pass: sweep, allocate, plan and apply."""

from collections.abc import Callable
from dataclasses import replace

import structlog

from corewarden.allocate.cpus import default_reserved
from corewarden.allocate.plan import Plan
from corewarden.allocate.pod import Machine
from corewarden.enforce.cpusets import CpusetWriter
from corewarden.enforce.enforcer import Enforcer
from corewarden.export.metrics import Metrics
from corewarden.kube.podwatch import PodWatcher
from corewarden.manage.birth import Births
from corewarden.manage.keeper import Keeper
from corewarden.manage.rival import rival
from corewarden.model.cpuset import CpuSet
from corewarden.model.errors import InputError, RefusedError
from corewarden.model.pods import NodeInfo
from corewarden.model.records import Records
from corewarden.model.snapshot import Snapshot
from corewarden.model.topology import Topology
from corewarden.pods.podmap import PodMap
from corewarden.runtime.nri import NriPlugin
from corewarden.settings import Settings
from corewarden.sources.reader import Observer, Reading

log = structlog.get_logger()


class Manager:
    def __init__(
        self,
        settings: Settings,
        observer: Observer,
        pods: PodMap,
        watcher: PodWatcher,
        writer: CpusetWriter,
        metrics: Metrics,
        clock: Callable[[], float],
        wake: Callable[[], None],
    ) -> None:
        self._settings, self._kubelet_dir, self._pods, self._watcher = (
            settings,
            observer.kubelet_dir,
            pods,
            watcher,
        )
        self.keeper = keeper = Keeper(settings, pods)
        self._enforcer = Enforcer(
            lambda: keeper.plan, observer.cgroups, writer, clock, dry_run=settings.dry_run
        )
        self._births = Births(keeper, self._enforcer, pods, watcher, metrics, wake)
        self._nri: NriPlugin | None = None
        self._rival: str | None = None  # None until kubelet's policy has been read
        self._reserved: tuple[NodeInfo | None, CpuSet] | None = None

    @property
    def pins_at_birth(self) -> bool:
        return self._nri is not None and self._nri.connected

    @property
    def reads_mems(self) -> bool:
        ledger = self.keeper.ledger
        return ledger is None or ledger.sets_mems or self._settings.policy.pin_memory

    def check(self, seen: Reading) -> None:
        """Refuse at the start what would be wrong for good."""
        if why := rival(seen.kubelet_cpu, seen.kubelet_memory, self._settings.policy, self._kubelet_dir):
            raise RefusedError(why)
        asked, online = self._settings.reserved_cpus, seen.topology.online if seen.topology else None
        if asked is not None and online and (asked.isdisjoint(online) or online <= asked):
            raise InputError(
                f"--reserved-cpus '{asked}' must name some, but not all, of the online CPUs ({online})"
            )

    def reconcile(self, seen: Reading, go_on: Callable[[], bool], *, read_only: bool) -> tuple[Records, bool]:
        """Updates `seen` with the cpusets after the writes, and with the sources of this mode."""
        if seen.kubelet_cpu is not None:
            self._rival = rival(
                seen.kubelet_cpu, seen.kubelet_memory, self._settings.policy, self._kubelet_dir
            )
        if self._rival == "" and not read_only:
            records, synced = self.keeper.settle(self._machine(seen.topology), seen.pins)
        else:
            self.keeper.pause()
            records, synced = self._pods.refresh()
        if (
            self.keeper.plan
            and self._nri is None
            and self._settings.nri_socket
            and not self._settings.dry_run
        ):
            self._nri = NriPlugin(self._settings.nri_socket, self._births)
            self._nri.start()
        if seen.pins is not None:
            seen.pins = self._enforcer.apply(
                self._pods.active_containers(), seen.pins, self._pods.unlisted, go_on
            )
        seen.sources["ledger"] = self.keeper.problem
        if self._nri and self._nri.problem is not None:
            seen.sources["nri"] = self._nri.problem
        return records, synced

    def describe(self, snapshot: Snapshot) -> Snapshot:
        """The same node with the ledger as its books."""
        ledger, policy, topology = self.keeper.ledger, self._settings.policy, snapshot.topology
        snapshot = replace(
            snapshot,
            managing=True,
            policy=policy,
            cpu_state=None,
            memory_state=None,
            rival=self._rival or "",
            contested=self._enforcer.contested,
            pins=None
            if self._settings.dry_run
            else snapshot.pins,  # nothing was written, so nothing has drifted
        )
        if ledger is None or topology is None or self._rival:
            return replace(snapshot, ledger=ledger)
        if snapshot.pods is not None:  # a birth may have been booked since the records were taken
            ledger = replace(ledger, pods={uid: e for uid, e in ledger.pods.items() if uid in snapshot.pods})
        return replace(
            snapshot,
            ledger=ledger,
            cpu_state=ledger.cpu_state(Plan.of(ledger, topology, policy).shared.cpus),
            memory_state=ledger.memory_state(),
            reserved=ledger.reserved & topology.online,
        )

    def close(self) -> None:
        if self._nri:
            self._nri.close()
        self._births.close()
        self.keeper.close()

    def _machine(self, topology: Topology | None) -> Machine | None:
        view = self._watcher.view()
        if topology is None:
            return None
        if self._reserved is None or (view and view.node != self._reserved[0]):
            node = view.node if view else None
            reserved = self._choose_reserved(topology, node)
            if reserved is None:
                return None
            self._reserved = node, reserved
        node, reserved = self._reserved
        return Machine(topology, self._settings.policy, reserved, node.reserved_memory if node else 0)

    def _choose_reserved(self, topology: Topology, node: NodeInfo | None) -> CpuSet | None:
        reserved = self._settings.reserved_cpus
        before = self.keeper.ledger.reserved if self.keeper.ledger else None
        if node is None:
            return reserved or before
        if reserved is None:
            withheld = -(-(node.capacity_milli_cpu - node.allocatable_milli_cpu) // 1000)
            count = min(max(1, withheld), len(topology.online))
            # The lowest cores change when a CPU goes offline, and that must move no one but its owner.
            kept = before if before and len(before) == count else None
            reserved = kept or default_reserved(topology, count)
        unreserved = len(topology.online - reserved)
        if node.allocatable_milli_cpu // 1000 > unreserved:
            log.warning(
                "allocatable_exceeds_unreserved_cpus",
                allocatable=node.allocatable_milli_cpu / 1000,
                unreserved=unreserved,
                reserved=str(reserved),
                advice="a scheduled pod may find no CPUs: reserve as many in kubelet's configuration",
            )
        return reserved
