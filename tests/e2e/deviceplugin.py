"""A device plugin for the lab's guest. `devices.py` installs it, and writes the file that it follows.

The file maps each resource to its devices. The plugin follows changes to it, and registers again when a
starting kubelet has removed its socket.
"""

import json
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import grpc

FOLDER = Path("/var/lib/kubelet/device-plugins")
POLL = 0.25
# Real plugins hand out environment values, which nothing of corewarden may keep.
TOKEN = "LAB_DEVICE_TOKEN", "not-for-a-ticket"


def field(number: int, value: int | str | bytes) -> bytes:
    """One protobuf field. Every number and length in these messages fits in one byte."""
    if isinstance(value, int):
        return bytes([number << 3, value])
    body = value.encode() if isinstance(value, str) else value
    assert len(body) < 128
    return bytes([number << 3 | 2, len(body)]) + body


def encode(device: dict) -> bytes:
    message = field(1, device["id"]) + field(2, "Healthy" if device["healthy"] else "Unhealthy")
    if device["numa"]:
        message += field(3, b"".join(field(1, field(1, node)) for node in device["numa"]))
    return message


class Plugin:
    """The server of one resource."""

    def __init__(self, resource: str, devices: list[dict]) -> None:
        self.resource = resource
        self.devices = devices
        self.socket = FOLDER / f"lab-{resource.replace('/', '-')}.sock"
        self.server: grpc.Server | None = None
        self.registered = False

    def list_and_watch(self, request, context):
        sent = None
        while context.is_active():
            if self.devices != sent:
                sent = self.devices
                yield b"".join(field(1, encode(device)) for device in sent)
            time.sleep(POLL)

    def allocate(self, request, context) -> bytes:
        if any(device["failing"] for device in self.devices):
            context.abort(grpc.StatusCode.INTERNAL, "the driver does not answer")
        name, value = TOKEN
        return field(1, field(1, field(1, name) + field(2, value)))

    def serve(self) -> None:
        self.stop()
        methods = {
            "GetDevicePluginOptions": grpc.unary_unary_rpc_method_handler(lambda request, context: b""),
            "ListAndWatch": grpc.unary_stream_rpc_method_handler(self.list_and_watch),
            "Allocate": grpc.unary_unary_rpc_method_handler(self.allocate),
        }
        handler = grpc.method_handlers_generic_handler("v1beta1.DevicePlugin", methods)
        self.server = grpc.server(ThreadPoolExecutor(4), [handler])
        self.server.add_insecure_port(f"unix:{self.socket}")
        self.server.start()

    def stop(self) -> None:
        if self.server:
            self.server.stop(None).wait()
        self.server = None
        self.registered = False

    def register(self) -> None:
        request = field(1, "v1beta1") + field(2, self.socket.name) + field(3, self.resource)
        # A pool of its own, so that a new channel does not inherit the last one's back-off.
        options = [("grpc.default_authority", "localhost"), ("grpc.use_local_subchannel_pool", 1)]
        with grpc.insecure_channel(f"unix:{FOLDER}/kubelet.sock", options) as channel:
            try:
                channel.unary_unary("/v1beta1.Registration/Register")(request, timeout=10)
            except grpc.RpcError:
                return  # kubelet is not up yet
        self.registered = True

    def keep_registered(self) -> None:
        if not self.server or not self.socket.exists():
            self.serve()
        if not self.registered:
            self.register()


def main(offer: Path) -> None:
    plugins: dict[str, Plugin] = {}
    while True:
        offered = json.loads(offer.read_text())
        for resource in plugins.keys() - offered.keys():
            plugins.pop(resource).stop()
        for resource, devices in offered.items():
            plugin = plugins.setdefault(resource, Plugin(resource, devices))
            plugin.devices = devices
            plugin.keep_registered()
        time.sleep(POLL)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
