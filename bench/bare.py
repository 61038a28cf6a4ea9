"""The least that a pass could cost: its calls and its reads, and nothing done with them."""

import os
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import grpc

from corewarden.runtime.stubs import cri_pb2, podresources_pb2

REPLIES = {
    "ListContainers": cri_pb2.ListContainersResponse,
    "ListPodSandbox": cri_pb2.ListPodSandboxResponse,
    "GetAllocatableResources": podresources_pb2.AllocatableResourcesResponse,
}


def bare_pass(calls: list[list[str]], files: list[str], folders: list[str]) -> Callable[[], None]:
    """A function that makes these calls and reads. Each of `calls` is a socket, a service and a method."""
    channels = {socket: grpc.insecure_channel(f"unix:{socket}") for socket, _, _ in calls}
    stubs: list[tuple[Any, Any]] = [
        (channels[s].unary_unary(f"/{service}/{m}"), REPLIES[m]) for s, service, m in calls
    ]

    def run() -> None:
        for stub, reply in stubs:
            reply().ParseFromString(stub(b"", timeout=30))
        for path in files:
            try:
                descriptor = os.open(path, os.O_RDONLY)
            except FileNotFoundError:
                continue
            while os.read(descriptor, 65536):
                pass
            os.close(descriptor)
        for path in folders:
            with suppress(FileNotFoundError):
                os.listdir(path)  # noqa: PTH208

    return run
