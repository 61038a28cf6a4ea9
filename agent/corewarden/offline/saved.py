"""Files that someone saved from a node and from `kubectl`, to a snapshot."""

import codecs
import os
import re
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, BinaryIO, TypeVar

from corewarden.kubelet.checkpoints import MAX_CHECKPOINT_BYTES
from corewarden.kubelet.cpustate import parse_cpu_state
from corewarden.kubelet.memorystate import parse_memory_state
from corewarden.model.documents import load_documents
from corewarden.model.errors import CorewardenError, DamagedCheckpointError, InputError, quoted
from corewarden.model.podjson import parse_pod
from corewarden.model.pods import Pod
from corewarden.model.snapshot import Snapshot
from corewarden.offline.dump import dump_snapshot

MAX_POD_BYTES = 512 << 20
T = TypeVar("T")

_SAVE_PODS = "Save them with: kubectl get pods -A -o json"
_BOMS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)
_NOT_A_DUMP = (
    (r"(NAMESPACE\s+)?NAME\s+\S|\S+\s+(\S+\s+)?[0-9]+/[0-9]+\s+\S+\s+[0-9]", "kubectl's table output"),
    (r"pod/\S+\s", "a list of names"),
    (r"Name:\s+\S+\s+Namespace:", "the output of kubectl describe"),
    (r"No resources found|[Ee]rror( from server|:)|The connection to the server", "a message from kubectl"),
)


def read_saved(*, cpu_state: str, pods: str, memory_state: str | None, node_name: str) -> Snapshot:
    """Each argument is a path, or "-" for standard input."""
    if [cpu_state, pods, memory_state].count("-") > 1:
        raise InputError("only one of --cpu-state, --memory-state and --pods can be standard input")
    cpu = _load("--cpu-state", cpu_state, MAX_CHECKPOINT_BYTES, parse_cpu_state)
    memory = None
    if memory_state is not None:
        memory = _load("--memory-state", memory_state, MAX_CHECKPOINT_BYTES, parse_memory_state)
    return dump_snapshot(_load("--pods", pods, MAX_POD_BYTES, parse_pods), cpu, memory, node_name)


def parse_pods(text: str) -> list[Pod]:
    """A List, one Pod or several documents of either, in JSON or YAML. Other kinds of object are skipped."""
    if not text.strip():
        raise InputError(f"it is empty, and should hold pods. {_SAVE_PODS}")
    for pattern, what in _NOT_A_DUMP:
        if re.match(pattern, text[:1000].lstrip()):
            raise InputError(f"it holds {what}, not pod objects. {_SAVE_PODS}")
    documents = load_documents(text)
    objects = [each for document in documents for each in _objects(document)]
    # The apiserver leaves `kind` out of a list's items.
    pods = [_whole_pod(each) for each in objects if each.get("kind", "Pod") == "Pod"]
    if not pods and (objects or not documents):
        found = f", only kind {quoted(objects[0]['kind'])}" if objects else ""
        raise InputError(f"it holds no pods{found}. {_SAVE_PODS}")
    return pods


def _whole_pod(raw: dict[str, Any]) -> Pod:
    """Half a YAML pod still parses, and would pass for a clean one."""
    pod = parse_pod(raw)
    if not (pod.containers and raw.get("status")):
        lacks = "status" if pod.containers else "containers"
        raise InputError(
            f"pod {quoted(pod.name)} has no {lacks}, so it is cut short or filtered. {_SAVE_PODS}"
        )
    return pod


def _objects(value: object) -> Iterator[dict[str, Any]]:
    if isinstance(value, list):
        for each in value:
            yield from _objects(each)
    elif isinstance(value, dict) and "items" in value:
        if isinstance(meta := value.get("metadata"), dict) and meta.get("continue"):
            raise InputError(f"it is only one page of a longer list. {_SAVE_PODS}")
        # Half a YAML list still parses. kubectl writes `apiVersion` before the items, and `kind` after.
        if "apiVersion" in value and "kind" not in value:
            raise InputError(f"it is cut short: its list has no `kind`. {_SAVE_PODS}")
        yield from _objects(value["items"] or [])
    elif isinstance(value, dict) and ("kind" in value or "metadata" in value):
        yield value
    else:
        raise InputError(f"it holds {quoted(value)}, which is neither a Pod nor a List. {_SAVE_PODS}")


def decode(data: bytes) -> str:
    """UTF-8, or the UTF-16 that a redirection in Windows PowerShell writes."""
    encoding = next((name for bom, name in _BOMS if data.startswith(bom)), None)
    if encoding is None and data[:2].count(0) == 1:
        encoding = "utf-16-be" if data[0] == 0 else "utf-16-le"
    if data.startswith((b"\x1f\x8b", b"PK\x03\x04")):
        raise InputError("it is compressed. Unpack it first")
    # Nothing that decides a finding lies outside ASCII. A BOM also turns up where files were joined.
    return data.decode(encoding or "utf-8", errors="replace").replace("\ufeff", "")


def _load(flag: str, path: str, limit: int, parse: Callable[[str], T]) -> T:
    where = f"{flag} {'(standard input)' if path == '-' else path}"
    text = ""
    try:
        text = _unfenced(decode(_read(path, limit)))
        return parse(text)
    except OSError as error:
        raise InputError(f"{where}: cannot read it: {error.strerror}") from None
    except CorewardenError as error:
        what, belongs = _recognise(text)
        if belongs not in ("", flag):
            why = f"it holds {what}, which belongs to {belongs}. Are the arguments swapped?"
        elif isinstance(error, DamagedCheckpointError):
            why = (
                f"{error}. Copy it again. If the node's own file is like this, kubelet will refuse to start."
            )
        else:
            why = str(error)
        raise InputError(f"{where}: {why}") from None


def _unfenced(text: str) -> str:
    """Without the Markdown fence that comes along when a file is copied from a bug report."""
    if not text[:100].lstrip().startswith("```"):
        return text
    return text.strip().partition("\n")[2].removesuffix("```")


def _recognise(text: str) -> tuple[str, str]:
    """What a file looks like, and the flag that takes it."""
    head = text[:4096]
    if re.search(r"\b(apiVersion|items|metadata)\"?\s*:|^\s*(NAMESPACE\s+)?NAME\s", head):
        return "kubectl's output", "--pods"
    if "machineState" in head:
        return "kubelet's memory checkpoint", "--memory-state"
    if "defaultcpuset" in head.lower():
        return "kubelet's CPU checkpoint", "--cpu-state"
    return "", ""


def _read(path: str, limit: int) -> bytes:
    if path != "-":
        with Path(path).open("rb") as file:
            return _at_most(file, limit, os.fstat(file.fileno()).st_size)
    if sys.stdin is None:
        raise InputError("it is closed")
    return _at_most(sys.stdin.buffer, limit, 0)


def _at_most(file: BinaryIO, limit: int, size: int) -> bytes:
    chunks: list[bytes] = []
    total = 0
    while max(size, total) <= limit:
        if not (chunk := file.read(1 << 20)):
            return b"".join(chunks)
        chunks.append(chunk)
        total += len(chunk)
    swapped = (
        " Are the arguments swapped?" if limit == MAX_CHECKPOINT_BYTES else " Save one node's pods only."
    )
    raise InputError(f"it is larger than the limit of {limit >> 20} MiB.{swapped}")
