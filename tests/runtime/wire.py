"""A runtime that a test drives call by call. Its field numbers are spelt out, not taken from our stubs."""

import itertools
import socket
import struct
import time

from corewarden.model.cpuset import CpuSet
from corewarden.model.runtime import Pin

WAIT = 30
GUARANTEED = "/kubepods.slice/kubepods-pod1234_5678.slice"
SECRET = "PASSWORD=hunter2"
UNCHANGED = b"\x0a\x00"  # a response with the status OK and no payload


def until(condition):
    deadline = time.monotonic() + WAIT
    while not condition():
        assert time.monotonic() < deadline, "the condition never held"
        time.sleep(0.005)


def pin(cpus, mems=""):
    return Pin(CpuSet.parse(cpus), CpuSet.parse(mems))


def varint(number):
    number &= (1 << 64) - 1
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number, *parts):
    """One protobuf field: a number, or the concatenation of text and bytes."""
    if parts and isinstance(parts[0], int):
        return varint(number << 3) + varint(parts[0])
    body = b"".join(part.encode() if isinstance(part, str) else part for part in parts)
    return varint(number << 3 | 2) + varint(len(body)) + body


def pod(parent=GUARANTEED, source="api"):
    names = field(1, "s1") + field(2, "db") + field(3, "uid1") + field(4, "prod")
    annotations = field(6, field(1, "note"), field(2, b"\xff\xfe"))
    if source:
        annotations += field(6, field(1, "kubernetes.io/config.source"), field(2, source))
    return names + annotations + field(8, field(3, parent))


def container(name="c1", shares=2048, quota=200_000, period=100_000, state=3):
    given = zip((1, 2, 3), (shares, quota, period), strict=True)
    cpu = [field(number, field(1, value)) for number, value in given if value is not None]
    names = field(1, name) + field(2, "s1") + field(3, "app") + field(4, state)
    return names + field(7, SECRET) + field(8, SECRET) + field(11, field(3, field(2, *cpu)))


def event(name="c1"):
    return field(1, pod()) + field(2, container(name))


def cpuset(cpus, mems=""):
    return field(2, field(6, cpus) if cpus else b"", field(7, mems) if mems else b"")


def update(container_id, cpus, mems=""):
    return field(1, container_id) + field(2, field(1, cpuset(cpus, mems))) + field(3, 1)


def ok(*payload):
    return UNCHANGED + field(2, *payload)


def mux(channel, data):
    return struct.pack(">II", channel, len(data)) + data


def message(stream, kind, body):
    return struct.pack(">IIBB", len(body), stream, kind, 0) + body


class Recorder:
    """A handler that notes its calls, and answers as it is told."""

    def __init__(self):
        self.calls = []
        self.on_create = lambda: (None, {})
        self.on_update = lambda: None

    def create(self, sandbox, container, may_be_exclusive, given, run):
        self.calls.append(("create", sandbox, container, may_be_exclusive))
        return self.on_create()

    def update(self, container):
        self.calls.append(("update", container))
        return self.on_update()

    def stopped(self, container_id):
        self.calls.append(("stopped", container_id))

    def changed(self):
        self.calls.append(("changed",))


class Peer:
    def __init__(self, connection: socket.socket):
        connection.settimeout(WAIT)
        self.socket = connection
        self.streams = itertools.count(1, 2)

    def exactly(self, count):
        data = b""
        while len(data) < count:
            data += (more := self.socket.recv(count - len(data)))
            if not more:
                raise EOFError
        return data

    def read(self):
        """The next ttrpc message: channel, stream, body."""
        data = b""
        while len(data) < 10 or len(data) < 10 + int.from_bytes(data[:4]):
            channel, length = struct.unpack(">II", self.exactly(8))
            assert length <= 4096, "the runtime's read buffer would overflow"
            data += self.exactly(length)
        return channel, int.from_bytes(data[4:8]), data[10:]

    def send(self, method, payload=b"", timeout=WAIT, service="nri.pkg.api.v1alpha1.Plugin"):
        stream = next(self.streams)
        body = field(1, service) + field(2, method) + field(3, payload) + field(4, int(timeout * 1e9))
        self.socket.sendall(mux(1, message(stream, 1, body)))
        return stream

    def call(self, method, payload=b"", **options):
        stream = self.send(method, payload, **options)
        *address, body = self.read()
        assert address == [1, stream]
        return body

    def admit(self):
        _, stream, _ = self.read()
        self.socket.sendall(mux(2, message(stream, 2, UNCHANGED)))
        self.call("Configure", field(2, "containerd") + field(3, "1.7.24"))
        self.call("Synchronize")
        return self
