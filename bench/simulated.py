"""The figures that are taken on the simulated node."""

import json
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from statistics import median
from typing import Any

from bench.bare import REPLIES
from bench.process import MEMORY, AgentProcess, BenchError, python, resident_bytes
from bench.table import Row, ratio
from corewarden.demo.sim.machine import Shape
from corewarden.demo.sim.manifest import Manifest, app, best_effort, burstable, guaranteed, init, sidecar
from corewarden.demo.sim.node import SimNode
from corewarden.settings import Mode

PODS = 250


def manifest(number: int) -> Manifest:
    """One pod of the mix. Of every 25 pods, 5 are exclusive, and kubelet leaks for one of those."""
    name = f"pod-{number}"
    match number % 25:
        case 0:
            return guaranteed(name, init("warm", 4), app("app", 2))
        case 1:
            return guaranteed(name, sidecar("proxy", 1), app("app", 4), volume=True)
        case 2 | 3 | 4:
            return guaranteed(name, app("app", 2))
        case rest if rest < 15:
            return burstable(name, init("warm", 0.1), sidecar("proxy", 0.1), app("app", 0.2), volume=True)
    return best_effort(name, static=number % 125 == 24)


@contextmanager
def full_node(mode: Mode, scale: int = 1) -> Iterator[SimNode]:
    """250 pods and 5 finished Jobs on 256 CPUs, or `scale` times all that."""
    policy: Any = "static" if mode is Mode.AUDIT else "none"
    shape = Shape(cores=64 * scale, interleaved=True, memory=scale << 38)
    with SimNode(policy, shape=shape, nri=True, parent=MEMORY) as node:
        pods = [node.create(manifest(number)) for number in range(PODS * scale)]
        node.settle()
        if not all(pod.running() for pod in pods):
            raise BenchError("the simulated node could not run all the pods")
        for number in range(5 * scale):
            job = node.run(best_effort(f"job-{number}", restart_policy="Never"))
            job.exit()
            job.settle()
        yield node


def memory(node: SimNode, mode: Mode) -> Row:
    with AgentProcess(node, f"--mode={mode}", "--interval=50ms", launcher=_LISTING_IMPORTS) as agent:
        agent.until("every pod", lambda scrape: scrape.maps.get("pods") == PODS)
        agent.after_passes(100)
        resident = agent.resident()
        modules = dependencies(agent.log.read_text())
    status = python("-c", _IMPORT_ONLY, *modules)
    return ratio(f"resident memory, {PODS} pods, {mode}", resident, resident_bytes(status), "MiB", 1.25)


_LISTING_IMPORTS = "-X", "importtime", "-m", "corewarden"
_IMPORTS = """import sys, time
for name in sys.argv[1:]:
    try: __import__(name)
    except ImportError: pass
"""
_IMPORT_ONLY = _IMPORTS + "print(open('/proc/self/status').read())"
_IMPORT_TIME = _IMPORTS + "print(time.monotonic())"


def dependencies(log: str) -> list[str]:
    """The modules that the agent imported, other than its own and Python's."""
    names = (line.rpartition("|")[2].strip() for line in log.splitlines() if line.startswith("import time:"))
    own = {"corewarden", "imported package", *sys.stdlib_module_names}
    return [name for name in names if name.partition(".")[0] not in own]


@dataclass(frozen=True)
class Costs:
    """One mode's costs. Each pair is CPU seconds, and the most bytes allocated at once."""

    settled_pass: tuple[float, float]
    scrape: tuple[float, float]
    bare_pass: float


def probe(task: str, node: SimNode, mode: Mode, stdin: str = "") -> str:
    """Runs `bench.probe`. Without a grace period the leaks open at once, so a scrape has their series."""
    return python("-m", "bench.probe", task, f"--mode={mode}", "--grace=0s", *node.flags(), stdin=stdin)


def registration(node: SimNode) -> Row:
    """Times a restart while the apiserver's list is held back, in turns with the imports alone."""
    with AgentProcess(node, "--mode=manage", launcher=_LISTING_IMPORTS) as agent:
        agent.until("every pod", lambda scrape: scrape.maps.get("pods") == PODS)
        modules = dependencies(agent.log.read_text())
    node.api.hold_lists()
    starts, imports = [], []
    for _ in range(9):
        began = time.monotonic()
        with AgentProcess(node, "--mode=manage"):
            node.nri.wait_for_plugin(120)
            starts.append(time.monotonic() - began)
        began = time.monotonic()
        imports.append(float(python("-c", _IMPORT_TIME, *modules)) - began)
    node.api.hold_lists(False)
    return ratio(f"start to NRI registration, {PODS} pods", median(starts), median(imports), "ms", 1.3)


def costs(node: SimNode, mode: Mode) -> Costs:
    reads = json.loads(probe("reads", node, mode))
    cpusets = sum(path.endswith("cpuset.cpus.effective") for path in reads["files"])
    if cpusets < sum(len(pod.running()) for pod in node.pods.values()):
        raise BenchError("a settled pass does not read every container's cpuset")
    servers = {
        "runtime.v1.RuntimeService": node.runtime.server,
        "v1.PodResourcesLister": node.kubelet.pod_resources,
    }
    calls = [
        (str(server.socket), service, method)
        for service, server in servers.items()
        for method in REPLIES
        if server.calls[method]
    ]
    seconds, peak = json.loads(probe("costs", node, mode, json.dumps({"calls": calls, **reads})))
    return Costs((seconds["pass"], peak["pass"]), (seconds["scrape"], peak["scrape"]), seconds["bare"])


# Imports are left out: they are most of a small check, and would hide how the rest grows.
_CHECK = """import contextlib, io, sys, time, tracemalloc
import corewarden.cli, corewarden.cli.check
if sys.argv[1] == "memory": tracemalloc.start()
began = time.process_time()
with contextlib.redirect_stdout(io.StringIO()): code = corewarden.cli.main(sys.argv[2:])
assert code in (0, 1)
print(tracemalloc.get_traced_memory()[1] or time.process_time() - began)"""


def _saved_check(node: SimNode) -> tuple[str, ...]:
    pods = node.root / "pods.json"
    pods.write_bytes(b'{"kind":"List","items":[%s]}' % b",".join(node.cluster.pods(None)))
    return "check", f"--cpu-state={node.kubelet.cpu.checkpoint}", f"--pods={pods}"


def check_costs(*nodes: SimNode) -> list[tuple[float, float]]:
    """CPU time and memory for each node. They take turns, so that a slow spell of the host falls on all."""
    checks = [_saved_check(node) for node in nodes]
    rounds = [[float(python("-c", _CHECK, "time", *args)) for args in checks] for _ in range(15)]
    return [
        (median(seconds), float(python("-c", _CHECK, "memory", *args)))
        for args, seconds in zip(checks, zip(*rounds, strict=True), strict=True)
    ]


def settled_writes(node: SimNode, mode: Mode) -> Row:
    def state() -> set[object]:
        files = ((path, path.lstat()) for path in node.root.rglob("*"))
        sent = (each for each in node.api.requests.items() if each[0].startswith(("create", "patch")))
        updates = node.runtime.server.calls["UpdateContainerResources"]
        return {*((path, s.st_ino, s.st_mtime_ns) for path, s in files), *sent, updates}

    with AgentProcess(node, f"--mode={mode}", "--interval=50ms", "--grace=100ms") as agent:
        agent.until("every pod", lambda scrape: scrape.maps.get("pods") == PODS)
        agent.after_passes(50)  # Meanwhile the findings open, and their Events are sent.
        before, logged = state(), agent.log.stat().st_size
        agent.after_passes(100)
        writes = len(state() - before) + (agent.log.stat().st_size != logged)
    return Row(f"writes in 100 settled passes, {mode}", str(writes), "", "0", writes == 0)


def _scaling(what: str, large: tuple[float, float], small: tuple[float, float]) -> Iterator[Row]:
    yield ratio(f"10x the pods: CPU of {what}", large[0], small[0], "ms", 12)
    yield ratio(f"10x the pods: memory of {what}", large[1], small[1], "KiB", 12)


def rows() -> Iterator[Row]:
    for mode in Mode:
        with full_node(mode) as node, full_node(mode, 10) as large_node:
            yield memory(node, mode)
            yield settled_writes(node, mode)
            if mode is Mode.MANAGE:
                yield registration(node)
            small, large = costs(node, mode), costs(large_node, mode)
            what = f"CPU of a settled pass, {PODS} pods, {mode}"
            yield ratio(what, small.settled_pass[0], small.bare_pass, "ms", 2)
            yield from _scaling(f"a pass, {mode}", large.settled_pass, small.settled_pass)
            yield from _scaling(f"a scrape, {mode}", large.scrape, small.scrape)
            if mode is Mode.AUDIT:
                yield from _scaling("`check` of saved files", *check_costs(large_node, node))
