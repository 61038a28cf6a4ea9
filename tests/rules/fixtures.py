"""Pods as kubectl prints them, checkpoints as kubelet writes them, and snapshots of an 8-CPU node."""

import json
import shlex
from dataclasses import replace

from corewarden.formats.podjson import parse_pod
from corewarden.kubelet.checksums import cpu_checksum_v2
from corewarden.model.cpuset import CpuSet
from corewarden.model.kubelet import KubeletConfig
from corewarden.model.nodestate import NodeState
from corewarden.model.policy import KubeletPolicy
from corewarden.model.runtime import Pin
from corewarden.model.state import CpuState
from corewarden.model.topology import Topology
from corewarden.pods.records import records_from_dump
from corewarden.rules.cpuset_drift import expected_cpus

cpus = CpuSet.parse
GIB = 1 << 30
_STATES = {
    "running": {"running": {}},
    "done": {"terminated": {"exitCode": 0}},
    "failed": {"terminated": {"exitCode": 1}},
    "waiting": {"waiting": {}},
}


def app(name="app", cpu="1", state="running"):
    return "app", name, cpu, state


def init(name="warm", cpu="4", state="done"):
    return "init", name, cpu, state


def sidecar(name="proxy", cpu="1", state="running"):
    return "sidecar", name, cpu, state


def pod(name, *members, phase="Running", node="n1", namespace="prod", meta=(), spec=()):
    """A Guaranteed pod whose UID is its name. A container's ID is `pod.container`."""
    specs = {"initContainers": [], "containers": []}
    statuses = {"initContainerStatuses": [], "containerStatuses": []}
    for role, container, cpu, state in members:
        sizes = {"cpu": cpu, "memory": "1Gi"}
        specs["containers" if role == "app" else "initContainers"].append(
            {"name": container, "resources": {"limits": sizes, "requests": dict(sizes)}}
            | ({"restartPolicy": "Always"} if role == "sidecar" else {})
        )
        statuses["containerStatuses" if role == "app" else "initContainerStatuses"].append(
            {"name": container, "state": _STATES[state], "containerID": f"containerd://{name}.{container}"}
        )
    initialized = {"type": "Initialized", "status": str(phase != "Pending")}
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name, "namespace": namespace, "uid": name, **dict(meta)},
        "spec": {"nodeName": node, **specs, **dict(spec)},
        "status": {"phase": phase, "qosClass": "Guaranteed", "conditions": [initialized], **statuses},
    }


def pod_list(*pods):
    return {"apiVersion": "v1", "items": list(pods), "kind": "List"}


def cpu_state(default, entries, policy="static"):
    checksum = cpu_checksum_v2(policy, default, entries)
    return json.dumps(
        {"policyName": policy, "defaultCpuSet": default, "entries": entries, "checksum": checksum}
    )


def machine(nodes=1, cores=8, threads=1):
    """`cores` on each NUMA node, with the second threads numbered after all the first."""
    total = nodes * cores
    each = tuple(CpuSet(range(core, total * threads, total)) for core in range(total))
    numa = {
        n: CpuSet(cpu for core in each[n * cores : (n + 1) * cores] for cpu in core) for n in range(nodes)
    }
    groups = tuple(numa.values())
    return Topology(
        CpuSet(range(total * threads)), each, groups, groups, numa, {n: {"memory": 8 * GIB} for n in numa}
    )


def live(default, entries, *pods, on=None, **changes):
    """Under kubelet's static policy with CPU 0 reserved. `on` gives effective CPUs that differ."""
    parsed = {uid: {name: cpus(text) for name, text in held.items()} for uid, held in entries.items()}
    state = CpuState("static", cpus(default), parsed)
    records = records_from_dump(map(parse_pod, pods), entries)
    due = {c.id: Pin(expected_cpus(state, c)) for record in records.values() for c in record.active}
    node_state = NodeState(
        pods=records,
        topology=machine(),
        cpu_state=state,
        kubelet_cpu=CpuState("none") if "pinner" in changes else state,
        reserved=cpus("0"),
        kubelet_reserved=None if "pinner" in changes else changes.get("reserved", cpus("0")),
        pins=due | {container: Pin(cpus(text)) for container, text in (on or {}).items()},
    )
    return replace(node_state, **changes)


def edited(**settings):
    """kubelet's configuration, which names these settings and has changed since kubelet started."""
    return KubeletConfig(stated=KubeletPolicy(**settings), policy=KubeletPolicy(**settings))


def kinds(result):
    return sorted((str(f.kind), str(f.severity)) for f in result.findings)


def only(result, kind):
    (finding,) = (f for f in result.findings if f.kind == kind)
    return finding


def patch_of(command):
    """The `spec` that a finding's command patches in."""
    words = shlex.split(command)
    return json.loads(words[words.index("-p") + 1])["spec"]
