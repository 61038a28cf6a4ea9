"""Files that change as the kernel's do: all at once."""

# A soak makes millions of these calls, and pathlib adds to the cost of each.
# ruff: noqa: PTH102, PTH104, PTH105, PTH106, PTH108, PTH123, PTH211

import itertools
import os
from collections.abc import Mapping
from pathlib import Path


class Files:
    """Builds each change in a scratch folder and renames it into place, so no reader sees half of it."""

    def __init__(self, scratch: Path) -> None:
        scratch.mkdir(parents=True)
        self._scratch = scratch
        self._names = itertools.count()

    def write(self, path: Path, text: str) -> None:
        _create(draft := self._draft(), text)
        os.replace(draft, path)

    def make_dir(self, path: Path, files: Mapping[str, str], links: Mapping[str, str] | None = None) -> None:
        os.mkdir(draft := self._draft())
        for name, text in files.items():
            _create(f"{draft}/{name}", text)
        for name, target in (links or {}).items():
            os.symlink(target, f"{draft}/{name}")
        os.rename(draft, path)

    def remove_dir(self, path: Path) -> None:
        try:
            os.rename(path, gone := self._draft())
        except FileNotFoundError:
            return
        _remove(gone)

    def _draft(self) -> str:
        return f"{self._scratch}/{next(self._names)}"


def _create(path: str, text: str) -> None:
    with open(path, "wb", buffering=0) as file:
        file.write(text.encode())


def _remove(folder: str) -> None:
    for entry in list(os.scandir(folder)):
        if entry.is_dir(follow_symlinks=False):
            _remove(entry.path)
        else:
            os.unlink(entry.path)
    os.rmdir(folder)
