"""Files, with a size limit on reads, and errors that name the file."""

import errno
import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from corewarden.model.errors import SourceError


def read_chunks(source: Path | str | int, limit: int) -> Iterator[bytes]:
    """A path never blocks, even if it is a FIFO. A descriptor is waited for, and left open."""
    # Not open(): a pass reads hundreds of one-line files, and a buffered text file costs three times as much.
    try:
        size, total = os.fstat(source).st_size if isinstance(source, int) else 0, 0
        descriptor = source if isinstance(source, int) else os.open(source, os.O_RDONLY | os.O_NONBLOCK)
        try:
            while size <= limit and total <= limit and (chunk := os.read(descriptor, 65536)):
                total += len(chunk)
                yield chunk
        finally:
            if descriptor != source:
                os.close(descriptor)
        if size > limit or total > limit:
            raise OSError(errno.EFBIG, f"it is larger than {limit} bytes")
    except OSError as error:
        raise SourceError(f"cannot read {source}: {error.strerror}") from error


def read_bytes(path: Path | str, limit: int) -> bytes:
    return b"".join(read_chunks(path, limit))


def read_text(path: Path | str, limit: int = 16 << 20) -> str:
    return b"".join(read_chunks(path, limit)).decode(errors="replace")


def read_if_present(path: Path, limit: int) -> str | None:
    """None only if the folder is there without it: a missing mount or a dangling link hides a file."""
    try:
        return read_text(path, limit)
    except SourceError as error:
        if isinstance(error.__cause__, FileNotFoundError) and path.parent.is_dir() and not path.is_symlink():
            return None
        raise


def stamp(path: Path) -> tuple[int, int, int] | None:
    """Changes whenever the file is replaced or rewritten. None if it cannot be seen."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_mtime_ns, status.st_size


def boot_id(proc_root: Path) -> str:
    return read_text(proc_root / "sys/kernel/random/boot_id").strip()


def write_value(path: Path | str, value: object) -> None:
    """To one of the kernel's files."""
    try:
        descriptor = os.open(path, os.O_WRONLY | os.O_TRUNC)  # never O_CREAT: the kernel makes these files
        try:
            os.write(descriptor, f"{value}\n".encode())
        finally:
            os.close(descriptor)
    except OSError as error:
        raise SourceError(f"cannot write {path}: {error.strerror}") from error


def require_writable(path: Path | str, *, mount_only: bool = False) -> None:
    allowed = mount_only or os.access(path, os.W_OK)  # first, as it says no of a file that has just gone
    with suppress(OSError):  # the write will tell
        if os.statvfs(path).f_flag & os.ST_RDONLY:
            raise SourceError(f"cannot write {path}: it is mounted read-only")
        if not allowed:
            raise SourceError(f"cannot write {path}: permission denied")


def replace_file(path: Path, text: str) -> None:
    """A kill at any moment leaves the old text or the new, whole."""
    draft = path.with_suffix(".tmp")
    try:
        with draft.open("w") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError:
        with suppress(OSError):
            draft.unlink()
        raise
