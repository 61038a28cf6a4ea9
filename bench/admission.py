"""How the time of one admission grows with the number of NUMA nodes."""

import statistics
import time
from collections.abc import Iterator, Mapping
from dataclasses import replace

from bench.process import BenchError
from bench.table import Row, amount, ratio
from corewarden.admission import Admitted, Node, Rejected, Unknown, Verdict, admit, cpumanager
from corewarden.model.cpuset import EMPTY, CpuSet
from corewarden.model.pods import Pod
from tests.admission.nodes import GPU, NIC, app, node, running
from tests.allocate.machines import GI, machine

_ROUNDS = 31
_CPUS = 128


def _server(nodes: int, policy: str) -> Node:
    """A two-socket server with 8 GPUs, 8 NICs and 256 GiB, divided into this many NUMA nodes."""
    sizes = {"memory": 240 * GI // nodes, "hugepages-2Mi": 16 * GI // nodes}
    topology = machine(sockets=2, nodes=nodes, caches=16, cores=_CPUS // 2)
    topology = replace(topology, memory=dict.fromkeys(range(nodes), sizes))
    places = [str(index * nodes // 8) for index in range(8)]
    devices = {GPU: places, NIC: places}
    empty = node(policy, topology=topology, memory=True, devices=devices, prefer_closest=True)
    return running(empty, app(6, "8Gi", gpu=1, nic=1))


def _superchip(policy: str) -> Node:
    """A machine like GB200.

    Two NUMA nodes have CPUs, and each of four GPUs has eight more that hold only its memory.
    """
    topology = machine(sockets=2, nodes=2, cores=144, threads=1)
    nodes = {**topology.numa_nodes, **dict.fromkeys(range(2, 34), EMPTY)}
    memory = {each: {"memory": 480 * GI if each < 2 else 24 * GI} for each in nodes}
    gpus = [str(CpuSet([gpu // 2, *range(2 + 8 * gpu, 10 + 8 * gpu)])) for gpu in range(4)]
    topology = replace(topology, numa_nodes=nodes, memory=memory)
    return node(policy, topology=topology, memory=True, devices={GPU: gpus, NIC: ["0", "0", "1", "1"]})


# The last three need several of 8 NUMA nodes. No one set of nodes is preferred for all of the last two.
_PODS = {
    "small": app(4, "4Gi", gpu=1, nic=1),
    "even": app(48, "80Gi", gpu=3, nic=3),
    "uneven": app(40, "16Gi", gpu=4, nic=1, huge="1Gi"),
    "shared": app("500m", "100Gi", gpu=4, nic=2),
}
_POLICIES = "best-effort", "restricted", "single-numa-node"


def _timed(on: Node, pod: Pod) -> tuple[float, Verdict]:
    """The median CPU time of an admission whose CPUs are not in the model's cache."""
    times = []
    for _ in range(_ROUNDS):
        cpumanager.cached_take.cache_clear()
        began = time.process_time()
        verdict = admit(on, pod)
        times.append(time.process_time() - began)
    return statistics.median(times), verdict


def _cases(nodes: Mapping[str, Node]) -> dict[str, tuple[float, Verdict]]:
    return {
        f"{name} pod, {policy}": _timed(nodes[policy], pod) for policy in nodes for name, pod in _PODS.items()
    }


def rows() -> Iterator[Row]:
    two, eight = (_cases({policy: _server(nodes, policy) for policy in _POLICIES}) for nodes in (2, 8))
    if not all(isinstance(verdict, Admitted | Rejected) for _, verdict in (*two.values(), *eight.values())):
        raise BenchError("the model gave no verdict on 2 or 8 NUMA nodes")
    worst = max(eight, key=lambda case: eight[case][0] / two[case][0])
    what = f"One admission on 8 NUMA nodes, against 2: the worst of {len(two)} ({worst})"
    yield ratio(what, eight[worst][0], two[worst][0], "ms", 50)
    large = _cases({policy: _superchip(policy) for policy in _POLICIES})
    slowest = max(seconds for seconds, _ in large.values())
    unknown = sum(isinstance(verdict, Unknown) for _, verdict in large.values())
    baseline = max(seconds for seconds, _ in two.values())
    yield Row(
        f"The slowest of {len(large)} on 34 NUMA nodes, against the slowest on 2",
        f"{amount(slowest, 'ms')} ({slowest / baseline:.3g}x), {unknown} unknown",
        amount(baseline, "ms"),
        'an answer or "unknown", at most 100x',
        slowest <= 100 * baseline,
    )
