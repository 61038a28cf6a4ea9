"""Small files, read with a size limit and errors that name the file."""

import os
from pathlib import Path

from corewarden.model.errors import SourceError


def read_text(path: Path | str, limit: int = 16 << 20) -> str:
    # Not open(): a pass reads hundreds of one-line files, and a buffered text file costs three times as much.
    data = bytearray()
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            while len(data) <= limit and (chunk := os.read(descriptor, 65536)):
                data += chunk
        finally:
            os.close(descriptor)
    except OSError as error:
        raise SourceError(f"cannot read {path}: {error.strerror}") from error
    if len(data) > limit:
        raise SourceError(f"cannot read {path}: it is larger than {limit} bytes")
    return data.decode(errors="replace")


def stamp(path: Path) -> tuple[int, int, int] | None:
    """Changes whenever the file is replaced or rewritten. None if it cannot be seen."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_mtime_ns, status.st_size
