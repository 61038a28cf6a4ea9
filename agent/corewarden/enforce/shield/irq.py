"""The `irq` part sets each interrupt's affinity, and bans the CPUs in irqbalance, which would undo that."""

import errno
import stat
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

from corewarden.enforce.shield.setting import Desired, Goals, ImmovableError, Node, Setting
from corewarden.linux import irqbalance
from corewarden.linux.files import read_if_present, read_text, require_writable, write_value
from corewarden.linux.interrupts import interrupts
from corewarden.linux.sysfs import present_cpus
from corewarden.model.cpuset import EMPTY, CpuSet
from corewarden.model.errors import SourceError
from corewarden.model.shield import Part

_LONGEST_LAG = 30.0


class Interrupt(Setting[CpuSet]):
    kind, part = "irq", Part.IRQ

    @property
    def label(self) -> str:
        return f"interrupt {self.name}"

    @property
    def file(self) -> Path:
        return self.node.settings.irq / self.name / "smp_affinity_list"

    def read(self) -> CpuSet | None:
        try:
            return CpuSet.parse(read_text(self.file))
        except SourceError:
            if self.node.settings.irq.is_dir() and not self.file.exists():
                return None
            raise

    def prepare(self) -> None:
        with suppress(OSError):
            if not self.file.stat().st_mode & stat.S_IWUSR:
                raise ImmovableError
        require_writable(self.file)

    def write(self, value: CpuSet) -> None:
        try:
            write_value(self.file, value)
        except SourceError as error:
            if error.errno in (errno.EPERM, errno.EIO):  # Older kernels give EIO.
                raise ImmovableError from None
            raise


class Balancer(Setting[CpuSet]):
    """The CPUs that one irqbalance has not banned. The setting is named by that irqbalance's socket."""

    kind, part, label, remembered, lags = "irqbalance", Part.IRQ, "irqbalance", True, True

    def __init__(self, node: Node, name: str) -> None:
        super().__init__(node, name)
        self._socket = node.settings.run / "irqbalance" / name
        self._all = present_cpus(node.settings.sysfs_root)
        self._sent, self._sent_at = EMPTY, float("-inf")

    def read(self) -> CpuSet | None:
        if (shown := irqbalance.banned(self._socket)) is None:
            # This raises if the part's mounts are missing, since irqbalance then only appears to have ended.
            self.prepare()
            return None
        bans, between_scans = shown
        return self._sent if self.node.clock() < self._sent_at + 3 * between_scans else self._all - bans

    def prepare(self) -> None:
        _require_mount(self.node)

    def write(self, value: CpuSet) -> None:
        irqbalance.ban(self._socket, self._all - value)
        self._sent, self._sent_at = value, self.node.clock()

    def await_shown(self) -> None:
        """Waits until irqbalance shows the last write, or the next shield would save our bans as original."""
        began = time.monotonic()
        while (shown := irqbalance.banned(self._socket)) and self._all - shown[0] != self._sent:
            if time.monotonic() - began > min(2 * shown[1], _LONGEST_LAG):
                return
            time.sleep(0.2)


def goals(node: Node, desired: Desired) -> Goals:
    root, unbanned = node.settings.irq, desired.topology.online
    _require_mount(node)
    trouble = None
    for socket in irqbalance.sockets(node.settings.run):
        key = f"{Balancer.kind}/{socket.name}"
        yield key, desired.narrowed
        try:
            unbanned &= node.setting(key).read() or unbanned
        except SourceError as error:
            trouble = error
    if desired.exclusive:
        default = CpuSet.from_mask(read_if_present(root / "default_smp_affinity", 1 << 16) or "0")
        for each in interrupts(root):
            yield (
                f"{Interrupt.kind}/{each.name.partition(' ')[0]}",
                partial(_moved, desired, unbanned, default),
            )
    if trouble:
        raise trouble


def _require_mount(node: Node) -> None:
    if not node.settings.irq.is_dir():
        raise SourceError(f"there is no {node.settings.irq}")
    if not node.settings.dry_run:
        require_writable(node.settings.irq, mount_only=True)


def _moved(desired: Desired, unbanned: CpuSet, default: CpuSet, found: CpuSet) -> CpuSet:
    """The affinity that keeps an interrupt off exclusive CPUs.

    Drivers and irqbalance give most interrupts a single CPU. If that one is exclusive, the interrupt goes to
    shared CPUs, on the same NUMA node if possible.
    """
    if found.isdisjoint(desired.exclusive):
        return found
    shared = desired.topology.online - desired.exclusive
    allowed = shared & unbanned or shared
    usual = allowed & default or allowed
    if remaining := found & allowed:
        return remaining
    if nearby := usual & desired.topology.cpus_of(desired.topology.nodes_of(found)):
        return nearby
    return usual or found
