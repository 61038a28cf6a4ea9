"""The cluster's nodes and their pods, as the apiserver lists them."""

from collections.abc import Iterator
from dataclasses import dataclass

from corewarden.export.condition import TYPE
from corewarden.kube.api import Api, Json
from corewarden.kube.node import conditions
from corewarden.kube.pages import list_all

LOST = "its kubelet has stopped posting status"


@dataclass(frozen=True, slots=True)
class Node:
    name: str
    lost: bool  # its pods' status is as old as that, and nothing can reach it
    linux: bool
    has_condition: bool  # the agent's


def list_nodes(api: Api, selector: str) -> Iterator[Node]:
    for raw in list_all(api, "/api/v1/nodes", labelSelector=selector):
        meta, has = raw["metadata"], conditions(raw)
        linux = (meta.get("labels") or {}).get("kubernetes.io/os", "linux") == "linux"
        yield Node(meta["name"], has.get("Ready", {}).get("status") == "Unknown", linux, TYPE in has)


def pods_on(api: Api, node: str, not_before: str = "") -> Iterator[Json]:
    """Given a resourceVersion, the apiserver answers from its cache, which is indexed by node."""
    cached = {"resourceVersion": not_before, "resourceVersionMatch": "NotOlderThan"} if not_before else {}
    listed = list_all(api, "/api/v1/pods", fieldSelector=f"spec.nodeName={node}", **cached)
    return (raw for raw in listed if raw["spec"].get("nodeName") == node)
