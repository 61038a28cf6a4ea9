"""What kubelet shows of itself: whether it runs, its configuration and policy, and its devices."""

import time
from collections.abc import Mapping
from contextlib import suppress

from corewarden.admission.verdict import TOPOLOGY_AFFINITY_ERROR
from corewarden.formats.kubeletconfig import flag_policy
from corewarden.kube.node import conditions, node_path
from corewarden.kubelet.config import read_kubelet_config
from corewarden.kubelet.devices import DEVICE_CHECKPOINT, Allocations, device_state, read_device_checkpoint
from corewarden.kubelet.podresources import SilentError
from corewarden.kubelet.running import running_policy
from corewarden.linux.files import stamp
from corewarden.memo import remember_last
from corewarden.model.cpuset import CpuSet
from corewarden.model.errors import SourceError
from corewarden.model.health import ABSENT, Absent, Need, Source
from corewarden.model.kubelet import KubeletConfig, KubeletStatus, Liveness
from corewarden.model.nodestate import Reading
from corewarden.model.pods import NodeInfo, Pod
from corewarden.model.policy import KubeletPolicy
from corewarden.model.runtime import RuntimeView
from corewarden.model.state import DeviceState
from corewarden.sources.checkpoints import CpuCheckpoint
from corewarden.sources.reader import Clients, Partial, Reader

SOURCE = Source(
    "pod_resources", Need.CHECK, "kubelet's socket, for whether it runs, its reservation and devices"
)
# After making that socket, kubelet takes at most this long to accept or refuse its checkpoints.
LONGEST_START = 20.0
SLACK = 2.0  # kubelet makes its two sockets in either order.


class Kubelet(Reader):
    source, gives = SOURCE, "kubelet"
    _made: float | None = None
    _starts = 0  # kubelet has started this often since a start last succeeded.

    def read(self, seen: Reading) -> KubeletStatus | Partial | Absent:
        client, root = self.clients.pod_resources, str(self.clients.kubelet_dir)
        if not client.offered():
            return ABSENT
        try:
            cpus, silence = client.ping(), None
        except SilentError as error:
            cpus, silence = None, str(error)
        if (made := client.made_at()) is not None:
            if self._made not in (None, made):
                self._starts += 1
            self._made = made
        if silence is None and self._started(made):
            return KubeletStatus(Liveness.UP, root, cpus, started_at=made)
        liveness = Liveness.STARTING if silence is None else Liveness.SILENT
        status = KubeletStatus(liveness, root, cpus, self._starts > 1, self._node_ready(), made)
        return status if silence is None else Partial(status, silence)

    def _started(self, made: float | None) -> bool:
        """True if kubelet got past its checkpoints. One that loops on them answers briefly in each round."""
        if made is not None and 0 <= time.time() - made < LONGEST_START:
            accepted = self.clients.pod_resources.accepted_at()
            if accepted is None:
                return self._starts <= 1
            if accepted < made - SLACK:
                return False
        self._starts = 0
        return True

    def _node_ready(self) -> bool:
        api, watcher = self.clients.api, self.clients.watcher
        if api is None or watcher is None or watcher.problem:  # A pass must not wait for a dead apiserver.
            return False
        try:
            node = api.request("GET", node_path(self.clients.settings.node_name))
        except SourceError:
            return False
        return conditions(node).get("Ready", {}).get("status") == "True"


class AllocatableCpus(Reader):
    source, gives, after = SOURCE, "allocatable_cpus", ("kubelet_cpu", "kubelet")

    def read(self, seen: Reading) -> CpuSet | Absent | None:
        if not (seen.kubelet_cpu and seen.kubelet_cpu.pins and self.clients.settings.reserved_cpus is None):
            return ABSENT
        status = seen.kubelet
        if status and (status.allocatable_cpus is not None or status.liveness is Liveness.SILENT):
            return status.allocatable_cpus
        return self.clients.pod_resources.allocatable_cpus()  # Its error says why there was no answer.


class Configuration(Reader):
    source = Source("kubelet_config", Need.CHECK, "kubelet's configuration file and drop-ins, where found")
    gives = "kubelet_config"

    def read(self, seen: Reading) -> KubeletConfig | Partial | Absent:
        config = read_kubelet_config(self.clients.kubelet_dir, self.clients.settings.kubelet_config)
        if config is None:
            return ABSENT
        return Partial(config, config.unreadable) if config.unreadable else config


class StartedConfiguration(Reader):
    """The configuration that kubelet read. If it was edited since, an earlier pass may have seen it."""

    source = CpuCheckpoint.source  # It reads nothing of its own, so it is never down.
    gives, after = "started_config", ("kubelet", "kubelet_config", "kubelet_cpu")
    _config: KubeletConfig | None = None
    _started_at: float | None = None

    def read(self, seen: Reading) -> KubeletConfig | Absent:
        # A silent kubelet has not started again, whatever has become of its socket.
        started_at = (seen.kubelet and seen.kubelet.started_at) or self._started_at
        if started_at != self._started_at:
            self._config, self._started_at = None, started_at
        if seen.kubelet_config and not seen.kubelet_config.edited:
            self._config = seen.kubelet_config
        return self._config or ABSENT


class RunningPolicy(Reader):
    source = CpuCheckpoint.source  # It reads nothing of its own, so it is never down.
    gives, after = "kubelet_policy", ("kubelet", "started_config", "kubelet_cpu", "kubelet_memory")

    def __init__(self, clients: Clients) -> None:
        super().__init__(clients)
        self._supplied = flag_policy(clients.settings.kubelet_flags)
        self._policy = remember_last(running_policy)
        self._last_misaligned = remember_last(_last_misaligned)
        self._misaligned_at = 0.0

    def read(self, seen: Reading) -> KubeletPolicy:
        node = _node(self.clients)
        if view := self.clients.watcher and self.clients.watcher.view():
            self._misaligned_at = max(self._misaligned_at, self._last_misaligned(view.terminal))
        started_at = seen.kubelet.started_at if seen.kubelet else None
        return self._policy(
            seen.started_config,
            self._supplied,
            node.kubelet_version if node else None,
            seen.kubelet_cpu,
            seen.kubelet_memory,
            seen.kubelet.allocatable_cpus if seen.kubelet else None,
            started_at is not None and self._misaligned_at > started_at + SLACK,
        )


def _last_misaligned(terminal: Mapping[str, Pod]) -> float:
    """When kubelet last refused a pod that it could not align, or 0."""
    refused = (
        pod for pod in terminal.values() if pod.rejection and pod.rejection.reason == TOPOLOGY_AFFINITY_ERROR
    )
    return max((pod.changed_at for pod in refused), default=0.0)


class Devices(Reader):
    source, gives, after = SOURCE, "devices", ("kubelet", "runtime")

    def __init__(self, clients: Clients) -> None:
        super().__init__(clients)
        self._checkpoint = clients.kubelet_dir / DEVICE_CHECKPOINT
        self._read_checkpoint = remember_last(self._read_checkpoint_anew)
        self._list = remember_last(self._list_anew)
        self._state = remember_last(device_state)

    def read(self, seen: Reading) -> DeviceState | Absent:
        allocatable = self.clients.pod_resources.latest
        if allocatable is None or not seen.kubelet or seen.kubelet.liveness is Liveness.SILENT:
            return ABSENT
        allocations = self._read_checkpoint(stamp(self._checkpoint))
        if allocations is None and allocatable.devices:
            if seen.runtime is None:
                return ABSENT
            allocations = self._list(seen.runtime, allocatable.devices)
        node = _node(self.clients)
        return self._state(allocations or Allocations(), allocatable.devices, node.capacity if node else {})

    def _read_checkpoint_anew(self, _stamp: object) -> Allocations | None:
        # kubelet ignores a corrupt checkpoint and runs on, so its socket is then the better source.
        with suppress(SourceError):
            return read_device_checkpoint(self.clients.kubelet_dir)
        return None

    def _list_anew(self, runtime: RuntimeView, _devices: object) -> Allocations:
        """For a node whose checkpoint is out of sight, as under a moved root."""
        held = self.clients.pod_resources.held_devices()
        # A StatefulSet uses a name again, and then the sandbox that is ready is the present pod's.
        sandboxes = sorted(runtime.sandboxes, key=lambda each: each.ready)
        uids = {(each.namespace, each.name): each.pod_uid for each in sandboxes}
        return Allocations({uids[pod]: devices for pod, devices in held.items() if devices and pod in uids})


def _node(clients: Clients) -> NodeInfo | None:
    view = clients.watcher.view() if clients.watcher else None
    return view.node if view else None
