"""`make soak`: pod lifecycles through one agent process for each mode. It must end as it began."""

import argparse
import itertools
import random
import re
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from statistics import median

from bench.process import MEMORY, MIB, AgentProcess, BenchError, Scrape
from corewarden.demo.sim.machine import Shape
from corewarden.demo.sim.manifest import Manifest, app, best_effort, burstable, guaranteed, init, sidecar
from corewarden.demo.sim.node import SimNode
from corewarden.demo.sim.pod import SimPod
from corewarden.model.cpuset import CpuSet, union
from corewarden.model.shield import Part
from corewarden.settings import Mode
from tests.sim.devices import Plugin
from tests.sim.host import Host

MOST_GROWTH = 0.02
LARGEST_BATCH = 125
RESERVED = CpuSet([0])
# With so short a grace period findings open and close, so their series and Events are soaked too.
FLAGS = "--grace=100ms", "--interval=500ms", f"--shield={','.join(Part)}"
FENCING = "--repair=rejections", "--fence-image=sleep", "--fence-namespace=corewarden"
LOOPS = 4  # This many workloads are rejected and fenced after each batch under kubelet's `static` policy.
_FAULT = re.compile(r'^[^{]|"level": "error"|"event": "(shield_down|backing_off)"')
WITHOUT_SWEEP = (
    "-c",
    "import sys, corewarden.pods.podmap as podmap, corewarden.cli as cli;"
    "podmap.sweep = lambda records, traces: records; sys.exit(cli.main())",
)


@dataclass(frozen=True)
class Sizes:
    maps: dict[str, int]
    series: int
    threads: int
    descriptors: int

    def leaks_since(self, start: "Sizes") -> list[str]:
        leaked = {
            "maps": self.maps != start.maps,
            "series": self.series != start.series,
            "threads": self.threads > start.threads,
            # The apiserver client holds the watch's connection, and idle ones for Events and fences.
            "descriptors": self.descriptors > start.descriptors + 2,
        }
        return [f"{name} did not return to the start" for name, grew in leaked.items() if grew]


@dataclass
class Result:
    mode: Mode
    start: Sizes
    end: Sizes
    lifecycles: int = 0
    seconds: float = 0.0
    heap: list[int] = field(default_factory=list)  # It is measured after each batch.
    faults: list[str] = field(default_factory=list)

    @property
    def memory(self) -> tuple[float, float]:
        """The memory after the first tenth and at the end. Each is the median of a few batches."""
        tenth = max(1, len(self.heap) // 10)
        few = max(1, tenth // 10)
        return median(self.heap[tenth - few : tenth]), median(self.heap[-few:])

    @property
    def growth(self) -> float:
        return self.memory[1] / self.memory[0] - 1

    def failures(self) -> list[str]:
        grown = [f"memory grew by {self.growth:.1%}"] if self.growth >= MOST_GROWTH else []
        return [*self.faults, *self.end.leaks_since(self.start), *grown]

    def __str__(self) -> str:
        lines = [f"{self.mode}: {self.lifecycles:,} lifecycles in {self.seconds:.0f} s"]
        lines += [f"  {name}: {was} -> {getattr(self.end, name)}" for name, was in vars(self.start).items()]
        early, late = (size / MIB for size in self.memory)
        lines.append(f"  memory after the first tenth: {early:.2f} -> {late:.2f} MiB ({self.growth:+.2%})")
        return "\n".join([*lines, *(f"  FAILED: {why}" for why in self.failures())])


def manifests(seed: int) -> Iterator[Manifest]:
    """Yields pods for ever. No name comes twice, so a map that is keyed by name would grow too."""
    choose = random.Random(seed).choices
    for number in itertools.count():
        name = f"pod-{number}"
        kinds = {
            3: guaranteed(name, init("warm", 3), app("app", 1)),
            2: guaranteed(name, sidecar("proxy", 1), app("app", 2), volume=True),
            5: guaranteed(name, app("app", 1), restart_policy="OnFailure"),
            10: guaranteed(name, app("app", 0.5)),
            15: burstable(name, init("warm", 0.2), app("app", 0.1), namespace=f"team-{number}"),
            65: best_effort(name),
        }
        yield choose(list(kinds.values()), list(kinds))[0]


class Soak:
    def __init__(self, node: SimNode, agent: AgentProcess, mode: Mode, gpus: Plugin) -> None:
        self._node, self._agent, self._mode, self._gpus = node, agent, mode, gpus
        self._loops = itertools.count()
        self._manifests = manifests(0)
        self._usual = True

    def set_usual(self, usual: bool) -> None:
        """Switches between kubelet's policies static and none, or in manage mode between NRI and none."""
        if usual == self._usual:
            return
        node, self._usual = self._node, usual
        if self._mode is Mode.AUDIT:
            node.kubelet.set_policy("static" if self._usual else "none")
        elif self._usual:
            node.nri.start()
            node.nri.wait_for_plugin()
        else:
            node.nri.stop()

    def batch(self, size: int) -> None:
        """Runs one batch of pods. The agent must show every pod and container of a stage before the next."""
        pods = [self._node.create(each) for each in itertools.islice(self._manifests, size)]
        if refused := [pod.reason for pod in pods if pod.reason]:
            raise BenchError(f"the simulated kubelet refused a pod: {refused[0]}")
        exclusive = [pod for pod in pods if _exclusive(pod)]
        shared = [pod for pod in pods if not _exclusive(pod)]
        for pod, device in zip(exclusive, self._gpus.numa, strict=False):
            self._gpus.give(pod, device)
        # Exclusive pods start first and end last, because each change of the shared pool costs a write for
        # each of its containers.
        for pod in exclusive:
            pod.settle(until="warm")
        self.await_agent()
        for pod in exclusive:
            pod.settle()
        self._node.kubelet.tick()
        for pod in shared:
            pod.settle()
        for pod in pods[::5]:
            pod.exit(code=1)
            pod.settle()
        for pod in shared[1::25]:
            pod.kill_sandbox()
            pod.settle()
        self.await_agent()
        for pod in exclusive:
            if pod.manifest.restart_policy == "OnFailure":
                pod.exit()
        for index, pod in enumerate(shared + exclusive):
            pod.delete(force=index % 20 == 0).settle()
        self._gpus.take_back_all()
        self._node.kubelet.tick()
        self.await_agent()
        if self._mode is Mode.AUDIT and self._usual:
            self._reject_and_fence()

    def _reject_and_fence(self) -> None:
        """Gets some Deployments rejected through a leak. Their fences go when the leaking pod does."""
        node, free = self._node, len(self._node.machine.online - RESERVED)
        leaking = node.run(guaranteed("leaking", init("warm", free // 2 + 1), app("app", 1)))
        names = (f"rejected-{number}" for number in itertools.islice(self._loops, LOOPS))
        failed = [node.run(guaranteed(name, app("app", free // 2), deployment=name)) for name in names]
        self._agent.until("the fences", lambda scrape: scrape.total("fenced_workloads") == LOOPS)
        node.remove(leaking, *failed)
        node.cluster.objects.clear()
        self._agent.until("the fences to go", lambda scrape: not scrape.total("fenced_workloads"))
        self.await_agent()

    def sizes(self) -> Sizes:
        """The sizes at rest. A scrape's own thread and socket linger, so the least of several counts."""
        scrape, counts = self._agent.after_passes(2), []
        for _ in range(10):
            time.sleep(0.02)
            counts.append((self._agent.threads(), self._agent.descriptors()))
        return Sizes(scrape.maps, len(scrape), *map(min, zip(*counts, strict=True)))

    def await_agent(self) -> None:
        node = self._node
        wanted = {"pods": len(node.pods), "containers": len(node.runtime.containers)}
        owners = [(pod, name) for pod in node.pods.values() for name in _exclusive(pod) & {*pod.running()}]

        def in_step(scrape: Scrape) -> bool:
            pinned = self._mode is Mode.AUDIT or all(pod.cpus(n).isdisjoint(RESERVED) for pod, n in owners)
            return pinned and wanted.items() <= scrape.maps.items()

        self._agent.until(f"{wanted}", in_step)


def _exclusive(pod: SimPod) -> set[str]:
    return {member.name for member in pod.manifest.members if pod.manifest.exclusive_cpus(member)}


def soak(mode: Mode, lifecycles: int, *, sweep: bool = True) -> Result:
    size = max(1, min(LARGEST_BATCH, lifecycles // 10))
    batches = -(-lifecycles // size)
    managed = mode is Mode.MANAGE
    with SimNode("none" if managed else "static", shape=Shape(cores=32), nri=managed, parent=MEMORY) as node:
        node.run(best_effort("resident"))
        launcher = ("-m", "corewarden") if sweep else WITHOUT_SWEEP
        gpus = Plugin(node, {f"gpu{number}": [number % 2] for number in range(8)})
        flags = f"--mode={mode}", *FLAGS, *FENCING
        with Host(node) as host, AgentProcess(node, *flags, launcher=launcher) as agent:
            agent.until("the first pass", lambda scrape: scrape.passes)
            run = Soak(node, agent, mode, gpus)
            if managed:
                node.nri.wait_for_plugin()
                # Which of a pass and the NRI reply assigns these CPUs must not be left to the machine's load.
                owner = node.create(guaranteed("owner", app("app", 2)))
                agent.until("the owner's CPUs", lambda scrape: scrape.maps.get("cpu_assignments"))
                owner.settle()
            run.await_agent()
            start = run.sizes()
            result, began = Result(mode, start, start), time.monotonic()
            try:
                for number in range(batches):
                    run.set_usual(number % 3 == 0)
                    run.batch(size)
                    result.lifecycles += size
                    result.heap.append(agent.heap())
                    if result.lifecycles % 5000 == 0:
                        print(f"{mode}: {result.lifecycles:,}, {agent.heap() / MIB:.2f} MiB", file=sys.stderr)
            except BenchError as error:
                result.faults.append(str(error))
                result.heap.append(agent.heap())
            run.set_usual(True)
            result.seconds, result.end = time.monotonic() - began, run.sizes()
            # A leak lasts, whereas what a busy machine has only been slow to drop goes within the wait.
            deadline = time.monotonic() + 60
            while sweep and result.end.leaks_since(start) and time.monotonic() < deadline:
                result.end = run.sizes()
            with agent.log.open() as log:
                result.faults += [line for line in log if _FAULT.search(line)][:3]
            own = union(pod.cpus() for pod in node.pods.values() if _exclusive(pod))
            if not host.systemd.calls or host.cpus("system.slice") != node.machine.online - own:
                result.faults.append("the shield did not follow the exclusive CPUs")
            return result


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m bench.soak", description=__doc__)
    parser.add_argument("--lifecycles", type=int, default=200_000, help="half of them in each mode")
    parser.add_argument("--without-sweep", action="store_true", help="show that the soak can fail")
    options = parser.parse_args()
    if options.lifecycles < len(Mode):
        parser.error("--lifecycles must be at least 2")
    run = partial(soak, lifecycles=options.lifecycles // len(Mode), sweep=not options.without_sweep)
    with ProcessPoolExecutor(len(Mode)) as pool:
        results = list(pool.map(run, Mode))
    print(*results, sep="\n")
    return int(any(result.failures() for result in results))


if __name__ == "__main__":
    sys.exit(main())
