"""The ledger's one owner. It saves each change before anything may act on it."""

import threading
from collections.abc import Mapping
from dataclasses import replace
from enum import Enum, auto

import structlog

from corewarden.allocate.adopt import adopt
from corewarden.allocate.ledger import allocate
from corewarden.allocate.plan import Plan
from corewarden.allocate.pod import Machine
from corewarden.allocate.sweep import sweep_ledger
from corewarden.enforce.foreign import Foreign
from corewarden.enforce.ledgerfile import LedgerFile
from corewarden.export.logs import log_cpu_changes
from corewarden.linux.files import boot_id
from corewarden.linux.netlink import interface_nodes
from corewarden.manage.machine import MachineReader
from corewarden.memo import remember_last
from corewarden.model.errors import InputError, RefusedError, SourceError
from corewarden.model.ledger import Entry, Ledger
from corewarden.model.neighbours import Pinned
from corewarden.model.records import PodRecord, Records
from corewarden.model.runtime import Pin
from corewarden.pods.podmap import PodMap
from corewarden.pods.records import named_interfaces
from corewarden.settings import Settings

log = structlog.get_logger()


class Access(Enum):
    NONE = auto()
    WRITER = auto()
    STANDBY = auto()  # Another agent is the writer.


class LedgerStore:
    def __init__(self, settings: Settings, pods: PodMap, machines: MachineReader) -> None:
        self._settings, self._pods, self._machines = settings, pods, machines
        self._file = LedgerFile(settings.state_dir)
        self.foreign = Foreign(settings.state_dir)
        # It is held across disk writes, but never across a call to the runtime.
        self._lock = threading.Lock()
        self._machine: Machine | None = None
        self._next_ledger = remember_last(self._advance)
        self._plan_of = remember_last(Plan.of)
        self._boot_id = ""
        self.access = Access.NONE
        # Each of these is replaced whole, so other threads read them without the lock.
        self.ledger: Ledger | None = None
        self.plan: Plan | None = None  # It is None whenever the agent must not write.
        self.problem: str | None = None

    def open(self, *, read_only: bool = False) -> None:
        """Becomes the writer and loads the ledger, unless that has been done.

        Raises RefusedError if the ledger has a newer format.
        """
        with self._lock:
            try:
                self._boot_id = self._boot_id or boot_id(self._settings.proc_root)
                owner = not read_only and (self._settings.dry_run or self._file.lock())
                if not (owner and self.access is Access.WRITER):
                    self.access, self.plan = Access.NONE, None
                    self.ledger, self.problem = self._load(), None
                    if owner:
                        self.access = Access.WRITER
                    elif not read_only:
                        self.access = Access.STANDBY
                        self.problem = (
                            "another corewarden holds the ledger; this one waits and writes nothing"
                        )
                self.foreign.load()
                if read_only and self.ledger is None:
                    self.problem = f"there is no valid ledger at {self._file.path}: has manage mode run here?"
            except SourceError as error:
                self.access, self.plan, self.problem = Access.NONE, None, str(error)

    def pause(self) -> None:
        with self._lock:
            self._machine = self.plan = None

    def settle(
        self, machine: Machine | None = None, pins: Mapping[str, Pin] | None = None
    ) -> tuple[Records, bool]:
        """Sweeps, allocates and saves. Returns the records that it used, and whether they are in sync."""
        with self._lock:
            records, synced = self._pods.refresh()
            self._machine = machine = machine or self._machine
            if self.access is not Access.WRITER or machine is None:
                return records, synced
            interfaces = interface_nodes(named_interfaces(records), self._settings.sysfs_root)
            machine = replace(machine, interfaces=interfaces)
            ledger = self.ledger
            if ledger is None:
                # Without the specs, every pinned container would be taken for a shared one and moved.
                if not synced or pins is None:
                    return records, synced
                ledger = adopt(self._boot_id, records, pins, machine)
            self._commit(self._next_ledger(ledger, records, machine, synced), records)
            if self.ledger is not None:
                self.plan = self._plan_of(self.ledger, machine.topology, machine.policy, machine.outside)
            return records, synced

    def close(self) -> None:
        with self._lock:
            self.access, self.plan = Access.NONE, None
            self._file.close()

    def _load(self) -> Ledger | None:
        try:
            ledger = self._file.load()
        except InputError:
            return None  # The ledger is rebuilt from the cgroups, and the next save sets the bad file aside.
        return ledger if ledger and ledger.boot_id == self._boot_id else None

    def _advance(self, ledger: Ledger, records: Records, machine: Machine, synced: bool) -> Ledger:
        """The next ledger. Devices and memory matter only when a pod has changed, so they are read here."""
        if synced:
            ledger = sweep_ledger(ledger, records)
        return allocate(ledger, records, self._machines.locate(machine, ledger, records))

    def _commit(self, ledger: Ledger, records: Records) -> None:
        if not self._settings.dry_run and (ledger != self.ledger or not self._file.intact()):
            try:
                self._file.save(ledger)
            except (SourceError, RefusedError) as error:
                self.problem = f"{error}. Containers keep their CPUs; nothing is assigned or freed meanwhile."
                return
        if ledger != self.ledger:
            _log_changes(self.ledger or Ledger(), ledger, records)
            self.ledger = ledger
        self.problem = None


def _log_changes(old: Ledger, new: Ledger, records: Records) -> None:
    for uid in sorted({*old.pods, *new.pods}):
        before, after = old.pods.get(uid, Entry()), new.pods.get(uid, Entry())
        if before == after:
            continue
        record = records.get(uid) or PodRecord(uid)
        pod = {"namespace": record.namespace, "pod": record.name, "pod_uid": uid}
        log_cpu_changes(_holders(record, before), _holders(record, after))
        for name, grant in after.memory.items():
            if grant != before.memory.get(name):
                log.info("memory_assigned", **pod, container=name, numa_nodes=sorted(grant))
        for name in before.memory.keys() - after.memory.keys():
            log.info("memory_released", **pod, container=name)


def _holders(pod: PodRecord, entry: Entry) -> list[Pinned]:
    return [Pinned(*pod.identity, name, cpus, None) for name, cpus in entry.cpus.items()]
