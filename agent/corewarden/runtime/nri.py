"""The NRI plugin, which stays connected to the runtime whichever side restarts.

It only ever answers. containerd can deadlock on an update that a plugin sends unasked, so a pass writes
through CRI.
"""

import socket as sockets
import threading
import time
from pathlib import Path

import structlog

from corewarden.backoff import backoff
from corewarden.runtime.nrievents import Handler
from corewarden.runtime.nrisession import Lane, Session
from corewarden.runtime.ttrpc import Link, LinkError

log = structlog.get_logger()

FIRST_RETRY, LAST_RETRY = 0.05, 1.0
CONNECT_TIMEOUT = 1.0
CLOSE_TIMEOUT = 2.0


class NriPlugin:
    def __init__(self, socket: Path, handler: Handler, *, registration_timeout: float = 10.0) -> None:
        self._path = socket
        self._handler = handler
        self._registration_timeout = registration_timeout
        self._closing = threading.Event()
        self._lock = threading.Lock()  # It keeps `close` from missing a link that is just being made.
        self._link: Link | None = None
        self._lanes: tuple[Lane, Lane] | None = None
        self._thread = threading.Thread(target=self._run, name="nri", daemon=True)
        self._logged: set[str | None] = set()
        self.present = False  # True once a socket has been seen at the path.
        self.problem: str | None = None

    @property
    def connected(self) -> bool:
        return self.present and self.problem is None

    def start(self) -> None:
        self._thread.start()

    def close(self) -> None:
        with self._lock:
            self._closing.set()
            if self._link:
                self._link.hang_up()
        deadline = time.monotonic() + CLOSE_TIMEOUT
        if self._thread.is_alive():
            self._thread.join(CLOSE_TIMEOUT)
        for lane in self._lanes or ():
            for thread in lane.threads:
                thread.join(max(deadline - time.monotonic(), 0))

    def _run(self) -> None:
        failures = 0
        while not self._closing.is_set():
            began = time.monotonic()
            self._down(self._attempt())
            # Only a connection that lasted resets the back-off: each registration holds up the runtime.
            failures = 1 if time.monotonic() - began > LAST_RETRY else failures + 1
            self._closing.wait(backoff(failures, FIRST_RETRY, LAST_RETRY))
        for lane in self._lanes or ():
            lane.stop()

    def _attempt(self) -> str | None:
        """Connects and serves. Returns the problem that ended the connection."""
        try:
            with sockets.socket(sockets.AF_UNIX) as connection:
                connection.settimeout(CONNECT_TIMEOUT)
                connection.connect(str(self._path))
                self._serve(Link(connection))
        except FileNotFoundError:
            return f"{self._path} is gone" if self.present else None
        except OSError as error:
            return f"cannot connect to {self._path}: {error.strerror or error}"
        except LinkError as error:
            return f"{self._path}: {error}"
        return self.problem

    def _serve(self, link: Link) -> None:
        with self._lock:
            if self._closing.is_set():
                return
            self._link = link
        try:
            if not self.present:
                self.problem, self.present = f"{self._path}: not registered yet", True
            self._lanes = self._lanes or (Lane("nri-create"), Lane("nri-event"))
            Session(link, self._handler, *self._lanes, self._up).serve(self._registration_timeout)
        finally:
            with self._lock:
                self._link = None
                link.close()

    def _up(self, runtime: str) -> None:
        if not self.connected:
            log.info("nri_connected", socket=str(self._path), runtime=runtime)
        self.problem, self._logged = None, set()

    def _down(self, problem: str | None) -> None:
        if self._closing.is_set():
            problem = "the plugin is closed"
        elif problem is None and not self._logged:
            log.info("nri_absent", socket=str(self._path), effect="containers are pinned after they start")
        elif problem not in self._logged:
            log.warning("nri_disconnected", reason=problem)
        self.problem, self._logged = problem, {problem}
        self.present = self.present or problem is not None
