"""A saved file, or standard input, as text."""

import codecs
import errno
import io
import json
import sys
from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path

from corewarden.linux.files import read_given
from corewarden.model.errors import InputError, SourceError

_COMPRESSED = (b"\x1f\x8b", b"PK\x03\x04")  # Files from gzip and zip begin with these.


def read_file(path: str, limit: int, advice: str = "") -> Iterator[str]:
    """The file's text, in pieces. "-" is standard input, and `advice` is for a file past the limit."""
    return decode(read_bytes(path, limit, advice))


def read_bytes(path: str, limit: int, advice: str = "") -> Iterator[bytes]:
    """The file's bytes, in pieces."""
    if path == "-" and sys.stdin is None:
        raise InputError("it is closed")
    try:
        chunks = read_given(None if path == "-" else Path(path), limit)
        first = next(chunks, b"")
        if first.startswith(_COMPRESSED):
            raise InputError("it is compressed. Unpack it first")
        yield first
        yield from chunks
    except SourceError as error:
        if error.errno == errno.EFBIG:
            raise too_large(limit, advice) from None
        raise InputError(f"cannot read it: {error.why}") from None


def too_large(limit: int, advice: str) -> InputError:
    return InputError(f"it is larger than the limit of {limit >> 20} MiB. {advice}".rstrip())


def decode(chunks: Iterable[bytes]) -> Iterator[str]:
    rest = iter(chunks)
    first = next(rest, b"")
    lines = io.IncrementalNewlineDecoder(None, translate=True)
    # Nothing that decides a finding lies outside ASCII. A BOM also turns up where files were joined.
    for text in codecs.iterdecode(chain([first], rest), json.detect_encoding(first), "replace"):
        yield lines.decode(text).replace("\ufeff", "")
