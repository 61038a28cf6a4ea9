"""Who may read what, and where the server listens."""

import socket
import socketserver
from contextlib import closing
from http.client import HTTPConnection

import pytest
from prometheus_client import CollectorRegistry

from corewarden.export.http import Server
from corewarden.model.errors import InputError
from corewarden.settings import addresses
from tests.deploy.prometheus import free_address


def serve(listen):
    probes = {"/healthz": lambda: None}
    return closing(Server(addresses(listen), CollectorRegistry(), probes, lambda: "{}", lambda _: b"{}"))


def status(host, port, path):
    with closing(HTTPConnection(host, port, timeout=30)) as connection:
        connection.request("GET", path, headers={"X-Forwarded-For": "127.0.0.1"})
        return connection.getresponse().status


@pytest.mark.parametrize(
    ("peer", "expected"),
    [
        ("127.0.0.1", 200),
        ("::1", 200),
        ("::ffff:127.0.0.1", 200),
        ("192.0.2.9", 403),
        ("::ffff:192.0.2.9", 403),
        ("2001:db8::1", 403),
        ("fe80::1%eth0", 403),
    ],
)
def test_report_is_answered_only_to_loopback_and_the_rest_to_anyone(monkeypatch, peer, expected):
    monkeypatch.setattr(
        socketserver.TCPServer, "get_request", lambda self: (self.socket.accept()[0], (peer, 1))
    )
    with serve("127.0.0.1:0") as server:
        assert status("127.0.0.1", server.port, "/report") == expected
        assert status("127.0.0.1", server.port, "/report?x=1") == expected
        assert status("127.0.0.1", server.port, "/snapshot") == expected
        assert status("127.0.0.1", server.port, "/metrics") == 200
        assert status("127.0.0.1", server.port, "/healthz") == 200


def test_each_named_address_is_served_once_and_no_other():
    port = int(free_address().rpartition(":")[2])
    with serve(f"127.0.0.1:{port},[127.0.0.2]:{port},[127.0.0.1]:{port}"):
        assert status("127.0.0.1", port, "/healthz") == status("127.0.0.2", port, "/healthz") == 200
        with pytest.raises(ConnectionRefusedError):
            status("127.0.0.3", port, "/healthz")


def test_address_that_is_taken_is_named_and_the_others_are_let_go():
    with socket.create_server(("127.0.0.2", 0)) as taken:
        port = taken.getsockname()[1]
        with pytest.raises(InputError, match=f"cannot listen on 127.0.0.2:{port}"):
            serve(f"127.0.0.3:{port},127.0.0.2:{port}")
    socket.create_server(("127.0.0.3", port)).close()
