"""The controller that makes a pod again, and the label that marks the pod's revision."""

from collections.abc import Mapping
from typing import Any

from corewarden.formats.podmeta import api_group
from corewarden.model.fences import FENCEABLE
from corewarden.model.pods import Controller


def pod_controller(meta: Mapping[str, Any]) -> Controller | None:
    """Takes the metadata of a pod whose labels and owner references are known to be well formed."""
    owner = next((each for each in meta.get("ownerReferences") or () if each.get("controller")), None)
    if owner is None:
        return None
    kind, name, uid, version = (str(owner.get(key) or "") for key in ("kind", "name", "uid", "apiVersion"))
    group, labels = api_group(version), meta.get("labels") or {}
    label = next((key for key in FENCEABLE.get((group, kind), ()) if labels.get(key)), "")
    return Controller(kind, name, uid, group, label, str(labels.get(label, "")), _names_its_node(meta))


def _names_its_node(meta: Mapping[str, Any]) -> bool:
    """True if whoever created the pod set `nodeName`. The scheduler's binding leaves no such record."""
    match meta.get("managedFields"):
        case list(entries):
            return any(_owns_node_name(entry) for entry in entries)
    return False


def _owns_node_name(entry: object) -> bool:
    match entry:
        case {"fieldsV1": {"f:spec": {"f:nodeName": _}}}:
            return True
    return False
