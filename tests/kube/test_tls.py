"""The agent accepts the certificates that kubectl accepts, and no others.

With KUBECTL set to a kubectl, each case is put to that too.
"""

import json
import os
import shutil
import ssl
import subprocess
import threading
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
import urllib3

from corewarden.kube import tls
from corewarden.kube.api import Api, ApiError

pytestmark = pytest.mark.skipif(
    not shutil.which("openssl"), reason="openssl is missing: run apt install openssl"
)

IS_CA = "basicConstraints=critical,CA:true"
CA = IS_CA, "keyUsage=critical,keyCertSign", "subjectKeyIdentifier=hash", "authorityKeyIdentifier=keyid"
NO_IDS = "subjectKeyIdentifier=none", "authorityKeyIdentifier=none"
LOOPBACK = "subjectAltName=IP:127.0.0.1"
SERVER = LOOPBACK, "authorityKeyIdentifier=keyid"
CURVE = "ec -pkeyopt ec_paramgen_curve:P-256"


@pytest.fixture(autouse=True)
def strict_by_default(monkeypatch):
    """What urllib3 does from Python 3.13 on, so that older versions test the same."""
    create = urllib3.util.create_urllib3_context

    def strict(*args, **options):
        context = create(*args, **options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT
        return context

    monkeypatch.setattr(urllib3.connection, "create_urllib3_context", strict)
    monkeypatch.setattr(tls, "create_urllib3_context", strict)


def issue(folder, name, extensions, by=None, *, key=CURVE, options="-days 2", subject=""):
    def openssl(words):
        subprocess.run(["openssl", *words.split()], cwd=folder, check=True, capture_output=True)

    (folder / "extensions").write_text("\n".join(extensions))
    openssl(f"req -new -newkey {key} -nodes -subj /CN={subject or name} -keyout {name}.key -out request")
    signer = f"-CA {by}.crt -CAkey {by}.key -set_serial 2" if by else f"-signkey {name}.key"
    openssl(f"x509 -req -in request {signer} {options} -extfile extensions -out {name}.crt")


@contextmanager
def serving(folder, *, clients=None):
    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.send_header("Content-Length", "2")
            self.end_headers()
            self.wfile.write(b"{}")

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.set_ciphers("DEFAULT:@SECLEVEL=0")
    context.load_cert_chain(folder / "server.crt", folder / "server.key")
    if clients:
        context.verify_mode = ssl.CERT_REQUIRED
        context.load_verify_locations(clients)
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        try:
            yield f"https://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def refusal(folder, cluster, user=None):
    """None if the request succeeds."""
    config = {
        "current-context": "c",
        "contexts": [{"name": "c", "context": {"cluster": "c", "user": "u"}}],
        "clusters": [{"name": "c", "cluster": cluster}],
        "users": [{"name": "u", "user": user or {"token": "t"}}],
    }
    (path := folder / "kubeconfig").write_text(json.dumps(config))
    why = None
    with closing(Api(path)) as api:
        try:
            assert api.request("GET", "/version") == {}
        except ApiError as error:
            why = str(error)
    if kubectl := os.environ.get("KUBECTL"):
        done = subprocess.run([kubectl, f"--kubeconfig={path}", "get", "--raw=/version"], capture_output=True)
        assert bool(done.returncode) == bool(why), (done.stderr, why)
    return why


@dataclass(frozen=True)
class Case:
    refused: str = ""
    ca: tuple = CA
    server: tuple = SERVER
    issued: dict = field(default_factory=dict)
    cluster: dict = field(default_factory=dict)


CASES = {
    "by the book": Case(),
    "MicroK8s: a CA without keyUsage": Case(ca=(IS_CA, "subjectKeyIdentifier=hash")),
    "older EKS: no key identifiers": Case(ca=(*CA[:2], *NO_IDS), server=(LOOPBACK, *NO_IDS)),
    "basicConstraints not critical": Case(ca=("basicConstraints=CA:true", *CA[1:])),
    "a short RSA key": Case(issued={"key": "rsa:1024"}),
    "only the intermediate is trusted": Case(
        issued={"by": "middle"}, cluster={"certificate-authority": "middle.crt"}
    ),
    "only the server is trusted": Case(cluster={"certificate-authority": "server.crt"}),
    "tls-server-name": Case(
        server=("subjectAltName=DNS:kubernetes",), cluster={"tls-server-name": "kubernetes"}
    ),
    "told not to verify": Case(cluster={"certificate-authority": None, "insecure-skip-tls-verify": True}),
    "another CA": Case("unable to get local issuer", issued={"by": "stranger"}),
    "no CA given": Case("unable to get local issuer", cluster={"certificate-authority": None}),
    "another address": Case("mismatch", server=("subjectAltName=IP:127.0.0.2",)),
    "another tls-server-name": Case("mismatch", cluster={"tls-server-name": "kubernetes"}),
    "the name only as CN": Case(
        "mismatch", server=NO_IDS, issued={"subject": "kubernetes"}, cluster={"tls-server-name": "kubernetes"}
    ),
    "expired": Case("expired", issued={"options": "-days 0"}),
    "signed with SHA-1": Case("too weak", issued={"options": "-days 2 -sha1"}),
    "signed by what is no CA": Case("invalid CA", ca=("basicConstraints=CA:false",)),
    "for clients only": Case("purpose", server=(*SERVER, "extendedKeyUsage=clientAuth")),
}


@pytest.mark.filterwarnings("ignore::urllib3.exceptions.InsecureRequestWarning")
@pytest.mark.parametrize("case", CASES.values(), ids=CASES)
def test_a_server_is_judged_as_kubectl_judges_it(tmp_path, case):
    issue(tmp_path, "ca", case.ca)
    issue(tmp_path, "stranger", CA)
    issue(tmp_path, "middle", (IS_CA,), "ca")
    issue(tmp_path, "server", case.server, **{"by": "ca", **case.issued})
    with serving(tmp_path) as url:
        cluster = {"server": url, "certificate-authority": "ca.crt", **case.cluster}
        why = refusal(tmp_path, {key: value for key, value in cluster.items() if value})
    assert case.refused in (why or "") if case.refused else why is None


def test_a_client_certificate_is_presented(tmp_path):
    issue(tmp_path, "ca", CA)
    issue(tmp_path, "server", SERVER, "ca")
    issue(tmp_path, "agent", ("extendedKeyUsage=clientAuth",), "ca")
    with serving(tmp_path, clients=tmp_path / "ca.crt") as url:
        cluster = {"server": url, "certificate-authority": "ca.crt"}
        assert (
            refusal(tmp_path, cluster, {"client-certificate": "agent.crt", "client-key": "agent.key"}) is None
        )
        assert refusal(tmp_path, cluster)


def test_without_a_ca_the_system_s_are_trusted(tmp_path, monkeypatch):
    issue(tmp_path, "ca", CA)
    issue(tmp_path, "server", SERVER, "ca")
    issue(tmp_path, "stranger", CA)
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.crt"))
    with serving(tmp_path) as url:
        assert refusal(tmp_path, {"server": url}) is None
        assert refusal(tmp_path, {"server": url, "certificate-authority": "stranger.crt"})
