"""A node's cgroups and mount table as plain files."""

from contextlib import closing
from dataclasses import replace

from corewarden.linux.cgroups import Cgroups
from corewarden.model.nodestate import NodeState
from corewarden.model.runtime import RuntimeView
from corewarden.settings import Settings
from corewarden.sources.observer import Observer


def put(path, text=""):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


class Scratch:
    def __init__(self, root, version=2):
        self.root, self.version = root, version
        self.kubelet, self.proc, self.sysfs = root / "kubelet root", root / "proc", root / "sys"
        self.hierarchies = ["."] if version == 2 else ["cpuset", "cpu,cpuacct", "pids", "freezer"]
        for name in self.hierarchies:
            (root / "cg" / name / "kubepods").mkdir(parents=True)
        if version == 1:
            (root / "cg/cpu").symlink_to("cpu,cpuacct")
        (self.kubelet / "pods").mkdir(parents=True)
        self.cgroups = Cgroups(root / "cg")
        self.mount()

    def observer(self, **options):
        roots = {"kubelet_dir": self.kubelet, "proc_root": self.proc, "sysfs_root": self.sysfs}
        nowhere = self.root / "no runtime"
        return Observer(Settings(cri_socket=nowhere, cgroup_root=self.root / "cg", **roots | options))

    def node_state(self, records, runtime=None, observer=None, **options):
        with closing(observer or self.observer(**options)) as reader:
            seen = NodeState.of(reader.read())
            return reader.finish(replace(seen, pods=records, runtime=runtime or RuntimeView()))

    def add_cgroup(self, uid, procs=""):
        """Returns the file that holds its CPU weight."""
        for name in self.hierarchies:
            put(self.root / "cg" / name / f"kubepods/pod{uid}/child/cgroup.procs", procs)
        if self.version == 1:
            return put(self.root / f"cg/cpu/kubepods/pod{uid}/cpu.shares", "1024\n")
        return put(self.root / f"cg/kubepods/pod{uid}/cpu.weight", "100\n")

    def mount(self, *points, tags="master:1"):
        """Replace the mount table. The points are relative to kubelet's root."""
        paths = [str(self.kubelet / point).replace(" ", "\\040") for point in (".", *points)]
        lines = [f"{n} 1 0:{n} / {path} rw {tags} - tmpfs tmpfs rw\n" for n, path in enumerate(paths, 2)]
        put(self.proc / "self/mountinfo", "".join(lines))

    def contents(self):
        return {path: path.is_file() and path.read_bytes() for path in self.root.rglob("*")}
