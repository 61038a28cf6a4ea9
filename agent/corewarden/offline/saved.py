"""Files that someone saved from a node and from `kubectl`, to a snapshot."""

import errno
import json
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import Any, TypeVar

from corewarden.kubelet.checkpoints import MAX_CHECKPOINT_BYTES
from corewarden.kubelet.cpustate import parse_cpu_state
from corewarden.kubelet.memorystate import parse_memory_state
from corewarden.linux.files import read_bytes
from corewarden.model import ledgerjson
from corewarden.model.documents import load_documents
from corewarden.model.errors import CorewardenError, DamagedCheckpointError, InputError, SourceError, quoted
from corewarden.model.ledger import Ledger
from corewarden.model.podjson import parse_pod
from corewarden.model.pods import Pod
from corewarden.model.snapshot import Snapshot
from corewarden.model.state import CpuState
from corewarden.offline.dump import dump_snapshot

MAX_POD_BYTES = 512 << 20
T = TypeVar("T")

_SAVE_PODS = "Save them with: kubectl get pods -A -o json"
_LEDGER = r'"ledger"\s*:\s*\{'
_SIGNS = (  # what a file looks like, and the flag that takes it
    (r"\b(apiVersion|items|metadata)\"?\s*:|^\s*(NAMESPACE\s+)?NAME\s", "kubectl's output", "--pods"),
    (_LEDGER, "manage mode's ledger", "--cpu-state"),
    ("machineState", "kubelet's memory checkpoint", "--memory-state"),
    ("(?i)defaultCpuSet", "kubelet's CPU checkpoint", "--cpu-state"),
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
    cpu = _load("--cpu-state", cpu_state, MAX_CHECKPOINT_BYTES, _parse_assignments)
    memory = None
    if memory_state is not None:
        memory = _load("--memory-state", memory_state, MAX_CHECKPOINT_BYTES, parse_memory_state)
    return dump_snapshot(_load("--pods", pods, MAX_POD_BYTES, parse_pods), cpu, memory, node_name)


def _parse_assignments(text: str) -> CpuState | Ledger:
    if not re.search(_LEDGER, text):
        return parse_cpu_state(text)
    try:
        return ledgerjson.decode(text)
    except InputError as error:
        raise InputError(f"the ledger is corrupt: {error}. Copy it again.") from None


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


def _load(flag: str, path: str, limit: int, parse: Callable[[str], T]) -> T:
    where = f"{flag} {'(standard input)' if path == '-' else path}"
    text = ""
    try:
        return parse(text := decode(_read(path, limit)))
    except CorewardenError as error:
        why = str(error)
        what, belongs = next((each for sign, *each in _SIGNS if re.search(sign, text[:4096])), ("", flag))
        if belongs != flag:
            why = f"it holds {what}, which belongs to {belongs}. Are the arguments swapped?"
        elif isinstance(error, DamagedCheckpointError):
            why += ". Copy it again. If the node's own file is like this, kubelet will refuse to start."
        raise InputError(f"{where}: {why}") from None


def decode(data: bytearray) -> str:
    if data.startswith((b"\x1f\x8b", b"PK\x03\x04")):
        raise InputError("it is compressed. Unpack it first")
    # Nothing that decides a finding lies outside ASCII. A BOM also turns up where files were joined.
    text = data.decode(json.detect_encoding(data), "replace").replace("\ufeff", "")
    fenced = text[:100].lstrip().startswith("```")  # as when it is copied from a bug report
    return text.strip().partition("\n")[2].removesuffix("```") if fenced else text


def _read(path: str, limit: int) -> bytearray:
    if path == "-" and sys.stdin is None:
        raise InputError("it is closed")
    try:
        with nullcontext(sys.stdin.buffer) if path == "-" else Path(path).open("rb") as file:
            return read_bytes(file.fileno(), limit)
    except (OSError, SourceError) as error:
        cause = error.__cause__ or error
        if getattr(cause, "errno", None) != errno.EFBIG:
            raise InputError(f"cannot read it: {getattr(cause, 'strerror', cause)}") from None
    advice = "Are the arguments swapped?" if limit == MAX_CHECKPOINT_BYTES else "Save one node's pods only."
    raise InputError(f"it is larger than the limit of {limit >> 20} MiB. {advice}")
