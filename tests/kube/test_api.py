"""Which way requests to the apiserver go."""

import json
import threading
from contextlib import closing, contextmanager
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from corewarden.kube.api import Api


@contextmanager
def answering(name):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(json.dumps({"from": name}).encode())

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield server.server_port
        finally:
            server.shutdown()


@pytest.mark.parametrize(
    ("host", "names_a_proxy", "expected"),
    [
        ("127.0.0.1", False, "apiserver"),
        ("localhost", False, "apiserver"),
        ("127.0.0.1", True, "kubeconfig's proxy"),
        ("cluster.invalid", False, "environment's proxy"),
        ("cluster.invalid", True, "kubeconfig's proxy"),
    ],
)
def test_the_proxy_is_chosen_as_kubectl_does(tmp_path, monkeypatch, host, names_a_proxy, expected):
    with (
        answering("apiserver") as direct,
        answering("environment's proxy") as usual,
        answering("kubeconfig's proxy") as named,
    ):
        monkeypatch.setenv("http_proxy", f"http://127.0.0.1:{usual}")
        monkeypatch.setenv("no_proxy", "")
        cluster = {"server": f"http://{host}:{direct}"}
        if names_a_proxy:
            cluster["proxy-url"] = f"http://127.0.0.1:{named}"
        config = {
            "current-context": "c",
            "contexts": [{"name": "c", "context": {"cluster": "c"}}],
            "clusters": [{"name": "c", "cluster": cluster}],
        }
        (tmp_path / "kubeconfig").write_text(json.dumps(config))
        with closing(Api(tmp_path / "kubeconfig")) as api:
            assert api.request("GET", "/version") == {"from": expected}
