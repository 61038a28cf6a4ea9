"""The fence's pod. The chart's admission policy allows an agent this shape and no other."""

import secrets

from corewarden.enforce.fence.workloads import Target
from corewarden.kube.api import Json
from corewarden.model.fences import FENCE_NAME, FENCE_OF, NAME_LABEL
from corewarden.settings import Settings

LIFETIME = 840  # kubelet ends it after so many seconds, so a dead agent's fence goes within 15 minutes.
_NOBODY = 65534


def fence_pod(settings: Settings, node_uid: str, key: str, target: Target) -> Json:
    term = {
        "topologyKey": "kubernetes.io/hostname",
        "namespaces": [target.namespace],
        "labelSelector": target.selector.as_json(),
    }
    container = {
        "name": "fence",
        "image": settings.fence_image,
        "imagePullPolicy": "IfNotPresent",
        "command": ["sleep", str(LIFETIME)],
        "securityContext": {
            "allowPrivilegeEscalation": False,
            "capabilities": {"drop": ["ALL"]},
            "readOnlyRootFilesystem": True,
        },
    }
    spec = {
        "nodeName": settings.node_name,
        "affinity": {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}},
        "containers": [container],
        "restartPolicy": "Never",
        "activeDeadlineSeconds": LIFETIME,
        "terminationGracePeriodSeconds": 0,
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
        "priorityClassName": settings.fence_priority_class,
        "tolerations": [{"operator": "Exists"}],
        "securityContext": {
            "runAsNonRoot": True,
            "runAsUser": _NOBODY,
            "runAsGroup": _NOBODY,
            "seccompProfile": {"type": "RuntimeDefault"},
        },
    }
    return {"apiVersion": "v1", "kind": "Pod", "metadata": _metadata(settings, node_uid, key), "spec": spec}


def _metadata(settings: Settings, node_uid: str, key: str) -> Json:
    # `kubectl drain` objects only to a pod without a controller. In the chart, it goes with the agent's pod.
    owner = {"kind": "Node", "name": settings.node_name, "uid": node_uid}
    if settings.fence_owner:
        name, _, uid = settings.fence_owner.partition("/")
        owner = {"kind": "Pod", "name": name, "uid": uid}
    return {
        "name": f"{FENCE_NAME}-{secrets.token_hex(6)}",
        "namespace": settings.fence_namespace,
        "labels": {NAME_LABEL: FENCE_NAME},
        "annotations": {
            FENCE_OF: key,
            # Cluster Autoscaler then neither waits for the fence nor looks for another node for it.
            "cluster-autoscaler.kubernetes.io/safe-to-evict": "true",
            "cluster-autoscaler.kubernetes.io/daemonset-pod": "true",
        },
        "ownerReferences": [{"apiVersion": "v1", **owner, "controller": True}],
    }
