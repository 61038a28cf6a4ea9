"""A pod watcher on a simulated apiserver."""

import time
from contextlib import ExitStack, closing

import pytest

from corewarden.demo.sim.node import NODE_NAME
from corewarden.kube import podwatch
from corewarden.kube.api import Api


@pytest.fixture
def node(make_node):
    return make_node()


@pytest.fixture
def watch(node, monkeypatch):
    """`watch()`: a started PodWatcher that backs off only briefly."""
    monkeypatch.setattr(podwatch, "FIRST_BACKOFF", 0.005)
    monkeypatch.setattr(podwatch, "MAX_BACKOFF", 0.02)
    with ExitStack() as stack:

        def start(on_change=lambda _: None):
            api = stack.enter_context(closing(Api(node.api.kubeconfig)))
            watcher = podwatch.PodWatcher(api, NODE_NAME, time.monotonic, on_change)
            stack.enter_context(closing(watcher)).start()
            return watcher

        yield start
