"""Records how one start of the real kubelet admits a seeded series of pods."""

from collections import Counter
from random import Random
from typing import Any

from kubernetes.utils import parse_quantity

from tests.e2e.devices import Offer
from tests.e2e.node import NAME
from tests.e2e.pods import Manifest
from tests.e2e.waiting import until
from tests.recorded.draw import HUGE, MIB, SHAPES, Setup, draw_pod, draw_setup
from tests.recorded.rig import BASE_CONFIG, PODS, Rig

ADMISSIONS = 20
# kubelet admits a pod before it makes a sandbox. With a handler that the runtime lacks and no cgroup to
# make, an admitted pod holds what it was given and costs nothing more.
NEVER_STARTS = {
    "apiVersion": "node.k8s.io/v1",
    "kind": "RuntimeClass",
    "metadata": {"name": "never-starts"},
    "handler": "absent",
}
NO_CGROUPS = {"cgroupsPerQOS": False, "enforceNodeAllocatable": []}


def amounts(allocatable: dict[str, str]) -> Counter[str]:
    """The Node's allocatable resources, in the units of `draw_pod`."""
    scale = {"cpu": 1000, "memory": 1 / MIB, HUGE: 1 / MIB}
    return Counter(
        {name: int(float(parse_quantity(q)) * scale.get(name, 1)) for name, q in allocatable.items()}
    )


def _schedulable(rng: Random, setup: Setup, free: Counter[str]) -> tuple[Manifest, Counter[str]] | None:
    """A pod that the scheduler would send here, or None if the node is too full to find one soon."""
    for _ in range(12):
        spec, request = draw_pod(rng, setup)
        # A device can fall ill after the scheduler has counted it.
        unchecked = setup.devices if rng.random() < 0.1 else {}
        if all(amount <= free[name] for name, amount in request.items() if name not in unchecked):
            return spec, request
    return None


def _admit(rig: Rig, name: str, spec: Manifest) -> dict[str, Any]:
    before = rig.checkpoints()
    bound = {"nodeName": NAME, "runtimeClassName": "never-starts", "automountServiceAccountToken": False}
    rig.api("POST", PODS, {"metadata": {"name": name}, "spec": spec | bound | {"hostNetwork": True}})

    def judged() -> Manifest | None:
        # kubelet can send a bare status, with only a start time, before either verdict.
        pod = rig.pod(name)
        return pod if pod["status"]["phase"] == "Failed" or "containerStatuses" in pod["status"] else None

    pod = until(f"kubelet's verdict on {name}", judged)
    return {
        "pod": pod,
        "before": before,
        "after": rig.checkpoints(),
        "admitted": pod["status"]["phase"] != "Failed",
        "reason": pod["status"].get("reason", ""),
        "message": pod["status"].get("message", ""),
    }


def record_admissions(rig: Rig, seed: int, shape: str, version: str) -> dict[str, Any]:
    rng = Random(f"{shape} {version} {seed}")
    setup = draw_setup(rng, seed, SHAPES[shape], old_kubelet=version.startswith("1.30."))
    config = BASE_CONFIG | NO_CGROUPS | setup.settings
    rig.wipe(setup.huge_pages)
    rig.api("POST", "/apis/node.k8s.io/v1/runtimeclasses", NEVER_STARTS, allow=409)
    status = rig.start(config, setup.devices)
    allocatable = amounts(status["allocatable"])

    admissions: list[dict[str, Any]] = []
    requests: dict[str, Counter[str]] = {}
    uids: dict[str, str] = {}
    while len(admissions) < ADMISSIONS:
        drawn = _schedulable(rng, setup, allocatable - sum(requests.values(), Counter()))
        if requests and (not drawn or rng.random() < 0.15):
            leaving = rng.choice(sorted(requests))
            rig.delete(leaving)
            del requests[leaving]
        if not drawn:
            continue
        spec, request = drawn
        name = f"pod-{seed}-{len(admissions)}"
        admission = _admit(rig, name, spec) | {"active": [uids[other] for other in requests]}
        admissions.append(admission)
        if admission["admitted"]:
            requests[name] = request
            uids[name] = admission["pod"]["metadata"]["uid"]

    return {
        "seed": seed,
        "shape": shape,
        "kubelet": status["nodeInfo"]["kubeletVersion"],
        "config": config,
        "machine": rig.machine(),
        "devices": offered(setup.devices),
        "allocatable": status["allocatable"],
        "admissions": admissions,
    }


def offered(offer: Offer) -> dict[str, list[dict[str, Any]]]:
    return {
        resource: [{"id": d.id, "numa": d.numa, "healthy": d.healthy} for d in devices]
        for resource, devices in offer.items()
    }
