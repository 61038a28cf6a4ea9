"""Manifests of the lab's workloads."""

from collections.abc import Sequence
from typing import Any

Manifest = dict[str, Any]
IMAGE = "localhost/busybox:lab"
IDLE = "trap 'exit 0' TERM; sleep 2147483647 & wait"
# The container's first command, so its log tells where it was born.
SHOW_CPUS = "grep Cpus_allowed_list /proc/self/status"


def container(
    name: str = "app", cpu: int | str | None = None, run: str = IDLE, memory: str = "64Mi"
) -> Manifest:
    """With `cpu`, requests equal limits; without, there are none."""
    made: Manifest = {"name": name, "image": IMAGE, "command": ["sh", "-c", f"{SHOW_CPUS}; {run}"]}
    if cpu is not None:
        made["resources"] = {"limits": {"cpu": str(cpu), "memory": memory}}
    return made


def pod(name: str, *containers: Manifest, init: Sequence[Manifest] = (), **spec: Any) -> Manifest:
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name},
        "spec": {
            "containers": list(containers) or [container()],
            "initContainers": list(init),
            "terminationGracePeriodSeconds": 1,
            "automountServiceAccountToken": False,
            # The network plugins are much of a pod's cost under emulation.
            "hostNetwork": True,
            # Scenarios stop kubelet and containerd, which leaves the node tainted for a while.
            "tolerations": [{"operator": "Exists"}],
            **spec,
        },
    }


def pinned(name: str, cpus: int, **spec: Any) -> Manifest:
    return pod(name, container(cpu=cpus), **spec)


def leaky(name: str = "leaky", init_runs: str = "true") -> Manifest:
    """An init container `warm` of 4 CPUs before an `app` of 1: kubelet never frees the surplus."""
    return pod(name, container(cpu=1), init=[container("warm", 4, init_runs)])


def job(name: str, worker: Manifest) -> Manifest:
    template = {"spec": pod(name, worker, restartPolicy="Never")["spec"]}
    spec = {"backoffLimit": 0, "template": template}
    return {"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name}, "spec": spec}


def controlled(kind: str, template: Manifest, replicas: int = 1) -> Manifest:
    """A Deployment, StatefulSet or DaemonSet of that pod, with the label `app` and the default strategy."""
    name = template["metadata"]["name"]
    labels = {"app": name}
    spec = {
        **({} if kind == "DaemonSet" else {"replicas": replicas}),
        "selector": {"matchLabels": labels},
        "template": {"metadata": {"labels": labels}, "spec": template["spec"]},
    }
    return {"apiVersion": "apps/v1", "kind": kind, "metadata": {"name": name}, "spec": spec}
