"""Reads and sets a running irqbalance's banned CPUs, through its socket."""

import re
import socket
from pathlib import Path

from corewarden.model.cpuset import CpuSet
from corewarden.model.errors import SourceError, quoted

TIMEOUT = 2.0


def sockets(run_root: Path) -> list[Path]:
    """The sockets of irqbalance. Each is named for its process, so a restart makes another."""
    return sorted((run_root / "irqbalance").glob("irqbalance*.sock"))


def banned(path: Path) -> tuple[CpuSet, int] | None:
    """The bans as of its last scan, and the seconds between scans. None if it has ended."""
    if (reply := _ask(path, "setup")) is None:
        return None
    if not (found := re.fullmatch(r"SLEEP ([0-9]{1,9}) .*BANNED ([0-9a-f,]{1,4096})\0?", reply)):
        raise SourceError(f"irqbalance at {path} answered {quoted(reply)}, which is not its list of bans")
    return CpuSet.from_mask(found[2]), int(found[1])


def ban(path: Path, cpus: CpuSet) -> None:
    """Replaces all its bans, from its next scan. With none, it goes back to its own configuration."""
    _ask(path, f"settings cpus {cpus or 'NULL'}")


def _ask(path: Path, command: str) -> str | None:
    try:
        with socket.socket(socket.AF_UNIX) as link, link.makefile("rb") as reply:
            link.settimeout(TIMEOUT)
            link.connect(str(path))
            link.sendall(f"{command}\0".encode())  # Older releases do not terminate the string themselves.
            return reply.read(1 << 20).decode(errors="replace")
    except (FileNotFoundError, ConnectionRefusedError):
        return None
    except OSError as error:
        raise SourceError(f"cannot reach irqbalance at {path}: {error.strerror or error}") from None
