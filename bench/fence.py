"""Rejection loops with and without fences: on the lab's real node, and over 50 nodes."""

import random
import time
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass
from statistics import median

from bench.controlplane import NODES, ControlPlane, control_plane
from bench.real import DEFAULTS, on_the_lab
from bench.table import Row, amount, header, ratio
from corewarden.admission import Admitted, admit
from corewarden.enforce.fence.manifest import fence_pod
from corewarden.enforce.fence.workloads import Selector, Target
from corewarden.settings import Settings
from tests.admission.nodes import app
from tests.e2e.agent import Agent
from tests.e2e.pods import IMAGE, container, controlled, pinned, pod
from tests.e2e.waiting import until

HEADER = header("with fences", "stock")
SECONDS, FEWER = 120, 20
PODS, DEPLOYMENTS = "/api/v1/namespaces/default/pods", "/apis/apps/v1/namespaces/default/deployments"
WORKLOADS = {"three": (3, 26), "four": (4, 4)}  # Each value is the CPUs and the replicas.
# These pods, in this order, leave the CPUs in the comment free on the two NUMA nodes.
FILLINGS = (
    (2, 2),  # 1 and 2
    (1, 1, 2),  # 1 and 2
    (2, 1),  # 0 and 4
    (3, 1),  # 0 and 3
    (2, 3),  # 1 and 1
    (4,),  # 3 and 0
)
ROUNDS, BATCH = 7, 200


def _failed_in_a_loop(agent: Agent, *flags: str) -> int:
    node = agent.node
    agent.run(*DEFAULTS, *flags, policy="static")
    node.create(controlled("Deployment", pinned("api", 3)))
    time.sleep(SECONDS)
    failed = len(node.pods_of("api", "Failed"))
    node.kubectl("delete", "deployment", "api")
    node.kubectl("delete", "--raw", f"{PODS}?labelSelector=app%3Dapi")
    until("its pods to go", lambda: not node.kubectl("get", "pods", "--selector=app=api", "-o", "name"), 600)
    return failed


def _on_the_real_node(agent: Agent) -> Iterator[Row]:
    node = agent.node
    node.configure(topologyManagerPolicy="single-numa-node")
    try:
        node.start(pinned("left", 2))
        node.start(pinned("right", 2))
        fenced = _failed_in_a_loop(
            agent, "--repair=rejections", f"--fence-image={IMAGE}", "--fence-namespace=default"
        )
        stock = _failed_in_a_loop(agent)
    finally:
        agent.remove()
        node.clear()
        node.configure()
    figure = f"{fenced} ({stock / fenced:.0f}x fewer)"
    yield Row(
        "failed pods in 2 minutes", figure, str(stock), f"at least {FEWER}x fewer", stock >= FEWER * fenced
    )


def loop_rows() -> Iterator[Row]:
    return on_the_lab(_on_the_real_node)


@dataclass(frozen=True)
class Outcome:
    failed: int
    running: int
    seconds: float | None  # It is None if a replica that fits somewhere still did not run at the end.
    most_on_a_node: int
    reactions: list[float]


def _fill(plane: ControlPlane) -> None:
    draw = random.Random(0)
    for name in plane.kubelets.nodes:
        for number, cpus in enumerate(draw.choice(FILLINGS)):
            plane.server.request(
                "POST", PODS, pinned(f"{name}-{number}", cpus, nodeName=name, hostNetwork=False)
            )
    until(
        "the nodes to fill",
        lambda: not plane.server.request("GET", f"{PODS}?fieldSelector=status.phase=Pending")["items"],
    )


def _running(plane: ControlPlane) -> Counter[str]:
    pods = (each for node in plane.kubelets.nodes.values() for each in node.pods.values())
    return Counter(each.workload.name for each in pods if each.workload and each.workload.name in WORKLOADS)


def _all_that_fit_run(plane: ControlPlane) -> bool:
    running, nodes = _running(plane), plane.kubelets.nodes.values()
    short = (app(cpus) for name, (cpus, replicas) in WORKLOADS.items() if running[name] < replicas)
    return not any(isinstance(admit(node, each), Admitted) for each in short for node in nodes)


def _over_many_nodes(*, fencing: bool) -> Outcome:
    with control_plane(fencing=fencing) as plane:
        _fill(plane)
        began, seconds = time.monotonic(), None
        for name, (cpus, replicas) in WORKLOADS.items():
            plane.server.request("POST", DEPLOYMENTS, controlled("Deployment", pinned(name, cpus), replicas))
        while (elapsed := time.monotonic() - began) < SECONDS:
            if seconds is None and _all_that_fit_run(plane):
                seconds = elapsed
            time.sleep(0.25)
        rejected = list(plane.kubelets.rejected)
        by_node = Counter((each.node_name, each.workload) for each in rejected)
        return Outcome(
            len(rejected),
            _running(plane).total(),
            seconds,
            max(by_node.values(), default=0),
            plane.kubelets.reactions,
        )


def _schedule_a_batch(plane: ControlPlane) -> tuple[float, float]:
    """The scheduler's seconds for each pod: in its whole attempts, and in its algorithm alone."""
    names = "scheduler_scheduling_attempt_duration_seconds", "scheduler_scheduling_algorithm_duration_seconds"
    before = [plane.scheduler_metric(f"{name}_sum") for name in names]
    attempts = plane.scheduler_metric(f"{names[0]}_count")
    for number in range(BATCH):
        made = pod(f"unrelated-{number}", container(), terminationGracePeriodSeconds=0)
        plane.server.request("POST", PODS, made | {"metadata": made["metadata"] | {"labels": {"app": "web"}}})
        time.sleep(0.025)  # This stays below the scheduler's own rate limit, whose waits would hide all else.
    until("the batch", lambda: plane.scheduler_metric(f"{names[0]}_count") >= attempts + BATCH)
    whole, algorithm = (
        plane.scheduler_metric(f"{name}_sum") - was for name, was in zip(names, before, strict=True)
    )
    plane.server.request("DELETE", f"{PODS}?gracePeriodSeconds=0")
    return whole / BATCH, algorithm / BATCH


def _scheduling() -> Iterator[Row]:
    with control_plane(fencing=False) as plane:
        plane.kubelets.stop()
        bare, fenced = [], []
        for _ in range(ROUNDS):
            bare.append(_schedule_a_batch(plane))
            for name in plane.kubelets.nodes:
                settings = Settings(node_name=name, fence_image="sleep", fence_namespace="default")
                target = Target("default", Selector((("pod-template-hash", name),)))
                plane.server.request("POST", PODS, fence_pod(settings, "uid", name, target))
            fenced.append(_schedule_a_batch(plane))
    (whole, algorithm), (bare_whole, bare_algorithm) = (
        map(median, zip(*side, strict=True)) for side in (fenced, bare)
    )
    yield ratio(
        f"the scheduler's time for an unrelated pod, with {NODES} fences", whole, bare_whole, "ms", 1.2
    )
    yield Row(
        "its algorithm's part of that",
        f"{amount(algorithm, 'ms')} ({algorithm / bare_algorithm:.3g}x)",
        amount(bare_algorithm, "ms"),
    )


def cluster_rows() -> Iterator[Row]:
    fenced, stock = _over_many_nodes(fencing=True), _over_many_nodes(fencing=False)
    wanted = sum(replicas for _, replicas in WORKLOADS.values())
    took = [amount(each.seconds, "s") if each.seconds else f"not in {SECONDS} s" for each in (fenced, stock)]
    yield Row(
        "time until every replica that fits somewhere runs",
        took[0],
        took[1],
        "every one runs",
        bool(fenced.seconds),
    )
    yield Row(f"replicas running after {SECONDS} s, of {wanted}", str(fenced.running), str(stock.running))
    yield Row(f"failed pods in {SECONDS} s", str(fenced.failed), str(stock.failed))
    yield Row("the most of one workload on one node", str(fenced.most_on_a_node), str(stock.most_on_a_node))
    yield Row("from a rejection to its fence, median", amount(median(fenced.reactions), "ms"), "")
    yield from _scheduling()
