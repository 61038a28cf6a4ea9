"""The cluster's nodes and their pods, as the apiserver lists them."""

from collections.abc import Iterator
from dataclasses import dataclass

from corewarden.export.condition import TYPE
from corewarden.fleet.work import Track
from corewarden.formats.documents import part
from corewarden.kube.api import MALFORMED, Api, Json, describe
from corewarden.kube.node import conditions
from corewarden.kube.pages import list_all
from corewarden.model.errors import SourceError, quoted

LOST = "its kubelet has stopped posting status"


@dataclass(frozen=True, slots=True)
class Node:
    name: str
    lost: bool  # Its kubelet has stopped posting status, so its pods' status is old and nothing reaches it.
    linux: bool
    has_condition: bool  # An agent has set its Node condition.


def list_nodes(api: Api, selector: str, track: Track) -> list[Node]:
    """The nodes that match the label selector. It is an error if none does."""
    try:
        nodes = list(track(map(_node, list_all(api, "/api/v1/nodes", labelSelector=selector)), "Nodes"))
    except (SourceError, *MALFORMED) as error:
        raise SourceError(f"cannot list the nodes: {describe(error)}") from None
    if not nodes:
        which = f" that matches {quoted(selector)}" if selector else ""
        raise SourceError(f"the cluster has no node{which}")
    return nodes


def _node(raw: Json) -> Node:
    by_type = conditions(raw)
    return Node(
        name=raw["metadata"]["name"],
        lost=part(by_type, "Ready").get("status") == "Unknown",
        linux=part(raw, "metadata", "labels").get("kubernetes.io/os", "linux") == "linux",
        has_condition=TYPE in by_type,
    )


def pods_on(api: Api, node: str, not_before: str = "") -> Iterator[Json]:
    """One node's pods. With a resourceVersion they come from the apiserver's cache, indexed by node."""
    cached = {"resourceVersion": not_before, "resourceVersionMatch": "NotOlderThan"} if not_before else {}
    listed = list_all(api, "/api/v1/pods", fieldSelector=f"spec.nodeName={node}", **cached)
    return (raw for raw in listed if raw["spec"].get("nodeName") == node)
