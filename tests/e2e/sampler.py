"""Runs in the guest. Prints a JSON line whenever a container starts, ends or changes its cpuset."""

import json
import time
from pathlib import Path

ROOT = Path("/sys/fs/cgroup/kubepods.slice")


def read(path: Path) -> str:
    try:
        return path.read_text().strip()
    except OSError:  # the cgroup has just been removed
        return ""


def sample() -> dict[str, str]:
    """Container ID -> CPU list, of the Guaranteed and BestEffort containers that have a process."""
    scopes = [*ROOT.glob("kubepods-pod*/*.scope"), *ROOT.glob("*besteffort.slice/*.slice/*.scope")]
    # Alive both before and after all the cpusets were read, so two of them did run at one time.
    alive = [scope for scope in scopes if read(scope / "cgroup.procs")]
    cpus = {scope: read(scope / "cpuset.cpus.effective") for scope in alive}
    return {scope.stem[-64:]: cpus[scope] for scope in alive if read(scope / "cgroup.procs")}


def main() -> None:
    last = None
    while True:
        if (now := sample()) != last:
            print(json.dumps([time.monotonic(), now]), flush=True)
            last = now
        time.sleep(0.03)


if __name__ == "__main__":
    main()
