"""A real kube-apiserver and etcd on free loopback ports: no node, no controllers, and no lab."""

import json
import secrets
import socket
import subprocess
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import urllib3

from tests.e2e.node import Node
from tests.e2e.waiting import until

Json = dict[str, Any]
MUTATING_POLICIES = (
    "--feature-gates=MutatingAdmissionPolicy=true",
    "--runtime-config=admissionregistration.k8s.io/v1beta1=true",
)


@dataclass(frozen=True)
class Reply:
    status: int
    body: Json
    warnings: Sequence[str]

    @property
    def ok(self) -> bool:
        return self.status < 300


class ApiServer:
    """Reached as an administrator, unless a request's headers say otherwise."""

    def __init__(self, programs: Path, folder: Path, port: int, etcd_port: int) -> None:
        self.url = f"https://127.0.0.1:{port}"
        self.etcd = f"http://127.0.0.1:{etcd_port}"
        self.token = secrets.token_hex(16)
        self.certificate = folder / "tls.crt"
        self.kubeconfig = folder / "kubeconfig"
        self._programs = programs
        self._pool = urllib3.PoolManager(maxsize=8, ca_certs=str(self.certificate), retries=False, timeout=60)
        cluster = {"server": self.url, "certificate-authority": str(self.certificate)}
        config = {
            "apiVersion": "v1",
            "kind": "Config",
            "current-context": "test",
            "clusters": [{"name": "test", "cluster": cluster}],
            "users": [{"name": "test", "user": {"token": self.token}}],
            "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        }
        self.kubeconfig.touch(0o600)
        self.kubeconfig.write_text(json.dumps(config))

    def attempt(
        self, method: str, path: str, body: object = None, headers: Mapping[str, str] | None = None
    ) -> Reply:
        kind = "application/strategic-merge-patch+json" if method == "PATCH" else "application/json"
        sent = {"Authorization": f"Bearer {self.token}", "Content-Type": kind, **(headers or {})}
        try:
            response = self._pool.request(method, self.url + path, json=body, headers=sent)
        except urllib3.exceptions.HTTPError as error:
            raise AssertionError(f"{method} {path}: {error}") from None
        is_json = response.headers.get("Content-Type") == "application/json"
        answer = response.json() if is_json else {"message": response.data.decode()}
        return Reply(response.status, answer, response.headers.getlist("Warning"))

    def request(
        self, method: str, path: str, body: object = None, headers: Mapping[str, str] | None = None
    ) -> Json:
        reply = self.attempt(method, path, body, headers)
        assert reply.ok, f"{method} {path}: {reply.status} {reply.body.get('message')}"
        return reply.body

    def namespace(self, name: str, **labels: str) -> None:
        """Have a namespace that can take pods: no controller is here to give it a service account."""
        self.attempt("POST", "/api/v1/namespaces", {"metadata": {"name": name, "labels": labels}})
        accounts = f"/api/v1/namespaces/{name}/serviceaccounts"
        self.request("POST", accounts, {"metadata": {"name": "default"}})

    def kubectl(self, *args: str, stdin: str = "") -> subprocess.CompletedProcess[str]:
        return self._run("kubectl", "--cache-dir=", *args, stdin=stdin)

    def helm(self, *args: str, stdin: str = "") -> subprocess.CompletedProcess[str]:
        return self._run("helm", *args, stdin=stdin)

    def _run(self, name: str, *args: str, stdin: str) -> subprocess.CompletedProcess[str]:
        command = [str(self._programs / name), f"--kubeconfig={self.kubeconfig}", *args]
        return subprocess.run(command, input=stdin, capture_output=True, text=True)


def _free_ports(count: int) -> list[int]:
    with ExitStack() as stack:
        servers = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [server.getsockname()[1] for server in servers]


@contextmanager
def process(program: Path, folder: Path, *flags: str) -> Iterator[subprocess.Popen[bytes]]:
    with (
        (folder / f"{program.name}.log").open("w") as log,
        subprocess.Popen([program, *flags], stdout=log, stderr=log) as child,
    ):
        try:
            yield child
        finally:
            child.kill()


@contextmanager
def apiserver(folder: Path, *flags: str) -> Iterator[ApiServer]:
    """Ready, with the namespace `default`. Its files and logs go in `folder`."""
    programs = Path(Node().lab("bin").strip())
    port, client, peer = _free_ports(3)
    api, key, tokens = ApiServer(programs, folder, port, client), folder / "tls.key", folder / "tokens.csv"
    tokens.write_text(f"{api.token},admin,admin,system:masters\n")
    signing = "openssl req -x509 -newkey rsa:2048 -nodes -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(
        [*signing.split(), "-keyout", key, "-out", api.certificate], check=True, capture_output=True
    )
    store = api.etcd
    etcd_flags = (
        f"--data-dir={folder / 'etcd'}",
        "--unsafe-no-fsync",
        f"--listen-peer-urls=http://127.0.0.1:{peer}",
        f"--listen-client-urls={store}",
        f"--advertise-client-urls={store}",
    )
    server_flags = (
        f"--etcd-servers={store}",
        "--bind-address=127.0.0.1",
        "--advertise-address=127.0.0.1",
        "--endpoint-reconciler-type=none",
        f"--secure-port={port}",
        f"--tls-cert-file={api.certificate}",
        f"--tls-private-key-file={key}",
        f"--cert-dir={folder}",
        f"--token-auth-file={tokens}",
        "--authorization-mode=RBAC",
        "--service-account-issuer=https://test",
        f"--service-account-key-file={key}",
        f"--service-account-signing-key-file={key}",
        "--service-cluster-ip-range=198.51.100.0/24",
    )
    with (
        process(programs / "etcd", folder, *etcd_flags) as etcd,
        process(programs / "kube-apiserver", folder, *server_flags, *flags) as server,
    ):

        def ready() -> bool:
            if etcd.poll() is not None or server.poll() is not None:
                raise RuntimeError(f"etcd or kube-apiserver exited: see their logs in {folder}")
            return api.attempt("GET", "/readyz").ok

        until("the apiserver", ready, 300)
        api.namespace("default")
        yield api
