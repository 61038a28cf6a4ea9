"""Runs in the guest: `victim.py CGROUP SECONDS`. Joins a container, and prints as JSON what it suffers there.

First it spins, as a polling workload does. Then it sleeps and wakes, as one that waits for requests does.
"""

import gc
import json
import os
import sys
import time
from pathlib import Path

NAP = 0.001


def waited() -> float:
    """The seconds for which this process was ready to run and did not, by the scheduler's own count."""
    return int(Path("/proc/self/schedstat").read_text().split()[1]) / 1e9


def throttled(cgroup: Path) -> int:
    """The throttled periods of the container and of its pod."""
    stats = ((each / "cpu.stat").read_text().split() for each in (cgroup, cgroup.parent))
    return sum(int(words[words.index("nr_throttled") + 1]) for words in stats)


def main(cgroup: Path, seconds: float) -> None:
    (cgroup / "cgroup.procs").write_text(str(os.getpid()))
    gc.disable()
    time.sleep(1)
    periods, before, began = throttled(cgroup), waited(), time.monotonic()
    while time.monotonic() < began + seconds:
        pass
    wait, delays, end = waited() - before, [], time.monotonic() + seconds
    while (now := time.monotonic()) < end:
        time.sleep(NAP)
        delays.append(time.monotonic() - now - NAP)
    delays.sort()
    found = {"wait": wait, "p99": delays[len(delays) * 99 // 100], "worst": delays[-1]}
    print(json.dumps([sorted(os.sched_getaffinity(0)), found | {"throttled": throttled(cgroup) - periods}]))


if __name__ == "__main__":
    main(Path(sys.argv[1]), float(sys.argv[2]))
