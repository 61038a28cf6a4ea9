"""The `quota` part lifts a pinned container's CFS quota, and its pod's while that is safe."""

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


class _Quota(Setting[int]):
    part, holds, remembered = Part.QUOTA, int, True

    def _quota_of(self, folder: str) -> int | None:
        found = quota(self.cgroups, folder)
        return found[0] if found else None

    def _through_systemd(self, folder: str) -> bool:
        """True if the cgroup is a systemd unit and systemd can be reached.

        systemd rewrites a unit's file at each reload, so the file is written directly only as a last resort.
        """
        return folder.endswith((".slice", ".scope")) and self.node.systemd.within_reach()

    def _prepare_cgroup(self, folder: str) -> None:
        if not self._through_systemd(folder):
            require_writable(quota_file(self.cgroups, folder))

    def _write_cgroup(self, folder: str, value: int) -> None:
        if (found := quota(self.cgroups, folder)) is None:
            return
        period, lifted = found[1], value == NO_QUOTA
        if self._through_systemd(folder):
            per_second = None if lifted else -(-value * 1_000_000 // period)
            self.node.systemd.limit_cpu(Path(folder).name, per_second)
        elif self.cgroups.version == 2:
            write_value(quota_file(self.cgroups, folder), f"{'max' if lifted else value} {period}")
        else:
            write_value(quota_file(self.cgroups, folder), value)


class ContainerQuota(_Quota):
    """A container's quota. It is set through CRI, so that the runtime's later updates keep it.

    It is not set through NRI, because the runtime fails a container whose quota two plugins set.

    crun puts the quota on both the container's scope and a child cgroup, and must never be asked to lift it.
    From 1.22 it would skip the scope. From 1.11 to 1.21 it would give the scope 1% of a CPU, and again at
    each later update. So there both cgroups are changed directly, and again whenever an update undoes that.
    """

    kind = "quota"

    @property
    def label(self) -> str:
        return f"the quota of container {self.container.id[:13]} of pod {self.container.pod_uid}"

    def read(self) -> int | None:
        """The container's quota. Under crun it has two, and this is the lower one."""
        found = [each for each in map(self._quota_of, self._folders()) if each is not None]
        if not found:
            return None
        return min((each for each in found if each != NO_QUOTA), default=NO_QUOTA)

    def prepare(self) -> None:
        for folder in self._crun_folders():
            self._prepare_cgroup(folder)

    def write(self, value: int) -> None:
        if value == NO_QUOTA and (folders := self._crun_folders()):
            for folder in folders:
                self._write_cgroup(folder, value)
        else:
            self.node.cri.set_quota(self.container.id, value)

    def _folders(self) -> tuple[str, ...]:
        """The cgroups that are this container's alone, from the top down."""
        folder = self.cgroups.folder(self.container)
        if folder is None:
            return ()
        scope = folder.removesuffix("/container")
        return (folder,) if scope == folder else (scope, folder)

    def _crun_folders(self) -> tuple[str, ...]:
        folders = self._folders()
        return folders if len(folders) > 1 else ()


class PodQuota(_Quota):
    """The quota of a pod's cgroup, which kubelet sets to the sum of its containers' limits."""

    kind = "pod-quota"
    _folder = ""

    @property
    def label(self) -> str:
        return f"the quota of pod {self.name}"

    def read(self) -> int | None:
        self._folder = self._folder or self.cgroups.pod_folder(self.name)
        return self._quota_of(self._folder) if self._folder else None

    def prepare(self) -> None:
        self._prepare_cgroup(self._folder)

    def write(self, value: int) -> None:
        self._write_cgroup(self._folder, value)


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
        elif not pod.active:  # The quota limits nothing now, and kubelet may be removing the slice.
            yield f"{PodQuota.kind}/{uid}", None


def _key(container: Container) -> str:
    return f"{ContainerQuota.kind}/{container.pod_uid}/{container.id}"


def _lifted(found: int) -> int:
    return NO_QUOTA


def _bounded(node: Node, pod: PodRecord, pinned: Set[str]) -> bool:
    """True if each of the pod's containers has CPUs or a quota of its own.

    A debug container has neither, so only the pod's quota limits it.
    """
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
