"""Finds the pins and the shield's settings that remain on the node while no agent keeps them.

Three things must hold: the ledger or the record says that corewarden set it in this boot, the kernel still
shows that value, and no agent holds the lock. It only reads, so a read-only mount will do.
"""

import shlex
import time
from collections.abc import Set
from dataclasses import fields, replace

from corewarden.enforce.foreign import Foreign
from corewarden.enforce.ledgerfile import LedgerFile
from corewarden.enforce.release import given_by_ledger
from corewarden.enforce.shield.record import Record
from corewarden.enforce.shield.setting import Node, Setting
from corewarden.linux.files import boot_id, present
from corewarden.model.cpuset import CpuSet
from corewarden.model.errors import CorewardenError, InputError, SourceError
from corewarden.model.health import Need, Source
from corewarden.model.ledger import Ledger
from corewarden.model.nodestate import NodeState
from corewarden.model.runtime import Container
from corewarden.model.shield import Part, SavedOriginal, Stranded, Value
from corewarden.model.topology import Topology
from corewarden.settings import Mode, Settings
from corewarden.sources.reader import Clients

STATE_DIR = Source("state_dir", Need.CHECK, "A ledger or a shield's record that no agent keeps, if any")

_PATH_SETTINGS = frozenset(
    {
        "cri_socket",
        "kubelet_dir",
        "cgroup_root",
        "sysfs_root",
        "proc_root",
        "irq_root",
        "run_root",
        "state_dir",
    }
)


class StrandedFinder:
    def __init__(self, settings: Settings, clients: Clients, *, read_only: bool) -> None:
        self._settings, self._cgroups = settings, clients.cgroups
        self._node = Node(settings, clients.cri, time.monotonic)
        self._ledger_file = LedgerFile(settings.state_dir)
        self._record = Record(settings.state_dir)
        self._command = settings.release_command or _release_command(settings)
        self._read_only = read_only
        self._keeps_pins = settings.mode is Mode.MANAGE and not (read_only or settings.dry_run)

    def step(self, node_state: NodeState) -> NodeState:
        """Fills in `stranded`, or leaves it unknown."""
        if node_state.topology is None:
            return node_state
        try:
            containers = self._containers(node_state, node_state.topology)
            parts, agent_runs = self._parts(node_state, node_state.topology.online)
        except CorewardenError as error:
            return replace(node_state, health={**node_state.health, **STATE_DIR.health(str(error))})
        if containers is None:
            return node_state
        command = self._command if (containers or parts) and not agent_runs else ""
        return replace(node_state, stranded=Stranded(containers, parts, command))

    def _containers(self, node_state: NodeState, topology: Topology) -> frozenset[str] | None:
        """The IDs of the containers that are still as the ledger has them. None if that cannot be told."""
        if self._keeps_pins or not present(self._ledger_file.path) or self._ledger_file.kept():
            return frozenset()
        if node_state.kubelet_cpu and node_state.kubelet_cpu.pins:
            return frozenset()  # kubelet has taken over, and sets every cpuset itself.
        if node_state.runtime is None or node_state.pins is None:
            return None
        try:
            ledger = self._ledger_file.load()
        except InputError as error:
            raise SourceError(f"{error}. No agent keeps it. Run: {self._command}") from None
        if ledger is None or ledger.boot_id != boot_id(self._settings.proc_root):
            return frozenset()
        foreign = Foreign(self._settings.state_dir).load()
        usable = topology.online
        found = set()
        for container in node_state.runtime.containers:
            pin = node_state.pins.get(container.id)
            if pin is None or container.id in foreign or not container.active:
                continue
            confined = pin.cpus != usable and given_by_ledger(ledger, usable, container, pin.cpus)
            if confined or self._memory_is_pinned(ledger, container, topology):
                found.add(container.id)
        return frozenset(found)

    def _memory_is_pinned(self, ledger: Ledger, container: Container, topology: Topology) -> bool:
        entry = ledger.pods.get(container.pod_uid)
        if entry is None or container.name not in entry.memory:
            return False
        granted = CpuSet(entry.memory[container.name])
        pin = self._cgroups.read(container)
        return pin is not None and pin.mems == granted and granted != topology.memory_nodes

    def _parts(self, node_state: NodeState, online: CpuSet) -> tuple[frozenset[Part], bool]:
        """The shield's parts that are in place and not kept, and whether an agent keeps others."""
        own = self._settings.shield_parts
        shields = bool(own) and not (self._read_only or self._settings.dry_run)
        if shields and node_state.shield.parts.keys() <= own:
            return frozenset(), True
        if not self._record.exists():
            return frozenset(), False
        kept: Set[Part] = frozenset()
        if agent_runs := self._record.kept():
            # A `check` knows which parts the agent has only in the agent's own pod.
            knows = shields or self._settings.daemon_set or node_state.shield.parts
            if not knows:
                return frozenset(), True
            kept = own
        found = set()
        for key, saved in self._record.load(boot_id(self._settings.proc_root)).items():
            setting = self._node.setting(key)
            if setting.part not in kept and setting.part not in found and _stands(setting, saved, online):
                found.add(setting.part)
        self._node.known.clear()
        return frozenset(found), agent_runs


def _stands(setting: Setting[CpuSet] | Setting[int], saved: SavedOriginal, online: CpuSet) -> bool:
    """True if the setting still has a value that the shield gave it."""

    def seen(value: Value) -> Value:
        return value & online if isinstance(value, CpuSet) else value

    given = {seen(value) for value in saved.ours} - {seen(saved.found)}
    try:
        current = setting.read()
    except SourceError:
        return bool(given)  # Without the part's mounts, the record is all that there is to go by.
    return current is not None and seen(current) in given


def _release_command(settings: Settings) -> str:
    """`corewarden release`, with the paths that this command was given."""
    words = ["corewarden", "release"]
    for field in fields(settings):
        value = getattr(settings, field.name)
        if field.name in _PATH_SETTINGS and value != field.default:
            words.append(f"--{field.name.replace('_', '-')}={value.absolute()}")
    return shlex.join(words)
