"""Files, with a size limit on reads, and errors that name the file."""

import errno
import os
import socket
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from pathlib import Path

from corewarden.model.errors import SourceError

Entry = os.DirEntry[str]


@contextmanager
def trying(to: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise SourceError(f"cannot {to}: {error.strerror}") from error


def vanished(error: BaseException) -> bool:
    return getattr(error, "errno", None) in (errno.ENOENT, errno.ENODEV)


def read_chunks(source: Path | str | int, limit: int) -> Iterator[bytes]:
    """Yields a file's content. A path never blocks, even a FIFO. A descriptor is waited for and left open."""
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
            raise _too_large(limit)
    except OSError as error:
        raise SourceError(f"cannot read {source}: {error.strerror}") from error


def read_given(path: Path | None, limit: int) -> Iterator[bytes]:
    """A file that a person has named, or standard input. A pipe is waited for, as in `<(kubectl ...)`."""
    with trying(f"read {path}"), path.open("rb") if path else nullcontext(sys.stdin.buffer) as file:
        yield from read_chunks(file.fileno(), limit)


def read_bytes(path: Path | str, limit: int) -> bytes:
    """The file's content. The read never blocks, even on a FIFO."""
    # A pass reads hundreds of one-line files, and the buffered open() would cost three times as much.
    try:
        descriptor, data = os.open(path, os.O_RDONLY | os.O_NONBLOCK), bytearray()
        try:
            while chunk := os.read(descriptor, 65536):
                data += chunk
                if len(data) > limit:
                    raise _too_large(limit)
        finally:
            os.close(descriptor)
    except OSError as error:
        raise SourceError(f"cannot read {path}: {error.strerror}") from error
    return bytes(data)


def read_text(path: Path | str, limit: int = 16 << 20) -> str:
    return read_bytes(path, limit).decode(errors="replace")


def read_line(path: str) -> str:
    """A kernel file of one line, which the first read gives whole. A pass reads hundreds of these."""
    try:
        descriptor = os.open(path, os.O_RDONLY | os.O_NONBLOCK)
        try:
            return os.read(descriptor, 65536).decode(errors="replace")
        finally:
            os.close(descriptor)
    except OSError as error:
        raise SourceError(f"cannot read {path}: {error.strerror}") from error


def _too_large(limit: int) -> OSError:
    return OSError(errno.EFBIG, f"it is larger than {limit} bytes")


def read_optional(path: Path | str, limit: int = 16 << 20, *, control: bool = False) -> str | None:
    """The file's text, or None if there is no such file.

    Set `control` for a cgroup's file, which can also vanish in mid-read or be turned off.
    """
    try:
        return read_text(path, limit)
    except SourceError as error:
        if error.errno == errno.ENOENT or (control and error.errno in (errno.ENODEV, errno.EOPNOTSUPP)):
            return None
        raise


def read_if_present(path: Path, limit: int) -> str | None:
    """The file's text, or None if its folder exists without it.

    A missing mount or a dangling link may hide the file, and so raises SourceError.
    """
    hidden = (text := read_optional(path, limit)) is None and (path.is_symlink() or not path.parent.is_dir())
    return read_text(path, limit) if hidden else text


def present(path: Path) -> bool:
    """True if the path exists. It raises if the folder may not be searched, since it cannot tell."""
    with trying(f"read {path}"), suppress(FileNotFoundError, NotADirectoryError):
        return bool(path.lstat())
    return False


def entries(folder: Path | str, keep: Callable[[Entry], bool] | None = None) -> list[Entry]:
    """The folder's entries, or none if there is no such folder."""
    with trying(f"list {folder}"), suppress(FileNotFoundError), os.scandir(folder) as found:
        return list(filter(keep, found))
    return []


def subfolders(folder: Path | str) -> list[Entry]:
    return entries(folder, os.DirEntry.is_dir)


def stamp(path: Path) -> tuple[int, int, int] | None:
    """A value that changes whenever the file is replaced or rewritten. None if the file cannot be seen."""
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_ino, status.st_mtime_ns, status.st_size


def modified(path: Path) -> float | None:
    return found[1] / 1e9 if (found := stamp(path)) else None


def refusal(path: Path, timeout: float) -> OSError | None:
    """The error from connecting to a Unix socket, or None if it takes the connection."""
    try:
        with socket.socket(socket.AF_UNIX) as probe:
            probe.settimeout(timeout)
            probe.connect(str(path))
    except OSError as error:
        return error
    return None


def boot_id(proc_root: Path) -> str:
    return read_text(proc_root / "sys/kernel/random/boot_id").strip()


def write_value(path: Path | str, value: object) -> None:
    """Writes to one of the kernel's files. It never creates the file."""
    with trying(f"write {path}"), os.fdopen(os.open(path, os.O_WRONLY | os.O_TRUNC), "wb", 0) as file:
        os.write(file.fileno(), f"{value}\n".encode())


def require_writable(path: Path | str, *, mount_only: bool = False) -> None:
    # This comes first, because it also says no for a file that has just gone, which `statvfs` then shows.
    allowed = mount_only or os.access(path, os.W_OK)
    with suppress(OSError):  # The write itself will report any other error.
        if os.statvfs(path).f_flag & os.ST_RDONLY:
            raise SourceError(f"cannot write {path}: it is mounted read-only")
        if not allowed:
            raise SourceError(f"cannot write {path}: permission denied")


def replace_file(path: Path, text: str, before: Callable[[], None] = lambda: None) -> None:
    """Replaces a file atomically, so that a kill at any moment leaves the old text or the new, whole.

    `before` runs once the new text is on disk, just before the rename.
    """
    draft = path.with_suffix(".tmp")
    try:
        with draft.open("w") as file:
            file.write(text)
            file.flush()
            os.fsync(file.fileno())
        before()
        draft.replace(path)
    except OSError:
        with suppress(OSError):
            draft.unlink()
        raise
