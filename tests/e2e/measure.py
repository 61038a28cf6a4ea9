"""Times how exclusive CPUs change hands, in the guest's kernel, whoever does the pinning."""

import json
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import pairwise
from pathlib import Path
from statistics import mean

from tests.e2e.agent import MANAGE, NO_NRI, USUAL_INTERVAL, Agent
from tests.e2e.node import ALL, Cpus, Node, parse_cpus
from tests.e2e.pods import pinned, pod
from tests.e2e.waiting import until

TICK = 10  # kubelet moves neighbours only this often
# Seconds after a tick at which each measured pod is created, and later deleted: evenly spread.
OWNERS = {"first": 1.25, "second": 3.75, "third": 6.25, "fourth": 8.75}

Timeline = list[tuple[float, dict[str, Cpus]]]  # each change: when, and container ID -> its CPUs


@dataclass(frozen=True)
class Handover:
    """Mean seconds for each exclusive container."""

    overlap: float  # it ran while the neighbour could still use its CPU
    unpinned: float  # its cgroup had a process, runc's set-up included, but not yet its final CPUs
    release: float  # from its end until the neighbour had the CPU back

    def __str__(self) -> str:
        return f"overlap {self.overlap:.2f} s, unpinned {self.unpinned:.2f} s, release {self.release:.2f} s"


@contextmanager
def timeline(node: Node, *, host: bool = False) -> Iterator[Timeline]:
    """Samples the cpusets in the guest during the block, and fills the list at its end."""
    changes: Timeline = []
    node.sh(
        "rm -f /tmp/samples; cat >/tmp/sampler.py", stdin=Path(__file__).with_name("sampler.py").read_text()
    )
    node.sh(
        "systemd-run -q --collect --unit sampler -p StandardOutput=file:/tmp/samples python3 /tmp/sampler.py"
        + " host" * host
    )
    try:
        until("the first sample", lambda: node.sh("cat /tmp/samples"))
        yield changes

        def last() -> dict[str, Cpus]:
            return _parse(node.sh("tail -1 /tmp/samples"))[0][1]

        until(
            "the last sample",
            lambda: {r.id: r.cpus for r in node.containers().values()}.items() <= last().items(),
        )
    finally:
        node.sh("systemctl stop sampler")
    changes += _parse(node.sh("cat /tmp/samples"))


def _parse(lines: str) -> Timeline:
    rows = map(json.loads, lines.splitlines())
    return [(when, {id_: parse_cpus(cpus) for id_, cpus in seen.items()}) for when, seen in rows]


def handover(changes: Timeline, owner: str, cpus: Cpus, neighbour: str) -> Handover:
    spans = [(end - start, seen) for (start, seen), (end, _) in pairwise(changes) if owner in seen]
    assert spans, "the sampler never saw the container"
    ended = next(end for (_, seen), (end, then) in pairwise(changes) if owner in seen and owner not in then)
    back = next(when for when, seen in changes if when >= ended and cpus <= seen[neighbour])
    return Handover(
        overlap=sum(length for length, seen in spans if cpus & seen[neighbour]),
        unpinned=sum(length for length, seen in spans if seen[owner] != cpus),
        release=back - ended,
    )


def _await_phase(node: Node, neighbour: str, shared: int, phase: float) -> None:
    """Wait for the neighbour to have so many CPUs. That move marks a tick: go on at this phase of one."""

    def since_the_move() -> list[float]:
        uptime, samples = node.sh("cat /proc/uptime /tmp/samples").split("\n", 1)
        sizes = [(when, len(seen[neighbour])) for when, seen in _parse(samples)]
        moves = [when for (_, before), (when, size) in pairwise(sizes) if size != before]
        return [float(uptime.split()[0]) - moves[-1]] if sizes[-1][1] == shared else []

    [elapsed] = until(f"the neighbour to have {shared} CPUs", since_the_move)
    time.sleep((phase - elapsed) % TICK)


def measure(node: Node) -> Handover:
    """Create and delete exclusive pods beside one BestEffort neighbour, on an empty node.

    They go one at a time. Starts that overlap take so long under emulation that a tick always comes first."""
    node.start(pod("neighbour"))
    neighbour = node.await_running("neighbour").id
    with timeline(node) as changes:
        node.start(pinned("marker", 1))  # shows where the first tick lies
        shared = len(ALL) - 1
        for name, phase in OWNERS.items():
            _await_phase(node, neighbour, shared, phase)
            node.start(pinned(name, 1))
            shared -= 1
        node.await_partition(dict.fromkeys((*OWNERS, "marker"), 1))
        runs = node.containers()
        for name, phase in OWNERS.items():
            _await_phase(node, neighbour, shared, phase)
            node.delete(name)
            shared += 1
        node.await_partition({"marker": 1})
    node.clear()
    each = [handover(changes, runs[name, "app"].id, runs[name, "app"].cpus, neighbour) for name in OWNERS]
    return Handover(
        mean(h.overlap for h in each), mean(h.unpinned for h in each), mean(h.release for h in each)
    )


def under_kubelet(agent: Agent) -> Handover:
    agent.remove()
    agent.node.use_policy("static")
    return measure(agent.node)


def under_agent(agent: Agent, *, nri: bool) -> Handover:
    agent.run(*MANAGE, *USUAL_INTERVAL, *(() if nri else NO_NRI), policy="none")
    if nri:
        agent.await_nri()
    return measure(agent.node)
