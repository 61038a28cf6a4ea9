"""Seeded choices of a node's settings and of pods."""

from collections import Counter
from dataclasses import dataclass
from random import Random

from tests.e2e.devices import GPU, NIC, Device, Offer
from tests.e2e.pods import IMAGE, Manifest

MIB = 2**20
HUGE = "hugepages-2Mi"
EVICTION_MIB = 100  # kubelet's default hard threshold

# These go round with the seed, so that a run of seeds meets them all. The strict policies come twice,
# because they do the rejecting.
TOPOLOGY_POLICIES = (
    "none",
    "restricted",
    "single-numa-node",
    "best-effort",
    "restricted",
    "single-numa-node",
)
WHOLE_CORES = "full-pcpus-only"
ACROSS_NUMA = "distribute-cpus-across-numa"
ACROSS_CORES = "distribute-cpus-across-cores"
BY_SOCKET = "align-by-socket"
STRICT = "strict-cpu-reservation"
BY_L3 = "prefer-align-cpus-by-uncorecache"
CPU_OPTIONS = (
    (),
    (WHOLE_CORES,),
    (ACROSS_NUMA,),
    (BY_L3,),
    (BY_SOCKET,),
    (ACROSS_CORES,),
    (WHOLE_CORES, ACROSS_NUMA),
    (STRICT,),
    (WHOLE_CORES, BY_L3, STRICT),
    (BY_SOCKET, ACROSS_NUMA),
    (WHOLE_CORES, BY_SOCKET),
)
OPTIONS_OF_1_30 = {WHOLE_CORES, ACROSS_NUMA, BY_SOCKET}


@dataclass(frozen=True)
class Shape:
    numa_nodes: int
    node_cpus: int
    node_mib: int  # About as much as kubelet can give out on one NUMA node.
    reservations: tuple[str, ...]
    cpu_counts: tuple[int, ...]


SHAPES = {
    "small": Shape(2, 4, 2700, ("0", "0", "0-1", "0,4", "7", "1,6"), (1, 1, 1, 2, 2, 2, 3, 3, 4, 4, 5, 6)),
    "large": Shape(
        4,
        8,
        1250,
        ("0", "0-1", "0,16", "0-1,16-17", "0,8,16,24", "3,12-13", "28-31"),
        (1, 1, 2, 2, 2, 3, 3, 4, 4, 4, 5, 6, 6, 7, 8, 8, 9, 10, 12, 12, 14, 16, 18, 22),
    ),
}


@dataclass(frozen=True)
class Setup:
    """A node, as it is set up before kubelet starts."""

    shape: Shape
    old_kubelet: bool
    settings: Manifest
    huge_pages: list[int]
    devices: Offer


def draw_setup(rng: Random, seed: int, shape: Shape, old_kubelet: bool) -> Setup:
    policy = TOPOLOGY_POLICIES[seed % len(TOPOLOGY_POLICIES)]
    settings: Manifest = {
        "cpuManagerPolicy": "none" if seed % 13 == 12 else "static",
        "topologyManagerPolicy": policy,
        "topologyManagerScope": ("container", "pod")[seed // len(TOPOLOGY_POLICIES) % 2],
    }

    options = set(CPU_OPTIONS[seed % len(CPU_OPTIONS)])
    if old_kubelet:
        options &= OPTIONS_OF_1_30
    if policy == "single-numa-node":
        options.discard(BY_SOCKET)  # kubelet refuses the pair.
    if options and settings["cpuManagerPolicy"] == "static":
        settings["cpuManagerPolicyOptions"] = dict.fromkeys(sorted(options), "true")
        settings["featureGates"] = {"CPUManagerPolicyAlphaOptions": True}

    topology_options = {}
    if policy != "none" and rng.random() < 0.5:
        topology_options["prefer-closest-numa-nodes"] = "true"
    if policy != "none" and not old_kubelet and rng.random() < 0.2:
        topology_options["max-allowable-numa-nodes"] = "16"
    if topology_options:
        settings["topologyManagerPolicyOptions"] = topology_options

    if rng.random() < 0.7:
        settings["reservedSystemCPUs"] = rng.choice(shape.reservations)
    else:
        settings["kubeReserved"] = {"cpu": rng.choice(("500m", "1", "1500m", "3"))}

    if rng.random() < 0.55 or settings["cpuManagerPolicy"] == "none":
        kept = rng.choice((100, 200, 400))
        settings["memoryManagerPolicy"] = "Static"
        settings["systemReserved"] = {"memory": f"{kept}Mi"}
        nodes = sorted(rng.sample(range(shape.numa_nodes), rng.choice((1, 2))))
        each = f"{(kept + EVICTION_MIB) // len(nodes)}Mi"
        settings["reservedMemory"] = [{"numaNode": node, "limits": {"memory": each}} for node in nodes]

    huge_pages = [0] * shape.numa_nodes
    if "reservedMemory" in settings and rng.random() < 0.65:
        huge_pages = [rng.choice((0, 16, 32, 32, 64)) for _ in huge_pages]

    devices = {}
    if rng.random() < 0.6:
        devices = {
            GPU: _devices(rng, "gpu", shape, (1, 2, 2, 3)),
            NIC: _devices(rng, "nic", shape, (0, 1, 2)),
        }
    return Setup(shape, old_kubelet, settings, huge_pages, devices)


def _devices(rng: Random, prefix: str, shape: Shape, counts: tuple[int, ...]) -> list[Device]:
    places = [(node,) for node in range(shape.numa_nodes) for _ in range(rng.choice(counts))]
    oddity = rng.random()
    if oddity < 0.1 or not places:
        places = [()] * 3
    elif oddity < 0.2:
        places.append(())
    elif oddity < 0.3:
        places.append((0, 1))
    # The first is always healthy, so that the resource can be asked for.
    return [Device(f"{prefix}{n}", numa, n == 0 or rng.random() > 0.1) for n, numa in enumerate(places)]


def _limits(rng: Random, setup: Setup, share: int) -> Counter[str]:
    """One container's limits, in millicores, MiB and devices. It is one of `share` that run together."""
    limits = Counter(cpu=1000 * max(1, rng.choice(setup.shape.cpu_counts) // rng.randint(1, share)))
    if rng.random() < 0.12:
        limits["cpu"] -= 500
    limits["memory"] = rng.choice((32, 64, 128))
    if "reservedMemory" in setup.settings and rng.random() < 0.45:
        limits["memory"] = int(setup.shape.node_mib * rng.choice((0.3, 0.45, 0.6, 0.8, 1.3, 1.6))) // share
    if any(setup.huge_pages) and rng.random() < 0.4:
        limits[HUGE] = rng.choice((8, 16, 32, 48, 64, 96, 160))
    for resource, chance in (GPU, 0.55), (NIC, 0.3):
        if resource in setup.devices and rng.random() < chance:
            limits[resource] = rng.choice((1, 1, 1, 2, 2, 3, 4) if resource == GPU else (1, 1, 1, 2))
    return limits


def _quantities(amounts: Counter[str]) -> dict[str, str]:
    units = {"cpu": "m", "memory": "Mi", HUGE: "Mi"}
    return {resource: f"{amount}{units.get(resource, '')}" for resource, amount in amounts.items()}


def draw_pod(rng: Random, setup: Setup) -> tuple[Manifest, Counter[str]]:
    """A pod's containers and resources, and what the scheduler would count for it."""
    kinds = rng.choices(("init", "sidecar"), (3, 2), k=rng.choice((0, 0, 0, 0, 1, 1, 2, 3)))
    kinds += ["app"] * rng.choice((1, 1, 1, 2, 2, 3))
    style = rng.choices(("guaranteed", "burstable", "pod-level"), (85, 8, 0 if setup.old_kubelet else 7))[0]
    together = len(kinds) - kinds.count("init")

    spec: Manifest = {"initContainers": [], "containers": []}
    running: Counter[str] = Counter()
    peak: Counter[str] = Counter()
    for number, kind in enumerate(kinds):
        limits = _limits(rng, setup, 1 if kind == "init" else together)
        if style == "pod-level":
            del limits[HUGE]
        peak |= running + limits
        if kind != "init":
            running += limits

        container = {"name": f"{kind}{number}", "image": IMAGE, "resources": {"limits": _quantities(limits)}}
        if style == "burstable":
            container["resources"]["requests"] = _quantities(limits)
            container["resources"]["limits"]["memory"] = f"{limits['memory'] + 1}Mi"
        if kind == "sidecar":
            container["restartPolicy"] = "Always"
        spec["containers" if kind == "app" else "initContainers"].append(container)

    if style == "pod-level":
        whole = _quantities(Counter(cpu=peak["cpu"], memory=peak["memory"]))
        spec["resources"] = {"requests": whole, "limits": whole}
    return spec, peak
