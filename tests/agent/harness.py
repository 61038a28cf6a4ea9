"""The real agent beside a simulated node: in this process on a fake clock, or as a process of its own."""

import http.client
import json
import os
import subprocess
import sys
import time

from prometheus_client import generate_latest
from prometheus_client.parser import text_string_to_metric_families

from bench.process import free_port
from corewarden.agent.loop import WATCH_LAG, Agent
from corewarden.demo.scenario import progress
from corewarden.demo.sim.manifest import app, guaranteed, init
from corewarden.model.cpuset import CpuSet
from corewarden.model.findings import Severity

LEAKER = guaranteed("db", init("warm", 4), app("app", 1))
ALL_CPUS = CpuSet(range(8))
COMMAND = (sys.executable, "-m", "corewarden")
# When the tests run as a background job, their children would otherwise ignore some of these signals.
INTERRUPTIBLE = ("env", "--default-signal=INT,TERM,HUP", *COMMAND)


def wait_for(condition, timeout=120):
    began = time.monotonic()
    while not (result := condition()):
        waited = time.monotonic() - began
        assert waited < timeout, "the condition never came true"
        time.sleep(min(0.001 + waited / 10, 0.05))  # eager polling would starve what it waits for
    return result


class Scrape:
    def __init__(self, text):
        self.text = text
        self._samples = [s for family in text_string_to_metric_families(text) for s in family.samples]

    def series(self, name, **labels):
        name = f"corewarden_{name}"
        return [s for s in self._samples if s.name == name and labels.items() <= s.labels.items()]

    def total(self, name, **labels):
        """None, not 0, if there is no such series."""
        found = self.series(name, **labels)
        return sum(sample.value for sample in found) if found else None

    def by(self, name, label):
        return {s.labels[label]: self.total(name, **{label: s.labels[label]}) for s in self.series(name)}


class Rig:
    """Runs passes one at a time. Time moves only in `look`."""

    def __init__(self, node, **overrides):
        self.node = node
        self.settings = node.settings(**overrides)
        self.now = 1000.0
        self.agent = None
        self.start()

    def start(self):
        self.agent = Agent(self.settings, clock=lambda: self.now)
        self.agent.start()

    def stop(self):
        if self.agent:
            self.agent.close()
            self.agent = None

    def restart(self):
        self.stop()
        self.start()

    def catch_up(self):
        watcher = self.agent.watcher

        def caught_up():
            self.node.api.send_bookmarks()  # each time, since a list can replace the watch
            return watcher.view() and progress(watcher) == str(self.node.cluster.version)

        wait_for(caught_up)

    def look(self, after=0.125, *, wait=True):
        """One pass, `after` seconds on, once the pod watch has caught up."""
        self.now += after
        if not wait:
            return self.agent.run_pass()
        self.catch_up()
        report = self.agent.run_pass()
        records = (report.node_state.pods or {}).values()
        if doubted := [
            r.first_seen for r in records if r.unconfirmed and self.now - r.first_seen >= WATCH_LAG
        ]:
            # The agent has asked for a list, whose arrival would wake its loop.
            wait_for(lambda: (view := self.agent.watcher.view()) and view.listed_at >= max(doubted))
            report = self.agent.run_pass()
        return report

    def outlast_grace(self, *, wait=True):
        self.look(wait=wait)
        return self.look(self.settings.grace + 1, wait=wait)

    def run(self, manifest):
        """Start a pod with a pass after each of kubelet's steps."""
        return self.follow(self.node.create(manifest))

    def follow(self, pod, until=""):
        self.look()
        while until not in pod.running() and pod.step():
            self.look()
        self.node.kubelet.tick()
        return pod

    def scrape(self):
        return Scrape(generate_latest(self.agent.metrics.registry).decode())

    @property
    def maps(self):
        return self.scrape().by("map_entries", "map")

    @property
    def warnings(self):
        return [f for f in self.agent.report.audit.findings if f.severity is not Severity.INFO]


def ledger(node):
    """Pod UID -> container name -> CPUs, straight from the file."""
    pods = json.loads((node.settings().state_dir / "ledger.json").read_text())["ledger"]["pods"]
    return {
        uid: {name: CpuSet.parse(cpus) for name, cpus in pod["cpus"].items()} for uid, pod in pods.items()
    }


def files(node):
    """Changes with any write under the node's folder."""
    stats = {path: path.lstat() for path in node.root.rglob("*")}
    return {path: (stat.st_ino, stat.st_mtime_ns, stat.st_size) for path, stat in stats.items()}


def environment(**extra):
    return {name: value for name, value in os.environ.items() if not name.startswith("COREWARDEN_")} | extra


def cli(*args, **variables):
    env = environment(**variables)
    return subprocess.run([*COMMAND, *args], capture_output=True, text=True, timeout=120, env=env)


class Process:
    """`corewarden ARGS --listen=...` on a free loopback port."""

    def __init__(self, log, *args):
        self.port = free_port()
        self._log = log
        with log.open("w") as output:
            command = [*COMMAND, *args, f"--listen=127.0.0.1:{self.port}"]
            self.child = subprocess.Popen(command, stdout=output, stderr=output, env=environment())

    @property
    def output(self):
        return self._log.read_text()

    def get(self, path):
        """Status and body; 0 while nothing listens."""
        assert self.child.poll() is None, self.output
        connection = http.client.HTTPConnection("127.0.0.1", self.port, timeout=30)
        try:
            connection.request("GET", path)
            response = connection.getresponse()
            return response.status, response.read().decode()
        except ConnectionError:
            return 0, ""
        finally:
            connection.close()

    def scrape(self):
        return Scrape(self.get("/metrics")[1])

    def wait_ready(self):
        wait_for(lambda: self.get("/readyz")[0] == 200)
        return self

    def kill(self):
        self.child.kill()
        self.child.wait()
