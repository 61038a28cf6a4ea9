"""systemd's runtime properties, over D-Bus. They outlast a reload, which a write to a cgroup does not."""

import errno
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
HUNG_PAUSE = 30.0  # or a hung systemd would cost each pass one deadline for each unit
_PRIVATE, _BUS = "systemd/private", "dbus/system_bus_socket"
_INFINITY = 2**64 - 1
_MANAGER = DBusAddress(
    "/org/freedesktop/systemd1", "org.freedesktop.systemd1", "org.freedesktop.systemd1.Manager"
)


class _Connection(DBusConnection):  # type: ignore[misc]
    """Without jeepney's Hello, which has no deadline, and which the private socket does not know."""

    def __init__(self, socket: Path) -> None:
        DBusConnectionBase.__init__(self, prep_socket(str(socket), timeout=TIMEOUT))
        self._filters = MessageFilters()

    def call(self, message: Any) -> None:
        unwrap_msg(self.send_and_get_reply(message, timeout=TIMEOUT))


class Systemd:
    def __init__(self, run_root: Path) -> None:
        self._run_root = run_root
        self._hung_until = 0.0
        self._answers = False

    def ping(self) -> None:
        """Unless it answered the last call."""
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
        """An empty set clears the property, and leaves the kernel with what it has."""
        self._set(unit, "AllowedCPUs", "ay", cpus.bits.to_bytes(-(-cpus.bits.bit_length() // 8), "little"))

    def limit_cpu(self, unit: str, microseconds_a_second: int | None) -> None:
        self._set(unit, "CPUQuotaPerSecUSec", "t", microseconds_a_second or _INFINITY)

    def _set(self, unit: str, name: str, kind: str, value: object) -> None:
        arguments = unit, True, [(name, (kind, value))]  # true: until the next boot
        self._call(new_method_call(_MANAGER, "SetUnitProperties", "sba(sv)", arguments))

    def _call(self, message: Any) -> None:
        """A connection for each: systemd sends every signal down an open one, to be read or to pile up."""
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
                return  # it has ended, and its properties with it
            raise SourceError(f"systemd refused: {' '.join(map(str, error.data)) or error.name}") from None
        except (OSError, AuthenticationError) as error:
            why = getattr(error, "strerror", None) or error
            raise SourceError(f"cannot reach systemd at {socket}: {why}") from error
