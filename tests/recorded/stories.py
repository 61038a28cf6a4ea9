"""The changes of kubelet's configuration that the recorder tries. They hold no expected outcome."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from tests.e2e.devices import GPU, USUAL, Offer, with_devices
from tests.e2e.node import CPU_STATE, MEMORY_STATE
from tests.e2e.pods import Manifest, container, leaky, pinned, pod


@dataclass(frozen=True)
class Change:
    """An edit of the configuration, and a restart of kubelet."""

    settings: Manifest = field(default_factory=dict)  # A value of None takes the field out.
    pods: Sequence[Manifest] = ()  # These are started first.
    remove: Sequence[str] = ()  # These checkpoints go while kubelet is stopped.
    appended: str = ""  # Text for the end of the file.
    drop_in: str = ""


@dataclass(frozen=True)
class Story:
    settings: Manifest
    changes: Sequence[Change]
    devices: Offer = field(default_factory=dict)


def cpu_options(*names: str, value: object = "true") -> Manifest:
    return {"cpuManagerPolicyOptions": dict.fromkeys(names, value)}


def topology(policy: str, **options: str) -> Manifest:
    named = {name.replace("_", "-"): value for name, value in options.items()}
    return {"topologyManagerPolicy": policy, "topologyManagerPolicyOptions": named or None}


def reserved_memory(*entries: tuple[int, str], resource: str = "memory") -> Manifest:
    return {"reservedMemory": [{"numaNode": node, "limits": {resource: size}} for node, size in entries]}


def burstable(name: str, cpu: str, memory: str = "64Mi") -> Manifest:
    return pod(name, container() | {"resources": {"requests": {"cpu": cpu, "memory": memory}}})


HEADER = "apiVersion: kubelet.config.k8s.io/v1beta1\nkind: KubeletConfiguration\n"
STATIC = {"cpuManagerPolicy": "static", "reservedSystemCPUs": "0"}
STATIC_MEMORY = {"memoryManagerPolicy": "Static"} | reserved_memory((0, "100Mi"))
WHOLE_CORES = cpu_options("full-pcpus-only")
ALPHA = {"featureGates": {"CPUManagerPolicyAlphaOptions": True}}
SIDECAR = container("proxy", 1) | {"restartPolicy": "Always"}

# Slips that an operator could make. Each story tries its share of them on its first pods.
SLIPS = (
    Change({"reservedSystemCPUs": 0}),
    Change({"kubeReserved": {"cpu": 1}}),
    Change(cpu_options("full-pcpus-only", value=True)),
    Change({"reservedSystemCPUs": "0, 1"}),
    Change(topology("single-numa")),
    Change({"topologyManagerScope": "node"}),
    Change(drop_in="apiVersion: kubelet.config.k8s.io/v1beta1\ntopologyManagerPolicy: best-effort\n"),
    Change({"cpuManagerPolicy": "static", "reservedSystemCPUs": None}),
    Change(STATIC_MEMORY | {"kubeReserved": {"memory": "700Mi"}}),
    Change({"cpuManagerPolicy": "Static"}),
    Change({"memoryManagerPolicy": "static"}),
    Change(STATIC | cpu_options("full-cpus-only")),
    Change(STATIC | cpu_options("full-pcpus-only", value="yes")),
    Change(STATIC | cpu_options("align-by-socket")),
    Change(STATIC | ALPHA | cpu_options("full-pcpus-only", "distribute-cpus-across-cores")),
    Change(STATIC | cpu_options("distribute-cpus-across-numa", "prefer-align-cpus-by-uncorecache")),
    Change(STATIC | ALPHA | cpu_options("align-by-socket") | topology("single-numa-node")),
    Change({"cpuManagerPolicy": "none"} | WHOLE_CORES),
    Change({"reservedSystemCPUs": "0,64"}),
    Change(STATIC_MEMORY | reserved_memory((5, "100Mi"))),
    Change(reserved_memory((0, "50Mi"), (0, "50Mi"))),
    Change(reserved_memory((0, "100Mi"), (1, "0"))),
    Change(reserved_memory((0, "1"), resource="cpu")),
    Change({"kubeReserved": {"gpu": "1"}}),
    Change({"systemReserved": {"memory": "1GB"}}),
    Change({"kubeReserved": {"memory": "64Gi"}}),
    Change({"systemReservedCgroup": "/system.slice", "reservedSystemCPUs": "0"}),
    Change(topology("restricted", prefer_closest="true")),
    Change(topology("restricted", max_allowable_numa_nodes="4")),
    Change({"cpuManagerPolicy": "none", "cpuManagerPolicyOptions": None}),
    Change(STATIC_MEMORY | reserved_memory((1, "100Mi"))),
    Change(STATIC | cpu_options("strict-cpu-reservation")),
    Change({"reservedSystemCPUs": "0-5"}),
    Change(STATIC_MEMORY | {"evictionHard": {"nodefs.available": "5%"}}),
    Change(STATIC_MEMORY | {"evictionHard": {"memory.available": "5%"}}),
    Change({"cpuManagerReconcilePeriod": 10}),
    Change({"enforceNodeAllocatable": ["pods", "kube-reserved"]}),
    Change({"reservedSystemCPUs": None, "kubeReserved": {"cpu": "9"}}),
    Change({"systemReserved": {"memory": "-1Gi"}}),
    Change({"apiVersion": None}),
    Change({"evictionHard": {"memory.availble": "100Mi"}}),
    Change(drop_in=f"{HEADER}reservedSystemCPUs: 3-1\n"),
    Change({"featureGates": {"CPUManagerPolicyAlphaOptions": "true"}}),
    Change({"featureGates": {"TopologyManager": True}}),
    Change({"featureGates": {"CPUManager": True}}),
    Change({"featureGates": {"MemoryManager": False}}),
    Change(STATIC | cpu_options("full-pcpus-only", value=None)),
    Change({"systemReserved": {"cpu": 0.5}}),
    Change(
        {"reservedMemory": [{"numaNode": 0, "limits": {"memory": "100Mi", "hugepages-2Mi": "2Mi"}}]}
        | {"memoryManagerPolicy": "Static"}
    ),
    Change({"evictionHard": {"memory.available": "0"}}),
    Change({"kubeReserved": {"hugepages-2Mi": "2Mi"}}),
    Change(
        STATIC
        | cpu_options("full-pcpus-only", "distribute-cpus-across-numa")
        | {"featureGates": {"CPUManagerPolicyBetaOptions": False}}
    ),
)

STORIES = (
    # Nothing changes under full-pcpus-only, and then the option goes.
    Story(
        STATIC | WHOLE_CORES | {"reservedSystemCPUs": "0-1"},
        [
            Change(pods=[pinned("four", 4), pod("web")]),
            Change(pods=[pinned("two", 2), pinned("other-two", 2)], appended="cpuManagerPolicyOption: {}\n"),
            Change({"cpuManagerPolicyOptions": None}, pods=[pinned("last-two", 2)]),
            Change(drop_in=f"{HEADER}cpuManagerPolicyOptions: {{full-pcpus-only: 'true'}}\n"),
        ],
    ),
    # The topology policy gets stricter. One container lies on both NUMA nodes, and so does one pod.
    Story(
        STATIC,
        [
            Change(
                topology("best-effort", prefer_closest_numa_nodes="true"),
                pods=[pod("pair", container(cpu=2), container("aux", 2)), pinned("split", 3)],
            ),
            Change(topology("restricted")),
            Change(topology("single-numa-node") | {"topologyManagerScope": "pod"}, pods=[pinned("one", 1)]),
        ],
    ),
    # An init container's memory is given back once the pod runs, and is wanted again at a restart.
    Story(
        STATIC | STATIC_MEMORY | topology("single-numa-node"),
        [
            Change(
                pods=[
                    pod(
                        "big",
                        container(cpu=1, memory="2000Mi"),
                        init=[container("warm", 1, "true", "2000Mi")],
                    ),
                    pod("small", container(cpu=1), init=[container("warm", 2, "true")]),
                ]
            ),
            Change(pods=[pod("plain", container(cpu="500m", memory="2000Mi"))]),
            Change(reserved_memory((0, "50Mi"), (1, "50Mi")) | topology("none"), remove=[MEMORY_STATE]),
        ],
    ),
    # The managers are turned on under running pods.
    Story(
        {"reservedSystemCPUs": "0"},
        [
            Change(STATIC, pods=[leaky(), pinned("three", 3), pinned("two", 2)], remove=[CPU_STATE]),
            Change(STATIC_MEMORY | topology("restricted"), remove=[MEMORY_STATE]),
            Change(cpu_options("strict-cpu-reservation", "full-pcpus-only"), remove=[CPU_STATE]),
        ],
    ),
    # Less is allocatable.
    Story(
        STATIC,
        [
            Change(
                {"reservedSystemCPUs": "0,6-7"},
                pods=[pinned("one", 1), burstable("wide", "2500m", "2Gi"), burstable("wider", "3", "1Gi")],
            ),
            Change(),
            Change({"kubeReserved": {"memory": "4Gi"}}),
            Change(),
        ],
    ),
    # Devices and a sidecar. Options that the policy `none` does not read are misspelt.
    Story(
        STATIC,
        [
            Change(
                topology("none", no_such_option="true") | reserved_memory((0, "1Gi")),
                pods=[
                    pod("train", with_devices(container(cpu=2), {GPU: 3})),
                    pod("meshed", container(cpu=2), init=[SIDECAR]),
                ],
                appended="cpuManagerPolicy: static\n",
            ),
            Change(topology("single-numa-node")),
            Change(WHOLE_CORES),
        ],
        devices=USUAL,
    ),
    # The option is turned on with room to spare, and the reservation moves.
    Story(
        STATIC,
        [
            Change(WHOLE_CORES, pods=[pinned("one", 1), pinned("two", 2)]),
            Change({"reservedSystemCPUs": None, "kubeReserved": {"cpu": "1500m"}}),
            Change({"reservedSystemCPUs": "2-3"}, remove=[CPU_STATE]),
        ],
    ),
)
