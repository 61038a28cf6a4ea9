"""Writes the sample and the field list of the present format: `python -m tests.formats.sample`.

Run it only for a format that has not been released. The files of a released one never change.
"""

from pathlib import Path

import msgspec

from corewarden.demo.sim.manifest import app, best_effort, guaranteed, init
from corewarden.demo.sim.node import SimNode
from corewarden.dumps.snapshot import take
from corewarden.export import logs
from corewarden.formats.codec import encode
from corewarden.formats.snapshot import VERSION
from tests.agent.harness import Rig
from tests.formats.schema import Schema
from tests.sim.devices import Plugin


def sample_path(version: int) -> Path:
    return Path(__file__).with_name(f"snapshot-v{version}.json")


def fields_path(version: int) -> Path:
    return sample_path(version).with_suffix(".fields")


def make_sample() -> bytes:
    """A node with a leak, a pod that was rejected for it, and two devices."""
    with SimNode("static") as node:
        Plugin(node, {"a": [0], "b": [1]})
        node.cluster.node["metadata"]["labels"] = {"pool": "pinned"}
        node.run(best_effort("web"))
        node.run(guaranteed("db", init("warm", 4), app("app", 1), deployment="db"))
        node.run(guaranteed("cache", app("app", 3), deployment="cache"))
        rig = Rig(node)
        try:
            data = encode(take(rig.outlast_grace(), "sim"))
        finally:
            rig.stop()
        return data.replace(bytes(node.root), b"/host")


if __name__ == "__main__":
    logs.configure("critical", "json")
    sample_path(VERSION).write_bytes(msgspec.json.format(make_sample(), indent=1) + b"\n")
    fields_path(VERSION).write_text("".join(f"{line}\n" for line in Schema().lines))
