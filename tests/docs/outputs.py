"""The outputs that the guides show. Each is what the real command prints for a simulated node."""

import contextlib
import io
import json
import os
import re
import shlex
import tempfile
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from unittest import mock

from structlog.testing import capture_logs

from corewarden.cli import main
from corewarden.demo.sim.manifest import app, guaranteed, init
from corewarden.demo.sim.node import SimNode
from corewarden.dumps.snapshot import take
from corewarden.export.jsonreport import report_json
from corewarden.formats.codec import encode
from corewarden.model.report import Report
from tests.agent.harness import Rig
from tests.agent.test_slow_pods import MIB, Kernel
from tests.fleet import objects
from tests.fleet.apiserver import FleetServer, answering

NODE = "node-7"
ON_NODE = f"kubectl corewarden cluster -l kubernetes.io/hostname={NODE}"
DB = guaranteed("db-1", init("warm", 4), app("app", 1), deployment="db", namespace="prod")
API = guaranteed("api-1", app("app", 3), deployment="api", namespace="prod")
# The files that the guides' commands name.
FILES = {
    "api.yaml": {
        "apiVersion": "apps/v1",
        "kind": "Deployment",
        "metadata": {"name": "api", "namespace": "prod"},
        "spec": {"replicas": 3, "template": {"spec": {"containers": [objects.container("app", 1)]}}},
    },
    "new.yaml": {
        "apiVersion": "kubelet.config.k8s.io/v1beta1",
        "kind": "KubeletConfiguration",
        "cpuManagerPolicy": "static",
        "reservedSystemCPUs": "0",
        "cpuManagerPolicyOptions": {"full-pcpus-only": "true"},
    },
}


def leaking(rig: Rig) -> Report:
    rig.run(DB)
    return rig.outlast_grace()


def rejecting(rig: Rig) -> Report:
    rig.run(DB)
    for number in range(1, 4):
        rig.run(replace(API, name=f"api-{number}"))
    return rig.outlast_grace()


def pinned(rig: Rig) -> Report:
    rig.run(API)
    return rig.outlast_grace()


def slow(rig: Rig) -> Report:
    kernel = Kernel(rig, rig.run(API))
    kernel.run({1: 1, 0: 0.8}, some=0.9, used=1, anon=(10 * MIB, 600 * MIB))
    return rig.agent.report


@contextlib.contextmanager
def _cluster(scene: Callable[[Rig], Report], folder: Path) -> Iterator[FleetServer]:
    """An apiserver with one node, whose agent answers for the scene."""
    with SimNode("static") as sim, capture_logs():
        sim.cluster.node["status"]["nodeInfo"] = {"kubeletVersion": "v1.34.3"}
        rig = Rig(sim)
        report = scene(rig)
        rig.stop()
    pages = {"report": report_json(report.audit, error=None), "snapshot": encode(take(report, NODE)).decode()}
    node = objects.node(NODE)
    node["status"] |= {
        side: sim.cluster.node["status"][side] | {"pods": "110"} for side in ("capacity", "allocatable")
    }
    node["status"]["nodeInfo"] = sim.cluster.node["status"]["nodeInfo"]
    with FleetServer(folder) as api:
        api.add(node, objects.agent(NODE))
        named = {name: (200, re.sub(r"\bsim\b", NODE, page)) for name, page in pages.items()}
        api.ports[f"agent-{NODE}", 9770] = answering(**named)
        yield api


@cache
def _printed(scene: Callable[[Rig], Report], command: str) -> str:
    words = shlex.split(command.removeprefix("kubectl "))[1:]
    with tempfile.TemporaryDirectory() as folder, _cluster(scene, Path(folder)) as api:
        for name, content in FILES.items():
            Path(folder, name).write_text(json.dumps(content))
        with (
            contextlib.chdir(folder),
            contextlib.redirect_stdout(io.StringIO()) as output,
            mock.patch.dict(os.environ, KUBECONFIG=str(api.kubeconfig)),
        ):
            main(words)
    return re.sub(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\dZ", "2026-01-05T03:12:00Z", output.getvalue())


def shown(scene: Callable[[Rig], Report], command: str, start: str = "") -> str:
    """The command with its output. With `start`, only the sections that begin so are shown."""
    sections = _printed(scene, command).rstrip().split("\n\n")
    kept = [each for each in sections if re.match(start, each)]
    assert kept, f"no section of `{command}` starts with {start}"
    cut = "" if kept == sections else "...\n"
    return "```console\n$ {}\n{}{}\n```\n".format(command, cut, "\n\n".join(kept))


OUTPUTS: dict[str, Callable[[], str]] = {
    "overview": partial(shown, rejecting, "kubectl corewarden cluster", "Leaked|Workloads|Nodes"),
    "healthy": partial(shown, pinned, "kubectl corewarden cluster"),
    "rejected": partial(shown, rejecting, ON_NODE, "WARNING +pod_rejected"),
    "leaked": partial(shown, leaking, ON_NODE, "Leaked|WARNING"),
    "slow": partial(shown, slow, ON_NODE, "INFO"),
    "fit": partial(shown, leaking, "kubectl corewarden fit api.yaml"),
    "preflight": partial(shown, pinned, "kubectl corewarden preflight --kubelet-config new.yaml"),
}
