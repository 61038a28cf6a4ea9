"""The shield's part of a pass, and its undoing."""

import os
from collections.abc import Callable, Mapping, Set
from contextlib import suppress
from functools import partial

import structlog

from corewarden.enforce.shield import host, irq, pause, quota
from corewarden.enforce.shield.reconciler import Reconciler
from corewarden.enforce.shield.record import Record
from corewarden.enforce.shield.setting import Desired, Goal, Node
from corewarden.linux.files import boot_id
from corewarden.linux.sysfs import present_cpus
from corewarden.memo import remember_last
from corewarden.model.cpuset import EMPTY, CpuSet, union
from corewarden.model.errors import CannotTellError, CorewardenError, RefusedError, SourceError
from corewarden.model.nodestate import NodeState
from corewarden.model.records import Records
from corewarden.model.shield import Part, SavedOriginal, ShieldStatus
from corewarden.model.state import CpuState
from corewarden.model.topology import Topology
from corewarden.pods.pinned import pinned_containers
from corewarden.runtime.cri import Cri
from corewarden.settings import Settings

log = structlog.get_logger()

# While nothing comes or goes, only another writer or a new interrupt can call for a write.
REREAD = 30.0
REREAD_PAUSE = 120.0  # No common program writes pause containers' cpusets, and they cost a read for each pod.
_GOALS = {Part.HOST: host.goals, Part.QUOTA: quota.goals, Part.PAUSE: pause.goals, Part.IRQ: irq.goals}


class Shield:
    def __init__(self, settings: Settings, cri: Cri, clock: Callable[[], float]) -> None:
        self._settings, self._node = settings, Node(settings, cri, clock)
        self._parts = settings.shield_parts
        self.record = Record(settings.state_dir)
        # An agent without a shield undoes one that was left, unless it has been given the folder read-only.
        may_undo = self.record.exists() and os.access(settings.state_dir, os.W_OK)
        self._idle = not (self._parts or may_undo)
        self._reconciler: Reconciler | None = None
        self._present = remember_last(lambda _: present_cpus(settings.sysfs_root))
        self._by_pod = remember_last(_exclusive_by_pod)
        self._last: tuple[object, float] = None, 0.0
        self._pause_read_at = 0.0
        self._status = ShieldStatus()
        self._said: dict[Part, str] = {}
        self._undoing = False

    def step(self, node_state: NodeState, should_continue: Callable[[], bool]) -> ShieldStatus:
        if self._idle or (topology := node_state.topology) is None:
            return self._status
        state, now = node_state.cpu_state, self._node.clock()
        known = state and not state.defects
        by_pod = self._by_pod(state, node_state.pods, node_state.reserved) if state and known else None
        inputs = by_pod, topology, node_state.runtime, node_state.pins, node_state.pods, node_state.health
        settled = self._last[0] == inputs and not (self._reconciler and self._reconciler.disputed)
        if settled and now - self._last[1] < min(REREAD, self._settings.grace):
            return self._status
        self._last = inputs, now
        is_up = not self._status.parts.get(Part.PAUSE)
        skips_pause = (
            settled and is_up and now - self._pause_read_at < min(REREAD_PAUSE, 4 * self._settings.grace)
        )
        if not skips_pause:
            self._pause_read_at = now
        desired = None if by_pod is None else Desired(node_state, topology, by_pod, union(by_pod.values()))
        try:
            problems = self._reconcile(desired, topology, should_continue, skips_pause=skips_pause)
        except CorewardenError as error:  # The record is unusable, and nothing is changed without it.
            problems = dict.fromkeys(self._parts or Part, str(error))
            self._last = None, now  # The next pass tries again: an agent that is ending may still hold it.
            if isinstance(error, RefusedError) and not self._parts:
                problems = {}  # The record is not left over: another agent is using it.
        self._report(problems)
        return self._status

    def undo(self, topology: Topology, keep: Set[Part]) -> tuple[int, Mapping[Part, str]]:
        """Puts back every part but those to keep, even where the record cannot be saved.

        Returns how many settings were due, and why any part is not put back.
        """
        reconciler = self._open()
        held = {key: self._node.setting(key) for key in reconciler.originals}
        as_they_are: dict[str, Goal] = {key: None for key, setting in held.items() if setting.part in keep}
        self._undoing = True
        try:
            count = reconciler.reconcile(as_they_are, topology.online, self._present(topology))
        finally:
            self._undoing = False
        for setting in held.values():
            if setting.lags and setting.part not in keep and not self._settings.dry_run:
                with suppress(SourceError):
                    setting.await_shown()
        return count, reconciler.problems

    def narrow(self, keep: Set[Part], topology: Topology) -> Mapping[Part, str]:
        """Turns every other part off for good. Returns why any of them is not put back."""
        if self._parts <= keep:
            return {}
        self._parts &= keep
        _, problems = self.undo(topology, keep)
        return problems

    def close(self) -> None:
        """Releases the record's lock. The settings stay, so that a restart or an upgrade opens no gap."""
        self.record.close()

    def _open(self) -> Reconciler:
        if self._reconciler is None:
            settings = self._settings
            if not settings.dry_run:
                self.record.lock()
            boot = boot_id(settings.proc_root)
            save = (lambda _: None) if settings.dry_run else partial(self._save, boot)
            self._reconciler = Reconciler(self._node, self.record.load(boot), save)
        return self._reconciler

    def _save(self, boot: str, held: Mapping[str, SavedOriginal]) -> None:
        try:
            self.record.save(boot, held)
        except SourceError:
            # The record on disk already holds each original, and one that is put back twice does no harm.
            if not self._undoing:
                raise

    def _reconcile(
        self,
        desired: Desired | None,
        topology: Topology,
        should_continue: Callable[[], bool],
        *,
        skips_pause: bool,
    ) -> dict[Part, str]:
        reconciler, problems = self._open(), {}
        goals: dict[str, Goal] = {}
        for part, listed in _GOALS.items():
            if part not in self._parts:
                continue
            try:
                if desired is None or (skips_pause and part is Part.PAUSE):
                    raise CannotTellError
                for key, goal in listed(self._node, desired):
                    goals[key] = goal
            except (CannotTellError, CorewardenError, OSError) as error:
                if not isinstance(error, CannotTellError):
                    problems[part] = str(error)
                goals = {
                    key: None for key in reconciler.originals if self._node.setting(key).part is part
                } | goals
        reconciler.reconcile(goals, topology.online, self._present(topology), should_continue)
        if not (self._parts or reconciler.originals or self._settings.dry_run):
            self.record.remove()
            self.record.close()
            self._idle = True
        return reconciler.problems | problems

    def _report(self, problems: Mapping[Part, str]) -> None:
        for part, why in problems.items():
            if self._status.parts.get(part) or self._said.get(part) == why:
                continue
            # Some faults show only while a write is due, and would otherwise be logged each time.
            self._said[part] = why
            if part in self._parts:
                log.warning("shield_down", part=part.value, error=why)
            else:
                advice = "run `corewarden release` with this part's mounts, as the chart's mode=release does"
                log.warning("shield_not_undone", part=part.value, error=why, advice=advice)
        parts = {part: problems.get(part) for part in Part if part in {*self._parts, *problems}}
        reconciler = self._reconciler
        self._status = (
            ShieldStatus(parts, reconciler.contested, reconciler.writes)
            if reconciler
            else ShieldStatus(parts)
        )


def _exclusive_by_pod(state: CpuState, pods: Records | None, reserved: CpuSet | None) -> dict[str, CpuSet]:
    """The exclusive CPUs of each live pod.

    Leaked CPUs are idle, and need no shield. While the pods are unknown, every entry counts as live.
    """
    by_pod: dict[str, CpuSet] = {}
    for each in pinned_containers(state, pods or {}):
        by_pod[each.pod_uid] = by_pod.get(each.pod_uid, EMPTY) | (each.cpus - (reserved or EMPTY))
    return by_pod
