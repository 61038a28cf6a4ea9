"""A Deployment whose pods kubelet keeps rejecting, through the whole agent."""

import time

from corewarden.demo.sim.manifest import app, guaranteed
from corewarden.export.events import EventWriter
from tests.agent.harness import LEAKER


class Recorder:
    def __init__(self):
        self.events = []

    def request(self, method, path, body):
        self.events.append(body)

    @property
    def rejections(self):
        return [e["involvedObject"]["name"] for e in self.events if e["reason"] == "PodRejected"]


def test_a_storm_is_one_finding_one_series_and_one_event(make_node, audit, monkeypatch):
    node = make_node("static")
    rig, api = audit(node, events=False), Recorder()
    writer = EventWriter(api, "sim")
    rig.run(LEAKER)

    def reject(number):
        node.run(guaranteed(f"api-{number:02}", app("app", 3), deployment="api"))
        writer.write(rig.look(11))

    for number in range(12):
        reject(number)
    scrape = rig.scrape()
    assert api.rejections == ["api-03"]  # the newest when the grace period was over
    assert scrape.by("rejected_pods", "workload") == {"Deployment/api": 12}
    assert scrape.total("findings", kind="pod_rejected", severity="warning") == 1
    assert not scrape.series("pod_findings", kind="pod_rejected")

    later = time.time() + 3700
    monkeypatch.setattr(time, "time", lambda: later)
    writer.write(rig.look())
    assert rig.scrape().total("findings", kind="pod_rejected", severity="info") == 1
    assert api.rejections == ["api-03"]

    reject(12)
    assert api.rejections == ["api-03", "api-12"]
