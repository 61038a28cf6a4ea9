"""The cluster's nodes and their pods, as the apiserver lists them."""

from collections.abc import Iterator
from dataclasses import dataclass

from corewarden.export.condition import TYPE
from corewarden.fleet.work import Track
from corewarden.formats.documents import part
from corewarden.kube.api import MALFORMED, Api, Json, describe
from corewarden.kube.node import conditions, node_info
from corewarden.kube.pages import list_all
from corewarden.model.errors import SourceError, quoted
from corewarden.model.pods import NodeInfo

LOST = "its kubelet has stopped posting status"


@dataclass(frozen=True, slots=True)
class Node:
    info: NodeInfo
    # True if its kubelet has stopped posting status. Its pods' status is then old, and nothing reaches it.
    lost: bool
    has_condition: bool  # True if an agent has set its Node condition.

    @property
    def name(self) -> str:
        return self.info.name

    @property
    def linux(self) -> bool:
        return self.info.labels.get("kubernetes.io/os", "linux") == "linux"


def list_nodes(api: Api, selector: str, track: Track, *, name: str = "") -> list[Node]:
    """The nodes that match the label selector, and have the name if one is given. None at all is an error."""
    by_name = f"metadata.name={name}" if name else ""
    listed = list_all(api, "/api/v1/nodes", labelSelector=selector, fieldSelector=by_name)
    try:
        nodes = [node for node in track(map(_node, listed), "Nodes") if name in ("", node.name)]
    except (SourceError, *MALFORMED) as error:
        raise SourceError(f"cannot list the nodes: {describe(error)}") from None
    if nodes:
        return nodes
    if name:
        raise SourceError(f"the cluster has no node named {quoted(name)}")
    if selector:
        raise SourceError(f"the cluster has no node that matches {quoted(selector)}")
    raise SourceError("the cluster has no node")


def _node(raw: Json) -> Node:
    by_type = conditions(raw)
    return Node(
        info=node_info(raw),
        lost=part(by_type, "Ready").get("status") == "Unknown",
        has_condition=TYPE in by_type,
    )


def pods_on(api: Api, node: str, not_before: str = "") -> Iterator[Json]:
    """One node's pods. With a resourceVersion they come from the apiserver's cache, indexed by node."""
    cached = {"resourceVersion": not_before, "resourceVersionMatch": "NotOlderThan"} if not_before else {}
    listed = list_all(api, "/api/v1/pods", fieldSelector=f"spec.nodeName={node}", **cached)
    return (raw for raw in listed if raw["spec"].get("nodeName") == node)
