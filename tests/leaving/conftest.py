"""An apiserver that answers from a script, as the real one does while Helm takes a release apart."""

import json
import queue
import threading
from collections import defaultdict
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import pytest


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        url = urlsplit(self.path)
        query, server = dict(parse_qsl(url.query)), self.server
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        server.requests.append((self.command, url.path, query, body))
        answer = server.objects.get(url.path, {} if self.command == "POST" else None)
        self.send_response(server.refusal or (404 if answer is None else 200))
        self.end_headers()
        if server.refusal or answer is None:
            self.wfile.write(b"{}")
        elif "watch" in query:
            server.watched.add(url.path)
            self._stream(server.events[url.path], short=int(query["timeoutSeconds"]) < 60)
        else:
            self.wfile.write(json.dumps(answer).encode())

    do_DELETE = do_POST = do_GET

    def _stream(self, events, short):
        while not (short and events.empty()) and (event := events.get()):
            self.wfile.write(json.dumps(event).encode() + b"\n")

    def log_message(self, *_):
        pass


class Scripted(ThreadingHTTPServer):
    def __init__(self, kubeconfig):
        super().__init__(("127.0.0.1", 0), Handler)
        self.objects = {}  # by path
        self.events = defaultdict(queue.Queue)  # for the watch of each path; None ends it
        self.watched, self.requests = set(), []
        self.refusal = 0  # the status of every new request, which leaves open watches as they are
        self.kubeconfig = kubeconfig
        config = {
            "current-context": "c",
            "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
            "clusters": [{"name": "c", "cluster": {"server": f"http://127.0.0.1:{self.server_port}"}}],
            "users": [{"name": "u", "user": {"token": "t"}}],
        }
        kubeconfig.write_text(json.dumps(config))

    def list(self, path, *items):
        self.objects[path] = {"metadata": {"resourceVersion": "7"}, "items": list(items)}

    def send(self, path, change, item):
        self.events[path].put({"type": change, "object": item})

    def end_watches(self):
        for path in self.watched:
            self.events[path].put(None)


@pytest.fixture
def scripted(tmp_path):
    with Scripted(tmp_path / "kubeconfig") as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        yield server
        server.end_watches()
        server.shutdown()
