"""This node's own object."""

import re
from urllib.parse import quote

from corewarden.kube.api import Api, ApiError, Json
from corewarden.model.pods import NodeInfo
from corewarden.model.quantity import parse_bytes, parse_millis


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
    capacity, allocatable = (node.get("status", {}).get(key, {}) for key in ("capacity", "allocatable"))
    withheld = parse_bytes(capacity.get("memory", 0)) - parse_bytes(allocatable.get("memory", 0))
    return NodeInfo(
        name=name,
        uid=node["metadata"].get("uid", ""),
        capacity_milli_cpu=parse_millis(capacity.get("cpu", 0)),
        allocatable_milli_cpu=parse_millis(allocatable.get("cpu", 0)),
        reserved_memory=max(0, withheld),
        allocatable=_amounts(allocatable),
        capacity=_amounts(capacity),
        kubelet_version=kubelet_version(node),
    )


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
