"""Runs in the guest. Prints a JSON line whenever a container starts, ends or changes its cpuset.

With the argument `host`, it follows the host's CPUs too.

It sleeps until the kernel reports a change. Polling takes a whole emulated CPU, and slows what it measures.
"""

import json
import sys
import time
from contextlib import suppress
from pathlib import Path

from corewarden.demo.sim.inotify import CREATE, DELETE, MODIFY, WriteWatcher

ROOT = Path("/sys/fs/cgroup/kubepods.slice")
BEST_EFFORT = "kubepods-besteffort.slice"
PODS = ("kubepods-pod*", f"{BEST_EFFORT}/*.slice")
SCOPES = tuple(f"{pods}/*.scope" for pods in PODS)
UNITS = "system.slice", "user.slice", "init.scope"
HOST = {unit: ROOT.parent / unit / "cpuset.cpus.effective" for unit in UNITS} | {
    "workqueue": Path("/sys/devices/virtual/workqueue/cpumask")
}


def cpus_of(name: str, text: str) -> str:
    """The CPU list that a file of HOST means."""
    if name in UNITS:
        return text
    mask = int(text.replace(",", ""), 16)
    return ",".join(str(cpu) for cpu in range(mask.bit_length()) if mask >> cpu & 1)


def read(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:  # the cgroup has just been removed
        return ""


def populated(scope: Path) -> bool:
    """Reading the file also caches its inode, without which the kernel reports no change to it."""
    return "populated 1" in read(scope / "cgroup.events")


def sample() -> dict[str, str]:
    """Container ID -> CPU list, of the Guaranteed and BestEffort containers that have a process."""
    # Alive both before and after all the cpusets were read, so two of them did run at one time.
    alive = [scope for pattern in SCOPES for scope in ROOT.glob(pattern) if populated(scope)]
    cpus = {scope: read(scope / "cpuset.cpus.effective") for scope in alive}
    return {scope.stem[-64:]: cpus[scope] for scope in alive if populated(scope)}


def watch(watcher: WriteWatcher) -> None:
    """Hear of new cgroups, of writes to their files, and of their first and last process (cgroup.events)."""
    # Parents are watched before they are listed, so that no new child goes unnoticed.
    for pattern in ("", BEST_EFFORT, *PODS, *SCOPES):
        for folder in ROOT.glob(pattern) if pattern else [ROOT]:
            with suppress(FileNotFoundError):
                watcher.watch(folder)


def main() -> None:
    watcher = WriteWatcher(MODIFY | CREATE | DELETE)
    host = HOST if "host" in sys.argv[1:] else {}
    for file in host.values():
        watcher.watch(file.parent)
    last = None
    while True:
        watch(watcher)
        now = sample() | {name: cpus_of(name, read(file)) for name, file in host.items()}
        if now != last:
            print(json.dumps([time.monotonic(), now]), flush=True)
            last = now
        watcher.wait()


if __name__ == "__main__":
    main()
