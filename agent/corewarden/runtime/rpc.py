"""Unary gRPC calls on a Unix socket."""

import stat
from pathlib import Path
from typing import TypeVar

import grpc
from google.protobuf.message import Message

from corewarden.model.errors import SourceError

M = TypeVar("M", bound=Message)

_OPTIONS = (
    ("grpc.max_receive_message_length", 16 << 20),
    ("grpc.default_authority", "localhost"),  # Go servers reject the socket's path as an authority.
    ("grpc.use_local_subchannel_pool", 1),  # Otherwise a new channel would inherit the old one's back-off.
    ("grpc.enable_http_proxy", 0),
    # A local socket needs no probes of its bandwidth. Their timers wake gRPC's threads between passes, which
    # would be a quarter of an idle agent's CPU. The window that they would find is given instead.
    ("grpc.http2.bdp_probe", 0),
    ("grpc.http2.lookahead_bytes", 4 << 20),
)


class TimedOutError(SourceError):
    """The peer is there but does not answer."""


class RejectedError(SourceError):
    """The peer has answered with an error."""


class Channel:
    """A channel that connects on first use, and again after a failure: a restarted peer has a new socket."""

    def __init__(self, socket: Path, service: str, peer: str, advice: str) -> None:
        self._socket, self._service, self._peer, self._advice = socket, service, peer, advice
        self._channel: grpc.Channel | None = None

    def call(self, method: str, request: Message, reply: type[M], timeout: float) -> M:
        if self._channel is None:
            self._channel = grpc.insecure_channel(f"unix:{self._socket}", _OPTIONS)
        invoke: grpc.UnaryUnaryMultiCallable[bytes, M] = self._channel.unary_unary(
            f"/{self._service}/{method}", response_deserializer=reply.FromString
        )
        try:
            return invoke(request.SerializeToString(), timeout=timeout)
        except grpc.RpcError as error:
            code, details = error.code(), error.details()
        if code not in (grpc.StatusCode.UNAVAILABLE, grpc.StatusCode.DEADLINE_EXCEEDED):
            raise RejectedError(f"{self._peer} at {self._socket} refused {method}: {code.name}: {details}")
        self.close()
        if code is grpc.StatusCode.DEADLINE_EXCEEDED:
            raise TimedOutError(f"{self._peer} at {self._socket} did not answer {method} in {timeout:g} s")
        raise SourceError(
            f"cannot reach {self._peer} at {self._socket}: {self._why(details or '')}. {self._advice}"
        )

    def close(self) -> None:
        channel, self._channel = self._channel, None
        if channel:
            channel.close()

    def _why(self, details: str) -> str:
        try:
            is_socket = stat.S_ISSOCK(self._socket.stat().st_mode)
        except OSError as error:
            return "there is no such socket" if isinstance(error, FileNotFoundError) else str(error.strerror)
        return details.rpartition(f"{self._socket}: ")[2] if is_socket else "it is not a socket"
