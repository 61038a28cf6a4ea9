"""The `pause` part: the cpusets of pause containers and of conmon, CRI-O's monitor of each container.

They are written directly, since neither CRI nor NRI can update them.
"""

from functools import partial

from corewarden.enforce.shield.setting import Desired, Goals, Node, Setting
from corewarden.linux.cgroups import CONMON
from corewarden.linux.files import require_writable
from corewarden.model.cpuset import EMPTY, CpuSet
from corewarden.model.errors import CannotTellError
from corewarden.model.runtime import Pin
from corewarden.model.shield import Part


class Pause(Setting[CpuSet]):
    """The cpuset of one pause container or one conmon."""

    kind, part = "pause", Part.PAUSE

    @property
    def label(self) -> str:
        what = "a conmon" if self.container.id.startswith(CONMON) else "the pause container"
        return f"{what} of pod {self.container.pod_uid}"

    def read(self) -> CpuSet | None:
        pin = self.cgroups.read(self.container, mems=False)
        return pin.cpus if pin else None

    def prepare(self) -> None:
        require_writable(f"{self.cgroups.folder(self.container)}/cpuset.cpus")

    def write(self, value: CpuSet) -> None:
        self.cgroups.write(self.container, Pin(value))

    def restore(self, found: CpuSet, online: CpuSet) -> None:
        # cgroup v1 refuses a set that holds an offline CPU.
        self.write(found & online if self.cgroups.version == 1 else found)


def goals(node: Node, desired: Desired) -> Goals:
    runtime = desired.node_state.runtime
    if runtime is None:
        raise CannotTellError
    if not desired.exclusive:
        return
    for sandbox in runtime.sandboxes:
        if sandbox.ready:
            # It keeps its own pod's CPUs: under gVisor and Kata, the workload runs in the sandbox's cgroup.
            own = desired.by_pod.get(sandbox.pod_uid, EMPTY)
            yield f"{Pause.kind}/{sandbox.pod_uid}/{sandbox.id}", partial(desired.narrowed, but=own)
    # conmon copies its container's output, so it is kept off its own pod's CPUs too.
    for conmon in node.cgroups.conmons():
        yield f"{Pause.kind}/{conmon.pod_uid}/{conmon.id}", desired.narrowed
