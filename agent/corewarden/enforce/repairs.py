"""Runs the repairs that `--repair` names, on findings that have outlasted the grace period."""

from collections.abc import Callable, Iterator
from functools import partial

import structlog

from corewarden.enforce.action import Action
from corewarden.enforce.cpusets import CpusetWriter
from corewarden.enforce.drift import drift_actions
from corewarden.enforce.limits import Limiter
from corewarden.enforce.orphans import OrphanRepair
from corewarden.linux.cgroups import Cgroups
from corewarden.model.errors import SourceError
from corewarden.model.findings import Audit
from corewarden.model.nodestate import NodeState
from corewarden.settings import Repair, Settings

log = structlog.get_logger()


class Repairs:
    def __init__(
        self, settings: Settings, cgroups: Cgroups, writer: CpusetWriter, count: Callable[[str, str], None]
    ) -> None:
        assert settings.kubelet_dir is not None, "the settings have been through discover.locate"
        self._settings, self._count = settings, count
        self._actions: dict[Repair, Callable[[NodeState, Audit], Iterator[Action]]] = {
            Repair.DRIFT: partial(drift_actions, kubelet_dir=settings.kubelet_dir, writer=writer),
            Repair.POD_CGROUPS: OrphanRepair(cgroups, settings.kubelet_dir, settings.proc_root).actions,
        }
        self._limiter = Limiter()
        # It holds what was last logged for each pending action: a dry run or a failure.
        self._said: dict[tuple[str, str], str] = {}

    def run(self, node_state: NodeState, audit: Audit) -> None:
        asked = (repair for repair in self._actions if repair in self._settings.repair)
        wanted = [(repair, action) for repair in asked for action in self._actions[repair](node_state, audit)]
        still_open = {(action.name, action.target) for _, action in wanted}
        self._said = {key: said for key, said in self._said.items() if key in still_open}
        for repair, action in wanted:
            if self._settings.dry_run:
                if self._is_news(action, action.detail):
                    log.info("repair_skipped", reason="dry_run", **_fields(repair, action))
                    self._count(repair, "dry_run")
            elif self._limiter.admit((action.name, action.target), node_state.now):
                self._apply(repair, action)

    def _apply(self, repair: Repair, action: Action) -> None:
        try:
            if action.apply():
                log.info("repaired", **_fields(repair, action))
                self._count(repair, "ok")
        except (SourceError, OSError) as error:
            if self._is_news(action, str(error)):
                log.warning("repair_failed", error=str(error), **_fields(repair, action))
            self._count(repair, "failed")

    def _is_news(self, action: Action, text: str) -> bool:
        key = action.name, action.target
        news = self._said.get(key) != text
        self._said[key] = text
        return news


def _fields(repair: Repair, action: Action) -> dict[str, str]:
    about = action.finding
    whose = {"namespace": about.namespace, "pod": about.pod, "container": about.container}
    named = {key: value for key, value in whose.items() if value}
    return {"repair": repair.value, "action": action.name, "detail": action.detail, **named}
