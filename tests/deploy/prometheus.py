"""A real Prometheus and Alertmanager on loopback, with the shipped rules and scrape configuration."""

import json
import subprocess
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from http.client import HTTPConnection, HTTPException
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path
from threading import Thread
from typing import Any
from urllib.parse import urlencode

import yaml

from bench.process import free_port
from tests.deploy.tools import DEPLOY, RULES, tool
from tests.e2e.waiting import until

Json = dict[str, Any]


def free_address() -> str:
    return f"127.0.0.1:{free_port()}"


def get(address: str, path: str) -> str:
    connection = HTTPConnection(address, timeout=30)
    try:
        connection.request("GET", path)
        response = connection.getresponse()
        body = response.read().decode()
    except (OSError, HTTPException) as error:
        raise AssertionError(f"no answer from {address}: {error}") from None
    finally:
        connection.close()
    assert response.status == 200, body
    return body


def query(address: str, expr: str) -> list[Json]:
    return json.loads(get(address, "/api/v1/query?" + urlencode({"query": expr})))["data"]["result"]


@contextmanager
def _server(name: str, folder: Path, config: Json, *flags: str) -> Iterator[str]:
    address, file = free_address(), folder / f"{name}.yaml"
    file.write_text(yaml.safe_dump(config))
    command = [tool(name), f"--config.file={file}", f"--web.listen-address={address}", *flags]
    with file.with_suffix(".log").open("w") as log, subprocess.Popen(command, stderr=log) as process:
        try:
            until(f"{name} to start (see {log.name})", lambda: get(address, "/-/ready"), 60)
            yield address
        finally:
            process.kill()


@contextmanager
def prometheus(
    folder: Path, agents: Mapping[str, str], every: str, alertmanager: str = "", **overrides: Any
) -> Iterator[str]:
    """Scrapes these addresses, by node name, as if it had discovered them as pods."""
    [job] = yaml.safe_load((DEPLOY / "prometheus/scrape.yaml").read_text())["scrape_configs"]
    del job["kubernetes_sd_configs"]
    pod = "__meta_kubernetes_pod"
    job |= {"scrape_interval": every, **overrides}
    job["static_configs"] = [
        {"targets": [address], "labels": {f"{pod}_node_name": node, f"{pod}_container_port_name": "metrics"}}
        for node, address in agents.items()
    ]
    config = {"scrape_configs": [job], "rule_files": [str(RULES)]}
    if alertmanager:
        config["alerting"] = {"alertmanagers": [{"static_configs": [{"targets": [alertmanager]}]}]}
    with _server("prometheus", folder, config, f"--storage.tsdb.path={folder / 'tsdb'}") as address:
        yield address


@contextmanager
def alertmanager(folder: Path) -> Iterator[tuple[str, list[Json]]]:
    """Its address, and the alerts that its webhook has been sent so far."""
    received: list[Json] = []

    class Webhook(BaseHTTPRequestHandler):
        def do_POST(self) -> None:
            received.extend(json.loads(self.rfile.read(int(self.headers["Content-Length"])))["alerts"])
            self.send_response(200)
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Webhook) as webhook:
        Thread(target=webhook.serve_forever, daemon=True).start()
        url = f"http://127.0.0.1:{webhook.server_port}"
        config = {
            "route": {"receiver": "test", "group_wait": "1s", "group_interval": "1s"},
            "receivers": [{"name": "test", "webhook_configs": [{"url": url}]}],
        }
        flags = "--cluster.listen-address=", f"--storage.path={folder / 'alerts'}"
        try:
            with _server("prometheus-alertmanager", folder, config, *flags) as address:
                yield address, received
        finally:
            webhook.shutdown()
