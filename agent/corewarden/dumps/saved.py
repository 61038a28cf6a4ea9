"""Files that someone saved from a node and from `kubectl`, to a snapshot."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from corewarden.dumps.checkpoint import Holds, find_checkpoint, looks_like
from corewarden.dumps.dump import dump_snapshot
from corewarden.dumps.poddump import read_pods
from corewarden.dumps.text import read_file, too_large
from corewarden.dumps.window import Window
from corewarden.formats import ledgerjson
from corewarden.kubelet.checkpoints import MAX_CHECKPOINT_BYTES, parse_cpu_state, parse_memory_state
from corewarden.model.errors import CorewardenError, DamagedCheckpointError, InputError
from corewarden.model.ledger import Ledger
from corewarden.model.nodestate import NodeState
from corewarden.model.pods import Pod
from corewarden.model.state import CpuState

MAX_POD_BYTES = 512 << 20

_HEAD = 4096  # This many characters are enough to tell what a file is.
_SWAPPED = "Are the arguments swapped?"
_ONE_NODE = "Save one node's pods only."
_POD_FILES = {"pods.json", "pods.yaml", "pods.txt"}


def read_saved(*, cpu_state: str, pods: str, memory_state: str | None, node_name: str) -> NodeState:
    """Each argument is a path, or "-" for standard input."""
    if [cpu_state, pods, memory_state].count("-") > 1:
        raise InputError("only one of --cpu-state, --memory-state and --pods can be standard input")
    cpu = _assignments(cpu_state)
    memory = None
    if memory_state is not None:
        with _checkpoint("--memory-state", memory_state) as (_, text):
            memory = parse_memory_state(text)
    return dump_snapshot(saved_pods(pods), cpu, memory, node_name)


def _assignments(path: str) -> CpuState | Ledger:
    with _checkpoint("--cpu-state", path) as (holds, text):
        if holds is not Holds.LEDGER:
            return parse_cpu_state(text)
        try:
            return ledgerjson.decode(text)
        except InputError as error:
            raise InputError(f"the ledger is corrupt: {error}. Copy it again.") from None


@contextmanager
def _checkpoint(flag: str, path: str) -> Iterator[tuple[Holds | None, str]]:
    with _reading(flag, path):
        text = "".join(read_file(path, MAX_CHECKPOINT_BYTES, _SWAPPED))
        holds, document = find_checkpoint(text, flag)
    with _reading(flag, path, holds or looks_like(text[:_HEAD])):
        yield holds, document


def saved_pods(path: str) -> Iterator[Pod]:
    with _reading("--pods", path):
        files = _pod_files(Path(path)) if path != "-" and Path(path).is_dir() else [path]
    for file in files:
        text = Window(read_file(file, MAX_POD_BYTES, _ONE_NODE))
        with _reading("--pods", file):
            head = text.peek(_HEAD)
        with _reading("--pods", file, looks_like(head)):
            yield from read_pods(text.rest(), head)


def _pod_files(folder: Path) -> list[str]:
    """The pod lists in a folder from `cluster-info dump --output-directory`.

    That command writes a folder for each namespace, and the pods last of all.
    """
    files = []
    for each in (folder, *sorted(child for child in folder.iterdir() if child.is_dir())):
        names = {child.name for child in each.iterdir()}
        if not names & _POD_FILES and names & {"events.json", "events.yaml"}:
            raise InputError(f"it is cut short: {each} has no pods.json")
        files += [each / name for name in sorted(names & _POD_FILES)]
    if not files:
        raise InputError(
            "it is a directory with no NAMESPACE/pods.json. Give a file, or the output of: "
            "kubectl cluster-info dump -A --output-directory DIRECTORY"
        )
    if sum(file.stat().st_size for file in files) > MAX_POD_BYTES:
        raise too_large(MAX_POD_BYTES, _ONE_NODE)
    return [str(file) for file in files]


@contextmanager
def _reading(flag: str, path: str, holds: Holds | None = None) -> Iterator[None]:
    """Put the flag and the file's name into each error."""
    where = f"{flag} {'(standard input)' if path == '-' else path}"
    try:
        yield
    except OSError as error:
        raise InputError(f"{where}: cannot read {error.filename}: {error.strerror}") from None
    except CorewardenError as error:
        why = str(error)
        what, belongs = holds.value if holds else ("", flag)
        if belongs != flag:
            why = f"it holds {what}, which belongs to {belongs}. {_SWAPPED}"
        elif isinstance(error, DamagedCheckpointError):
            why += ". Copy it again. If the node's own file is like this, kubelet will refuse to start."
        raise InputError(f"{where}: {why}") from None
