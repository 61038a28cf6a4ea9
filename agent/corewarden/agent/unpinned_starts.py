"""Finds the exclusive containers that started before manage mode could pin them.

A pass pins such a container, but many programs count their CPUs only once, so its owner has to be told.
"""

from collections.abc import Callable
from dataclasses import replace

import structlog

from corewarden.explain.phrases import finding
from corewarden.model.cpuset import EMPTY, CpuSet
from corewarden.model.findings import Finding
from corewarden.model.nodestate import NodeState, Reading
from corewarden.model.records import PodRecord
from corewarden.model.runtime import Container, State

log = structlog.get_logger()

KIND = "started_unpinned"


class UnpinnedStarts:
    """Judges each container once, by the CPUs on which this agent first saw it run.

    `resumed` is false at manage mode's first start on a node. The containers that already run then are not
    reported, because no agent could have pinned them.
    """

    def __init__(self, count: Callable[[], None], *, resumed: bool) -> None:
        self._count = count
        self._expects_pins = resumed  # True if a container that is seen next should have started pinned.
        self._running: frozenset[str] = frozenset()
        self._undecided: dict[str, tuple[Container, CpuSet]] = {}
        self._notices: dict[str, Finding] = {}
        self._last: object = None

    def observe(self, seen: Reading) -> None:
        """Notes the containers that have begun to run. It must see them before a pass moves them."""
        if seen.runtime is None or seen.pins is None or (seen.runtime, seen.pins) == self._last:
            return
        self._last = seen.runtime, seen.pins
        running = {c.id: c for c in seen.runtime.containers if c.state is State.RUNNING and c.id in seen.pins}
        if self._expects_pins:
            for key in running.keys() - self._running:
                self._undecided[key] = running[key], seen.pins[key].cpus
        self._running = frozenset(running)
        self._undecided = {key: each for key, each in self._undecided.items() if key in running}
        self._notices = {key: each for key, each in self._notices.items() if key in running}

    def judge(self, node_state: NodeState) -> tuple[Finding, ...]:
        """One notice for each running container that started unpinned."""
        cpu_state, pods = node_state.cpu_state, node_state.pods
        if cpu_state is not None and pods is not None:
            # Without NRI every container starts unpinned, and so only the agent's own absence is news.
            self._expects_pins = "nri" in node_state.health
            for key, (container, first_cpus) in list(self._undecided.items()):
                pod = pods.get(container.pod_uid)
                if pod and pod.unconfirmed:
                    continue
                own = cpu_state.entries.get(container.pod_uid, {}).get(container.name, EMPTY)
                wanted = pod.spec.container(container.name) if pod and pod.spec else None
                if wanted and wanted.exclusive_cpus and not own:
                    continue  # Its CPUs are still to come, as after a failed write of the ledger.
                del self._undecided[key]
                if pod and own and cpu_state.default <= first_cpus and key not in node_state.foreign:
                    self._report(pod, container, first_cpus, own)
        return tuple(self._notices.values())

    def _report(self, pod: PodRecord, container: Container, first_cpus: CpuSet, own: CpuSet) -> None:
        self._count()
        log.warning(
            KIND, namespace=pod.namespace, pod=pod.name, container=container.name, cpus=str(first_cpus)
        )
        notice = finding(
            f"Container {container.name} started on {len(first_cpus)} CPUs ({first_cpus}) before corewarden "
            f"could pin it to its {len(own)} ({own}).",
            "If its program counts its CPUs only at the start, restart it.",
            pod,
            container=container.name,
            subject=container.id,
            warn=True,
        )
        self._notices[container.id] = replace(notice, kind=KIND)
