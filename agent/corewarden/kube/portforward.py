"""One HTTP request to a pod's port, through the apiserver and kubelet.

The WebSocket is opened by the client that makes every other request, so TLS, proxies, credentials and
`Retry-After` are the same for it. Python's own port-forward has none of them right, and no deadline.
"""

import http.client
import io
import secrets
import time
from base64 import b64encode
from collections.abc import Mapping
from contextlib import closing
from typing import Any, NamedTuple
from urllib.parse import quote

import urllib3
from websocket import ABNF, WebSocketException, frame_buffer

from corewarden.kube.api import Api, SilenceError
from corewarden.model.errors import SourceError

_REFUSED = "connection refused"
_DATA, _ERRORS = 0, 1  # These are channels. Each begins with the port's number, in two bytes.


class Answer(NamedTuple):
    status: int
    body: bytes


def pod_path(namespace: str, name: str = "") -> str:
    return f"/api/v1/namespaces/{quote(namespace, safe='')}/pods/{quote(name, safe='')}".rstrip("/")


def get(
    api: Api,
    namespace: str,
    pod: str,
    port: int,
    path: str,
    timeout: float,
    *,
    limit: int,
    headers: Mapping[str, str],
) -> Answer:
    """The pod's answer to a GET, which may take `timeout` seconds and `limit` bytes."""
    lines = (
        f"GET {path} HTTP/1.0",
        "Host: localhost",
        *(f"{name}: {value}" for name, value in headers.items()),
    )
    request = "\r\n".join((*lines, "", "")).encode()
    upgrade = {
        "Accept": "*/*",
        "Connection": "Upgrade",
        "Upgrade": "websocket",
        "Sec-WebSocket-Version": "13",
        "Sec-WebSocket-Key": b64encode(secrets.token_bytes(16)).decode(),
        "Sec-WebSocket-Protocol": "v4.channel.k8s.io",
    }
    address, query = f"{pod_path(namespace, pod)}/portforward", {"ports": str(port)}
    try:
        with closing(api.open("GET", address, query=query, headers=upgrade, read_timeout=timeout)) as opened:
            if opened.status != 101:
                raise SourceError("port-forward got no WebSocket: is a proxy in the way?")
            tunnel = _Tunnel(opened, time.monotonic() + timeout, limit)
            tunnel.send(bytes([_DATA]) + request)
            answer = http.client.HTTPResponse(tunnel)  # type: ignore[arg-type]
            answer.begin()
            if answer.chunked:  # `http.client` would set aside whatever size a chunk claims to have.
                raise SourceError("its answer to an HTTP/1.0 request comes in chunks, so it is no agent")
            if (answer.length or 0) > limit:
                raise _too_large(limit)
            return Answer(answer.status, answer.read())
    except (TimeoutError, SilenceError):
        raise SourceError(f"no answer in {timeout:g} s") from None
    except (OSError, ValueError, http.client.HTTPException, WebSocketException) as error:
        raise SourceError(f"port-forward broke off: {str(error)[:200]}") from None


def _too_large(limit: int) -> SourceError:
    return SourceError(f"its answer is larger than {limit >> 20} MiB")


class _Tunnel(io.RawIOBase):
    """The data channel, as the socket that `http.client` reads."""

    def __init__(self, upgraded: urllib3.HTTPResponse, deadline: float, limit: int) -> None:
        response: Any = upgraded
        # The first frames can have been read along with the headers, so the same buffer must be read on.
        self._socket, self._file = response.connection.sock, response._fp.fp
        self._deadline, self._limit, self._received = deadline, limit, 0
        self._frames = frame_buffer(self._receive, True)
        self._channel, self._unread, self._to_skip = _DATA, io.BytesIO(), {_DATA: 2, _ERRORS: 2}

    def makefile(self, _mode: str) -> io.BufferedReader:
        return io.BufferedReader(self)

    def readable(self) -> bool:
        return True

    def send(self, data: bytes, opcode: int = ABNF.OPCODE_BINARY) -> None:
        self._socket.sendall(ABNF.create_frame(data, opcode).format())

    def readinto(self, buffer: Any) -> int:
        while not (count := self._unread.readinto(buffer)):
            try:
                frame = self._frames.recv_frame()
            except EOFError:
                break
            data: Any = frame.data
            if frame.opcode == ABNF.OPCODE_CLOSE:
                break
            if frame.opcode == ABNF.OPCODE_PING:
                self.send(data, ABNF.OPCODE_PONG)
            elif frame.opcode == ABNF.OPCODE_CONT:
                self._take(data)
            elif frame.opcode == ABNF.OPCODE_BINARY and data:
                self._channel = data[0]
                self._take(data[1:])
        return count

    def _take(self, data: bytes) -> None:
        skip = self._to_skip.get(self._channel, 0)
        self._to_skip[self._channel] = max(0, skip - len(data))
        if self._channel == _DATA:
            self._unread = io.BytesIO(data[skip:])
        elif data[skip:]:
            # The runtime's message begins with IDs and ends with a cause. That cause belongs to its second
            # attempt, over IPv6, so a refusal anywhere in the message is preferred.
            words = data[skip:].decode(errors="replace").strip()
            cause = _REFUSED if _REFUSED in words else words.rpartition(": ")[2]
            raise SourceError(f"port-forward failed: {cause[:200]}")

    def _receive(self, size: int) -> bytes:
        if (left := self._deadline - time.monotonic()) <= 0:
            raise TimeoutError
        self._socket.settimeout(left)
        data: bytes = self._file.read1(size)
        self._received += len(data)
        if self._received > self._limit:
            raise _too_large(self._limit)
        if not data:
            raise EOFError
        return data
