"""Lists and watches, decoded as they arrive: one object is in memory at a time."""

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

MAX_OBJECT = 16 << 20  # etcd refuses objects long before this size
CHUNK = 1 << 16

_SMALLEST_EVENT = 100  # bytes
# How the apiserver begins an event. One that is written otherwise is decoded to find the same.
_HEAD = re.compile(
    rb'{"type":"(\w+)","object":{"kind":"Pod","apiVersion":"v1","metadata":{'
    rb'(?:"\w+":"[^"\\]*",){0,4}?"uid":"([\w-]+)"'
)
_TOO_LARGE = f"the apiserver sent an object of more than {MAX_OBJECT >> 20} MiB"
_NO_LIST = "the apiserver's answer is not a whole list in JSON: is a proxy in the way?"


def watch_events(response: urllib3.HTTPResponse, more: Callable[[], bool] = lambda: False) -> Iterator[Json]:
    """Leaves out a new object's event, undecoded, if `more` have come and the next is about that object."""
    lines = _lines(response)
    for line in lines:
        while more() and (head := _head(line))[0] == "ADDED" and (later := next(lines, None)):
            if _head(later)[1] != head[1]:
                yield _event(line)
            line = later
        yield _event(line)


def _event(line: bytearray) -> Json:
    """Without `managedFields`, which ends the metadata and takes longer to decode than all the rest."""
    # Quotes within a string are escaped, so neither mark can be part of one.
    start = line.find(b',"managedFields":[') if _HEAD.match(line) else -1
    if start > 0 and (end := line.find(b']},"spec":{', start)) > 0:
        with suppress(ApiError):  # the second mark lay deeper, and the cut left brackets open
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
    """Whether the kernel holds no further event. The end of a chunk comes as a TLS record by itself."""
    if (sock := getattr(response.connection, "sock", None)) is None:
        return False
    waiting = fcntl.ioctl(sock.fileno(), termios.FIONREAD, bytes(4))
    return int.from_bytes(waiting, sys.byteorder) < _SMALLEST_EVENT


def list_items(
    response: io.BufferedIOBase | urllib3.HTTPResponse, on_metadata: Callable[[Json], None]
) -> Iterator[Json]:
    """Tells the list's metadata as soon as that is read. The apiserver sends it before the items."""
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
