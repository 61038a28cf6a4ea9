"""Files that change as the kernel's do: all at once."""

import itertools
import shutil
from collections.abc import Mapping
from pathlib import Path


class Files:
    """Builds each change in a scratch folder and renames it into place, so no reader sees half of it."""

    def __init__(self, scratch: Path) -> None:
        scratch.mkdir(parents=True)
        self._scratch = scratch
        self._names = itertools.count()

    def write(self, path: Path, text: str) -> None:
        draft = self._draft()
        draft.write_text(text)
        draft.replace(path)

    def make_dir(self, path: Path, files: Mapping[str, str], links: Mapping[str, str] | None = None) -> None:
        draft = self._draft()
        draft.mkdir()
        for name, text in files.items():
            (draft / name).write_text(text)
        for name, target in (links or {}).items():
            (draft / name).symlink_to(target)
        draft.rename(path)

    def remove_dir(self, path: Path) -> None:
        try:
            gone = path.rename(self._draft())
        except FileNotFoundError:
            return
        shutil.rmtree(gone)

    def _draft(self) -> Path:
        return self._scratch / str(next(self._names))
