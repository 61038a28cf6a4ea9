"""Pod-level cgroups: what is in them, and what `--repair pod-cgroups` does to them."""

import os
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from corewarden.linux.cgroups import TOPS, Cgroups
from corewarden.linux.files import read_optional, read_text, subfolders, vanished
from corewarden.model.errors import SourceError

# These are searched besides cpuset, because a failed removal can leave a cgroup under any of them.
_V1_CONTROLLERS = ("cpu", "memory", "pids")
_NAMED_PROCESSES = 3


def pod_cgroups(cgroups: Cgroups, controllers: Iterable[str] = _V1_CONTROLLERS) -> dict[str, list[str]]:
    """Each pod's cgroup; on v1, one for each hierarchy that has it."""
    found = {uid: [path] for uid, path in cgroups.pod_dirs().items()}
    if cgroups.version != 1:
        return found
    for controller in controllers:
        if any((cgroups.root / controller / top).exists() for top in TOPS):  # A kernel may lack it.
            for uid, path in cgroups.pod_dirs(controller).items():
                found.setdefault(uid, []).append(path)
    return found


def every_hierarchy(cgroups: Cgroups, uid: str) -> list[str]:
    """Looks afresh for one pod's cgroup, under all controllers."""
    names = [each.name for each in subfolders(cgroups.root)]
    # `cpu` and `cpuacct` are links to one hierarchy.
    return sorted({os.path.realpath(path) for path in pod_cgroups(cgroups, names).get(uid, ())})


def processes(paths: Iterable[str], proc_root: Path) -> tuple[str, ...]:
    """What runs in or below these cgroups, in an operator's words."""
    pids: set[int] = set()
    hidden = tasks = 0
    for path in map(Path, paths):
        listed = [int(pid) for each in _bottom_up(path) for pid in _words(each / "cgroup.procs")]
        pids.update(filter(None, listed))
        # v2 lists a process of another PID namespace as 0. v1 leaves it out, and only counts it.
        hidden = max(hidden, listed.count(0))
        if not listed and not (path / "cgroup.events").exists():
            tasks = max([tasks, *map(int, _words(path / "pids.current"))])
    named = [_describe(pid, proc_root) for pid in sorted(pids)[:_NAMED_PROCESSES]]
    if len(pids) > len(named):
        named.append(f"{len(pids) - len(named)} more")
    if unseen := hidden or (0 if pids else tasks):
        named.append(f"{unseen} outside the agent's PID namespace")
    return tuple(named)


def frozen(cgroups: Cgroups, pod_cgroup: str) -> tuple[str, ...]:
    """The file that thaws each frozen cgroup at or below a pod's, relative to the cgroup root.

    A cgroup that is frozen only because its parent is has no entry.
    """
    name = "freezer.state" if cgroups.version == 1 else "cgroup.freeze"
    top = Path(pod_cgroup)
    if cgroups.version == 1:
        top = Path(cgroups.root, "freezer", *top.relative_to(cgroups.root).parts[1:])
    stopped = {
        folder
        for folder in _bottom_up(top)
        if (read_optional(folder / name, control=True) or "").strip() in ("FROZEN", "FREEZING", "1")
    }
    highest = (folder for folder in stopped if folder.parent not in stopped)
    return tuple(sorted(str((folder / name).relative_to(cgroups.root)) for folder in highest))


def dying_cgroups(cgroups: Cgroups) -> int | None:
    """Cgroups that were removed but that the kernel still holds. Only v2 counts them."""
    with suppress(SourceError, ValueError, IndexError):
        words = read_text(cgroups.root / "cgroup.stat").split()
        return int(words[words.index("nr_dying_descendants") + 1])
    return None


def weight_to_lower(cgroups: Cgroups, uid: str) -> tuple[Path, str] | None:
    """The file and the value that give a pod the minimum CPU weight; None if it has it, or is gone."""
    name, least = ("cpu.shares", "2") if cgroups.version == 1 else ("cpu.weight", "1")
    path = cgroups.pod_dirs("cpu").get(uid)
    if path is None or _words(Path(path, name)) == [least]:
        return None
    return Path(path, name), least


def remove(paths: Iterable[str]) -> None:
    """The kernel refuses to remove a cgroup that has a process, so this cannot end one."""
    for path in map(Path, paths):
        for each in _bottom_up(path):
            try:
                each.rmdir()
            except OSError as error:
                if not vanished(error):
                    raise SourceError(f"cannot remove {each}: {error.strerror}") from None


def _bottom_up(path: Path) -> Iterator[Path]:
    def failed(error: OSError) -> None:
        if not vanished(error):
            raise SourceError(f"cannot list {error.filename}: {error.strerror}")

    return (Path(folder) for folder, _, _ in os.walk(path, topdown=False, onerror=failed))


def _words(file: Path) -> list[str]:
    """The numbers in a control file; none if it has gone."""
    # A threaded cgroup refuses the read, and its parent lists its processes.
    words = (read_optional(file, control=True) or "").split()
    if not all(word.isascii() and word.isdecimal() for word in words):
        raise SourceError(f"{file} does not hold numbers")
    return words


def _describe(pid: int, proc_root: Path) -> str:
    try:
        command = read_text(proc_root / str(pid) / "comm").strip()
    except SourceError:
        return f"pid {pid}"
    return f"pid {pid} ({''.join(c if c.isprintable() else '?' for c in command)})"
