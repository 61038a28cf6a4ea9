"""Reads a list of any length, a page at a time."""

import io
from collections.abc import Iterator
from contextlib import closing
from typing import Any

import urllib3

from corewarden.kube.api import Api, ApiError, Json, decode, transport_errors
from corewarden.kube.streams import list_items

PAGE = 500
# A page of up to this many bytes is decoded whole. That is faster, but takes several times its size.
AT_ONCE = 8 << 20
READ_TIMEOUT = 65.0  # The apiserver gives up after 60 s, and says why.


def list_all(api: Api, path: str, **query: str) -> Iterator[Json]:
    query = {key: value for key, value in query.items() if value} | {"limit": str(PAGE)}
    while True:
        metadata: Json = {}
        try:
            yield from _page(api, path, query, metadata)
        except ApiError as error:
            # If the list outlasts etcd's snapshot, the error has a token that continues it in a newer one.
            metadata = error.answer.get("metadata") or {}
            if error.status != 410 or not metadata.get("continue"):
                raise
        if not (token := metadata.get("continue")):
            return
        if token == query.get("continue"):
            raise ApiError(f"the apiserver sends one page of {path} over and over: is a proxy in the way?")
        query = {key: value for key, value in query.items() if not key.startswith("resourceVersion")}
        query["continue"] = token


def _page(api: Api, path: str, query: dict[str, str], metadata: Json) -> Iterator[Json]:
    try:
        response, start = _begin(api, path, query)
    except ApiError as error:
        if error.status or "continue" not in query:
            raise
        # One lost connection should not cost the pages read so far.
        response, start = _begin(api, path, query)
    if len(start) == AT_ONCE:
        with closing(response):
            yield from list_items(io.BufferedReader(_Rest(start, response)), metadata.update)
        return
    page = decode(start)
    if not isinstance(page.get("items", ""), list | None) or not isinstance(page.get("metadata"), dict):
        raise ApiError(f"the apiserver's answer to {path} is not a list: is a proxy in the way?")
    metadata.update(page["metadata"])
    yield from page["items"] or ()


def _begin(api: Api, path: str, query: dict[str, str]) -> tuple[urllib3.HTTPResponse, bytes]:
    response = api.open("GET", path, query=query, read_timeout=READ_TIMEOUT)
    parts, room = [], AT_ONCE
    with transport_errors():
        while room and (part := response.read(min(room, 1 << 20))):
            parts.append(part)
            room -= len(part)
    return response, b"".join(parts)


class _Rest(io.RawIOBase):
    """A response, with what has been read of it put back."""

    def __init__(self, start: bytes, response: urllib3.HTTPResponse) -> None:
        self._start, self._response = io.BytesIO(start), response

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        return self._start.readinto(buffer) or self._response.readinto(buffer)
