"""Nodes and pods as an apiserver lists them."""

import uuid
from datetime import UTC, datetime
from typing import Any

Json = dict[str, Any]
HASH = "7d9c5b6f4"
TOO_FEW = "Allocate failed due to not enough cpus available to satisfy request: requested=3, available=2"


def node(name: str, ready: str = "True", **labels: str) -> Json:
    return {
        "metadata": {"name": name, "labels": {"kubernetes.io/hostname": name, **labels}},
        "status": {"conditions": [{"type": "Ready", "status": ready}]},
    }


def container(name: str, cpu: object, memory: str = "64Mi") -> Json:
    amounts = {"cpu": str(cpu)} | ({"memory": memory} if memory else {})
    return {"name": name, "image": "app", "resources": {"requests": amounts, "limits": amounts}}


def pod(
    name: str,
    on: str,
    *containers: Json,
    init: tuple[Json, ...] = (),
    owner: str = "",
    namespace: str = "prod",
) -> Json:
    """Running. `owner` is a Deployment."""
    containers = containers or (container("app", "100m"),)
    meta: Json = {"name": name, "namespace": namespace, "uid": str(uuid.uuid5(uuid.NAMESPACE_URL, name))}
    if owner:
        reference = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": f"{owner}-{HASH}", "uid": owner}
        meta |= {"labels": {"pod-template-hash": HASH}, "ownerReferences": [reference | {"controller": True}]}
    guaranteed = all("memory" in c["resources"]["limits"] for c in (*init, *containers))
    status = {
        "phase": "Running",
        "qosClass": "Guaranteed" if guaranteed else "Burstable",
        "conditions": [{"type": "Initialized", "status": "True"}],
        "initContainerStatuses": [
            {"name": c["name"], "state": {"terminated": {"exitCode": 0}}} for c in init
        ],
        "containerStatuses": [{"name": c["name"], "state": {"running": {}}} for c in containers],
    }
    spec = {"nodeName": on, "initContainers": list(init), "containers": list(containers)}
    return {"metadata": meta, "spec": spec, "status": status}


def leaky(name: str, on: str, owner: str = "cache", warm: int = 4) -> Json:
    return pod(name, on, container("app", 1), init=(container("warm", warm),), owner=owner)


def rejected(name: str, on: str, reason: str = "UnexpectedAdmissionError", message: str = TOO_FEW) -> Json:
    now = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"
    status = {"phase": "Failed", "qosClass": "Guaranteed", "reason": reason, "message": message}
    return pod(name, on, container("app", 3), owner="api") | {"status": status | {"startTime": now}}


def agent(
    on: str, mode: str = "audit", port: int = 9770, namespace: str = "corewarden", name: str = ""
) -> Json:
    own = container("agent", "20m") | {
        "ports": [{"name": "metrics", "containerPort": port}],
        "env": [{"name": "COREWARDEN_MODE", "value": mode}],
    }
    made = pod(name or f"agent-{on}", on, own, namespace=namespace)
    owner = {"apiVersion": "apps/v1", "kind": "DaemonSet", "name": "corewarden", "controller": True}
    made["metadata"] |= {"labels": {"app.kubernetes.io/name": "corewarden"}, "ownerReferences": [owner]}
    return made
