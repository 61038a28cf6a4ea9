"""kubelet's checkpoint files. They are read each time, and parsed only when their text has changed."""

import os
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import TypeVar

from corewarden.kubelet.cpustate import parse_cpu_state
from corewarden.kubelet.memorystate import parse_memory_state
from corewarden.linux.files import read_if_present
from corewarden.model.errors import SourceError
from corewarden.model.state import CpuState, MemoryState

MAX_CHECKPOINT_BYTES = 16 << 20
T = TypeVar("T")

_parse_cpu = lru_cache(maxsize=1)(parse_cpu_state)
_parse_memory = lru_cache(maxsize=1)(parse_memory_state)


def read_cpu_checkpoint(kubelet_dir: Path) -> CpuState:
    path = kubelet_dir / "cpu_manager_state"
    parsed = _read(path, _parse_cpu) if os.path.lexists(kubelet_dir) else None
    if parsed is None:
        raise SourceError(f"{path} does not exist. Has kubelet started, and is --kubelet-dir its root?")
    return parsed


def read_memory_checkpoint(kubelet_dir: Path) -> MemoryState | None:
    """None where there is no such file, as before the memory manager existed. Any other failure raises."""
    return _read(kubelet_dir / "memory_manager_state", _parse_memory)


def _read(path: Path, parse: Callable[[str], T]) -> T | None:
    text = read_if_present(path, MAX_CHECKPOINT_BYTES)
    try:
        return None if text is None else parse(text)
    except SourceError as error:
        raise type(error)(f"{path}: {error}") from None
