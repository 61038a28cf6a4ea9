"""One pass, which goes through the sources, the pods, the mode's step, the shield and the rules in turn."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial

from corewarden.agent.auditor import Auditor
from corewarden.agent.unpinned_starts import UnpinnedStarts
from corewarden.enforce.shield.shield import Shield
from corewarden.enforce.stranded import StrandedFinder
from corewarden.export.metrics import Metrics
from corewarden.manage.manager import Manager
from corewarden.memo import remember_last
from corewarden.model.fences import Fence
from corewarden.model.findings import Audit, Finding
from corewarden.model.leftovers import Teardown
from corewarden.model.nodestate import NodeState, Reading
from corewarden.model.report import Report
from corewarden.pods.erased import ErasedRejections
from corewarden.pods.podmap import PodMap
from corewarden.pods.teardown import follow
from corewarden.rules.grace import Grace
from corewarden.sources.observer import Observer

_MAPS = "pods", "containers", "cpu_assignments", "memory_assignments", "topology_hints"


@dataclass
class Passes:
    observer: Observer
    pods: PodMap
    mode: Auditor | Manager
    shield: Shield | None
    stranded: StrandedFinder
    unpinned_starts: UnpinnedStarts | None
    fences: Callable[[], tuple[Fence, ...] | None]
    erased: ErasedRejections
    metrics: Metrics
    clock: Callable[[], float]
    grace: Grace

    def __post_init__(self) -> None:
        self._teardowns: Mapping[str, Teardown] = {}

    def observe(self) -> Reading:
        assigned, seen = self.mode.open(), self.observer.read()
        self.pods.observe(seen.runtime, self.observer.traces() | assigned)
        if self.unpinned_starts:
            self.unpinned_starts.observe(seen)
        return seen

    def run(self, should_continue: Callable[[], bool]) -> Report:
        node_state = self.mode.step(self.observe(), should_continue)
        if self.shield and not self.mode.standby:
            node_state = replace(node_state, shield=self.shield.step(node_state, should_continue))
        node_state = self.stranded.step(node_state)
        node_state = self.observer.finish(replace(node_state, now=self.clock(), wall_time=time.time()))
        self._teardowns, finished = follow(self._teardowns, node_state)
        for phase, seconds in finished:
            self.metrics.time_teardown(phase, seconds)
        node_state = replace(
            node_state, teardowns=self._teardowns, fences=self.fences(), erased=self.erased.current()
        )
        found = self._audit(node_state)
        records = (node_state.pods or self.pods.records).values()
        live, containers = sum(r.live for r in records), sum(len(r.containers) for r in records)
        maps = dict(zip(_MAPS, (live, containers, *self.mode.maps(node_state)), strict=True))
        terminal = node_state.terminal or {}
        ended = len(terminal) + sum(not r.live and r.uid not in terminal for r in records)
        notices = self.unpinned_starts.judge(node_state) if self.unpinned_starts else ()
        notices += _fence_notices(node_state.fences)
        return Report(node_state, self.grace.confirm(found, node_state.now), found, maps, ended, notices)

    @cached_property
    def _audit(self) -> Callable[[NodeState], Audit]:
        """The rules are imported at the first pass, so that registering with NRI does not wait for them."""
        from corewarden.rules.engine import audit, audit_steady

        return partial(audit, steady=remember_last(audit_steady))


def _fence_notices(fences: tuple[Fence, ...] | None) -> tuple[Finding, ...]:
    from corewarden.explain.fence import fence_notice

    return tuple(map(fence_notice, fences or ()))
