"""A process under measurement, as the kernel sees it, and the agent as one."""

import ctypes
import http.client
import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self

from corewarden.demo.sim.node import SimNode

ROOT = Path(__file__).parent.parent
# The node's files change millions of times in a run, which a disk makes slow.
MEMORY = Path("/dev/shm") if os.access("/dev/shm", os.W_OK) else None
MIB = 1 << 20


class BenchError(Exception):
    """A figure could not be taken."""


def environment() -> dict[str, str]:
    return {name: value for name, value in os.environ.items() if not name.startswith("COREWARDEN_")}


def free_port() -> int:
    """A loopback port for a child that binds it seconds from now, with SO_REUSEADDR.

    It is left in TIME_WAIT, so for a minute the kernel gives it to nobody who asks for just any port.
    """
    with socket.create_server(("127.0.0.1", 0)) as server, socket.create_connection(server.getsockname()):
        server.accept()[0].close()
        return int(server.getsockname()[1])


def python(*args: str, stdin: str = "", **variables: str) -> str:
    """Runs Python to its end, and returns its output."""
    done = subprocess.run(
        [sys.executable, *args],
        input=stdin,
        capture_output=True,
        text=True,
        cwd=ROOT,
        env=environment() | variables,
    )
    if done.returncode:
        raise BenchError(f"python {' '.join(args[:2])} exited with {done.returncode}: {done.stderr[-2000:]}")
    return done.stdout


def resident_bytes(status: str, field: str = "VmRSS") -> int:
    """A memory figure from the text of /proc/PID/status."""
    return int(status.partition(f"{field}:")[2].split()[0]) << 10


class Scrape(dict[str, float]):
    """Each series, as it is written, with its value."""

    def total(self, prefix: str) -> float:
        return sum(value for series, value in self.items() if series.startswith(f"corewarden_{prefix}"))

    @property
    def maps(self) -> dict[str, int]:
        sizes = {s.split('"')[1]: int(n) for s, n in self.items() if s.startswith("corewarden_map_entries")}
        return sizes | {"ended_pods": int(self.total("ended_pods"))}

    @property
    def passes(self) -> int:
        return int(self.total("reconcile_duration_seconds_count"))


class AgentProcess:
    """`corewarden run` on a simulated node. `launcher` are Python's arguments that stand for `corewarden`."""

    def __init__(self, node: SimNode, *flags: str, launcher: Sequence[str] = ("-m", "corewarden")) -> None:
        self._port = free_port()
        self._folder = tempfile.TemporaryDirectory(prefix="corewarden-bench-")
        self.log = Path(self._folder.name, "log")
        command = [
            sys.executable,
            *launcher,
            "run",
            *node.flags(),
            f"--listen=127.0.0.1:{self._port}",
            *flags,
        ]
        with self.log.open("w") as log:
            self._child = subprocess.Popen(command, stdout=log, stderr=log, cwd=ROOT, env=environment())
        self._proc = Path(f"/proc/{self._child.pid}")

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._child.kill()
        self._child.wait()
        self._folder.cleanup()

    def scrape(self) -> Scrape:
        """The agent's metrics. They are empty while nothing listens."""
        if self._child.poll() is not None:
            raise BenchError(f"the agent exited: {self.log.read_text()[-2000:]}")
        connection = http.client.HTTPConnection("127.0.0.1", self._port, timeout=60)
        try:
            connection.request("GET", "/metrics")
            lines = connection.getresponse().read().decode().splitlines()
        except ConnectionError:
            lines = []
        finally:
            connection.close()
        pairs = (line.rsplit(" ", 1) for line in lines if not line.startswith("#"))
        return Scrape({series: float(value) for series, value in pairs})

    def until(
        self, what: str, holds: Callable[[Scrape], object], timeout: float = 120, every: float = 0.02
    ) -> Scrape:
        deadline = time.monotonic() + timeout
        while not holds(scrape := self.scrape()):
            if time.monotonic() > deadline:
                raise BenchError(f"waited {timeout:g} s for {what}; the agent's maps are {scrape.maps}")
            time.sleep(every)
        return scrape

    def after_passes(self, count: int) -> Scrape:
        due = self.scrape().passes + count
        return self.until(f"{count} passes", lambda scrape: scrape.passes >= due)

    def resident(self) -> int:
        return resident_bytes((self._proc / "status").read_text())

    def peak(self) -> int:
        return resident_bytes((self._proc / "status").read_text(), "VmHWM")

    def cpu_seconds(self) -> float:
        """The CPU time of all its threads, ended ones too. It is finer than the ticks in /proc."""
        clock = ctypes.c_int()
        if ctypes.CDLL(None).clock_getcpuclockid(self._child.pid, ctypes.byref(clock)):
            raise BenchError(f"the agent exited: {self.log.read_text()[-2000:]}")
        return time.clock_gettime(clock.value)

    def bytes_read(self) -> int:
        """The bytes that it has read from files, and from sockets under TLS."""
        return int((self._proc / "io").read_text().partition("rchar:")[2].split()[0])

    def heap(self) -> int:
        """Resident memory without the libraries' pages, whose eviction could hide a leak."""
        return resident_bytes((self._proc / "status").read_text(), "RssAnon")

    def threads(self) -> int:
        """Its threads, without gRPC's pool, which grows and shrinks with the machine's load."""
        count = 0
        for task in (self._proc / "task").iterdir():
            with suppress(FileNotFoundError, ProcessLookupError):  # The thread has just ended.
                if (task / "comm").read_text() != "event_engine\n":
                    count += 1
        return count

    def descriptors(self) -> int:
        return len(list((self._proc / "fd").iterdir()))
