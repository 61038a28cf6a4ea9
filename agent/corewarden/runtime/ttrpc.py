"""NRI's transport: two ttrpc connections, multiplexed on one Unix socket."""

import select
import socket
import struct
import threading
from contextlib import suppress
from dataclasses import dataclass, field
from enum import IntEnum
from typing import TypeVar

from google.protobuf.message import DecodeError, Message

from corewarden.model.errors import SourceError
from corewarden.runtime.stubs import nri_pb2 as pb

MAX_MESSAGE = 4 << 20  # This is ttrpc's own limit.
# The runtime reads each mux frame into a buffer of this size, and fails on one that does not fit.
MAX_SENT_CHUNK = 4096
SEND_TIMEOUT = 2.0

REQUEST, RESPONSE = 1, 2
OK, UNIMPLEMENTED = 0, 12

_MUX = struct.Struct(">II")  # The fields are the channel and the length.
_HEADER = struct.Struct(">IIBB")  # The fields are the length, the stream, the kind and the flags.
_M = TypeVar("_M", bound=Message)


class LinkError(SourceError):
    """The peer has gone, or has sent what cannot be read. The text never quotes a payload."""


class Channel(IntEnum):
    """A multiplexed connection, named after the side that serves the calls on it."""

    PLUGIN = 1
    RUNTIME = 2

    @property
    def service(self) -> str:
        return f"nri.pkg.api.v1alpha1.{self.name.title()}"


@dataclass(frozen=True, slots=True)
class Frame:
    channel: Channel
    stream: int
    kind: int
    body: bytes = field(repr=False)

    def encode(self) -> bytes:
        _check_size("ttrpc message", len(self.body), MAX_MESSAGE)
        data = _HEADER.pack(len(self.body), self.stream, self.kind, 0) + self.body
        chunks = (data[at : at + MAX_SENT_CHUNK] for at in range(0, len(data), MAX_SENT_CHUNK))
        return b"".join(_MUX.pack(self.channel, len(chunk)) + chunk for chunk in chunks)


def request(channel: Channel, stream: int, method: str, payload: bytes, timeout: float = 0) -> Frame:
    body = pb.TtrpcRequest(
        service=channel.service, method=method, payload=payload, timeout_nano=int(timeout * 1e9)
    )
    return Frame(channel, stream, REQUEST, body.SerializeToString())


def response(channel: Channel, stream: int, payload: bytes = b"", code: int = OK, message: str = "") -> Frame:
    body = pb.TtrpcResponse(status=pb.TtrpcStatus(code=code, message=message), payload=payload)
    return Frame(channel, stream, RESPONSE, body.SerializeToString())


def decode(kind: type[_M], data: bytes) -> _M:
    try:
        return kind.FromString(data)
    except DecodeError:
        raise LinkError(f"{len(data)} bytes are not a valid {kind.__name__}") from None


class Parser:
    """Turns bytes, cut anywhere, into frames. It holds at most one unfinished frame for each channel."""

    def __init__(self) -> None:
        self._trunk = bytearray()
        self._channels = {channel: bytearray() for channel in Channel}

    def feed(self, data: bytes) -> list[Frame]:
        """The frames that `data` completes. After a LinkError the stream cannot be picked up again."""
        self._trunk += data
        frames: list[Frame] = []
        while len(self._trunk) >= _MUX.size:
            number, length = _MUX.unpack_from(self._trunk)
            _check_size("mux frame", length, _HEADER.size + MAX_MESSAGE)
            end = _MUX.size + length
            if len(self._trunk) < end:
                break
            if number in self._channels:  # The runtime, too, skips a channel that it has not opened.
                frames += self._messages(Channel(number), self._trunk[_MUX.size : end])
            del self._trunk[:end]
        return frames

    def _messages(self, channel: Channel, data: bytearray) -> list[Frame]:
        held = self._channels[channel]
        held += data
        frames = []
        while len(held) >= _HEADER.size:
            length, stream, kind, _ = _HEADER.unpack_from(held)
            _check_size("ttrpc message", length, MAX_MESSAGE)
            end = _HEADER.size + length
            if len(held) < end:
                break
            frames.append(Frame(channel, stream, kind, bytes(held[_HEADER.size : end])))
            del held[:end]
        return frames


class Link:
    """A connected socket. One thread receives and closes; any thread may send or hang up."""

    def __init__(self, connected: socket.socket) -> None:
        connected.settimeout(SEND_TIMEOUT)
        self._socket = connected
        self._parser = Parser()
        self._sending = threading.Lock()
        self._poll = select.poll()
        self._poll.register(connected, select.POLLIN)

    def send(self, frame: Frame) -> None:
        data = frame.encode()
        with self._sending:
            try:
                self._socket.sendall(data)
            except OSError as error:
                self.hang_up()  # Half a frame may have gone out.
                raise LinkError(f"cannot send: {error.strerror or error}") from None

    def receive(self, timeout: float | None) -> list[Frame]:
        """The frames that one read completes: none if it brings only a part of one, or time runs out."""
        if not self._poll.poll(None if timeout is None else max(timeout, 0) * 1000):
            return []
        try:
            data = self._socket.recv(1 << 16)
        except ConnectionResetError:
            data = b""
        except OSError as error:
            raise LinkError(f"cannot receive: {error.strerror or error}") from None
        if not data:
            raise LinkError("the connection was closed")
        return self._parser.feed(data)

    def hang_up(self) -> None:
        """Ends any send or receive that is waiting."""
        with suppress(OSError):
            self._socket.shutdown(socket.SHUT_RDWR)

    def close(self) -> None:
        self.hang_up()
        with self._sending:
            self._socket.close()


def _check_size(what: str, length: int, limit: int) -> None:
    if length > limit:
        raise LinkError(f"a {what} of {length} bytes is over the limit of {limit}")
