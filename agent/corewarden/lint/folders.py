"""Which files `lint` reads, of those that it is given and those in the folders that it is given."""

import os
import re
import shlex
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from corewarden.dumps.text import read_file
from corewarden.formats.documents import load_documents
from corewarden.model.errors import InputError

MAX_MANIFEST_BYTES = 64 << 20
_SUFFIXES = (".yaml", ".yml", ".json")
_KUSTOMIZATIONS = ("kustomization.yaml", "kustomization.yml", "Kustomization")
_FENCE = re.compile(r"^```.*", re.MULTILINE)
_VENDORED = ("node_modules", "vendor")


@dataclass(frozen=True, slots=True)
class Input:
    path: str  # "-" is standard input
    named: bool  # by the user, who then expects it to be a manifest
    problem: str | None = None


def read_manifest(path: str) -> str:
    """A Markdown fence, which comes along from documentation, is blanked: the lines keep their numbers."""
    text = "".join(read_file(path, MAX_MANIFEST_BYTES))
    return _FENCE.sub("", text) if text[:100].lstrip().startswith("```") else text


def inputs(paths: Iterable[str]) -> Iterator[Input]:
    for path in dict.fromkeys(paths):
        if path != "-" and os.path.isdir(path):  # noqa: PTH112  Path("") is the working directory
            yield from _folder(path)
        else:
            yield Input(path, named=True)


def _folder(top: str) -> Iterator[Input]:
    errors: list[OSError] = []
    for folder, folders, files in os.walk(top, onerror=errors.append):
        folders[:] = sorted(name for name in folders if name[0] != "." and name not in _VENDORED)
        if "Chart.yaml" in files:
            folders.clear()
            render = f"helm template {shlex.quote(folder)} | corewarden lint -"
            yield Input(folder, False, f"it is a Helm chart. Render it first: {render}")
            continue
        paths = (Path(folder, name) for name in sorted(files) if name.lower().endswith(_SUFFIXES))
        # A pipe would never end. A broken link is let through, to be reported.
        yield from (Input(str(path), False) for path in paths if path.is_file() or not path.exists())
    yield from (Input(error.filename, False, f"cannot read it: {error.strerror}") for error in errors)


class Patches:
    """The files that a kustomization lists as patches. Each is part of a workload, and would be misjudged."""

    def __init__(self) -> None:
        self._by_folder: dict[Path, set[Path]] = {}

    def __contains__(self, path: str) -> bool:
        file = Path(os.path.realpath(path))
        for folder in file.parents[:3]:
            if folder not in self._by_folder:
                self._by_folder[folder] = set(_patches(folder))
            if file in self._by_folder[folder]:
                return True
        return False


def _patches(folder: Path) -> Iterator[Path]:
    for file in (folder / name for name in _KUSTOMIZATIONS):
        with suppress(InputError, OSError, ValueError):  # the patch is then read as a manifest
            documents = load_documents(read_manifest(str(file))) if file.is_file() else []
            for document in (each for each in documents if isinstance(each, dict)):
                for entries in (document.get(key) for key in ("patches", "patchesStrategicMerge")):
                    for entry in entries if isinstance(entries, list) else ():
                        if isinstance(name := entry.get("path") if isinstance(entry, dict) else entry, str):
                            yield Path(os.path.realpath(folder / name))
