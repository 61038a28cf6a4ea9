"""The kubeconfig, proxies, paging and a busy apiserver: as in kubectl."""

import json
import os
import select
import socket
import socketserver
import sys
import threading
from base64 import b64encode
from importlib.util import find_spec

import pytest

from corewarden.kube import kubeconfig, pages
from tests.fleet.apiserver import FleetServer, Refusal, answering
from tests.fleet.objects import agent, leaky, node

REPORT = {"leaked_cpus": "", "unaccounted_cpus": 0, "containers": [], "findings": [], "error": None}


def with_agent(api):
    api.add(node("n1"), agent("n1"))
    api.ports["agent-n1", 9770] = answering(report=(200, REPORT))


def headers(api, name):
    return {tuple(call.headers.get_all(name, ())) for call in api.calls}


def test_files_are_merged_and_the_first_counts(api, cluster, tmp_path, monkeypatch):
    with_agent(api)
    (tmp_path / "empty").touch()
    (tmp_path / "other").mkdir()
    (tmp_path / "other/token").write_text("second")
    second = {
        "current-context": "second",
        "contexts": [{"name": "second", "context": {"cluster": "sim", "user": "second"}}],
        "clusters": [{"name": "sim", "cluster": {"server": "http://127.0.0.1:1"}}],
        "users": [{"name": "second", "user": {"tokenFile": "token"}}],
    }
    (tmp_path / "other/config").write_text(json.dumps(second))
    files = tmp_path / "missing", tmp_path / "empty", api.kubeconfig, tmp_path / "other/config"
    monkeypatch.setenv("KUBECONFIG", ":".join(map(str, files)))
    assert (cluster().code, headers(api, "Authorization")) == (0, {("Bearer sim",)})
    assert cluster("--context=second").code == 0 and ("Bearer second",) in headers(api, "Authorization")


def test_the_home_folder_is_the_last_resort(api, cluster, tmp_path, monkeypatch):
    with_agent(api)
    monkeypatch.delenv("KUBECONFIG")
    monkeypatch.setenv("HOME", str(tmp_path))
    assert "there is no kubeconfig at ~/.kube/config" in cluster().err
    assert cluster(f"--kubeconfig={api.kubeconfig}").code == 0
    (tmp_path / ".kube").mkdir()
    api.kubeconfig.rename(tmp_path / ".kube/config")
    assert cluster().code == 0


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_a_kubeconfig_that_powershell_saved_is_read(api, cluster, encoding):
    with_agent(api)
    api.kubeconfig.write_text(api.kubeconfig.read_text() + "\r\n", encoding)
    assert cluster().code == 0


def test_a_kubeconfig_in_a_pipe_is_waited_for(api, cluster, tmp_path):
    with_agent(api)
    os.mkfifo(pipe := tmp_path / "pipe")
    threading.Timer(0.2, pipe.write_text, [api.kubeconfig.read_text()]).start()
    assert cluster(f"--kubeconfig={pipe}").code == 0


def test_an_unreadable_kubeconfig_is_named(api, cluster, tmp_path, monkeypatch):
    assert f"kubeconfig {tmp_path}: Is a directory" in cluster(f"--kubeconfig={tmp_path}").err
    monkeypatch.setattr(kubeconfig, "MAX_BYTES", 10)
    assert f"kubeconfig {api.kubeconfig}: it is larger than 10 bytes" in cluster().err


@pytest.mark.parametrize(
    ("text", "flag", "says"),
    [
        (None, "--context=nope", "no context 'nope'"),
        (None, "--namespace=a/b", "not a name"),
        (None, "--kubelet-dir=var", "not an absolute path"),
        (None, "--from=ssh", "'ssh' is not one of"),
        ("token: [secret", "--from=", "not valid YAML"),
        ("[1]", "--from=", "not a kubeconfig"),
        ("users: [3]", "--from=", "not a kubeconfig"),
        ("", "--from=", "no current context"),
        ("contexts: [{name: a}]", "--context=a", "names no server"),
    ],
)
def test_bad_input_is_named(api, cluster, text, flag, says):
    if text is not None:
        api.kubeconfig.write_text(text)
    ran = cluster(flag)
    assert (ran.code, ran.out) == (2, "") and says in ran.err and "secret" not in ran.err


def plugin(api, body, **more):
    file = api.folder / "plugin"
    file.write_text(f"#!{sys.executable}\nimport json, os, sys\n{body}")
    file.chmod(0o755)
    api.configure({"exec": {"apiVersion": "client.authentication.k8s.io/v1", "command": "./plugin", **more}})


def test_a_credential_plugin_runs_once_and_again_when_its_token_expires(api, cluster):
    def admit(call):
        if "portforward" in call.path and call.headers["Authorization"] == "Bearer 1":
            raise Refusal(401)

    with_agent(api)
    api.admit = admit
    body = """
assert json.loads(os.environ["KUBERNETES_EXEC_INFO"])["spec"]["cluster"]["server"]
print(os.environ["PROMPT"], file=sys.stderr)
with open(sys.argv[1], "a") as runs:
    runs.write("x")
print(json.dumps({"status": {"token": str(os.path.getsize(sys.argv[1]))}}))"""
    variables = [{"name": "PROMPT", "value": "log in"}]
    plugin(api, body, args=[str(api.folder / "runs")], env=variables, provideClusterInfo=True)
    ran = cluster()
    assert (ran.code, ran.err) == (0, "log in\nlog in\n")


@pytest.mark.parametrize(
    ("body", "more", "says"),
    [
        ("sys.exit(3)", {}, "failed with exit code 3"),
        ("print('{}')", {}, "printed no ExecCredential"),
        ("", {"command": "no-such-plugin", "installHint": "Install\nit."}, "Install it."),
        ("", {"interactiveMode": "Always"}, "needs a terminal"),
    ],
)
def test_a_failed_plugin_is_not_followed_by_anonymous_requests(api, cluster, body, more, says):
    plugin(api, body, **more)
    ran = cluster()
    assert (ran.code, api.calls) == (2, []) and says in ran.err


def test_a_kubeconfig_s_impersonation_is_kept(api, cluster):
    with_agent(api)
    api.configure({"token": "sim", "as": "reader", "as-groups": ["a", "b"]})
    assert cluster().code == 0
    assert (headers(api, "Impersonate-User"), headers(api, "Impersonate-Group")) == (
        {("reader",)},
        {("a", "b")},
    )


@pytest.mark.parametrize("named_in", ["kubeconfig", "environment"])
def test_lists_and_port_forward_go_through_the_proxy(cluster, tmp_path, monkeypatch, named_in):
    logins = []

    class Tunnel(socketserver.BaseRequestHandler):
        def handle(self):
            logins.append(b64encode(b"me:p@ss") in self.request.recv(4096))
            with socket.create_connection(api.socket.getsockname()) as server:
                self.request.sendall(b"HTTP/1.1 200 OK\r\n\r\n")
                other = {self.request: server, server: self.request}
                while data := (ready := select.select(list(other), [], [])[0][0]).recv(1 << 16):
                    other[ready].sendall(data)

    with (
        FleetServer(tmp_path, tls=True) as api,
        socketserver.ThreadingTCPServer(("127.0.0.1", 0), Tunnel) as proxy,
    ):
        proxy.daemon_threads = True
        threading.Thread(target=proxy.serve_forever, args=(0.01,), daemon=True).start()
        address = f"me:p%40ss@127.0.0.1:{proxy.server_address[1]}"
        api.cluster |= {"server": "https://cluster.invalid", "tls-server-name": "127.0.0.1"}
        if named_in == "kubeconfig":
            api.cluster["proxy-url"] = f"http://{address}"
        monkeypatch.setenv("https_proxy", address if named_in == "environment" else "127.0.0.1:1")
        monkeypatch.setenv("no_proxy", "" if named_in == "environment" else "cluster.invalid")
        api.configure()
        with_agent(api)
        ran = cluster()
        proxy.shutdown()
    assert (ran.code, ran.err, set(logins)) == (0, "", {True}) and ran.nodes["n1"]["from"] == "agents"


@pytest.mark.skipif(find_spec("socks"), reason="PySocks is installed: run pip uninstall PySocks")
def test_a_socks_proxy_names_the_package_that_it_needs(api, cluster, recwarn):
    api.cluster["proxy-url"] = "socks5://127.0.0.1:1"
    api.configure()
    assert "PySocks" in cluster().err


@pytest.mark.parametrize("path", ["nodes", "portforward"])
def test_retry_after_is_obeyed(api, cluster, path):
    times = []

    def admit(call):
        if call.path.endswith(path) and (times.append(call.at) or len(times) == 1):
            raise Refusal(429, retry_after=1)

    with_agent(api)
    api.admit = admit
    assert cluster().code == 0 and times[1] - times[0] >= 1


def test_a_wait_that_is_too_long_is_not_cut_short(api, cluster):
    def admit(_):
        raise Refusal(429, "come back tomorrow", retry_after=86400)

    api.admit = admit
    ran = cluster()
    assert (ran.code, "tomorrow" in ran.err) == (2, True) and len(api.calls) <= 1


@pytest.mark.parametrize("fault", ["none", "large pages", "expired", "lost connection"])
def test_every_page_is_read_once(api, cluster, monkeypatch, fault):
    failed = []

    def admit(call):
        assert call.query["limit"] == "3"
        if call.query.get("continue") == "6" and fault in ("expired", "lost connection") and not failed:
            failed.append(call)
            raise Refusal(410, metadata={"continue": "06"}) if fault == "expired" else ConnectionResetError

    monkeypatch.setattr(pages, "PAGE", 3)
    if fault == "large pages":
        monkeypatch.setattr(pages, "AT_ONCE", 100)
    api.add(*(each for n in range(10) for each in (node(f"n{n}"), leaky(f"cache-{n}", f"n{n}"))))
    api.admit = admit
    ran = cluster()
    assert (ran.code, [len(row["findings"]) for row in ran.nodes.values()]) == (
        2,
        [1] * 10,
    )  # 2 for the risks
