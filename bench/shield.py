"""What the shield spares a pinned container on the lab's real node, and what it costs."""

import json
import shlex
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from bench.process import BenchError
from bench.real import DEFAULTS, idle, on_the_lab
from bench.table import Row, amount, header
from tests.e2e.agent import MANAGE, Agent
from tests.e2e.measure import Timeline, timeline
from tests.e2e.node import Cpus, Node, Running, parse_cpus
from tests.e2e.pods import pinned, pod
from tests.e2e.sampler import HOST, cpus_of
from tests.e2e.waiting import until

HEADER = header("kubelet `static`", "with the shield", "manage mode with the shield")
SHIELD = "--shield", "host,pause,irq,quota"
SECONDS = 10  # The probe spins for this long, and then sleeps and wakes for as long.
OWNERS = "probe", "second", "third"
LESS_WAITING, SLOWEST_EXIT, IDLE_SHARE = 50, 2.0, 1 / 3

# This host process wants the probe's CPU, and keeps asking for it if it is refused.
_THIEF = """import contextlib, os, sys, time
while True:
    with contextlib.suppress(OSError): os.sched_setaffinity(0, map(int, sys.argv[1:]))
    end = time.monotonic() + 0.1
    while time.monotonic() < end: pass"""


@dataclass(frozen=True)
class Suffered:
    wait: float
    p99: float
    worst: float
    throttled: int


@dataclass(frozen=True)
class Shielded:
    suffered: Suffered
    host_left: float  # This is the slowest case, in seconds from a container's start.
    costs: list[Row]


def beside_a_thief(node: Node) -> Suffered:
    probe = node.await_running("probe")
    thief = shlex.join(("python3", "-c", _THIEF, *map(str, probe.cpus)))
    node.sh(f"systemd-run -q --collect --unit thief {thief}")
    try:
        until("the thief to spin", lambda: _thief_ran(node) > 1)
        before, script = _thief_ran(node), Path(__file__).with_name("victim.py").read_text()
        cpus, found = json.loads(node.sh(f"python3 - {probe.cgroup} {SECONDS}", stdin=script))
        if _thief_ran(node) - before < SECONDS / 2:
            raise BenchError("the host process hardly ran beside the probe")
    finally:
        node.sh("systemctl stop thief", check=False)
    if len(cpus) != 1 or set(cpus) != probe.cpus:
        raise BenchError(f"the probe ran on CPUs {cpus}, not on one exclusive CPU")
    return Suffered(**found)


def _thief_ran(node: Node) -> float:
    nanoseconds = node.sh("systemctl show -P CPUUsageNSec thief").strip()
    return int(nanoseconds) / 1e9 if nanoseconds.isdecimal() else 0.0


def _host(node: Node) -> list[Cpus]:
    lines = node.sh(shlex.join(("cat", *map(str, HOST.values())))).splitlines()
    return [parse_cpus(cpus_of(name, line)) for name, line in zip(HOST, lines, strict=True)]


def host_left(changes: Timeline, owner: Running) -> float:
    """Seconds from the container's first process until the host was off its CPUs for good; 0 if earlier."""
    running = [(when, seen) for when, seen in changes if owner.id in seen]
    exposed = [at for at, (_, seen) in enumerate(running) if any(seen[name] & owner.cpus for name in HOST)]
    if not running or len(running) - 1 in exposed:
        raise BenchError("the sampler did not see a container with the host off its CPUs")
    return running[exposed[-1] + 1][0] - running[0][0] if exposed else 0.0


@contextmanager
def released_afterwards(agent: Agent) -> Iterator[None]:
    before = _host(agent.node)
    try:
        yield
    finally:
        agent.stop()
        code, _, errors = agent.command("release")
    if code or _host(agent.node) != before:
        raise BenchError(f"`corewarden release` did not give the host its CPUs back: {errors}")
    agent.node.clear()


def shielded(agent: Agent, *flags: str, policy: str) -> Shielded:
    node, runs = agent.node, []
    with released_afterwards(agent):
        agent.run(*flags, *SHIELD, *DEFAULTS, policy=policy)
        if policy == "none":
            agent.await_nri()
        node.create(pod("neighbour"))
        with timeline(node, host=True) as changes:
            node.await_running("neighbour")
            # They start one at a time, because overlapping starts are slow under emulation.
            for name in OWNERS:
                node.create(pinned(name, 1))
                until("its CPU", lambda name=name: len(node.cpus(name)) == 1)  # type: ignore[misc]
                runs.append(node.await_running(name))
            taken = frozenset().union(*(run.cpus for run in runs))
            until("the host to leave", lambda: all(map(taken.isdisjoint, _host(node))))
        node.await_partition(dict.fromkeys(OWNERS, 1))
        suffered = beside_a_thief(node)
        costs = list(idle(agent, "shielded", IDLE_SHARE))
    return Shielded(suffered, max(host_left(changes, run) for run in runs), costs)


def table(bare: Suffered, static: Shielded, managed: Shielded) -> Iterator[Row]:
    def row(
        what: str, plain: str, cell: Callable[[Shielded], str], target: str = "", met: bool = True
    ) -> Row:
        return Row(what, plain, cell(static), target, met, (cell(managed),))

    def waited(column: Shielded) -> str:
        less = f" ({bare.wait / column.suffered.wait:.0f}x less)" if column.suffered.wait else ""
        return amount(column.suffered.wait, "ms") + less

    both = static, managed
    met = all(0 < bare.wait >= LESS_WAITING * each.suffered.wait for each in both)
    what = f"a busy probe's wait in {SECONDS} s"
    yield row(what, amount(bare.wait, "ms"), waited, f"at least {LESS_WAITING}x less", met)
    yield row("p99 wake-up delay", amount(bare.p99, "ms"), lambda each: amount(each.suffered.p99, "ms"))
    yield row("worst wake-up delay", amount(bare.worst, "ms"), lambda each: amount(each.suffered.worst, "ms"))
    met = not any(each.suffered.throttled for each in both)
    yield row("throttled periods", str(bare.throttled), lambda each: str(each.suffered.throttled), "0", met)
    what = f"from a container's start until the host is off its CPU, slowest of {len(OWNERS)}"
    met = all(each.host_left < SLOWEST_EXIT for each in both)
    yield row(what, "", lambda each: amount(each.host_left, "s"), f"under {SLOWEST_EXIT:g} s", met)
    for one, other in zip(static.costs, managed.costs, strict=True):
        first, second = (f"{each.figure} of {each.baseline}" for each in (one, other))
        yield Row(one.what, "", first, one.target, one.met and other.met, (second,))


def unshielded(agent: Agent) -> Suffered:
    agent.remove()
    agent.node.use_policy("static")
    agent.node.start(pod("neighbour"), pinned("probe", 1))
    agent.node.await_partition({"probe": 1})
    suffered = beside_a_thief(agent.node)
    agent.node.clear()
    return suffered


def compare(agent: Agent) -> Iterator[Row]:
    return table(unshielded(agent), shielded(agent, policy="static"), shielded(agent, *MANAGE, policy="none"))


def rows() -> Iterator[Row]:
    return on_the_lab(compare)
