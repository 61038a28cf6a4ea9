"""Where pods and containers are in the cgroup tree, and their cpusets."""

import os
import re
from collections.abc import Iterable, Iterator, Sequence
from functools import lru_cache
from pathlib import Path

from corewarden.linux.files import read_line, read_optional, read_text, subfolders, vanished, write_value
from corewarden.model.cpuset import CpuSet, union
from corewarden.model.errors import CorewardenError, SourceError
from corewarden.model.runtime import Container, Pin

# The first two are the systemd driver's and the others cgroupfs's. kind adds the `kubelet` cgroup root.
TOPS = "kubepods.slice", "kubelet.slice/kubelet-kubepods.slice", "kubepods", "kubelet/kubepods"
CONMON = "crio-conmon-"  # The cgroup of a container's monitor has a name that starts with this.
_POD = re.compile(r".*-pod([^-]+)\.slice|pod(.+)")
_EFFECTIVE = {
    1: ("cpuset.effective_cpus", "cpuset.effective_mems"),
    2: ("cpuset.cpus.effective", "cpuset.mems.effective"),
}


class Cgroups:
    def __init__(self, root: Path) -> None:
        self.root = root
        self.version = 1 if (root / "cpuset").is_dir() and not (root / "cgroup.controllers").exists() else 2
        self._found: dict[str, str] = {}  # It maps container IDs to folders.
        self._pods: dict[str, dict[str, str]] = {}  # For each controller, it maps folders to pod UIDs.
        self._without_conmon: dict[str, int] = {}  # It maps each such pod's folder to its link count.
        self._last_tops: Sequence[str] = ()

    def pod_dirs(self, controller: str = "cpuset") -> dict[str, str]:
        """Each pod's cgroup folder, by pod UID."""
        known, seen = self._pods.get(controller, {}), {}
        for parent, _ in self._parents(controller):
            for entry in subfolders(parent):
                if entry.path in known:
                    seen[entry.path] = known[entry.path]
                elif found := _POD.fullmatch(entry.name):
                    seen[entry.path] = found[2] or found[1].replace("_", "-")
        self._pods[controller] = seen
        return {uid: folder for folder, uid in seen.items()}

    def pod_cpus(self) -> CpuSet:
        """The CPUs that `kubepods` has. Empty if the cpuset controller is not enabled for it.

        A container that becomes a cpuset partition, as CRI-O can make one, takes its CPUs out of the
        effective set. They are still the pods', and the exclusive set shows them.
        """
        names = _EFFECTIVE[self.version][0], "cpuset.cpus.exclusive.effective"
        texts = (
            read_optional(f"{top}/{name}", control=True) for top in self._tops("cpuset") for name in names
        )
        return union(CpuSet.parse(text) for text in texts if text)

    def conmons(self) -> list[Container]:
        """CRI-O's monitors that lie in a pod's cgroup, each as a container whose ID is its cgroup's name."""
        found: list[Container] = []
        without: dict[str, int] = {}
        for uid, folder in self.pod_dirs().items():
            # Listing a cgroup costs far more than asking for its link count, which follows its children.
            links = _link_count(folder)
            children = () if self._without_conmon.get(folder) == links else subfolders(folder)
            if monitors := [each for each in children if each.name.startswith(CONMON)]:
                confinable = (each for each in monitors if os.path.lexists(f"{each.path}/cpuset.cpus"))
                found += (Container(each.name, "", uid, "conmon") for each in confinable)
            elif links > 2:
                # A pod with no container yet, or on a file system that keeps no count, is listed every time.
                without[folder] = links
        self._without_conmon = without
        return found

    def beside(self, folder: str, controller: str) -> str:
        """The same cgroup in another controller's hierarchy."""
        below = folder.removeprefix(f"{self.root}/cpuset/")
        return f"{self.root}/{controller}/{below}" if self.version == 1 else folder

    def read_all(self, containers: Iterable[Container], *, mems: bool) -> tuple[dict[str, Pin], list[str]]:
        """The effective cpusets, and why some cannot be read. Forgets every other container."""
        self._last_tops = self._tops("cpuset")
        pins, errors, found = {}, [], {}
        for container in containers:
            try:
                if pin := self.read(container, mems=mems):
                    pins[container.id], found[container.id] = pin, self._found[container.id]
            except SourceError as error:
                errors.append(str(error))
        self._found = found
        return pins, errors

    def read(self, container: Container, *, mems: bool = True) -> Pin | None:
        """The effective cpuset. None if the container has no cgroup of its own, as before its start."""
        folder = self.folder(container)
        if folder is None:
            return None
        cpus_file, mems_file = _EFFECTIVE[self.version]
        try:
            cpus = read_line(f"{folder}/{cpus_file}")
            return _pin(cpus, read_line(f"{folder}/{mems_file}") if mems else "")
        except CorewardenError as error:
            del self._found[container.id]
            # A new cgroup gets its cpuset files a moment after it is made, and before it gets a process.
            if vanished(error) and not _populated(folder):
                return None
            raise SourceError(f"the cpuset of container {container.id[:13]} is unknown: {error}") from None

    def write(self, container: Container, pin: Pin) -> None:
        folder = self.folder(container)
        if folder is None:
            raise SourceError(f"container {container.id[:13]} has no cgroup under {self.root}")
        path = Path(folder)
        # crun's child cgroup cannot leave its parent's set, so the parent goes first.
        for each in (path.parent, path) if path.name == "container" else (path,):
            for name, ids in ("cpuset.cpus", pin.cpus), ("cpuset.mems", pin.mems):
                if ids:  # An empty set would mean "all" on v2 and "nothing" on v1.
                    write_value(each / name, ids)

    def still_running(self) -> bool:
        """True if any container that was last read still has processes."""
        return any(map(_populated, self._found.values()))

    def activity(self) -> tuple[str, ...]:
        """A value that changes when a container's cgroup comes or goes. It is always empty on v1."""
        try:
            # This is polled, so it leaves the search for the top folders to each pass.
            tops = self._last_tops or self._tops("cpuset")
            return tuple(read_line(f"{top}/cgroup.stat").partition("\n")[0] for top in tops)
        except SourceError:
            return ()

    def _tops(self, controller: str) -> list[str]:
        base = f"{self.root}/{controller}" if self.version == 1 else str(self.root)
        tops = [f"{base}/{top}" for top in TOPS if os.access(f"{base}/{top}", os.R_OK)]
        if not tops:
            raise SourceError(f"there is no readable kubepods cgroup under {base}. Check --cgroup-root.")
        return tops

    def _parents(self, controller: str) -> Iterator[tuple[str, str]]:
        """Each QoS folder, and its name as a prefix of its pods' names under systemd."""
        for top in self._tops(controller):
            unit = top.rpartition("/")[2].removesuffix(".slice") if top.endswith(".slice") else ""
            yield top, unit
            for qos in "burstable", "besteffort":
                yield (f"{top}/{unit}-{qos}.slice", f"{unit}-{qos}") if unit else (f"{top}/{qos}", "")

    def _places(self, uid: str) -> Iterator[str]:
        for parent, unit in self._parents("cpuset"):
            yield f"{parent}/{unit}-pod{uid.replace('-', '_')}.slice" if unit else f"{parent}/pod{uid}"

    def pod_folder(self, uid: str) -> str:
        """The pod's cgroup folder, or an empty string if it has none."""
        return next(filter(os.path.isdir, self._places(uid)), "")

    def folder(self, container: Container) -> str | None:
        if known := self._found.get(container.id):
            return known
        for pod in self._places(container.pod_uid):
            for entry in subfolders(pod):
                owner, _, cid = entry.name.removesuffix(".scope").rpartition("-")
                if container.id == entry.name or (container.id == cid and not owner.endswith("conmon")):
                    child = f"{entry.path}/container"
                    if self._hollow(entry.path):
                        return None
                    nested = os.path.lexists(f"{child}/{_EFFECTIVE[self.version][0]}")
                    self._found[container.id] = child if nested else entry.path
                    return self._found[container.id]
        return None

    def _hollow(self, folder: str) -> bool:
        """True if the cgroup has no process, and so confines nothing.

        That is so under gVisor and Kata, where the workload runs in the sandbox's cgroup.
        """
        # `cgroup.procs` lacks the processes of child cgroups and, on v1, of other PID namespaces.
        pids = f"{self.beside(folder, 'pids')}/pids.current"
        file, none = (pids, "0") if self.version == 1 else (f"{folder}/cgroup.events", "populated 0")
        return not (_populated(folder) or _populated(f"{folder}/container") or _has_other(file, none))


def _link_count(folder: str) -> int:
    try:
        return os.stat(folder).st_nlink  # noqa: PTH116
    except OSError:
        return 0


def _populated(folder: str) -> bool:
    return _has_other(f"{folder}/cgroup.procs", "")


def _has_other(file: str, first_line: str) -> bool:
    try:
        return read_text(file).partition("\n")[0] != first_line
    except SourceError as error:
        return not vanished(error)


@lru_cache(maxsize=512)  # Most containers show the same text, which is the shared pool.
def _pin(cpus: str, mems: str) -> Pin | None:
    pin = Pin(CpuSet.parse(cpus), CpuSet.parse(mems))
    return pin if pin.cpus else None
