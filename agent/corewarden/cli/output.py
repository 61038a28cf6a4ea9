"""What every command prints with, and its exit codes."""

import os
import sys
from collections.abc import Iterable
from contextlib import suppress

from corewarden.export.terminal import printable
from corewarden.model.findings import Finding, Severity

CLEAN, FOUND, UNKNOWN = 0, 1, 2


def exit_code(findings: Iterable[Finding], *, complete: bool) -> int:
    if any(finding.severity is not Severity.INFO for finding in findings):
        return FOUND
    return CLEAN if complete else UNKNOWN


def wants_colour() -> bool:
    return sys.stdout.isatty() and not os.environ.get("NO_COLOR") and os.environ.get("TERM") != "dumb"


def write(text: str) -> None:
    """Prints to standard output, escaping what its encoding lacks."""
    encoding = sys.stdout.encoding or "utf-8"
    try:
        print(text.encode(encoding, "backslashreplace").decode(encoding), flush=True)
    except BrokenPipeError:
        # The reader has seen enough, as `head` does. Python would otherwise fail on its last flush at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def tell(message: str) -> None:
    """Prints one line to standard error, unless the terminal has hung up."""
    with suppress(OSError):
        print(f"corewarden: {printable(message)}", file=sys.stderr)
