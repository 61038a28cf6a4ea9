"""The figures that are taken on the lab's real node, beside kubelet. See docs/testing.md for the lab."""

import re
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from statistics import median

from bench.mix import populate
from bench.pinning import NEIGHBOURS, reply_seconds
from bench.process import BenchError, resident_bytes
from bench.table import Row, amount, ratio
from tests.e2e.agent import KEEP, MANAGE, UNIT, USUAL_GRACE, USUAL_INTERVAL, Agent
from tests.e2e.measure import Handover, measure, under_agent, under_kubelet
from tests.e2e.node import Node

IDLE_SECONDS, SCRAPE_EVERY = 120, 30
DEFAULTS = *USUAL_INTERVAL, *USUAL_GRACE
_CREATING = re.compile(r"CreateContainer within sandbox \W+(\w{64})(?:.* returns container id \W+(\w{64}))?")
_STARTED = re.compile(r"StartContainer for \W+(\w{64})\W+ returns successfully")


@dataclass(frozen=True)
class Usage:
    when: float
    cpu_seconds: float
    resident: int


def usage(node: Node, unit: str) -> Usage:
    script = f"""cut -d' ' -f1 /proc/uptime; systemctl show -P CPUUsageNSec {unit}
        cat /proc/$(systemctl show -P MainPID {unit})/status"""
    uptime, nanoseconds, status = node.sh(script).split("\n", 2)
    return Usage(float(uptime), int(nanoseconds) / 1e9, resident_bytes(status))


def idle(agent: Agent, mode: str, most: float = 0.25) -> Iterator[Row]:
    """Measures the agent and kubelet over the same two minutes. Only the agent is scraped."""
    before = [usage(agent.node, unit) for unit in (UNIT, "kubelet")]
    for _ in range(IDLE_SECONDS // SCRAPE_EVERY):
        agent.scrape()
        time.sleep(SCRAPE_EVERY)
    own, kubelet = after = [usage(agent.node, unit) for unit in (UNIT, "kubelet")]
    rates = [(b.cpu_seconds - a.cpu_seconds) / (b.when - a.when) for a, b in zip(before, after, strict=True)]
    yield ratio(f"resident memory beside kubelet, {mode}", own.resident, kubelet.resident, "MiB", 1)
    yield ratio(f"idle CPU beside kubelet, {mode}", rates[0], rates[1], "% of a CPU", most)


def settled_writes(agent: Agent) -> Row:
    updates = agent.node.runtime_updates()
    with agent.file_writes() as calls:
        for _ in range(2):
            agent.next_pass()
    writes = len(calls) + agent.node.runtime_updates() - updates
    return Row("file and runtime writes in 2 settled passes, manage", str(writes), "", "0", writes == 0)


def container_starts(journal: str) -> list[float]:
    """Seconds from CreateContainer to the end of StartContainer, from containerd's log."""
    began: dict[str, float] = {}  # The key is first the sandbox's ID, and then the container's.
    seconds = []
    for line in journal.splitlines():
        when = line.partition(" ")[0]
        if creating := _CREATING.search(line):
            sandbox, container = creating.groups()
            began[container or sandbox] = began.pop(sandbox, float(when)) if container else float(when)
        elif (started := _STARTED.search(line)) and started[1] in began:
            seconds.append(float(when) - began[started[1]])
    if not seconds:
        raise BenchError("containerd's log shows no container's start")
    return seconds


def handovers(with_nri: Handover, without: Handover, kubelet: Handover) -> Iterator[Row]:
    what, theirs = "a neighbour's time on an exclusive CPU", amount(kubelet.overlap, "s")
    yield Row(what, amount(with_nri.overlap, "s"), theirs, "0", not with_nri.overlap)
    shorter = without.overlap < kubelet.overlap
    yield Row("the same without NRI", amount(without.overlap, "s"), theirs, "shorter", shorter)
    yield ratio("time to release an exclusive CPU", with_nri.release, kubelet.release, "s", 0.5)
    yield ratio("the same without NRI", without.release, kubelet.release, "s", 0.5)
    theirs = amount(kubelet.unpinned, "s")
    yield Row("time until a new container's cgroup has its CPUs", amount(with_nri.unpinned, "s"), theirs)
    yield Row("the same without NRI", amount(without.unpinned, "s"), theirs)


def compare(agent: Agent) -> Iterator[Row]:
    node = agent.node
    agent.run(*MANAGE, *DEFAULTS, policy="none")
    agent.await_nri()
    handover = measure(node)
    populate(node)
    yield from idle(agent, "manage")
    yield settled_writes(agent)
    node.clear()
    without_nri = under_agent(agent, nri=False)

    since = node.sh("date +%s").strip()
    kubelet = under_kubelet(agent)
    yield from handovers(handover, without_nri, kubelet)
    journal = node.sh(f"journalctl -u containerd -o short-unix --since @{since}")
    what = f"NRI reply with {NEIGHBOURS} simulated neighbours, against a container's start"
    yield ratio(what, reply_seconds(), median(container_starts(journal)), "ms", 0.05)

    agent.run(*DEFAULTS, policy="static")
    populate(node)
    yield from idle(agent, "audit")


def rows() -> Iterator[Row]:
    return on_the_lab(compare)


def on_the_lab(figures: Callable[[Agent], Iterator[Row]]) -> Iterator[Row]:
    agent = Agent(node := Node())
    try:
        agent.install()
        yield from figures(agent)
    except AssertionError as error:  # The lab's harness reports its failures this way.
        raise BenchError(f"{error}\nWithout a lab, use --only simulated.") from None
    finally:
        if KEEP:
            agent.stop()
        else:
            node.lab("down", check=False)
