"""An apiserver of many nodes, on loopback. It forwards ports, and runs a probe's script in a real shell."""

import gzip
import json
import shutil
import socket
import ssl
import subprocess
import tempfile
import threading
import time
from base64 import b64encode
from collections.abc import Callable, Iterable
from contextlib import suppress
from hashlib import sha1
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import parse_qsl, urlsplit

from websocket import ABNF, frame_buffer

from tests.fleet.objects import Json

_WEBSOCKET = b"258EAFA5-E914-47DA-95CA-C5AB0DC85B11"
Port = Callable[[bytes], bytes]  # a request to its answer. An OSError goes to the error channel.


class Call(NamedTuple):
    method: str
    path: str
    query: dict[str, str]
    headers: Any
    at: float


class Refusal(Exception):
    def __init__(self, code: int, message: str = "", retry_after: int = 0, **more: object) -> None:
        self.code, self.retry_after = code, retry_after
        self.status = {"kind": "Status", "code": code, "message": message, **more}


class Stored(NamedTuple):
    namespace: str
    node: str
    labels: dict[str, str]
    text: Callable[[], bytes]


def stored(raw: Json) -> Stored:
    meta, node = raw["metadata"], raw.get("spec", {}).get("nodeName", "")
    return Stored(meta.get("namespace", ""), node, meta.get("labels", {}), lambda: json.dumps(raw).encode())


def answering(**routes: tuple[int, object]) -> Port:
    """`answering(report=(200, {...}))`. Any other path gets an agent's 404."""

    def answer(request: bytes) -> bytes:
        status, body = routes.get(request.split()[1].decode()[1:], (404, "corewarden serves /metrics"))
        data = (body if isinstance(body, str) else json.dumps(body, indent=2)).encode()
        return b"HTTP/1.0 %d -\r\nContent-Length: %d\r\n\r\n%s" % (status, len(data), data)

    return answer


def local(port: int) -> Port:
    def relay(request: bytes) -> bytes:
        with socket.create_connection(("127.0.0.1", port)) as connection, connection.makefile("rb") as file:
            connection.sendall(request)
            return file.read()

    return relay


class FleetServer(ThreadingHTTPServer):
    request_queue_size = 256

    def __init__(self, folder: Path, *, tls: bool = False) -> None:
        super().__init__(("127.0.0.1", 0), _Handler)
        self.nodes: dict[str, Stored] = {}
        self.pods: dict[str, Stored] = {}
        self.ports: dict[tuple[str, int], Port] = {}  # by pod
        self.probes: dict[str, Json] = {}  # those that exist
        self.created: list[Json] = []
        self.logs: dict[tuple[str, str], str] = {}  # by pod and container
        self.events: dict[str, list[Json]] = {}  # by pod
        self.calls: list[Call] = []
        self.admit: Callable[[Call], object] = lambda _: None  # may wait, or raise a Refusal
        self.kubelet: Callable[[Json], object] = self.run_probe
        self.between_reads: Callable[[], object] = lambda: None
        self.latency = 0.0  # of a round trip
        self.pages: dict[str, bytes] | None = None  # if set, lists are made once
        self.folder, self.kubeconfig = folder, folder / "kubeconfig"
        self.cluster = {"server": f"http{'s' * tls}://127.0.0.1:{self.server_port}"}
        self.tls = self._certify() if tls else None
        self.configure()
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def server_bind(self) -> None:
        self.socket.bind(self.server_address)  # the base class looks up the host's name
        self.server_port = self.socket.getsockname()[1]

    def __exit__(self, *_: object) -> None:
        self.shutdown()
        self.server_close()

    def _certify(self) -> ssl.SSLContext:
        key, certificate = self.folder / "tls.key", self.folder / "tls.crt"
        signing = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=it -addext subjectAltName=IP:127.0.0.1"
        subprocess.run(
            [*signing.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True
        )
        self.cluster["certificate-authority"] = str(certificate)
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(certificate, key)
        return context

    def configure(self, user: Json | None = None, **context: str) -> None:
        config = {
            "current-context": "sim",
            "contexts": [{"name": "sim", "context": {"cluster": "sim", "user": "sim", **context}}],
            "clusters": [{"name": "sim", "cluster": self.cluster}],
            "users": [{"name": "sim", "user": user or {"token": "sim"}}],
        }
        self.kubeconfig.write_text(json.dumps(config))

    def add(self, *objects: Json) -> None:
        for raw in objects:
            (self.pods if "spec" in raw else self.nodes)[raw["metadata"]["name"]] = stored(raw)

    def root(self, node: str) -> Path:
        """kubelet's."""
        (folder := self.folder / node).mkdir(exist_ok=True)
        return folder

    def run_probe(self, pod: Json) -> None:
        """As kubelet does: it waits for a missing file, and a container keeps the files that it started with.

        The first container's `sleep` lasts until the client has seen it run and `between_reads` has ended.
        """
        name, spec = pod["metadata"]["name"], pod["spec"]
        root = self.root(spec["nodeName"])
        files = {each["name"]: root / Path(each["hostPath"]["path"]).name for each in spec["volumes"]}
        if missing := [volume for volume, file in files.items() if not file.exists()]:
            said = 'MountVolume.SetUp failed for volume "{}" : hostPath type check failed: it is not a file'
            self.events[name] = [{"message": said.format(volume)} for volume in missing]
            set_state(pod, waiting={"reason": "PodInitializing"})
            return
        for container in spec["initContainers"] + spec["containers"]:
            mounts = Path(tempfile.mkdtemp(dir=self.folder))
            for mount in container["volumeMounts"]:
                file = files[mount["name"]]
                (shutil.copytree if file.is_dir() else shutil.copy)(
                    file, mounts / Path(mount["mountPath"]).name
                )
            script = container["command"][2].replace("/kubelet", str(mounts))
            command = ["sh", "-c", f"sleep() {{ echo >&2; read -r go; }}\n{script}"]
            pipe = subprocess.PIPE
            with subprocess.Popen(command, stdin=pipe, stdout=pipe, stderr=pipe, text=True) as shell:
                assert shell.stderr
                if sleeps := shell.stderr.readline():
                    set_state(pod, running={})
                    while name in self.probes and self.lists_of(spec["nodeName"]) < 2:
                        time.sleep(0.002)
                    self.between_reads()
                self.logs[name, container["name"]] = shell.communicate(sleeps)[0]
        ended = {"terminated": {"exitCode": shell.returncode}}
        statuses = [{"name": container["name"], "state": ended}]
        pod["status"] = {"phase": "Succeeded", "containerStatuses": statuses}

    def lists_of(self, node: str) -> int:
        return sum(call.query.get("fieldSelector") == f"spec.nodeName={node}" for call in self.calls)


def set_state(pod: Json, **state: Json) -> None:
    """Sets the state of a probe's first container."""
    statuses = [{"name": pod["spec"]["initContainers"][0]["name"], "state": state}]
    pod["status"] = {"phase": "Pending", "initContainerStatuses": statuses}


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: FleetServer

    def setup(self) -> None:
        if self.server.tls:
            time.sleep(2 * self.server.latency)  # TCP's handshake, and TLS's
            self.request = self.server.tls.wrap_socket(self.request, server_side=True)
        super().setup()

    def handle(self) -> None:
        with suppress(OSError):
            super().handle()

    def finish(self) -> None:
        super().finish()
        self.request.close()

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def do_GET(self) -> None:
        url, body = urlsplit(self.path), self.rfile.read(int(self.headers.get("Content-Length", 0)))
        call = Call(self.command, url.path, dict(parse_qsl(url.query)), self.headers, time.monotonic())
        try:
            time.sleep(self.server.latency)
            self.server.admit(call)
            self._route(call, body)
        except Refusal as refusal:
            wait = {"Retry-After": str(refusal.retry_after)} if refusal.retry_after else {}
            self._reply(refusal.code, json.dumps(refusal.status).encode(), wait)
        finally:
            self.server.calls.append(call)

    do_POST = do_DELETE = do_GET

    def _route(self, call: Call, body: bytes) -> None:
        api = self.server
        match call.method, *call.path.split("/")[3:]:
            case "GET", "nodes":
                self._list(api.nodes.values(), call)
            case "GET", "pods":
                self._list(api.pods.values(), call)
            case "GET", "namespaces", namespace, "pods":
                self._list([pod for pod in api.pods.values() if pod.namespace == namespace], call)
            case "GET", "namespaces", _, "pods", name, "portforward":
                self._forward(name, int(call.query["ports"]))
            case "POST", "namespaces", namespace, "pods":
                pod = json.loads(body) | {"status": {"phase": "Pending"}}
                name = pod["metadata"]["name"]
                pod["metadata"] |= {"namespace": namespace, "uid": name, "resourceVersion": "2"}
                api.probes[name] = pod
                api.created.append(pod)
                api.add(pod)
                threading.Thread(target=api.kubelet, args=(pod,), daemon=True).start()
                self._reply(201, json.dumps(pod).encode())
            case "GET", "namespaces", _, "pods", name if name in api.probes:
                self._reply(200, json.dumps(api.probes[name]).encode())
            case "GET", "namespaces", _, "pods", name, "log" if name in api.probes:
                self._reply(200, api.logs[name, call.query["container"]].encode())
            case "GET", "namespaces", _, "events":
                uid = call.query["fieldSelector"].split(",")[0].removeprefix("involvedObject.uid=")
                self._reply(200, json.dumps({"metadata": {}, "items": api.events.get(uid, [])}).encode())
            case "DELETE", "namespaces", _, "pods", name if api.probes.pop(name, None):
                del api.pods[name]
                self._reply(200, b"{}")
            case _:
                raise Refusal(404, "not found")

    def _list(self, objects: Iterable[Stored], call: Call) -> None:
        pages, zipped = self.server.pages, self.headers.get("Accept-Encoding") == "gzip"
        key = repr((call.path, sorted(call.query.items()), zipped))
        if not (data := (pages or {}).get(key)):
            data = _page(list(objects), call.query)
            data = gzip.compress(data, 1) if zipped else data
        if pages is not None:
            pages[key] = data
        self._reply(200, data, {"Content-Encoding": "gzip"} if zipped else {})

    def _forward(self, pod: str, port: int) -> None:
        accept = b64encode(sha1(self.headers["Sec-WebSocket-Key"].encode() + _WEBSOCKET).digest())
        number = port.to_bytes(2, "little")
        # In one write, as they can arrive.
        self.wfile.write(
            b"HTTP/1.1 101 Switching Protocols\r\nUpgrade: websocket\r\nConnection: Upgrade\r\n"
            b"Sec-WebSocket-Accept: %s\r\n\r\n%s%s" % (accept, _frame(0, number), _frame(1, number))
        )
        self.close_connection = True
        request = frame_buffer(self._receive, True).recv_frame().data[1:]
        time.sleep(self.server.latency)
        try:
            if (pod, port) not in self.server.ports:
                raise OSError("dial tcp4: connect: connection refused")
            answer = self.server.ports[pod, port](request)
        except OSError as error:
            self.wfile.write(_frame(1, f"error forwarding port {port} to pod {pod}: {error}".encode()))
            return
        for start in range(0, len(answer), 32 << 10):
            self.wfile.write(_frame(0, answer[start : start + (32 << 10)]))

    def _receive(self, size: int) -> bytes:
        if not (data := self.rfile.read(size)):
            raise ConnectionResetError
        return data

    def _reply(self, code: int, data: bytes, headers: dict[str, str] | None = None) -> None:
        self.send_response(code)
        for name, value in {"Content-Length": str(len(data)), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(data)


def _page(objects: list[Stored], query: dict[str, str]) -> bytes:
    match query.get("fieldSelector", "").split("="):
        case "spec.nodeName", node:
            objects = [each for each in objects if each.node == node]
        case "metadata.namespace!", namespace:
            objects = [each for each in objects if each.namespace != namespace]
    for term in filter(None, query.get("labelSelector", "").split(",")):
        key, _, value = term.partition("=")
        objects = [each for each in objects if each.labels.get(key) == value]
    start = int(query.get("continue", 0))
    end = start + int(query.get("limit", len(objects)))
    meta = {"resourceVersion": "2"} | ({"continue": str(end)} if end < len(objects) else {})
    items = b",".join(each.text() for each in objects[start:end])
    return b'{"kind":"List","metadata":%s,"items":[%s]}' % (json.dumps(meta).encode(), items)


def _frame(channel: int, data: bytes) -> bytes:
    return ABNF(1, 0, 0, 0, ABNF.OPCODE_BINARY, 0, bytes([channel]) + data).format()
