"""What the NRI plugin adds to a container's start, with 100 shared neighbours on the simulated node."""

import tempfile
import time
from pathlib import Path
from statistics import median
from typing import Any
from unittest.mock import patch

from bench.process import MEMORY, AgentProcess, BenchError
from corewarden.demo.sim.machine import Shape
from corewarden.demo.sim.manifest import app, best_effort, guaranteed
from corewarden.demo.sim.node import SimNode

NEIGHBOURS = 100
STARTS = 30


def reply_seconds() -> float:
    """The median wait for the reply to an exclusive container's creation, beyond that without a plugin.

    The ledger is on a real disk, since the reply waits for it to be synced.
    """
    with SimNode(shape=Shape(cores=16), nri=True, parent=MEMORY) as node:
        for number in range(NEIGHBOURS):
            node.run(best_effort(f"web-{number}"))
        without = median(_timed_start(node, moved=0) for _ in range(STARTS))
        with (
            tempfile.TemporaryDirectory(dir=Path("/var/tmp")) as state,
            AgentProcess(node, "--mode=manage", f"--state-dir={state}") as agent,
        ):
            node.nri.wait_for_plugin(120)
            waits = []
            for _ in range(STARTS):
                agent.until("a settled node", lambda scrape: scrape.maps.get("pods") == NEIGHBOURS)
                time.sleep(0.2)
                waits.append(_timed_start(node, moved=NEIGHBOURS))
    return median(waits) - without


def _timed_start(node: SimNode, *, moved: int) -> float:
    """Times the reply for a container that is created with its pod, before the agent can prepare."""
    create, waits = node.nri.create, []

    def timed(*args: Any, **options: Any) -> Any:
        began = time.perf_counter()
        own, updates = create(*args, **options)
        waits.append(time.perf_counter() - began)
        shared = [pod.containers["app"] for pod in node.pods.values() if "app" in pod.containers]
        left = sum(updates.get(c.id, c.pin).cpus.isdisjoint(own.cpus) for c in shared) if own else 0
        if left != moved:
            raise BenchError(f"{left} neighbours made way for the new container, not {moved}")
        return own, updates

    with patch.object(node.nri, "create", timed):
        node.remove(node.run(guaranteed("db", app("app", 2))))
    return waits[0]
