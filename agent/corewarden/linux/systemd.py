"""Sets systemd's runtime properties over D-Bus. Unlike a write to a cgroup, they outlast a reload."""

import errno
import fcntl
import termios
import time
from pathlib import Path
from typing import Any

from jeepney import AuthenticationError, DBusAddress, DBusErrorResponse, message_bus, new_method_call
from jeepney.io.blocking import DBusConnection, DBusConnectionBase, prep_socket
from jeepney.io.common import MessageFilters
from jeepney.wrappers import unwrap_msg

from corewarden.model.cpuset import CpuSet
from corewarden.model.errors import SourceError

TIMEOUT = 5.0
# After a timeout systemd is skipped for this long, so that it does not cost a deadline for each unit.
HUNG_PAUSE = 30.0
_PRIVATE, _BUS = "systemd/private", "dbus/system_bus_socket"
_INFINITY = 2**64 - 1
_MANAGER = DBusAddress(
    "/org/freedesktop/systemd1", "org.freedesktop.systemd1", "org.freedesktop.systemd1.Manager"
)


class _Connection(DBusConnection):  # type: ignore[misc]
    """A connection that skips jeepney's Hello, which has no deadline and is unknown to the private socket."""

    def __init__(self, socket: Path) -> None:
        DBusConnectionBase.__init__(self, prep_socket(str(socket), timeout=TIMEOUT))
        self._filters = MessageFilters()

    def call(self, message: Any) -> None:
        self._await_read()
        unwrap_msg(self.send_and_get_reply(message, timeout=TIMEOUT))

    def _await_read(self) -> None:
        """Waits until the other end has read all that was sent.

        If systemd gets the end of the handshake and a short call in one read, it leaves the call in its
        buffer, and does not answer. No reply marks the end of the handshake, so the socket is asked.
        """
        deadline = time.monotonic() + TIMEOUT
        while any(fcntl.ioctl(self.sock, termios.TIOCOUTQ, bytes(4))):
            if time.monotonic() > deadline:
                raise TimeoutError
            time.sleep(0.001)


class Systemd:
    def __init__(self, run_root: Path) -> None:
        self._run_root = run_root
        self._hung_until = 0.0
        self._answers = False

    def ping(self) -> None:
        """Checks that systemd answers, unless it answered the last call."""
        if not self._answers:
            self._call(new_method_call(_MANAGER.with_interface("org.freedesktop.DBus.Peer"), "Ping"))

    def within_reach(self) -> bool:
        """False if its socket is missing or closed to this process. Any other failure raises."""
        try:
            self.ping()
        except SourceError as error:
            if error.errno in (errno.ENOENT, errno.EACCES, errno.EPERM):
                return False
            raise
        return True

    def allow_cpus(self, unit: str, cpus: CpuSet) -> None:
        """Sets `AllowedCPUs`. An empty set clears the property, but the cgroup keeps the CPUs that it has."""
        self._set(unit, "AllowedCPUs", "ay", cpus.bits.to_bytes(-(-cpus.bits.bit_length() // 8), "little"))

    def limit_cpu(self, unit: str, microseconds_a_second: int | None) -> None:
        self._set(unit, "CPUQuotaPerSecUSec", "t", microseconds_a_second or _INFINITY)

    def _set(self, unit: str, name: str, kind: str, value: object) -> None:
        arguments = unit, True, [(name, (kind, value))]  # True means that it lasts until the next boot.
        self._call(new_method_call(_MANAGER, "SetUnitProperties", "sba(sv)", arguments))

    def _call(self, message: Any) -> None:
        """Makes one call on a connection of its own.

        systemd sends every signal down an open connection, where they would have to be read or would pile up.
        """
        if time.monotonic() < self._hung_until:
            raise SourceError(f"systemd did not answer in {TIMEOUT:g} s")
        # A pod's AppArmor or SELinux profile often closes the bus to it.
        private = (self._run_root / _PRIVATE).exists() or not (self._run_root / _BUS).exists()
        socket = self._run_root / (_PRIVATE if private else _BUS)
        self._answers = False
        try:
            with _Connection(socket) as connection:
                if not private:
                    connection.call(message_bus.Hello())
                connection.call(message)
            self._answers = True
        except TimeoutError:
            self._hung_until = time.monotonic() + HUNG_PAUSE
            raise SourceError(f"systemd did not answer in {TIMEOUT:g} s") from None
        except DBusErrorResponse as error:
            if str(error.name).endswith(".NoSuchUnit"):
                return  # The unit has ended, and its properties with it.
            raise SourceError(f"systemd refused: {' '.join(map(str, error.data)) or error.name}") from None
        except (OSError, AuthenticationError) as error:
            why = getattr(error, "strerror", None) or error
            raise SourceError(f"cannot reach systemd at {socket}: {why}") from error
