"""`corewarden cluster`, in this process, against a simulated apiserver."""

import json
from dataclasses import dataclass

import pytest

from corewarden.cli import main
from corewarden.fleet import probe, probepod
from corewarden.kube import session
from tests.fleet.apiserver import FleetServer


@dataclass
class Ran:
    code: int
    out: str
    err: str

    @property
    def nodes(self):
        return {row["node"]: row for row in json.loads(self.out)["nodes"]}

    @property
    def workloads(self):
        return {each["name"]: each for each in json.loads(self.out)["workloads"]}

    def kinds(self, node):
        return {(each["kind"], each["severity"]) for each in self.nodes[node]["findings"]}

    @property
    def words(self):
        """The text without its line breaks."""
        return " ".join(self.out.split())


@pytest.fixture
def api(tmp_path, monkeypatch):
    with FleetServer(tmp_path) as server:
        monkeypatch.setenv("KUBECONFIG", str(server.kubeconfig))
        monkeypatch.delenv("KUBERNETES_SERVICE_HOST", raising=False)
        monkeypatch.setattr(probe, "POLL", 0.01)
        monkeypatch.setattr(probe, "EVENT_POLL", 0.01)
        monkeypatch.setattr(session, "FIRST_PAUSE", 0.01)
        monkeypatch.setattr(probepod, "GAP", 0)
        yield server


@pytest.fixture
def cluster(api, capfd):
    def run(*flags, output="json"):
        return Ran(main(["cluster", "-o", output, *flags]), *capfd.readouterr())

    return run
