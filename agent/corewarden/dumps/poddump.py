"""The pods in what kubectl printed, one at a time."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from corewarden.dumps.stream import values
from corewarden.formats.documents import Item, part
from corewarden.formats.podjson import parse_pod
from corewarden.model.errors import InputError, quoted
from corewarden.model.pods import Pod

Json = dict[str, Any]

_SAVE_PODS = "Save them with: kubectl get pods -A -o json"
_FAILURE = r"[Ee]rror( from server|:)|The connection to the server|Unable to connect to the server"
_NOT_A_DUMP = (
    (r"(NAMESPACE +)?NAME +\S|\S+ +(\S+ +)?[0-9]+/[0-9]+ +\S+ +[0-9]", "kubectl's table output"),
    (r"pod/\S+\s", "a list of names"),
    (r"Name:\s+\S+\s+Namespace:", "the output of kubectl describe"),
    (rf"No resources found|{_FAILURE}", "a message from kubectl"),
    (r"Cluster info dumped to", "the name of the folder to give instead"),
)


def read_pods(chunks: Iterable[str], head: str) -> Iterator[Pod]:
    """The pods of the text's Lists, Pods and arrays. Other kinds are skipped.

    `head` is the text's start, and is used to say what a text without pods holds instead.
    """
    pods, listed, other = 0, False, None
    shapeless = None  # This is the present list's first item that has no kind and is no whole pod.
    for value in values(chunks):
        if not isinstance(value, Item) and not _is_document(value):
            continue
        for raw, kind in _objects(value.value if isinstance(value, Item) else value):
            # The apiserver leaves `kind` out of a list's items, and the list's own can come last.
            if kind == "Pod" or (not kind and part(raw, "spec").get("containers")):
                pods += 1
                yield _whole_pod(raw)
            elif kind:
                other = other or kind
            else:
                shapeless = shapeless or raw
        if not isinstance(value, Item):
            if (kind := _item_kind(value)) not in ("", "Pod"):
                other = other or kind
            elif shapeless:
                _whole_pod(shapeless)
            shapeless = None
            if kind == "Pod" or not (kind or other):
                listed = True
    if not pods and (not listed or re.search(rf"(?m)^(?:{_FAILURE})", head)):
        raise InputError(f"{_what_else(head, other)}. {_SAVE_PODS}")


def _is_document(value: object) -> bool:
    """True for a Kubernetes document, and false for a log line that happens to begin like one."""
    if not isinstance(value, dict):
        return isinstance(value, list)
    return (
        "apiVersion" in value
        or isinstance(value.get("metadata"), dict)
        or isinstance(value.get("items"), list)
    )


def _item_kind(document: object) -> str:
    """The kind of a list's items: Node for a NodeList, and nothing for a plain List."""
    return str(document.get("kind") or "").removesuffix("List") if isinstance(document, dict) else ""


def _objects(value: object, kind: str = "") -> Iterator[tuple[Json, object]]:
    if isinstance(value, list):
        for each in value:
            yield from _objects(each, kind)
    elif isinstance(value, dict) and "items" in value:
        if part(value, "metadata").get("continue"):
            raise InputError(f"it is only one page of a longer list. {_SAVE_PODS}")
        # Half a YAML list still parses. kubectl writes `apiVersion` before the items, and `kind` after.
        if "apiVersion" in value and "kind" not in value:
            raise InputError(f"it is cut short: its list has no `kind`. {_SAVE_PODS}")
        yield from _objects(value["items"] or [], _item_kind(value))
    elif isinstance(value, dict) and ("kind" in value or "metadata" in value):
        yield value, value.get("kind") or kind
    else:
        raise InputError(f"it holds {quoted(value)}, which is neither a Pod nor a List. {_SAVE_PODS}")


def _whole_pod(raw: Json) -> Pod:
    """Parse a pod, and refuse one that is cut short or has renamed keys, since it could pass for clean."""
    for name in ("metadata", "spec", "status"):
        if key := next((key for key in part(raw, name) if "_" in key), None):
            raise InputError(
                f"its keys are in snake_case ({quoted(key)}), as a client library's to_dict() writes them. "
                f"{_SAVE_PODS}"
            )
    pod = parse_pod(raw)
    if not (pod.containers and raw.get("status")):
        lacks = "status" if pod.containers else "containers"
        raise InputError(
            f"pod {quoted(pod.name)} has no {lacks}, so it is cut short or filtered. {_SAVE_PODS}"
        )
    return pod


def _what_else(head: str, kind: object) -> str:
    if not head.strip():
        return "it is empty, and should hold pods"
    for pattern, what in _NOT_A_DUMP:
        if re.search(rf"(?m)^ *(?:{pattern})", head):
            return f"it holds {what}, not pod objects"
    return f"it holds no pods, only kind {quoted(kind)}" if kind else "it holds no pods in JSON or YAML"
