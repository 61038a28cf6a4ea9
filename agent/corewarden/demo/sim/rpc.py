"""A gRPC service on a Unix socket that can be stopped, started again and made to hang."""

import threading
from collections import Counter
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc

Method = Callable[[bytes], bytes]


class RpcFailure(Exception):
    def __init__(self, code: grpc.StatusCode, text: str) -> None:
        super().__init__(text)
        self.code = code


class RpcServer:
    def __init__(self, socket: Path, service: str, methods: Mapping[str, Method]) -> None:
        self.socket = socket
        self.calls: Counter[str] = Counter()
        self._service = service
        self._methods = methods
        self._running: tuple[grpc.Server, ThreadPoolExecutor] | None = None
        self._hung = False
        self._changed = threading.Condition()

    def start(self) -> None:
        """Starts serving on a new socket file, as a restarted daemon does."""
        if self._running:
            return
        self.socket.parent.mkdir(parents=True, exist_ok=True)
        handlers = {name: self._handler(name) for name in self._methods}
        workers = ThreadPoolExecutor(4, thread_name_prefix="sim-rpc")
        server = grpc.server(workers, [grpc.method_handlers_generic_handler(self._service, handlers)])
        server.add_insecure_port(f"unix:{self.socket}")
        server.start()
        self._running = server, workers

    def stop(self) -> None:
        if self._running:
            (server, workers), self._running = self._running, None
            self.hang(False)
            server.stop(None).wait()
            workers.shutdown()
            self.socket.unlink(missing_ok=True)

    def hang(self, hung: bool = True) -> None:
        """Accepts calls and answers none, until `hang(False)`."""
        with self._changed:
            self._hung = hung
            self._changed.notify_all()

    def _handler(self, name: str) -> "grpc.RpcMethodHandler[bytes, bytes]":
        def handle(request: bytes, context: grpc.ServicerContext) -> bytes:
            with self._changed:
                self.calls[name] += 1
                while self._hung and context.is_active():
                    self._changed.wait(0.1)
            try:
                return self._methods[name](request) if context.is_active() else b""
            except RpcFailure as failure:
                context.abort(failure.code, str(failure))

        return grpc.unary_unary_rpc_method_handler(handle)
