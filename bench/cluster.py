"""`corewarden cluster` at scale, beside a program that only fetches and parses the same lists."""

import json
import statistics
import tempfile
import time
from base64 import b64encode
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import urllib3

from bench import fleet
from bench.process import MIB, BenchError, python, resident_bytes
from bench.table import Row, amount, ratio
from tests.e2e.apiserver import apiserver
from tests.e2e.waiting import until
from tests.fleet import objects
from tests.fleet.apiserver import FleetServer, answering

NODES, REAL_NODES = 5000, 500
LATENCY = 0.05
RUNS = 3

# Each program is a process of its own, with its start-up included. Its last line says what it has used.
_USED = """
import pathlib, time
print(json.dumps([time.process_time(), pathlib.Path("/proc/self/status").read_text()]))
"""
_CLUSTER = f"""
import json, sys
from corewarden.cli import main
main(["cluster", "--output=json", *sys.argv[1:]])
{_USED}"""
_FIT = f"""
import json, sys
from corewarden.cli import main
main(["fit", *sys.argv[1:]])
{_USED}"""
_BARE = f"""
import gc, json, sys, urllib3
gc.set_threshold(200_000)  # as `cluster` does: the default would double this program's time
config = json.load(open(sys.argv[1]))
cluster, token = config["clusters"][0]["cluster"], config["users"][0]["user"]["token"]
headers = {{"Authorization": "Bearer " + token, "Accept-Encoding": "gzip"}}
pool, count = urllib3.PoolManager(ca_certs=cluster["certificate-authority"], headers=headers), 0
for kind in "nodes", "pods":
    query = {{"limit": 500}}
    while query:
        page = json.loads(pool.request("GET", cluster["server"] + "/api/v1/" + kind, fields=query).data)
        count, token = count + len(page["items"]), page["metadata"].get("continue")
        query = token and {{"limit": 500, "continue": token}}
print(count)
{_USED}"""


class Cost(NamedTuple):
    wall: float
    cpu: float
    peak: float


def _run(program: str, *args: str) -> tuple[Cost, str]:
    began = time.monotonic()
    output, _, used = python("-c", program, *args).rstrip().rpartition("\n")
    cpu, status = json.loads(used)
    return Cost(time.monotonic() - began, cpu, resident_bytes(status, "VmHWM")), output


def _cluster(kubeconfig: Path, way: str, nodes: int) -> Cost:
    """The cost of one run of `cluster`, which must have found all that is there."""
    cost, output = _run(_CLUSTER, f"--kubeconfig={kubeconfig}", f"--from={way}")
    report = json.loads(output or '{"nodes": [], "workloads": []}')
    known = sum(not row["error"] for row in report["nodes"])
    cpus = sum((each["leaked_cpu_count"] or 0) + each["at_risk_cpu_count"] for each in report["workloads"])
    if (known, cpus) != (nodes, nodes * fleet.PODS_PER_NODE * fleet.LEAKING // 100 * fleet.WARM):
        raise BenchError(f"{way} found {cpus} CPUs on {known} of {nodes} nodes")
    return cost


def _bare(kubeconfig: Path, nodes: int) -> Cost:
    cost, output = _run(_BARE, str(kubeconfig))
    if int(output) != nodes * (1 + fleet.PODS_PER_NODE):
        raise BenchError(f"the lists have {output} objects")
    return cost


def _specs(kubeconfig: Path, nodes: int) -> tuple[Cost, Cost]:
    """The median costs of `--from specs` and of the bare program.

    The two take turns, after one run that fills the server's caches.
    """
    _bare(kubeconfig, nodes)
    pairs = [(_cluster(kubeconfig, "specs", nodes), _bare(kubeconfig, nodes)) for _ in range(RUNS)]
    ours, bare = (Cost(*map(statistics.median, zip(*side, strict=True))) for side in zip(*pairs, strict=True))
    return ours, bare


def _compared(where: str, ours: Cost, bare: Cost) -> Iterator[Row]:
    yield ratio(f"specs, {where}: time", ours.wall, bare.wall, "s", 2)
    yield ratio(f"specs, {where}: CPU", ours.cpu, bare.cpu, "s", 2)
    yield _peak(f"specs, {where}", ours, amount(bare.peak, "MiB"))


def _peak(what: str, cost: Cost, baseline: str = "") -> Row:
    met = cost.peak < 300 * MIB
    return Row(f"{what}: peak memory", amount(cost.peak, "MiB"), baseline, "under 300 MiB", met)


@contextmanager
def _simulated(nodes: int) -> Iterator[FleetServer]:
    with tempfile.TemporaryDirectory() as folder, FleetServer(Path(folder), tls=True) as api:
        api.pages = {}
        api.add(*map(fleet.node, range(nodes)))
        yield api


def simulated(nodes: int) -> Iterator[Row]:
    costs = []
    for size in nodes // 10, nodes:
        with _simulated(size) as api:
            api.pods.update(fleet.pods(size))
            costs.append(_specs(api.kubeconfig, size))
    (small, _), (large, bare) = costs
    yield from _compared(f"{nodes:,} simulated nodes", large, bare)
    yield ratio("specs, 10x the cluster: CPU", large.cpu, small.cpu, "s", 10)
    yield ratio("specs, 10x the cluster: peak memory", large.peak, small.peak, "MiB", 10)


def agents(nodes: int) -> Iterator[Row]:
    with _simulated(nodes) as api:
        api.latency = LATENCY
        snapshots = fleet.snapshots(50)
        for number in range(nodes):
            api.add(pod := objects.agent(fleet.node_name(number)))
            pages = {"report": (200, fleet.report(number)), "snapshot": (200, snapshots[number % 50])}
            api.ports[pod["metadata"]["name"], 9770] = answering(**pages)
        cost = _cluster(api.kubeconfig, "agents", nodes)
        fitting = _fit(api.kubeconfig)
    what = f"agents, {nodes:,} simulated nodes"
    figure = f"{amount(cost.wall, 's')} ({amount(cost.cpu, 's')} of CPU)"
    yield Row(f"{what}, {amount(LATENCY, 'ms')} away: time", figure, "", "under 60 s", cost.wall < 60)
    yield _peak(what, cost)
    yield ratio(f"fit, {nodes:,} simulated nodes, against that: time", fitting.wall, cost.wall, "s", 1.5)
    yield _peak("fit", fitting)


def _fit(kubeconfig: Path) -> Cost:
    """The cost of one run of `fit`. Every node must be judged, and some must admit and some refuse."""
    template = {"spec": {"containers": [objects.container("app", 6)]}}
    workload = {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": {"name": "api"}}
    manifest = kubeconfig.with_name("api.json")
    manifest.write_text(json.dumps(workload | {"spec": {"replicas": 8, "template": template}}))
    cost, output = _run(_FIT, str(manifest), f"--kubeconfig={kubeconfig}")
    if "8 of 8 replicas fit;" not in output or "judged" in output:
        raise BenchError(f"fit said: {output[:1000]}")
    return cost


def _store(etcd: str, entries: Iterable[tuple[str, bytes]]) -> None:
    """Writes objects straight into etcd, because creating so many through the API would take minutes."""
    puts = (
        {
            "requestPut": {
                "key": b64encode(f"/registry/{key}".encode()).decode(),
                "value": b64encode(text).decode(),
            }
        }
        for key, text in entries
    )
    while batch := list(islice(puts, 100)):
        if urllib3.request("POST", f"{etcd}/v3/kv/txn", json={"success": batch}, timeout=60).status != 200:
            raise BenchError("etcd refused the objects")


def real(nodes: int) -> Iterator[Row]:
    with tempfile.TemporaryDirectory() as folder, apiserver(Path(folder)) as api:
        for number in range(nodes):
            api.request("POST", "/api/v1/nodes", fleet.node(number))
        _store(api.etcd, ((f"pods/prod/{name}", pod.text()) for name, pod in fleet.pods(nodes)))
        until("the apiserver to have the pods", lambda: api.request("GET", "/api/v1/pods?limit=1"), 300)
        yield from _compared(f"{nodes:,} nodes on a real apiserver", *_specs(api.kubeconfig, nodes))


def rows() -> Iterator[Row]:
    yield from simulated(NODES)
    yield from agents(NODES)
    yield from real(REAL_NODES)
