"""The files of what real kubelets did. docs/testing.md describes them, and how to record more."""

import json
import lzma
import os
from pathlib import Path
from typing import Any

FORMAT = 1
ADMISSIONS = Path(__file__).with_name("admissions")
CHANGES = Path(__file__).with_name("changes")


def _files(variable: str, committed: Path) -> list[Path]:
    folder = Path(os.environ.get(variable, committed))
    found = sorted(folder.glob("*.json.xz"))
    assert found, f"{folder} holds no recording"
    return found


def admission_files() -> list[Path]:
    """One file for each start of kubelet: the committed ones, or those in `$RECORDED_ADMISSIONS`."""
    return _files("RECORDED_ADMISSIONS", ADMISSIONS)


def change_files() -> list[Path]:
    """One file for each series of changes: the committed ones, or those in `$RECORDED_CHANGES`."""
    return _files("RECORDED_CHANGES", CHANGES)


def load(path: Path) -> dict[str, Any]:
    recording = json.loads(lzma.decompress(path.read_bytes()))
    assert recording["format"] == FORMAT, f"{path} has format {recording['format']}"
    return recording


def save(path: Path, recording: dict[str, Any]) -> None:
    """Write the file whole or not at all, so that an interrupted run can be resumed."""
    path.parent.mkdir(parents=True, exist_ok=True)
    unfinished = path.with_suffix(".new")
    unfinished.write_bytes(lzma.compress(json.dumps({"format": FORMAT} | recording).encode()))
    unfinished.rename(path)
