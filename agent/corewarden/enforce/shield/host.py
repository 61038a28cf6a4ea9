"""The `host` part confines systemd's units outside the pods' tree, and unbound kernel workers."""

from collections.abc import Iterator
from pathlib import Path

from corewarden.enforce.shield.setting import Desired, Goals, Node, Setting
from corewarden.linux.cgroups import TOPS, Cgroups
from corewarden.linux.files import read_if_present, read_text, require_writable, subfolders, write_value
from corewarden.model.cpuset import EMPTY, CpuSet
from corewarden.model.errors import CannotTellError, SourceError
from corewarden.model.shield import Part

_SHORT = 1 << 16


class Unit(Setting[CpuSet]):
    """The CPUs of one systemd unit, which is named by its cgroup.

    They are read from the kernel and not from systemd, because a unit stays confined after its property is
    cleared.
    """

    kind, part, remembered = "unit", Part.HOST, True

    @property
    def label(self) -> str:
        return Path(self.name).name

    def read(self) -> CpuSet | None:
        root = self.node.settings.cgroup_root
        every = CpuSet.parse(read_text(root / "cpuset.cpus.effective"))
        if not (folder := root / self.name).is_dir():
            return None
        return CpuSet.parse(read_if_present(folder / "cpuset.cpus", _SHORT) or "") or every

    def prepare(self) -> None:
        self.node.systemd.ping()

    def write(self, value: CpuSet) -> None:
        self.node.systemd.allow_cpus(self.label, value)

    def restore(self, found: CpuSet, online: CpuSet) -> None:
        self.write(found)
        if online <= found:
            self.write(EMPTY)

    def leave(self, found: CpuSet, online: CpuSet) -> None:
        self.restore(found, online)  # A stopped unit keeps its properties for its next start.


class Workers(Setting[CpuSet]):
    kind, part, label = "workqueue", Part.HOST, "unbound kernel workers"

    @property
    def file(self) -> Path:
        return self.node.settings.sysfs_root / "devices/virtual/workqueue/cpumask"

    def read(self) -> CpuSet:
        return CpuSet.from_mask(read_text(self.file))

    def prepare(self) -> None:
        require_writable(self.file)

    def write(self, value: CpuSet) -> None:
        write_value(self.file, value.mask)


def goals(node: Node, desired: Desired) -> Goals:
    if Workers(node, "").file.exists():
        yield f"{Workers.kind}/", desired.narrowed
    root = node.settings.cgroup_root
    if Cgroups(root).version == 1:
        raise SourceError("systemd cannot confine its slices under cgroup v1")
    if desired.exclusive and desired.node_state.pins == {}:
        # Until a container is seen in the pods' tree, the pods might all be inside one of the slices.
        raise CannotTellError
    if not (units := list(_units(root, ""))):
        raise SourceError(f"there is no systemd slice under {root}")
    for name in units:
        yield f"{Unit.kind}/{name}", desired.narrowed
    if not node.settings.dry_run:
        node.systemd.ping()  # A missing systemd is then reported before any pod needs it.


def _units(root: Path, parent: str) -> Iterator[str]:
    """Yields the highest units that have no pod below them."""
    for entry in subfolders(f"{root}/{parent}"):
        name = parent + entry.name
        if name in TOPS or "kubepods" in entry.name or not name.endswith((".slice", ".scope", ".service")):
            continue
        if not _has_pods(entry.path, depth=2):
            yield name
        elif name.endswith(".slice"):  # Below any other kind of unit, the cgroups are not systemd's.
            yield from _units(root, f"{name}/")


def _has_pods(folder: str, depth: int) -> bool:
    return depth > 0 and any(
        "kubepods" in entry.name or _has_pods(entry.path, depth - 1) for entry in subfolders(folder)
    )
