"""A large cluster's nodes, pods and reports, at about the size that they have in an apiserver."""

import json
import random
from collections.abc import Iterator
from functools import partial

from bench.process import MEMORY
from corewarden.agent.loop import Agent
from corewarden.demo.sim.machine import Shape
from corewarden.demo.sim.manifest import app, burstable, guaranteed
from corewarden.demo.sim.node import SimNode
from corewarden.dumps.snapshot import for_admission, take
from corewarden.formats.codec import encode
from corewarden.settings import kubelet_flags
from tests.fleet import objects
from tests.fleet.apiserver import Stored
from tests.fleet.objects import Json, container

PODS_PER_NODE, REPLICAS = 30, 10
LEAKING = 10  # This many of every 100 workloads leak.
WARM = 4  # Each of their pods can leak this many CPUs.
_WHEN = "2026-01-01T00:00:00Z"


def node_name(number: int) -> str:
    return f"node-{number:05}"


def node(number: int) -> Json:
    made = objects.node(node_name(number))
    images = [
        {"names": [f"team/app-{n}@sha256:{n:064}", f"team/app-{n}:1"], "sizeBytes": n} for n in range(25)
    ]
    allocatable = {"cpu": "31", "memory": "64Gi", "pods": "110"}
    made["status"] |= {"images": images, "allocatable": allocatable, "capacity": allocatable | {"cpu": "32"}}
    return {"apiVersion": "v1", "kind": "Node"} | made


def _shape(place: int) -> Json:
    """One workload's pod. Of every 100, 10 leak, 10 more are pinned, 2 are not and 1 is rejected."""
    if place < LEAKING:
        return objects.leaky("@POD@", "@NODE@", "@OWNER@", WARM)
    if place == 22:
        return objects.pod("@POD@", "@NODE@", container("app", 3), owner="@OWNER@") | {
            "status": objects.rejected("", "")["status"]
        }
    main = container("app", 2 if place < 22 else "250m", "1Gi" if place < 20 else "")
    return objects.pod("@POD@", "@NODE@", main, container("proxy", "100m"), owner="@OWNER@")


def _fields(value: object) -> Json:
    if isinstance(value, list):
        return {f'k:{{"name":"{n}"}}': {".": {}} | _fields(each) for n, each in enumerate(value)}
    return {f"f:{key}": _fields(each) for key, each in value.items()} if isinstance(value, dict) else {}


def _text(pod: Json) -> bytes:
    for each in pod["spec"]["containers"]:
        each["env"] = [{"name": f"SETTING_{n}", "value": f"{n:032}"} for n in range(8)]
        each["volumeMounts"] = [{"name": "data", "mountPath": "/var/lib/data", "readOnly": True}]
    pod["spec"]["volumes"] = [{"name": "data", "emptyDir": {}}]
    for each in pod["status"].get("containerStatuses", ()):
        each |= {"containerID": f"containerd://{0:064}", "imageID": f"app@sha256:{0:064}", "ready": True}
    kinds = "PodReadyToStartContainers", "Initialized", "Ready", "ContainersReady", "PodScheduled"
    if "conditions" in pod["status"]:
        pod["status"]["conditions"] = [
            {"type": k, "status": "True", "lastTransitionTime": _WHEN} for k in kinds
        ]
    writer = {"operation": "Update", "apiVersion": "v1", "time": _WHEN, "fieldsType": "FieldsV1"}
    managed = [
        writer | {"manager": part, "fieldsV1": _fields({part: pod[part]})} for part in ("spec", "status")
    ]
    pod["metadata"] |= {"uid": "@POD@", "creationTimestamp": _WHEN, "managedFields": managed}
    return json.dumps({"apiVersion": "v1", "kind": "Pod"} | pod, separators=(",", ":")).encode()


def _filled(template: bytes, name: str, on: str) -> bytes:
    owner = name.partition("-")[0]
    for mark, value in (b"@POD@", name), (b"@NODE@", on), (b"@OWNER@", owner):
        template = template.replace(mark, value.encode())
    return template


def pods(nodes: int) -> Iterator[tuple[str, Stored]]:
    """Yields the pods in the order of their names. Each node gets a mix."""
    templates, labels = [_text(_shape(place)) for place in range(100)], dict[str, str]()
    for number in range(nodes * PODS_PER_NODE):
        workload = number // REPLICAS
        name, on = f"app{workload:06}-{number % REPLICAS}", node_name((number + number // nodes * 70) % nodes)
        yield name, Stored("prod", on, labels, partial(_filled, templates[workload * 37 % 100], name, on))


def report(number: int) -> Json:
    """The report of a node with 6 pinned containers, 3 of them in leaking pods."""
    names = [f"app{number // REPLICAS * 6 + n:06}" for n in range(6)]
    where = [
        {"namespace": "prod", "pod": f"{name}-{number % REPLICAS}", "container": "app"} for name in names
    ]
    findings = [
        each
        | {
            "kind": "init_container_leak",
            "severity": "warning",
            "workload": {"kind": "Deployment", "name": name, "guessed": False},
            "cpus": f"{8 + n * WARM}-{7 + (n + 1) * WARM}",
            "cause": "",
            "resources": [],
            "count": 1,
            **{key: f"{each['pod']} {key} ".ljust(200, "x") for key in ("summary", "remedy", "command")},
        }
        for n, (name, each) in enumerate(zip(names[:3], where, strict=False))
    ]
    return {
        "leaked_cpus": f"8-{7 + 3 * WARM}",
        "unaccounted_cpus": 3,
        "containers": [each | {"cpus": str(1 + n), "numa_nodes": [0]} for n, each in enumerate(where)],
        "findings": findings,
        "error": None,
    }


def snapshots(count: int) -> list[str]:
    """The snapshots of `count` differently used nodes, for `fit`. Each has 32 CPUs and 30 pods."""
    made = []
    for seed in range(count):
        draw = random.Random(seed)
        with SimNode("static", shape=Shape(cores=8), parent=MEMORY) as sim:
            for number in range(PODS_PER_NODE):
                name = f"app{seed:06}-{number}"
                pinned = guaranteed(name, app("app", draw.randint(3, 5)), deployment=name)
                sim.run(
                    pinned
                    if number < 6
                    else burstable(name, app("app", 0.02), app("proxy", 0.01), deployment=name)
                )
            with Agent(
                sim.settings(kubelet_flags=kubelet_flags("--topology-manager-policy=single-numa-node")),
                read_only=True,
            ) as agent:
                made.append(encode(for_admission(take(agent.run_pass(), ""))).decode())
    return made
