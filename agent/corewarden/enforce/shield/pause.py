"""`pause`: each sandbox's cpuset, written directly since neither CRI nor NRI can update it."""

from functools import partial

from corewarden.enforce.shield.setting import Desired, Goals, Node, Setting
from corewarden.linux.files import require_writable
from corewarden.model.cpuset import EMPTY, CpuSet
from corewarden.model.errors import CannotTellError
from corewarden.model.runtime import Pin
from corewarden.model.shield import Part


class Pause(Setting[CpuSet]):
    kind, part = "pause", Part.PAUSE

    @property
    def label(self) -> str:
        return f"the pause container of pod {self.container.pod_uid}"

    def read(self) -> CpuSet | None:
        pin = self.cgroups.read(self.container, mems=False)
        return pin.cpus if pin else None

    def prepare(self) -> None:
        require_writable(f"{self.cgroups.folder(self.container)}/cpuset.cpus")

    def write(self, value: CpuSet) -> None:
        self.cgroups.write(self.container, Pin(value))

    def restore(self, found: CpuSet, online: CpuSet) -> None:
        self.write(found & online if self.cgroups.version == 1 else found)  # v1 refuses an offline CPU


def goals(node: Node, desired: Desired) -> Goals:
    if desired.node_state.runtime is None:
        raise CannotTellError
    for each in desired.node_state.runtime.sandboxes if desired.exclusive else ():
        if each.ready:
            # It keeps its own pod's CPUs: under gVisor and Kata, the workload runs in the sandbox's cgroup.
            own = desired.by_pod.get(each.pod_uid, EMPTY)
            yield f"{Pause.kind}/{each.pod_uid}/{each.id}", partial(desired.narrowed, but=own)
