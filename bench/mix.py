"""One seeded mix of pods with init containers on the real node, judged from the kernel and the apiserver."""

import random
import time
from dataclasses import dataclass

from tests.e2e.node import ALL, RESERVED, Node
from tests.e2e.pods import container, pod
from tests.e2e.waiting import until

SEED, WAVES = 0, 3
KUBELET_TICK = 10

# Each pod maps to the CPUs of its init container, if it has one, and of its app.
Wave = dict[str, tuple[int, int]]


@dataclass
class Outcome:
    pods: int = 0
    rejected: int = 0
    unpinned: int = 0
    idle_cpus: int = 0  # No running container may use these. The count is summed over the waves.


def waves() -> list[Wave]:
    """The waves of pods. By the scheduler's count, each fills the node exactly."""
    draw, made = random.Random(SEED), []
    for number in range(WAVES):
        wave: Wave = {}
        free = len(ALL - RESERVED)
        while free:
            sizes = min(free, draw.choice([0, 2, 3, 4])), min(free, draw.choice([1, 2]))
            wave[f"mix-{number}-{len(wave)}"] = sizes
            free -= max(sizes)
        made.append(wave)
    return made


def run_mix(node: Node) -> Outcome:
    outcome = Outcome()
    node.create(pod("neighbour"))
    for wave in waves():
        _run_wave(node, wave, outcome)
        node.delete(*wave)
    node.clear()
    return outcome


def populate(node: Node) -> None:
    """Leaves the last wave running, for figures that need a node in use."""
    node.create(pod("neighbour"))
    _run_wave(node, waves()[-1], Outcome())


def _run_wave(node: Node, wave: Wave, outcome: Outcome) -> None:
    def phases() -> list[str]:
        return [each["status"]["phase"] for each in node.get("pods")["items"]]

    node.create(
        *(
            pod(name, container(cpu=app), init=[container("warm", warm, "true")] if warm else [])
            for name, (warm, app) in wave.items()
        )
    )
    until("every pod to run or be rejected", lambda: "Pending" not in phases())
    time.sleep(KUBELET_TICK + 1)
    cpus = {name: run.cpus for (name, _), run in node.containers().items()}
    outcome.pods += len(wave)
    outcome.rejected += phases().count("Failed")
    outcome.idle_cpus += len(ALL.difference(*cpus.values()))
    for name in wave.keys() & cpus.keys():
        shares = any(cpus[name] & theirs for other, theirs in cpus.items() if other != name)
        outcome.unpinned += shares or len(cpus[name]) != wave[name][1]
