"""`quota`: no CFS quota on a container while it is pinned, nor on its pod while that is safe."""

from collections.abc import Set
from contextlib import suppress
from pathlib import Path

from corewarden.enforce.shield.setting import Desired, Goals, Node, Setting
from corewarden.linux.cpustat import quota, quota_file
from corewarden.linux.files import require_writable, write_value
from corewarden.model.errors import CannotTellError, SourceError
from corewarden.model.records import PodRecord
from corewarden.model.runtime import Container, State
from corewarden.model.shield import NO_QUOTA, Part
from corewarden.pods.pinned import in_pod_set, running_pinned


class ContainerQuota(Setting[int]):
    """Through CRI: the runtime would undo a direct write, and two NRI plugins may not both set a quota."""

    kind, part, holds, remembered = "quota", Part.QUOTA, int, True

    @property
    def label(self) -> str:
        return f"the quota of container {self.container.id[:13]} of pod {self.container.pod_uid}"

    def read(self) -> int | None:
        folder = self.cgroups.folder(self.container)
        found = quota(self.cgroups, folder) if folder else None
        return found[0] if found else None

    def write(self, value: int) -> None:
        self.node.cri.set_quota(self.container.id, value)


class PodQuota(Setting[int]):
    kind, part, holds, remembered = "pod-quota", Part.QUOTA, int, True
    _folder, _period = "", 0

    @property
    def label(self) -> str:
        return f"the quota of pod {self.name}"

    def read(self) -> int | None:
        self._folder = self._folder or self.cgroups.pod_folder(self.name)
        if not self._folder or (found := quota(self.cgroups, self._folder)) is None:
            return None
        self._period = found[1]
        return found[0]

    def prepare(self) -> None:
        if self._folder.endswith(".slice"):
            self.node.systemd.ping()
        else:
            require_writable(quota_file(self.cgroups, self._folder))

    def write(self, value: int) -> None:
        file, lifted = quota_file(self.cgroups, self._folder), value == NO_QUOTA
        if self._folder.endswith(".slice"):
            per_second = None if lifted else -(-value * 1_000_000 // self._period)
            self.node.systemd.limit_cpu(Path(self._folder).name, per_second)
        elif self.cgroups.version == 2:
            write_value(file, f"{'max' if lifted else value} {self._period}")
        else:
            write_value(file, value)


def goals(node: Node, desired: Desired) -> Goals:
    node_state = desired.node_state
    if node_state.pods is None or node_state.health.get("cgroups"):
        raise CannotTellError
    pinned = [
        container
        for container, cpus in running_pinned(node_state)
        if container.id not in node_state.foreign
        and not in_pod_set(node_state, container)
        # A dry run has pinned nothing, and says what would follow if it had.
        and (node_state.pins is None or ((pin := node_state.pins.get(container.id)) and pin.cpus == cpus))
    ]
    for container in pinned:
        yield _key(container), _lifted
    ids, uids = {c.id for c in pinned}, {c.pod_uid for c in pinned}
    for uid, pod in node_state.pods.items():
        if uid in uids and _bounded(node, pod, ids):
            yield f"{PodQuota.kind}/{uid}", _lifted
        elif not pod.active:  # it limits nothing now, and kubelet may be removing the slice
            yield f"{PodQuota.kind}/{uid}", None


def _key(container: Container) -> str:
    return f"{ContainerQuota.kind}/{container.pod_uid}/{container.id}"


def _lifted(found: int) -> int:
    return NO_QUOTA


def _bounded(node: Node, pod: PodRecord, pinned: Set[str]) -> bool:
    """Whether each container has CPUs or a quota of its own. A debug container has only its pod's."""
    if pod.spec is None or pod.spec.pod_level or not pod.spec.guaranteed:
        return False
    for container in pod.active:
        if pod.spec.container(container.name) is None:
            return False
        if container.id not in pinned and container.state is State.RUNNING:
            with suppress(SourceError):
                if node.setting(_key(container)).read() != NO_QUOTA:
                    continue
            return False
    return True
