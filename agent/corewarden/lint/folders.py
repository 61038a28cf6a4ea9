"""Which files `lint` reads, of those that it is given and those in the folders that it is given."""

import os
import shlex
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

from corewarden.formats.documents import load_documents, part, sequence
from corewarden.lint.files import read_manifest
from corewarden.model.errors import InputError

_SUFFIXES = (".yaml", ".yml", ".json")
_KUSTOMIZATIONS = ("kustomization.yaml", "kustomization.yml", "Kustomization")
_VENDORED = ("node_modules", "vendor")


@dataclass(frozen=True, slots=True)
class Input:
    path: str  # Standard input is "-".
    named: bool  # True if the user named this very file, and so expects it to be a manifest.
    problem: str | None = None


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
        # Pipes are left out, since reading one might never end. A broken link stays, so that it is reported.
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
    """The patch files that this folder's kustomization lists."""
    for file in (folder / name for name in _KUSTOMIZATIONS):
        # If the kustomization cannot be read, its patches are read as manifests.
        with suppress(InputError, OSError, ValueError):
            if not file.is_file():
                continue
            for document in load_documents(read_manifest(str(file))):
                for entry in (*sequence(document, "patches"), *sequence(document, "patchesStrategicMerge")):
                    name = part(entry).get("path", entry)
                    if isinstance(name, str):
                        yield Path(os.path.realpath(folder / name))
