"""Manage mode's part of a pass: sweep, allocate, plan and apply."""

import time
from collections.abc import Callable, Set
from dataclasses import replace

from corewarden.allocate.memory import allocatable_memory
from corewarden.allocate.plan import Plan
from corewarden.allocate.pod import Machine
from corewarden.enforce.cpusets import CpusetWriter
from corewarden.enforce.enforcer import Enforcer
from corewarden.enforce.kubeletpinning import kubelet_pinning, possible_kubelet_pinning
from corewarden.export.metrics import Metrics
from corewarden.manage.ledgerstore import Access, LedgerStore
from corewarden.manage.machine import MachineReader
from corewarden.manage.nrihandler import NriHandler
from corewarden.manage.succession import Succession
from corewarden.manage.unmirrored import Unmirrored
from corewarden.model.errors import InputError, RefusedError
from corewarden.model.health import Need, Source
from corewarden.model.ledger import Ledger
from corewarden.model.nodestate import AGENT, NodeState, Reading
from corewarden.pods.podmap import PodMap
from corewarden.runtime.nri import NriPlugin
from corewarden.sources.reader import Clients

REGISTRATION_WAIT = 0.5
LEDGER = Source("ledger", Need.READINESS, "Manage mode's assignments, and its right to write them")
NRI = Source("nri", Need.NOTHING, "The runtime's NRI socket, in manage mode, where there is one")


class Manager:
    def __init__(
        self,
        clients: Clients,
        pods: PodMap,
        writer: CpusetWriter,
        metrics: Metrics,
        clock: Callable[[], float],
        wake: Callable[[], None],
        *,
        read_only: bool,
    ) -> None:
        assert clients.watcher
        self._settings = settings = clients.settings
        self._pods, self._watcher, self._read_only = pods, clients.watcher, read_only
        self._machines = MachineReader(clients)
        self._ledger_store = ledger_store = LedgerStore(settings, pods, self._machines)
        plan, foreign = lambda: ledger_store.plan, lambda: ledger_store.foreign.ids
        self._enforcer = Enforcer(plan, foreign, pods, clients.cgroups, writer, clock)
        self._succession = succession = Succession(settings, ledger_store, wake)
        self._nri_handler = NriHandler(
            ledger_store, succession, self._enforcer, pods, self._watcher, metrics, wake
        )
        self._unmirrored = Unmirrored(clients.cri)
        self._nri: NriPlugin | None = None

    @property
    def standby(self) -> bool:
        return self._ledger_store.access is Access.STANDBY

    @property
    def must_poll(self) -> bool:
        return not (self._nri and self._nri.connected)

    def wants_mems(self) -> bool:
        return self._ledger_store.ledger is None or self._sets_mems()

    def open(self) -> Set[str]:
        self._ledger_store.open(read_only=self._read_only)
        return self._ledger_store.ledger.pods.keys() if self._ledger_store.ledger else set()

    def check(self, seen: Reading) -> None:
        if why := kubelet_pinning(seen, memory=self._settings.policy.pin_memory):
            raise RefusedError(why)
        asked, online = self._settings.reserved_cpus, seen.topology.online if seen.topology else None
        if asked is not None and online and (asked.isdisjoint(online) or online <= asked):
            raise InputError(
                f"--reserved-cpus '{asked}' must name some, but not all, of the online CPUs ({online})"
            )

    def step(self, seen: Reading, should_continue: Callable[[], bool]) -> NodeState:
        ledger_store, settings = self._ledger_store, self._settings
        kubelet_pins = kubelet_pinning(seen, memory=self._sets_mems())
        doubt = possible_kubelet_pinning(seen, memory=self._sets_mems())
        self._pods.describe(self._unmirrored.runs(seen, self._watcher.view()))
        outside = self._machines.outside(seen)
        if kubelet_pins or doubt or self._read_only:
            ledger_store.pause()
            records, synced = self._pods.refresh()
        else:
            whole = None if seen.health.get("cgroups") else seen.pins
            before, known = ledger_store.ledger, ledger_store.foreign.known()
            records, synced = ledger_store.settle(self._machine(seen), whole)
            if ledger_store.plan and seen.topology and seen.runtime and not settings.dry_run:
                then = Plan.of(before or ledger_store.plan.ledger, seen.topology, settings.policy, outside)
                ledger_store.foreign.sweep(known, {c.id for c in self._pods.active_containers()})
                ledger_store.foreign.review(seen, records, then)
        wants_nri = ledger_store.plan is not None or self._succession.waiting
        if wants_nri and self._nri is None and settings.nri_socket and not settings.dry_run:
            self._nri = NriPlugin(settings.nri_socket, self._nri_handler)
            self._nri.start()
        self._succession.step(self._nri, synced=synced)
        pins = None if seen.pins is None else self._enforcer.apply(seen.pins, should_continue)
        nri = NRI.health(self._nri.problem) if self._nri and self._nri.present else {}
        node_state = replace(
            NodeState.of(seen),
            health={**seen.health, **LEDGER.health(ledger_store.problem or doubt), **nri},
            pods=records if synced else None,
            pins=None if settings.dry_run else pins,  # A dry run writes nothing, so nothing can have drifted.
            pinner=AGENT,
            policy=settings.policy,
            topology_policy=settings.topology_policy,
            rival=kubelet_pins,
            foreign=ledger_store.foreign.ids,
            contested=self._enforcer.contested,
        )
        if (ledger := ledger_store.ledger) is None or seen.topology is None or kubelet_pins:
            return replace(node_state, ledger=ledger)
        if synced:  # The NRI handler may have assigned CPUs to a new pod since the records were taken.
            ledger = replace(ledger, pods={uid: e for uid, e in ledger.pods.items() if uid in records})
        node = self._machines.node
        allocatable = allocatable_memory(seen.topology, node.reserved_memory if node else 0)
        return replace(
            node_state,
            ledger=ledger,
            cpu_state=ledger.cpu_state(Plan.of(ledger, seen.topology, settings.policy, outside).shared.cpus),
            memory_state=replace(ledger.memory_state(), allocatable=allocatable),
            reserved=(ledger.reserved & seen.topology.online) | outside,
        )

    def await_registration(self) -> None:
        """Gives NRI a moment to itself, since other threads' work would slow the runtime's first calls."""
        socket, deadline = self._settings.nri_socket, time.monotonic() + REGISTRATION_WAIT
        while self._nri and socket and socket.exists() and self.must_poll and time.monotonic() < deadline:
            time.sleep(0.02)

    def maps(self, node_state: NodeState) -> tuple[int, int, int]:
        held = (self._ledger_store.ledger or Ledger()).pods.values()
        cpus, memory = sum(len(e.cpus) for e in held), sum(len(e.memory) for e in held)
        return cpus, memory, sum(len(e.hints) for e in held)

    def close(self) -> None:
        self._ledger_store.close()  # This comes first, because a successor may be waiting for the lock.
        self._succession.close()
        if self._nri:
            self._nri.close()
        self._nri_handler.close()

    def _sets_mems(self) -> bool:
        return self._settings.policy.pin_memory or (self._ledger_store.ledger or Ledger()).sets_mems

    def _machine(self, seen: Reading) -> Machine | None:
        view = self._watcher.view()
        return self._machines.read(seen, view.node if view else None, self._ledger_store.ledger)
