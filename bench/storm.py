"""Storms of rejected pods and very large pods, on a real apiserver. The node under the agent is simulated."""

import json
import tempfile
import time
import uuid
from base64 import b64encode
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import urllib3

from bench.process import MEMORY, MIB, AgentProcess, BenchError
from bench.table import Row, ratio
from corewarden.demo.sim.machine import Shape
from corewarden.demo.sim.manifest import Json, Manifest, app, best_effort, guaranteed, init
from corewarden.demo.sim.node import NODE_NAME, SimNode
from corewarden.demo.sim.pod import SimPod
from corewarden.demo.sim.podobject import pod_object
from corewarden.settings import Mode
from tests.e2e.apiserver import ApiServer, apiserver
from tests.sim.storm import rejected_pod

PODS = "/api/v1/namespaces/default/pods"
RESIDENTS = 30
FAILED, FAILED_BEFORE_STORM, FAILED_SIZE = 5000, 4000, 10 << 10
LARGE = 110
RATE = 5  # This many pods are rejected each second.
SECONDS = 60  # Each CPU figure is measured for this long.
SCRAPE = 30  # Scrapes are this many seconds apart.
ONSET = 10  # The storm runs for this many seconds before it is measured.
STARTS = 8
SENT = 0.6  # This share of a stored pod's size is sent. The apiserver adds the rest, as managedFields.
SHAPE = Shape(cores=8)
# Its init container is given a CPU before its app is refused, so each rejection changes the checkpoint.
DOOMED = guaranteed("api", init("migrate", 1), app("app", len(SHAPE.cpus)))


@dataclass
class Stage:
    """One node for each mode. They share a name, and so their pods."""

    api: ApiServer
    nodes: dict[Mode, SimNode]

    def register(self, name: str) -> None:
        status = self.nodes[Mode.AUDIT].cluster.node["status"]
        self.api.request("POST", "/api/v1/nodes", {"metadata": {"name": name}, "status": status})

    @contextmanager
    def agents(self, name: str = NODE_NAME) -> Iterator[dict[Mode, AgentProcess]]:
        with ExitStack() as stack:
            flags = f"--kubeconfig={self.api.kubeconfig}", f"--node-name={name}"
            agents = {
                mode: stack.enter_context(AgentProcess(node, *flags, f"--mode={mode}"))
                for mode, node in self.nodes.items()
            }
            for agent in agents.values():
                agent.until(
                    "the first list", lambda scrape: scrape.total('source_up{source="apiserver"'), 600, 1
                )
            self.nodes[Mode.MANAGE].nri.wait_for_plugin(120)
            yield agents

    def run(self, manifest: Manifest, modes: Iterable[Mode] = tuple(Mode)) -> SimPod:
        """Runs a pod, and creates its container the moment that the apiserver has answered."""
        made = self.create(
            {"metadata": {"name": manifest.name}, "spec": {**manifest.spec(), "nodeName": NODE_NAME}}
        )
        for mode in modes:
            pod = SimPod(self.nodes[mode].kubelet, manifest, uuid.UUID(made["metadata"]["uid"]), lambda: None)
            pod.settle()
        self.set_status(pod_object(pod, NODE_NAME, "containerd"))
        return pod

    def create(self, pod: Json) -> Json:
        meta = {key: value for key, value in pod["metadata"].items() if key != "uid"}
        return self.api.request("POST", PODS, {"metadata": meta, "spec": pod["spec"]})

    def set_status(self, pod: Json) -> Json:
        return self.api.request(
            "PATCH", f"{PODS}/{pod['metadata']['name']}/status", {"status": pod["status"]}
        )

    def create_rejected(self) -> Json:
        pod = rejected_pod(0, NODE_NAME, size=int(SENT * FAILED_SIZE))
        self.create(pod)
        return self.set_status(pod)

    def create_large(self, node: str) -> Json:
        spec = rejected_pod(0, node, size=int(1.2 * SENT * MIB))["spec"]
        return self.create({"metadata": {"name": "large"}, "spec": spec})

    def store(self, pod: Json, size: int) -> None:
        """Writes a pod straight into etcd, because creating so many through the API would take minutes."""
        text = json.dumps(pod, separators=(",", ":"))
        if len(text) < size:
            raise BenchError(f"a pod has {len(text)} bytes, not {size}")
        entry = {"key": f"/registry/pods/default/{pod['metadata']['name']}", "value": text}
        body = {name: b64encode(each.encode()).decode() for name, each in entry.items()}
        if urllib3.request("POST", f"{self.api.etcd}/v3/kv/put", json=body, timeout=60).status != 200:
            raise BenchError("etcd refused a pod")

    def copy(self, pod: Json, count: int, size: int) -> None:
        for _ in range(count):
            self.store(_sibling(pod), size)


def _sibling(pod: Json) -> Json:
    uid = str(uuid.uuid4())
    meta = pod["metadata"] | {"name": f"{pod['metadata']['name']}-{uid[:13]}", "uid": uid}
    del meta["resourceVersion"]
    return pod | {"metadata": meta}


def _cpu(agents: dict[Mode, AgentProcess], step: Callable[[], object]) -> dict[Mode, float]:
    """Each agent's share of a CPU while `step` is repeated."""
    began, before = time.monotonic(), {mode: agent.cpu_seconds() for mode, agent in agents.items()}
    for scrape in range(1, SECONDS // SCRAPE + 1):
        for agent in agents.values():
            agent.scrape()
        while time.monotonic() < began + scrape * SCRAPE:
            step()
    spent = time.monotonic() - began
    return {mode: (agent.cpu_seconds() - before[mode]) / spent for mode, agent in agents.items()}


class Storm:
    """A stream of rejected pods. Each is Pending until the next is due, so a pass nearly always finds one."""

    def __init__(self, stage: Stage, sample: Json) -> None:
        self._stage, self._sample, self._began = stage, sample, time.monotonic()
        self.count = 0

    def step(self) -> None:
        pod = _sibling(self._sample)
        self._stage.store(pod | {"status": {"phase": "Pending", "qosClass": "Guaranteed"}}, 0)
        self._stage.nodes[Mode.AUDIT].kubelet.cpu.admit(pod["metadata"]["uid"], DOOMED)
        self.count += 1
        time.sleep(max(0.0, self._began + self.count / RATE - time.monotonic()))
        self._stage.store(pod, FAILED_SIZE)

    @property
    def rate(self) -> float:
        return self.count / (time.monotonic() - self._began)


def _starts_during_lists(stage: Stage, agent: AgentProcess) -> tuple[int, int]:
    """How many exclusive containers were created while the agent read a list, and how many unpinned."""
    node, during, unpinned = stage.nodes[Mode.MANAGE], 0, 0
    whole = FAILED * FAILED_SIZE
    for attempt in range(STARTS):
        before, deadline = agent.bytes_read(), time.monotonic() + 300
        # The apiserver does not know this pod, so the agent lists to see whether it is gone.
        node.run(best_effort(f"stranger-{attempt}"))
        while agent.bytes_read() - before < whole // 20:
            if time.monotonic() > deadline:
                raise BenchError("the agent did not list its pods")
            time.sleep(0.005)
        while during < STARTS and agent.bytes_read() - before < whole:
            pod = stage.run(guaranteed(f"db-{during}", app("app", 2)), [Mode.MANAGE])
            first = next(w for w in node.cgroups.take_writes() if w.container_id == pod.containers["app"].id)
            during += 1
            if len(first.pin.cpus) != 2:
                unpinned += 1
        agent.until("the list", lambda _, before=before: agent.bytes_read() - before >= whole, 300)  # type: ignore[misc]
        time.sleep(2)
        if during == STARTS:
            break
    return during, unpinned


def _await_rejected(agents: dict[Mode, AgentProcess], count: int) -> None:
    for agent in agents.values():
        agent.until(f"{count} rejected pods", lambda scrape: scrape.total("rejected_pods") >= count, 600, 1)


def rows() -> Iterator[Row]:
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="corewarden-storm-")))
        nodes = {
            Mode.AUDIT: stack.enter_context(SimNode("static", shape=SHAPE, parent=MEMORY)),
            Mode.MANAGE: stack.enter_context(SimNode(shape=SHAPE, nri=True, record=True, parent=MEMORY)),
        }
        stage = Stage(stack.enter_context(apiserver(folder)), nodes)
        stage.register(NODE_NAME)
        for number in range(RESIDENTS):
            stage.run(
                best_effort(f"web-{number}") if number % 10 else guaranteed(f"app-{number}", app("app", 2))
            )

        with stage.agents() as agents:
            time.sleep(ONSET)
            idle = _cpu(agents, lambda: time.sleep(1))
            settled = {mode: agent.resident() for mode, agent in agents.items()}
            sample = stage.create_rejected()
            stage.copy(sample, FAILED_BEFORE_STORM - 1, FAILED_SIZE)
            _await_rejected(agents, FAILED_BEFORE_STORM)
            storm = Storm(stage, sample)
            for _ in range(ONSET * RATE):
                storm.step()
            busy = _cpu(agents, storm.step)
            if storm.rate < 0.95 * RATE:
                raise BenchError(f"this machine made only {storm.rate:.1f} pods a second, not {RATE}")
            _await_rejected(agents, FAILED_BEFORE_STORM + storm.count)
            for mode in Mode:
                yield ratio(f"CPU in the storm, {mode}", busy[mode], idle[mode], "% of a CPU", 5)
            stage.copy(sample, FAILED - FAILED_BEFORE_STORM - storm.count, FAILED_SIZE)
            _await_rejected(agents, FAILED)
            peak = {mode: agent.peak() for mode, agent in agents.items()}

        with stage.agents() as agents:
            _await_rejected(agents, FAILED)
            during, unpinned = _starts_during_lists(stage, agents[Mode.MANAGE])
            met = during == STARTS and not unpinned
            yield Row("containers that start unpinned during a list", f"{unpinned} of {during}", "", "0", met)
            for mode, agent in agents.items():
                most = max(peak[mode], agent.peak())
                yield ratio(f"peak memory, {FAILED:,} Failed pods, {mode}", most, settled[mode], "MiB", 1.5)

        stage.register("large")
        with stage.agents("large") as watching:
            stage.copy(stage.create_large("large"), LARGE - 1, MIB)
            peak = {mode: _peak_with(agent, LARGE) for mode, agent in watching.items()}
        with stage.agents("large") as agents:
            for mode, agent in agents.items():
                most = max(peak[mode], _peak_with(agent, LARGE))
                yield ratio(f"peak memory, {LARGE} pods of 1 MiB, {mode}", most, settled[mode], "MiB", 1.5)


def _peak_with(agent: AgentProcess, pods: int) -> int:
    agent.until(f"{pods} pods", lambda scrape: scrape.maps.get("pods", 0) >= pods + RESIDENTS, 600, 1)
    return agent.peak()
