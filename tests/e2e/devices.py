"""Devices for the lab's node, from a real device plugin."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from pathlib import Path

from tests.e2e.node import KUBELET_DIR, NAME, Node
from tests.e2e.pods import Manifest
from tests.e2e.waiting import eventually

GPU, NIC = "example.com/gpu", "example.com/nic"
DEVICE_STATE = f"{KUBELET_DIR}/device-plugins/kubelet_internal_checkpoint"
UNIT = "lab-devices"
_PROGRAM, _OFFER = "/run/lab-devices.py", "/run/lab-devices.json"


@dataclass(frozen=True)
class Device:
    id: str
    numa: tuple[int, ...] = ()
    healthy: bool = True
    failing: bool = False  # If true, every allocation of this device's resource fails.


Offer = Mapping[str, Sequence[Device]]
USUAL: Offer = {
    GPU: [Device("gpu0", (0,)), Device("gpu1", (0,)), Device("gpu2", (1,)), Device("gpu3", (1,))],
    NIC: [Device("nic0", (0,)), Device("nic1", (1,))],
}


def with_devices(container: Manifest, counts: Mapping[str, int]) -> Manifest:
    """The container, which now also asks for so many devices of each resource."""
    limits = container.get("resources", {}).get("limits", {}) | {name: str(n) for name, n in counts.items()}
    return container | {"resources": container.get("resources", {}) | {"limits": limits}}


class DevicePlugin:
    def __init__(self, node: Node) -> None:
        self.node = node

    def send(self, offer: Offer) -> None:
        """Have the plugin run and offer these devices, without waiting for kubelet."""
        text = json.dumps({resource: [asdict(d) for d in devices] for resource, devices in offer.items()})
        running = self.node.sh(
            f"cat >{_OFFER}.new; mv {_OFFER}.new {_OFFER}; ls {_PROGRAM}", text, check=False
        )
        if not running:
            source = Path(__file__).with_name("deviceplugin.py").read_text()
            start = f"systemd-run -q --collect -p Restart=always --unit {UNIT} python3 {_PROGRAM} {_OFFER}"
            self.node.sh(f"cat >{_PROGRAM} && {start}", source)

    def offer(self, offer: Offer) -> None:
        """Offer these devices, and wait until the Node shows them. A restarted kubelet gets them again."""
        self.send(offer)

        @eventually
        def the_node_shows_the_devices():
            allocatable = self.node.get("node", NAME)["status"]["allocatable"]
            for resource, devices in offer.items():
                assert allocatable.get(resource) == str(sum(device.healthy for device in devices))

    def stop(self) -> None:
        """End the plugin. kubelet then counts its devices as unhealthy."""
        self.node.sh(f"systemctl stop {UNIT}; rm -f {_PROGRAM} {_OFFER}", check=False)

    def held(self, pod: str, container: str = "app") -> dict[str, set[str]]:
        """The IDs of the devices that kubelet's checkpoint gives a container, by resource."""
        entries = json.loads(self.node.sh(f"cat {DEVICE_STATE}"))["Data"]["PodDeviceEntries"] or []
        key = self.node.uid(pod), container
        return {
            entry["ResourceName"]: {id_ for ids in entry["DeviceIDs"].values() for id_ in ids}
            for entry in entries
            if (entry["PodUID"], entry["ContainerName"]) == key
        }


@contextmanager
def device_plugin(node: Node, offer: Offer = USUAL) -> Iterator[DevicePlugin]:
    """A plugin that offers these devices while the block lasts."""
    plugin = DevicePlugin(node)
    try:
        plugin.offer(offer)
        yield plugin
    finally:
        plugin.stop()
