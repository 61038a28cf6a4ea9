"""The demo's stage, which has a simulated node, the real agent on it, and a scraper."""

import http.client
import time
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass
from typing import Any

from prometheus_client.parser import text_string_to_metric_families
from prometheus_client.samples import Sample

from corewarden.agent.loop import Agent
from corewarden.demo.sim.manifest import Manifest
from corewarden.demo.sim.node import SimNode
from corewarden.demo.sim.pod import SimPod
from corewarden.export.http import Server
from corewarden.kube.podwatch import PodWatcher
from corewarden.model.errors import SourceError
from corewarden.model.fences import FENCE_NAME, NAME_LABEL
from corewarden.model.report import Report
from corewarden.settings import Mode

GRACE = 1.0
_PATIENCE = 15.0


@dataclass(frozen=True, slots=True)
class Scrape:
    samples: Sequence[Sample]

    def series(self, name: str) -> list[Sample]:
        return [sample for sample in self.samples if sample.name == f"corewarden_{name}"]

    def total(self, name: str) -> str:
        found = self.series(name)
        return f"{sum(sample.value for sample in found):g}" if found else "unknown"


@dataclass(frozen=True, slots=True)
class Stage:
    node: SimNode
    agent: Agent
    port: int

    def run(self, manifest: Manifest, until: str = "") -> SimPod:
        return self.follow(self.node.create(manifest), until)

    def follow(self, pod: SimPod, until: str = "") -> SimPod:
        """Steps kubelet and the agent in turn, until the pod has settled or the named container runs."""
        self.look()
        while until not in pod.running() and pod.step():
            self.look()
        self.node.kubelet.tick()
        return pod

    def look(self) -> Report:
        deadline, watcher = time.monotonic() + _PATIENCE, self.agent.watcher
        while progress(watcher) != str(self.node.cluster.version):
            if time.monotonic() > deadline:
                raise SourceError(f"the agent does not see the simulated apiserver: {watcher.problem}")
            self.node.api.send_bookmarks()  # The watch hears nothing else of a pod that is on no node.
            time.sleep(0.005)
        report = self.agent.run_pass()
        if not report.synced:
            raise SourceError(f"the agent cannot read the simulated node: {self.agent.unready()}")
        return report

    def outlast_grace(self) -> Report:
        """Runs passes until whatever is wrong now has been reported."""
        self.look()
        time.sleep(GRACE)
        return self.look()

    def await_fences(self, count: int) -> None:
        """Runs passes until the apiserver has `count` fences. Another thread of the agent makes them."""
        deadline, label = time.monotonic() + _PATIENCE, f"{NAME_LABEL}={FENCE_NAME}"
        while not len(self.agent.fences) == len(self.node.cluster.select("", label)) == count:
            if time.monotonic() > deadline:
                raise SourceError(f"the agent does not come to have {count} fence(s)")
            self.look()
        self.look()

    def scrape(self) -> Scrape:
        with closing(http.client.HTTPConnection("127.0.0.1", self.port, timeout=_PATIENCE)) as connection:
            connection.request("GET", "/metrics")
            families = text_string_to_metric_families(connection.getresponse().read().decode())
            return Scrape([sample for family in families for sample in family.samples])


@contextmanager
def stage(mode: Mode, **settings: Any) -> Iterator[Stage]:
    """A stage for one mode. Audit mode watches kubelet's static policy, and manage mode replaces it."""
    with (
        SimNode("static" if mode is Mode.AUDIT else "none") as node,
        Agent(node.settings(mode=mode, grace=GRACE, **settings)) as agent,
        closing(Server([("127.0.0.1", 0)], agent.metrics.registry, {})) as server,
    ):
        yield Stage(node, agent, server.port)


def progress(watcher: PodWatcher) -> str:
    """The resourceVersion that the agent's view has reached. It is empty while a list is due or running."""
    with watcher._lock:
        return "" if watcher._catch_up_due or watcher._store.listing else str(watcher._resource_version)
