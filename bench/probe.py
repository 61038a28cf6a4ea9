"""The real agent in this process, apart from its node, measured from within. It prints JSON.

python -m bench.probe reads FLAGS      what a settled pass opens and lists
python -m bench.probe costs FLAGS      its cost beside the bare pass that standard input describes
python -m bench.probe profile FLAGS    where that goes, as text
"""

import cProfile
import gc
import json
import pstats
import sys
import time
import tracemalloc
from collections.abc import Callable, Mapping
from functools import partial
from statistics import median
from typing import Any

from prometheus_client import generate_latest

from bench.bare import bare_pass
from corewarden.agent.loop import Agent
from corewarden.cli import commands
from corewarden.cli.options import settings_from
from corewarden.export import logs

CPU_BUDGET = 4.0  # The repeats take this many seconds.
PROFILED_PASSES = 100
Work = Callable[[], object]


def cpu_seconds(works: Mapping[str, Work]) -> dict[str, float]:
    """Each work's median CPU time in all threads, gRPC's too. They take turns, to meet the same load."""
    times: dict[str, list[float]] = {name: [] for name in works}
    enough = time.process_time() + CPU_BUDGET
    while time.process_time() < enough:
        for name, work in works.items():
            began = time.process_time()
            work()
            times[name].append(time.process_time() - began)
    return {name: median(each) for name, each in times.items()}


def peak_bytes(work: Work) -> int:
    gc.collect()
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def reads_of(work: Work) -> dict[str, list[str]]:
    """The files and folders that the work reads, as the interpreter reports them.

    The audit hook cannot be removed, so nothing is timed in this process.
    """
    seen: dict[str, list[str]] = {"open": [], "os.scandir": [], "os.listdir": []}

    def note(event: str, args: tuple[Any, ...]) -> None:
        if event in seen:
            seen[event].append(str(args[0]))

    sys.addaudithook(note)
    work()
    return {"files": seen["open"][:], "folders": seen["os.scandir"] + seen["os.listdir"]}


def main(task: str, *run_flags: str) -> None:
    logs.configure("error", "json")
    with Agent(settings_from(commands.commands["run"].make_context("run", [*run_flags]).params)) as agent:
        for _ in range(3):
            report = agent.run_pass()
        if not report.synced:
            sys.exit(agent.unready())
        if task == "reads":
            print(json.dumps(reads_of(agent.run_pass)))
        elif task == "costs":
            works: dict[str, Work] = {
                "pass": agent.run_pass,
                "scrape": partial(generate_latest, agent.metrics.registry),
            }
            seconds = cpu_seconds({**works, "bare": bare_pass(**json.load(sys.stdin))})
            print(json.dumps([seconds, {name: peak_bytes(work) for name, work in works.items()}]))
        else:
            with cProfile.Profile() as profile:
                for _ in range(PROFILED_PASSES):
                    agent.run_pass()
            pstats.Stats(profile).strip_dirs().sort_stats("cumtime").print_stats(40)


if __name__ == "__main__":
    main(*sys.argv[1:])
