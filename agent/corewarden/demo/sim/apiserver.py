"""The apiserver's HTTP side, on loopback."""

import contextlib
import json
import secrets
import select
import socket
import threading
import time
from collections import Counter
from enum import Enum, auto
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, unquote, urlsplit

from corewarden.demo.sim.cluster import Cluster, Refusal
from corewarden.demo.sim.files import Files
from corewarden.demo.sim.manifest import Json

_VERBS = {"POST": "create", "PATCH": "patch", "GET": "get", "DELETE": "delete"}


class WatchFault(Enum):
    """What a proxy or a sick apiserver can do to watches alone."""

    RESET = auto()  # The connection closes without an answer.
    EMPTY = auto()  # The answer ends at once.
    EXPIRED = auto()  # The answer is 410, however new the resourceVersion is.
    GARBLED = auto()
    MUTE = auto()  # The watch opens, and then neither sends anything nor ends.


class ApiServer:
    """A simulated apiserver.

    Faults are injected with `stop()`, `start()`, `rotate_token()`, `drop_connections()`, `silence_watches()`,
    `hold_watches()`, `hold_lists()` and `cluster.compact()`, and with the attributes `delay`, `fail_with`,
    `forbidden`, `watch_fault` and `bookmarks`.
    """

    def __init__(self, cluster: Cluster, folder: Path, files: Files) -> None:
        self.cluster = cluster
        self.kubeconfig = folder / "kubeconfig"
        self.requests: Counter[str] = Counter()  # The keys look like "watch pods" or "patch nodes/status".
        self.delay = 0.0  # Each answer waits this many seconds.
        self.fail_with = 0  # If it is set, each answer has this HTTP status.
        self.forbidden: set[str] = set()  # RBAC denies these requests, named as in `requests`.
        self.watch_fault: WatchFault | None = None  # This happens to each new watch.
        self.bookmarks = True  # The API does not guarantee bookmarks.
        self.token = ""
        self.held = self.lists_held = False
        # Each continue token maps to the rest of its list.
        self.pages: dict[str, tuple[int, list[bytes]]] = {}
        self.consistent_lists = 0  # It counts the "list pods" that no cache could have answered.
        self._token_file = folder / "token"
        self._files = files
        self._port = 0
        self._server: _Server | None = None
        self.rotate_token()

    def start(self) -> None:
        if self._server:
            return
        self._server = _Server(self, self._port)
        if not self._port:
            self._port = self._server.server_port
            self._write_kubeconfig()

    def stop(self) -> None:
        if self._server:
            self._server.stop()
            self._server = None

    def rotate_token(self) -> None:
        """Replaces the token. The old one gets a 401 from now on, but open watches go on."""
        self.token = secrets.token_hex(16)
        self._files.write(self._token_file, self.token)

    def drop_connections(self) -> None:
        if self._server:
            self._server.drop_connections()

    def silence_watches(self) -> None:
        """Makes the open watches send nothing more while they stay open, as behind a lost connection."""
        with self.cluster.changed:
            for handler in self._handlers():
                handler.silent = handler.watching

    def hold_watches(self, held: bool = True) -> None:
        """Makes watches lag. They send their pending events only after `hold_watches(False)`."""
        with self.cluster.changed:
            self.held = held
            self.cluster.changed.notify_all()

    def hold_lists(self, held: bool = True) -> None:
        """Makes lists slow. They send their resourceVersion, and their items after `hold_lists(False)`."""
        with self.cluster.changed:
            self.lists_held = held
            self.cluster.changed.notify_all()

    def send_bookmarks(self) -> None:
        with self.cluster.changed:
            for handler in self._handlers():
                handler.bookmark_due = handler.watching
            self.cluster.changed.notify_all()

    def _handlers(self) -> set["_Handler"]:
        return self._server.handlers if self._server else set()

    def _write_kubeconfig(self) -> None:
        cluster = {"server": f"http://127.0.0.1:{self._port}"}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "sim",
            "contexts": [{"name": "sim", "context": {"cluster": "sim", "user": "sim"}}],
            "clusters": [{"name": "sim", "cluster": cluster}],
            "users": [{"name": "sim", "user": {"tokenFile": str(self._token_file)}}],
        }
        self._files.write(self.kubeconfig, json.dumps(config))


class _Server(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self, api: ApiServer, port: int) -> None:
        super().__init__(("127.0.0.1", port), _Handler)
        self.api = api
        self.handlers: set[_Handler] = set()
        self.stopped = threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.05,), name="sim-api", daemon=True).start()

    def server_bind(self) -> None:
        # The base class looks up the host's name, which can take seconds.
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        self.socket.bind(self.server_address)
        self.server_port = self.socket.getsockname()[1]

    def stop(self) -> None:
        self.stopped.set()
        self.shutdown()
        self.server_close()
        self.drop_connections()

    def drop_connections(self) -> None:
        with self.api.cluster.changed:
            for handler in self.handlers:
                with contextlib.suppress(OSError):
                    handler.connection.shutdown(socket.SHUT_RDWR)
            self.api.cluster.changed.notify_all()


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: _Server
    watching = silent = bookmark_due = False

    def handle(self) -> None:
        self.api, self.cluster = self.server.api, self.server.api.cluster
        with self.cluster.changed:
            self.server.handlers.add(self)
        try:
            with contextlib.suppress(OSError):
                if not self.server.stopped.is_set():
                    super().handle()
        finally:
            with self.cluster.changed:
                self.server.handlers.remove(self)

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def do_GET(self) -> None:
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        try:
            self._route(body)
        except Refusal as refusal:
            self._reply(refusal.code, refusal.status)

    do_POST = do_PATCH = do_DELETE = do_GET

    def _route(self, body: bytes) -> None:
        url = urlsplit(self.path)
        query = dict(parse_qsl(url.query))
        parts = [unquote(part) for part in url.path.partition("/v1/")[2].split("/")]
        namespace, parts = (parts[1], parts[2:]) if parts[0] == "namespaces" and parts[2:] else ("", parts)
        resource, name = "/".join(parts[::2]), "".join(parts[1:2])
        verb = _VERBS[self.command]
        if verb == "get" and not name:
            verb = "watch" if query.get("watch", "").lower() in ("1", "true") else "list"
        request = f"{verb} {resource}"
        self._admit(request)
        if resource.startswith("nodes") and name != self.cluster.node_name:
            raise Refusal(404, "NotFound", f'nodes "{name}" not found')
        match request:
            case "list pods" if namespace:
                selectors = query.get("labelSelector", ""), query.get("fieldSelector", "")
                self._reply(200, {"metadata": {}, "items": self.cluster.select(namespace, *selectors)})
            case "create pods":
                self._reply(201, self.cluster.create_pod(_parse(body)))
            case "delete pods":
                self.cluster.delete_pod(self.cluster.named_pod(namespace, name)["metadata"]["uid"])
                self._reply(200, {})
            case "get replicasets" | "get statefulsets" | "get jobs":
                if url.path not in self.cluster.objects:
                    raise Refusal(404, "NotFound", f'{resource} "{name}" not found', name)
                self._reply(200, self.cluster.objects[url.path])
            case "list pods":
                self._list(_node_of(query), query)
            case "watch pods":
                self._watch(_node_of(query), query)
            case "get nodes" | "get nodes/status":
                self._reply(200, self.cluster.node)
            case "patch nodes/status":
                self._patch(self.cluster.node, body)
            case "create events":
                self._reply(201, self.cluster.create_event(namespace, _parse(body)))
            case "get events":
                self._reply(200, self.cluster.event(namespace, name))
            case "patch events":
                self._patch(self.cluster.event(namespace, name), body)
            case _:
                raise Refusal(404, "NotFound", "the server could not find the requested resource")

    def _admit(self, request: str) -> None:
        with self.cluster.changed:
            self.api.requests[request] += 1
        self.server.stopped.wait(self.api.delay)
        if self.headers.get("Authorization") != f"Bearer {self.api.token}":
            raise Refusal(401, "Unauthorized", "Unauthorized")
        if code := self.api.fail_with:
            raise Refusal(code, HTTPStatus(code).phrase.replace(" ", ""), HTTPStatus(code).phrase)
        if request in self.api.forbidden:
            raise Refusal(403, "Forbidden", f'User "sim" cannot {request}')

    def _patch(self, target: Json, body: bytes) -> None:
        kind = self.headers.get_content_type()
        if kind not in ("application/strategic-merge-patch+json", "application/merge-patch+json"):
            raise Refusal(415, "UnsupportedMediaType", f"{kind} is not a kind of patch")
        self._reply(200, self.cluster.patch(target, _parse(body), strategic="strategic" in kind))

    def _list(self, node: str | None, query: dict[str, str]) -> None:
        with self.cluster.changed:
            rest = self.api.pages.pop(query.get("continue", ""), None)
            version, pods = rest or (self.cluster.version, self.cluster.pods(node))
            if not rest and "resourceVersion" not in query:
                self.api.consistent_lists += 1
        if "continue" in query and not rest:
            raise Refusal(410, "Expired", "The provided continue parameter is too old")
        if int(query.get("resourceVersion", 0)) > version:
            raise Refusal(504, "Timeout", "Timeout: Too large resource version")
        meta, limit = {"resourceVersion": str(version)}, int(query.get("limit", 0)) or len(pods)
        if pods[limit:]:
            meta["continue"] = secrets.token_hex(8)
            self.api.pages[meta["continue"]] = version, pods[limit:]
        self._head(200, {"Transfer-Encoding": "chunked"})
        self._chunk(
            b'{"kind":"PodList","apiVersion":"v1","metadata":%s,"items":[' % json.dumps(meta).encode()
        )
        with self.cluster.changed:
            self.cluster.changed.wait_for(lambda: not self.api.lists_held or self._hung_up())
        self._chunk(b",".join(pods[:limit]) + b"]}\n")
        self._chunk(b"")

    def _watch(self, node: str | None, query: dict[str, str]) -> None:
        deadline = time.monotonic() + float(query.get("timeoutSeconds", 1800))
        bookmarks = query.get("allowWatchBookmarks", "").lower() in ("1", "true")
        since, lines = int(query.get("resourceVersion") or 0), []
        self.silent = self.api.watch_fault is WatchFault.MUTE
        if (fault := self.api.watch_fault) and not self.silent:
            self._fail_watch(fault)
            return
        with self.cluster.changed:
            self.watching = True
            if not since:
                since = self.cluster.version
                lines = [b'{"type":"ADDED","object":%s}\n' % pod for pod in self.cluster.pods(node)]
        self._head(200, {"Transfer-Encoding": "chunked"})
        try:
            while not self._hung_up():
                if lines:
                    self._chunk(b"".join(lines))
                if not self.silent and time.monotonic() >= deadline:
                    break
                since, lines = self._await_changes(since, node, deadline, bookmarks)
        except Refusal as expired:
            self._chunk(json.dumps({"type": "ERROR", "object": expired.status}).encode() + b"\n")
        self.watching = False
        self._chunk(b"")

    def _fail_watch(self, fault: WatchFault) -> None:
        if fault is WatchFault.RESET:
            self.close_connection = True
        elif fault is WatchFault.EXPIRED:
            event = {"type": "ERROR", "object": Refusal(410, "Expired", "too old resource version").status}
            self._reply(200, json.dumps(event).encode() + b"\n")
        else:
            self._reply(200, b"<html>\n" if fault is WatchFault.GARBLED else b"")

    def _await_changes(
        self, since: int, node: str | None, deadline: float, bookmarks: bool
    ) -> tuple[int, list[bytes]]:
        with self.cluster.changed:
            if self.silent or self.api.held or (since >= self.cluster.version and not self.bookmark_due):
                self.cluster.changed.wait(1 if self.silent else min(1, deadline - time.monotonic()))
            if self.silent or self.api.held:
                return since, []
            lines = self.cluster.changes(since, node)
            if bookmarks and self.api.bookmarks and (self.bookmark_due or time.monotonic() >= deadline):
                mark = {"kind": "Pod", "metadata": {"resourceVersion": str(self.cluster.version)}}
                lines.append(json.dumps({"type": "BOOKMARK", "object": mark}).encode() + b"\n")
            self.bookmark_due = False
            return self.cluster.version, lines

    def _hung_up(self) -> bool:
        """True if the client has gone. A watching client sends nothing, so anything to read means that."""
        poll = select.poll()
        poll.register(self.connection, select.POLLIN)
        return bool(poll.poll(0))

    def _chunk(self, data: bytes) -> None:
        self.wfile.write(b"%x\r\n%s\r\n" % (len(data), data))

    def _reply(self, code: int, body: Json | bytes) -> None:
        with self.cluster.changed:
            data = body if isinstance(body, bytes) else json.dumps(body).encode()
        self._head(code, {"Content-Length": str(len(data)), **({"Retry-After": "1"} if code == 429 else {})})
        self.wfile.write(data)

    def _head(self, code: int, headers: dict[str, str]) -> None:
        self.send_response(code)
        for name, value in {"Content-Type": "application/json", **headers}.items():
            self.send_header(name, value)
        self.end_headers()


def _node_of(query: dict[str, str]) -> str | None:
    if "fieldSelector" not in query:
        return None
    field, _, value = query["fieldSelector"].partition("=")
    if field != "spec.nodeName":
        raise Refusal(400, "BadRequest", f"field label not supported: {field}")
    return value.removeprefix("=")


def _parse(body: bytes) -> Json:
    with contextlib.suppress(ValueError):
        if isinstance(parsed := json.loads(body), dict):
            return parsed
    raise Refusal(400, "BadRequest", "the body is not a JSON object")
