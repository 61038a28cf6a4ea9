"""Reads Node objects."""

import re
from sys import intern
from urllib.parse import quote

from corewarden.formats.quantity import parse_bytes, parse_millis
from corewarden.kube.api import Api, ApiError, Json
from corewarden.model.pods import NodeInfo, Taint

_CORDON = Taint("node.kubernetes.io/unschedulable", "", "NoSchedule")


def node_path(name: str) -> str:
    return f"/api/v1/nodes/{quote(name, safe='')}"


def conditions(node: Json) -> dict[str, Json]:
    return {each.get("type"): each for each in (node.get("status") or {}).get("conditions") or ()}


def read_node(api: Api, name: str) -> NodeInfo:
    try:
        node = api.request("GET", node_path(name))
    except ApiError as error:
        if error.status != 404:
            raise
        # The list of its pods would be empty, and every pod would look deleted.
        raise ApiError(
            f"the cluster has no node named {name!r}: check --node-name against `kubectl get nodes`", 404
        ) from None
    return node_info(node)


def node_info(node: Json) -> NodeInfo:
    meta, status = node["metadata"], node.get("status") or {}
    capacity, allocatable = _amounts(status.get("capacity") or {}), _amounts(status.get("allocatable") or {})
    return NodeInfo(
        name=meta["name"],
        uid=meta.get("uid", ""),
        capacity_milli_cpu=capacity.get("cpu", 0),
        allocatable_milli_cpu=allocatable.get("cpu", 0),
        reserved_memory=max(0, capacity.get("memory", 0) - allocatable.get("memory", 0)),
        allocatable=allocatable,
        capacity=capacity,
        kubelet_version=kubelet_version(node),
        # The nodes of a cluster share most of their labels, and `intern` keeps one copy of each.
        labels={intern(key): intern(value) for key, value in (meta.get("labels") or {}).items()},
        taints=_taints(node.get("spec") or {}),
    )


def _taints(spec: Json) -> tuple[Taint, ...]:
    taints = [Taint(each["key"], each.get("value", ""), each["effect"]) for each in spec.get("taints") or ()]
    # The scheduler heeds a cordon at once, before a controller has added the taint that stands for it.
    if spec.get("unschedulable") and _CORDON not in taints:
        taints.append(_CORDON)
    return tuple(taints)


def kubelet_version(node: Json) -> tuple[int, int] | None:
    """The major and minor number of a version such as `v1.34.3-eks-a1b2c3`."""
    info = (node.get("status") or {}).get("nodeInfo") or {}
    found = re.match(r"v?([0-9]{1,3})\.([0-9]{1,3})", str(info.get("kubeletVersion")))
    return (int(found[1]), int(found[2])) if found else None


def _amounts(quantities: Json) -> dict[str, int]:
    return {
        resource: parse_millis(amount) if resource == "cpu" else parse_bytes(amount)
        for resource, amount in quantities.items()
    }
