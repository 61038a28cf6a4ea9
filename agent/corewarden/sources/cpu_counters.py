"""What exclusive containers use, and lose to throttling and to others, from their cgroups' counters."""

from collections import deque
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import NamedTuple

from corewarden.admission.packing import around
from corewarden.linux import cpustat, interrupts
from corewarden.model.cpuset import CpuSet
from corewarden.model.health import Need, Source
from corewarden.model.neighbours import (
    CONTENDED,
    QUEUED,
    SIBLING_BUSY,
    THROTTLED,
    Candidate,
    Contention,
    Counters,
)
from corewarden.model.nodestate import Reading
from corewarden.model.topology import Topology
from corewarden.pods.pinned import running_pinned
from corewarden.sources.reader import Clients, Reader

SHORTEST, LONGEST = 1.0, 10.0  # A rate is taken over at least and at most this many seconds.


Times = Mapping[int, cpustat.CpuTimes]


class _Sample(NamedTuple):
    at: float
    counters: Counters
    times: Times


@dataclass(slots=True)
class _History:
    samples: deque[_Sample]
    contention: Contention
    cpus: CpuSet
    watched: CpuSet  # These are its CPUs and their sibling threads.
    # While it is losing, this holds the time and the counters of the host's cgroups and the interrupts.
    around: tuple[float, Mapping[str, tuple[float, float]], Mapping[str, int]] | None = None
    calm: bool = False  # True if its last rates came near no finding.


def waited(before: Counters, after: Counters, seconds: float, cpus: int) -> float | None:
    """CPU-seconds in which the container could have run and an outsider did, or somewhat fewer.

    Pressure is a mean over the CPUs, weighted by how busy each is, so one stolen CPU of 32 shows as a 32nd.
    Scaling it by the number of CPUs that the use implies can fall short of the sum but never exceed it.
    Throttling counts as pressure too, its pod's as well as its own. So does the wait for an idle CPU to wake,
    which is why no more is counted than the time that others spent on those CPUs.
    """
    if before.stalled is None or after.stalled is None:
        return None
    stalled, ran = after.stalled - before.stalled, (after.ran or 0) - (before.ran or 0)
    busy = min(max(1.0, ran / (seconds - stalled) if stalled < seconds else 1.0), cpus)
    held = (after.throttled or 0) - (before.throttled or 0) + after.pod_throttled - before.pod_throttled
    lost = stalled * busy - held
    if before.idle is not None and after.idle is not None:
        lost = min(lost, cpus * seconds - (after.idle - before.idle) - ran)
    return max(0.0, lost)


def _queued(before: Counters, after: Counters, seconds: float) -> float | None:
    """The share of the time in which one of its threads waited for a CPU on which another of them ran."""
    if before.delayed is None or before.stalled is None or after.delayed is None or after.stalled is None:
        return None
    return max(0.0, (after.delayed - before.delayed) - (after.stalled - before.stalled)) / seconds


def _busy(before: Times, after: Times, cpus: CpuSet) -> dict[int, float]:
    shares = {}
    for cpu in cpus:
        if cpu in before and cpu in after:
            busy, idle = after[cpu].busy - before[cpu].busy, after[cpu].idle - before[cpu].idle
            if busy + idle > 0:
                shares[cpu] = busy / (busy + idle)
    return shares


def _is_calm(contention: Contention, cpus: CpuSet) -> bool:
    """True if every rate is well below what would be reported."""
    rates = [
        (contention.losing, CONTENDED),
        (contention.queued_cpus(cpus), QUEUED),
        (contention.throttled_share, THROTTLED),
        (contention.pod_throttled_share, THROTTLED),
        *((share, SIBLING_BUSY) for cpu, share in contention.busy.items() if cpu not in cpus),
    ]
    return all((rate or 0) < 0.75 * limit for rate, limit in rates)


def _share(throttled: int, periods: int) -> float:
    """The share of periods that were throttled. It is capped, since under crun two cgroups count each."""
    return min(1.0, throttled / max(1, periods))


class CpuCounters(Reader):
    source = Source("cpu_counters", Need.NOTHING, "Exclusive containers' CPU counters, and `/proc/stat`")
    gives, after = "contention", ("pods",)

    def __init__(self, clients: Clients) -> None:
        super().__init__(clients)
        # The window lies well within the grace period, so that one burst cannot outlast it.
        self._window = min(max(clients.settings.grace / 3, SHORTEST), LONGEST)
        self._calm_period = 3 * self._window
        self._known: dict[str, _History] = {}

    def read(self, seen: Reading) -> Mapping[str, Contention] | None:
        if seen.pods is None or seen.pins is None:
            return None
        # Each of these is read at most once in a pass, however many containers ask.
        known, settings = {}, self.clients.settings
        cpu_times = cache(partial(cpustat.cpu_times, settings.proc_root))
        self._hosts = cache(lambda: list(cpustat.host_cgroups(self.clients.cgroups, depth=2)))
        self._interrupts = cache(lambda: list(interrupts.interrupts(settings.irq)))
        for container, cpus in running_pinned(seen):
            history = self._known.get(container.id)
            if history and history.cpus == cpus and not self._is_due(history, seen.now):
                known[container.id] = history
                continue
            folder = self.clients.cgroups.folder(container)
            if folder and (now := cpustat.counters(self.clients.cgroups, folder)):
                times = cpu_times()
                if all(cpu in times for cpu in cpus):
                    now = replace(now, idle=sum(times[cpu].idle for cpu in cpus))
                known[container.id] = self._advance(
                    history, _Sample(seen.now, now, times), cpus, seen.topology
                )
        self._known = known
        return {container_id: history.contention for container_id, history in known.items()}

    def _is_due(self, history: _History, now: float) -> bool:
        """A container that shows nothing is read seldom. From its first symptom, it is read in every pass."""
        last = history.samples[-1].at
        # The periods are the same for all containers, so that they share one read of the CPUs' times.
        if history.calm and now // self._calm_period == last // self._calm_period:
            return False
        return now - last >= SHORTEST

    def _advance(
        self, history: _History | None, sample: _Sample, cpus: CpuSet, topology: Topology | None
    ) -> _History:
        at, now, times = sample
        if history is None or cpus != history.cpus:  # The container is new, or has been resized.
            so_far = history.contention.waited if history else waited(Counters(0, 0, 0, 0, 0, 0), now, 0, 1)
            watched = around(topology.cores, cpus) if topology else cpus
            return _History(deque([sample]), Contention(so_far, now.throttled, used=now.ran), cpus, watched)
        samples = history.samples
        step = waited(samples[-1].counters, now, at - samples[-1].at, len(cpus))
        while len(samples) > 1 and at - samples[1].at >= self._window:
            samples.popleft()
        began, then, times_then = samples[0]
        samples.append(sample)
        lost = waited(then, now, at - began, len(cpus))
        history.contention = Contention(
            waited=None if step is None else (history.contention.waited or 0) + step,
            throttled=now.throttled,
            losing=None if lost is None else lost / (at - began),
            throttled_share=_share(
                now.throttled_periods - then.throttled_periods, now.periods - then.periods
            ),
            pod_throttled_share=_share(
                now.pod_throttled_periods - then.pod_throttled_periods, now.pod_periods - then.pod_periods
            ),
            used=now.ran,
            queued=_queued(then, now, at - began),
            busy=_busy(times_then, times, history.watched),
        )
        history.calm = _is_calm(history.contention, cpus)
        if (history.contention.losing or 0) > CONTENDED:
            self._look_around(history, at, cpus)
        else:
            history.around = None
        return history

    def _look_around(self, history: _History, at: float, cpus: CpuSet) -> None:
        counts = partial(interrupts.counts, self.clients.settings.sysfs_root)
        near = {
            name: (folder, affinity)
            for name, folder, affinity in self._hosts()
            if not affinity.isdisjoint(cpus)
        }
        ran = {name: cpustat.ran_and_queued(folder) for name, (folder, _) in near.items()}
        fired = {
            each.name: sum(n for cpu, n in enumerate(counts(each)) if cpu in cpus)
            for each in self._interrupts()
            if not each.cpus.isdisjoint(cpus)
        }
        if history.around:
            began, had_run, had_fired = history.around
            candidates = []
            for name, (_, affinity) in near.items():
                spans = zip(had_run.get(name, (0, 0)), ran[name], strict=True)
                use, queued = ((now - then) / (at - began) for then, now in spans)
                candidates.append(Candidate(name, use, queued, len(affinity & cpus) / len(affinity)))
            history.contention = replace(
                history.contention,
                candidates=tuple(candidates),
                interrupts={name: (n - had_fired.get(name, n)) / (at - began) for name, n in fired.items()},
            )
        history.around = at, ran, fired
