"""What a Deployment leaves behind when kubelet rejects each of its pods."""

import json
import uuid
from datetime import UTC, datetime

from corewarden.demo.sim.manifest import Json, app, guaranteed, init

MESSAGE = (
    "Pod was rejected: Allocate failed due to not enough cpus available to satisfy request: "
    "requested=4, available=1, which is unexpected"
)
_HASH = "7d9c5b6f4"


def rejected_pod(number: int, node: str, *, size: int = 0, reason: str = "UnexpectedAdmissionError") -> Json:
    """Environment variables fill it to about `size` bytes: many small objects cost the most to decode."""
    now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": f"api-{_HASH}", "controller": True}
    pod: Json = {
        "kind": "Pod",
        "apiVersion": "v1",
        "metadata": {
            "name": f"api-{_HASH}-{number:05}",
            "generateName": f"api-{_HASH}-",
            "namespace": "default",
            "uid": str(uuid.uuid4()),
            "creationTimestamp": now,
            "labels": {"app": "api", "pod-template-hash": _HASH},
            "ownerReferences": [{**owner, "uid": str(uuid.UUID(int=1))}],
        },
        "spec": {**guaranteed("api", init("migrate", 1), app("app", 4)).spec(), "nodeName": node},
        "status": {
            "phase": "Failed",
            "reason": reason,
            "message": MESSAGE,
            "startTime": now,
            "qosClass": "Guaranteed",
        },
    }
    count = (size - len(json.dumps(pod))) // 100
    pod["spec"]["containers"][0]["env"] = [
        {"name": f"SETTING_{n:05}", "value": f"{n:064}"} for n in range(count)
    ]
    return pod
