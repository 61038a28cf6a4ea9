"""/metrics, /report, /snapshot, /healthz and /readyz."""

import ipaddress
import socket
import socketserver
import sys
import threading
from collections.abc import Callable, Mapping, Sequence
from contextlib import ExitStack, closing, suppress
from typing import Any

from prometheus_client import CollectorRegistry
from prometheus_client.exposition import MetricsHandler

from corewarden.model.errors import InputError

MAX_CONNECTIONS = 32
TIMEOUT = 10
_PRIVATE = "/report", "/snapshot"


class Server:
    """Serves on each address of `listen`.

    Each of `probes` returns what is wrong, if anything is. `report` and `snapshot` give JSON, once there
    is any. The argument of `snapshot` is true if the client needs only what admission depends on.
    """

    def __init__(
        self,
        listen: Sequence[tuple[str, int]],
        registry: CollectorRegistry,
        probes: Mapping[str, Callable[[], str | None]],
        report: Callable[[], str | None] = lambda: None,
        snapshot: Callable[[bool], bytes | None] = lambda _: None,
    ) -> None:
        self.registry, self.probes, self.report, self.snapshot = registry, probes, report, snapshot
        with ExitStack() as stack:
            listeners = [stack.enter_context(closing(_Listener(address, self))) for address in listen]
            self._listeners = stack.pop_all()
        self.port: int = listeners[0].socket.getsockname()[1]

    def close(self) -> None:
        self._listeners.close()


class _Listener(socketserver.ThreadingTCPServer):
    daemon_threads = True
    allow_reuse_address = True
    request_queue_size = 128

    def __init__(self, address: tuple[str, int], pages: Server) -> None:
        host, port = address
        self.pages = pages
        self._open: dict[Any, None] = {}  # The oldest connection comes first.
        self._lock = threading.Lock()
        self._dual_stack = not host and socket.has_dualstack_ipv6()
        self.address_family = socket.AF_INET6 if self._dual_stack or ":" in host else socket.AF_INET
        try:
            super().__init__(address, _Handler)
        except (OSError, TypeError) as error:
            why = getattr(error, "strerror", None) or error
            raise InputError(f"cannot listen on {host}:{port}: {why}. Choose another --listen.") from None
        threading.Thread(target=self.serve_forever, args=(2,), name="http", daemon=True).start()

    def server_bind(self) -> None:
        if self._dual_stack:
            self.socket.setsockopt(socket.IPPROTO_IPV6, socket.IPV6_V6ONLY, 0)
        super().server_bind()

    def process_request(self, request: Any, client_address: Any) -> None:
        # Clients that never finish make way for new ones, so they cannot keep kubelet's probes out.
        with self._lock:
            self._open[request] = None
            if len(self._open) > MAX_CONNECTIONS:
                oldest = next(iter(self._open))
                del self._open[oldest]
                with suppress(OSError):
                    oldest.shutdown(socket.SHUT_RDWR)
        super().process_request(request, client_address)

    def shutdown_request(self, request: Any) -> None:
        with self._lock:
            self._open.pop(request, None)
        super().shutdown_request(request)

    def handle_error(self, request: Any, client_address: Any) -> None:
        if not isinstance(sys.exception(), OSError):  # A client that hangs up is not news.
            super().handle_error(request, client_address)

    def close(self) -> None:
        # The accept loop polls seldom, to cost nothing when idle. On Linux this wakes it at once.
        with suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)
        self.shutdown()
        self.server_close()


def _is_loopback(host: str) -> bool:
    """True if the peer is on this node, as a port-forward is. A dual-stack socket maps IPv4 peers."""
    return ipaddress.ip_address(host.removeprefix("::ffff:")).is_loopback


class _Handler(MetricsHandler):
    timeout = TIMEOUT
    server: _Listener

    def do_GET(self) -> None:
        path = self.path.partition("?")[0]
        if path == "/metrics":
            self.registry = self.server.pages.registry
            super().do_GET()
        elif path in _PRIVATE and not _is_loopback(self.client_address[0]):
            self._text(403, f"{path} is answered only to loopback: use kubectl port-forward")
        elif path == "/report" and (report := self.server.pages.report()):
            self._text(200, report, "application/json")
        elif path == "/snapshot" and (snapshot := self.server.pages.snapshot(self._prefers_minimal())):
            self._send(200, snapshot, "application/json")
        elif path in _PRIVATE:
            self._text(503, "the first pass has not ended")
        elif probe := self.server.pages.probes.get(path):
            problem = probe()
            self._text(503 if problem else 200, problem or "ok")
        else:
            self._text(404, "corewarden serves /metrics, /report, /snapshot, /healthz and /readyz")

    def _prefers_minimal(self) -> bool:
        return self.headers.get("Prefer") == "return=minimal"

    def _text(self, status: int, text: str, kind: str = "text/plain; charset=utf-8") -> None:
        self._send(status, f"{text}\n".encode(errors="replace"), kind)

    def _send(self, status: int, body: bytes, kind: str) -> None:
        self.send_response(status)
        self.send_header("Content-Type", kind)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)
