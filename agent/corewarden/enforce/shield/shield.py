"""The shield's part of a pass, and its undoing."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import partial

import structlog

from corewarden.enforce.shield import host, irq, pause, quota
from corewarden.enforce.shield.knob import Aim, Goal, Node
from corewarden.enforce.shield.record import Record
from corewarden.enforce.shield.turner import Turner
from corewarden.linux.files import boot_id
from corewarden.linux.sysfs import present_cpus
from corewarden.model.cpuset import EMPTY, CpuSet, union
from corewarden.model.errors import CannotTellError, CorewardenError, RefusedError, SourceError
from corewarden.model.memo import remember_last
from corewarden.model.nodestate import Snapshot
from corewarden.model.records import Records
from corewarden.model.shield import Part, ShieldStatus
from corewarden.model.state import CpuState
from corewarden.model.topology import Topology
from corewarden.pods.pinned import containers
from corewarden.runtime.cri import Cri
from corewarden.settings import Settings

log = structlog.get_logger()

REREAD = 30.0  # while nothing comes or goes, only another writer or a new interrupt can call for a write
_GOALS = {Part.HOST: host.goals, Part.QUOTA: quota.goals, Part.PAUSE: pause.goals, Part.IRQ: irq.goals}


class Shield:
    def __init__(self, settings: Settings, cri: Cri, clock: Callable[[], float]) -> None:
        self._settings, self._node = settings, Node(settings, cri, clock)
        self.record = Record(settings.state_dir)
        self._idle = not (settings.shield or self.record.exists())
        self._turner: Turner | None = None
        self._by_pod = remember_last(_exclusive_by_pod)
        self._last: tuple[object, float] = None, 0.0
        self._status = ShieldStatus()
        self._said: dict[Part, str] = {}

    def step(self, snapshot: Snapshot, go_on: Callable[[], bool]) -> ShieldStatus:
        if self._idle or (topology := snapshot.topology) is None:
            return self._status
        state, now = snapshot.cpu_state, self._node.clock()
        known = state and not state.defects
        by_pod = self._by_pod(state, snapshot.pods, snapshot.reserved) if state and known else None
        inputs = by_pod, topology, snapshot.runtime, snapshot.pins, snapshot.pods, snapshot.health
        settled = self._last[0] == inputs and not (self._turner and self._turner.disputed)
        if settled and now - self._last[1] < min(REREAD, self._settings.grace):
            return self._status
        self._last = inputs, now
        aim = None if by_pod is None else Aim(snapshot, topology, by_pod, union(by_pod.values()))
        try:
            problems = self._turn(aim, topology, go_on)
        except CorewardenError as error:  # of the record, without which nothing is changed
            problems = dict.fromkeys(self._settings.shield or Part, str(error))
            if isinstance(error, RefusedError) and not self._settings.shield:
                problems = {}  # the record is not left over, but in use
        self._report(problems)
        return self._status

    def undo(self, topology: Topology) -> tuple[int, Mapping[Part, str]]:
        """How many settings were to be put back, and why any part is not."""
        turner = self._open()
        lagging = [knob for knob in map(self._node.knob, turner.held) if knob.lags]
        count = turner.turn({}, topology.online, present_cpus(self._settings.sysfs_root))
        if not self._settings.dry_run:
            for knob in lagging:
                with suppress(SourceError):
                    knob.await_shown()
            if not turner.held:
                self.record.remove()
        return count, turner.problems

    def close(self) -> None:
        """Everything stays: a restart or an upgrade must let nobody in."""
        self.record.close()

    def _open(self) -> Turner:
        if self._turner is None:
            settings = self._settings
            if not settings.dry_run:
                self.record.lock()
            boot = boot_id(settings.proc_root)
            save = (lambda _: None) if settings.dry_run else partial(self.record.save, boot)
            self._turner = Turner(self._node, self.record.load(boot), save)
        return self._turner

    def _turn(self, aim: Aim | None, topology: Topology, go_on: Callable[[], bool]) -> dict[Part, str]:
        turner, problems = self._open(), {}
        goals: dict[str, Goal] = {}
        for part, listed in _GOALS.items():
            if part not in self._settings.shield:
                continue
            try:
                if aim is None:
                    raise CannotTellError
                for key, goal in listed(self._node, aim):
                    goals[key] = goal
            except (CannotTellError, CorewardenError, OSError) as error:
                if not isinstance(error, CannotTellError):
                    problems[part] = str(error)
                goals = {key: None for key in turner.held if self._node.knob(key).part is part} | goals
        turner.turn(goals, topology.online, present_cpus(self._settings.sysfs_root), go_on)
        if not (self._settings.shield or turner.held or self._settings.dry_run):
            self.record.remove()
            self.record.close()
            self._idle = True
        return turner.problems | problems

    def _report(self, problems: Mapping[Part, str]) -> None:
        for part, why in problems.items():
            if self._status.parts.get(part) or self._said.get(part) == why:
                continue
            self._said[part] = why  # some faults show only while a write is due
            if part in self._settings.shield:
                log.warning("shield_down", part=part.value, error=why)
            else:
                advice = "run `corewarden release` with this part's mounts, as the chart's mode=release does"
                log.warning("shield_not_undone", part=part.value, error=why, advice=advice)
        parts = {part: problems.get(part) for part in Part if part in {*self._settings.shield, *problems}}
        turner = self._turner
        self._status = ShieldStatus(parts, turner.contested, turner.writes) if turner else ShieldStatus(parts)


def _exclusive_by_pod(state: CpuState, pods: Records | None, reserved: CpuSet | None) -> dict[str, CpuSet]:
    """Leaked CPUs are idle, and need no shield. While the pods are unknown, every entry counts as live."""
    by_pod: dict[str, CpuSet] = {}
    for each in containers(Snapshot(), state, pods or {}):
        by_pod[each.pod_uid] = by_pod.get(each.pod_uid, EMPTY) | (each.cpus - (reserved or EMPTY))
    return by_pod
