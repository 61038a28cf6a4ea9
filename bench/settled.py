"""A settled pass, against the first release's and against one with many rejections to explain."""

import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path
from statistics import median

from bench.process import ROOT, BenchError, python
from bench.simulated import PODS, full_node
from bench.table import Row, ratio
from corewarden.demo.sim.manifest import app, guaranteed
from corewarden.demo.sim.node import SimNode
from corewarden.model.rejections import MAX_GROUPS
from corewarden.settings import Mode

RELEASED = "6aedd81"
TURNS = 5


def _unpack_release(folder: str) -> Path:
    archive = subprocess.run(["git", "archive", RELEASED, "agent"], cwd=ROOT, capture_output=True)
    if archive.returncode:
        raise BenchError(f"this checkout lacks commit {RELEASED}: fetch its history")
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return Path(folder, "agent")


def _add_counters(node: SimNode) -> None:
    """Adds the files that a real kernel has, and that the simulator leaves out."""
    for container in node.runtime.containers.values():
        if container.active:
            folder = node.cgroups.folder(container.id)
            averages = "avg10=0.00 avg60=0.00 avg300=0.00"
            (folder / "cpu.pressure").write_text(f"some {averages} total=9\nfull {averages} total=7\n")
            rows = ("anon", *(f"counter_{number}" for number in range(28)))
            (folder / "memory.numa_stat").write_text("".join(f"{row} N0=4096 N1=0\n" for row in rows))


def _pass_seconds(source: Path, node: SimNode, mode: Mode) -> float:
    """The cost of one pass. Each agent has its own state folder, and adopts the pins that it finds."""
    flags = *node.flags(), f"--mode={mode}", f"--state-dir={node.root / f'state-{source.parent.name}'}"
    return float(python("bench/passes.py", *flags, PYTHONPATH=str(source)))


def _reject(node: SimNode) -> None:
    """Gets pods rejected. Each asks for more CPUs than kubelet has free, unknown to the scheduler."""
    free = len(node.kubelet.cpu.default) - 1
    node.kubelet.request("unseen", -1000 * (free + MAX_GROUPS))
    for number in range(MAX_GROUPS):
        name = f"rejected-{number}"
        pod = node.create(guaranteed(name, app("app", free + 1 + number), deployment=name))
        if pod.phase != "Failed":
            raise BenchError("the simulated kubelet did not reject a pod")


def rows() -> Iterator[Row]:
    present = ROOT / "agent"
    with tempfile.TemporaryDirectory() as folder:
        released = _unpack_release(folder)
        for mode in Mode:
            with full_node(mode) as node:
                _add_counters(node)
                turns = [
                    [_pass_seconds(each, node, mode) for each in (present, released)] for _ in range(TURNS)
                ]
                ours, theirs = map(median, zip(*turns, strict=True))
                yield ratio(f"a settled pass, {PODS} pods, {mode}, against {RELEASED}", ours, theirs, "ms", 1)
                if mode is Mode.AUDIT:
                    _reject(node)
                    burdened = median(_pass_seconds(present, node, mode) for _ in range(TURNS))
                    yield ratio(
                        f"the same with {MAX_GROUPS} rejected workloads, against none",
                        burdened,
                        ours,
                        "ms",
                        2,
                    )
