"""Decodes lists and watches as they arrive, so that only one object is in memory at a time."""

import fcntl
import io
import re
import sys
import termios
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial

import ijson
import urllib3

from corewarden.kube.api import ApiError, Json, decode, transport_errors

MAX_OBJECT = 16 << 20  # etcd refuses objects long before this size.
CHUNK = 1 << 16

_SMALLEST_EVENT = 100  # No event has fewer bytes.
# The apiserver begins each event like this. An event in any other form is decoded to get the same fields.
_HEAD = re.compile(
    rb'{"type":"(\w+)","object":{"kind":"Pod","apiVersion":"v1","metadata":{'
    rb'(?:"\w+":"[^"\\]*",){0,4}?"uid":"([\w-]+)"'
)
_TOO_LARGE = f"the apiserver sent an object of more than {MAX_OBJECT >> 20} MiB"
_NO_LIST = "the apiserver's answer is not a whole list in JSON: is a proxy in the way?"


def watch_events(response: urllib3.HTTPResponse, more: Callable[[], bool] = lambda: False) -> Iterator[Json]:
    """Yields the events of a watch.

    While `more()` says that further events are waiting, an ADDED event is skipped without being decoded if
    the next event is about the same object.
    """
    lines = _lines(response)
    for line in lines:
        while more() and (head := _head(line))[0] == "ADDED" and (later := next(lines, None)):
            if _head(later)[1] != head[1]:
                yield _event(line)
            line = later
        yield _event(line)


def _event(line: bytearray) -> Json:
    """Decodes an event without `managedFields`, which takes longer to decode than all the rest."""
    # That field ends the metadata. Quotes within a string are escaped, so neither mark can be inside one.
    start = line.find(b',"managedFields":[') if _HEAD.match(line) else -1
    if start > 0 and (end := line.find(b']},"spec":{', start)) > 0:
        # If the second mark lay deeper, the cut leaves brackets open and the whole line is decoded.
        with suppress(ApiError):
            return decode(line[:start] + line[end + 1 :])
    return decode(line)


def _head(line: bytearray) -> tuple[object, object]:
    """The event's type and its object's UID."""
    if found := _HEAD.match(line):
        return found[1].decode(), found[2].decode()
    event = decode(line)
    return event["type"], event["object"].get("metadata", {}).get("uid")


def _lines(response: urllib3.HTTPResponse) -> Iterator[bytearray]:
    pending = bytearray()
    # The apiserver sends each event as one HTTP chunk, which `read1` would take in pieces.
    chunks = response.read_chunked(CHUNK) if response.chunked else iter(partial(response.read1, CHUNK), b"")
    while True:
        with transport_errors():
            chunk = next(chunks, b"")
        if not chunk:
            if pending.strip():
                yield pending
            return
        pending += chunk
        if b"\n" in chunk:
            *lines, pending = pending.split(b"\n")
            yield from (line for line in lines if line and not line.isspace())
        if len(pending) > MAX_OBJECT:
            raise ApiError(_TOO_LARGE)


def is_drained(response: urllib3.HTTPResponse) -> bool:
    """True if the socket holds no further event.

    A few bytes may remain, because the end of a chunk comes as a TLS record of its own.
    """
    if (sock := getattr(response.connection, "sock", None)) is None:
        return False
    waiting = fcntl.ioctl(sock.fileno(), termios.FIONREAD, bytes(4))
    return int.from_bytes(waiting, sys.byteorder) < _SMALLEST_EVENT


def list_items(
    response: io.BufferedIOBase | urllib3.HTTPResponse, on_metadata: Callable[[Json], None]
) -> Iterator[Json]:
    """Yields a list's items. `on_metadata` gets its metadata, which comes first, as soon as that is read."""
    items, tokens = ijson.sendable_list(), ijson.sendable_list()
    body, head = ijson.items_coro(items, "items.item"), ijson.parse_coro(tokens)
    metadata: Json = {}
    awaited, unused = {"metadata", "items"}, 0
    try:
        while True:
            with transport_errors():
                # The parser scans an unfinished string again at each chunk, so chunks are large.
                chunk = response.read1(CHUNK) if awaited else response.read(CHUNK)
            if not chunk:
                break
            if awaited:
                head.send(chunk)
                for path, kind, value in tokens:
                    if path in ("metadata.resourceVersion", "metadata.continue") and kind == "string":
                        metadata[path.removeprefix("metadata.")] = value
                    elif (path, kind) == ("metadata", "end_map") and "resourceVersion" in metadata:
                        on_metadata(metadata)
                        awaited.discard(path)
                    elif path == "items" and kind in ("start_array", "null"):
                        awaited.discard(path)
                tokens.clear()
            body.send(chunk)
            unused = 0 if items else unused + len(chunk)
            if unused > MAX_OBJECT:
                raise ApiError(_TOO_LARGE)
            yield from items
            items.clear()
        body.close()
    except (ijson.JSONError, UnicodeError):
        raise ApiError(_NO_LIST) from None
    if awaited:
        raise ApiError(_NO_LIST)
