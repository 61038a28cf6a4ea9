"""Drives the lab's kubelet for the recorders, and reads back what it did. Nothing here asks corewarden."""

import json
import os
import re
import shlex
import subprocess
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import requests
import yaml

from tests.e2e.devices import DEVICE_STATE, DevicePlugin, Offer
from tests.e2e.node import CPU_STATE, MEMORY_STATE, NAME, SCRIPT, Node, parse_cpus
from tests.e2e.pods import Manifest
from tests.e2e.waiting import until

LAB_DIR = Path(os.environ.get("LAB_DIR") or Path(os.environ.get("TMPDIR") or "/tmp", "corewarden-lab"))
PODS = "/api/v1/namespaces/default/pods"
EVENTS = "/api/v1/namespaces/default/events"
NODE = f"/api/v1/nodes/{NAME}"
HUGE_PAGE = 2 * 2**20
# What the lab needs of every configuration. None of it bears on admission.
BASE_CONFIG = {
    "apiVersion": "kubelet.config.k8s.io/v1beta1",
    "kind": "KubeletConfiguration",
    "authentication": {"anonymous": {"enabled": True}, "webhook": {"enabled": False}},
    "authorization": {"mode": "AlwaysAllow"},
    "cgroupDriver": "systemd",
    "makeIPTablesUtilChains": False,
    "nodeStatusUpdateFrequency": "2s",
}
_SYSFS = """cd /sys/devices/system; grep -H . cpu/cpu[0-9]*/topology/{core_id,physical_package_id} \
cpu/cpu[0-9]*/cache/index3/id node/node[0-9]*/{cpulist,distance,hugepages/hugepages-2048kB/nr_hugepages}; \
grep -H MemTotal node/node[0-9]*/meminfo"""
# The recorders run kubelet as a unit of their own, which reads drop-ins and stays down if it fails.
_UNIT = "kubelet-recorded"
_FOLDER = f"/run/{_UNIT}"
_STOP = f"systemctl stop kubelet {_UNIT} 2>/dev/null; true"
_START = f"""systemd-run -q --collect --unit {_UNIT} -p StandardError=truncate:{_FOLDER}/log \
/usr/local/bin/kubelet --config {_FOLDER}/config.yaml --config-dir {_FOLDER}/conf.d \
--kubeconfig /etc/kubernetes/kubeconfig \
--container-runtime-endpoint unix:///run/containerd/containerd.sock --node-ip 10.0.2.15"""
# Starting a program is slow under emulation, so one shell stays, and reads with its built-in commands.
_READER = f"""while read -r; do for file in {CPU_STATE} {MEMORY_STATE} {DEVICE_STATE}; do
line=null; [[ -e $file ]] && IFS= read -r line <$file; printf '%s\\n' "$line"; done
[[ -e /sys/fs/cgroup/system.slice/{_UNIT}.service ]] && echo true || echo false; done"""


class Rig:
    def __init__(self, node: Node) -> None:
        self.node = node
        self.plugin = DevicePlugin(node)
        kubeconfig = yaml.safe_load(node.kubectl("config", "view", "--raw"))
        self._server = kubeconfig["clusters"][0]["cluster"]["server"]
        self._http = requests.Session()
        self._http.trust_env = False
        self._http.verify = str(LAB_DIR / "run/tls.crt")
        self._http.headers["Authorization"] = f"Bearer {kubeconfig['users'][0]['user']['token']}"
        command = [SCRIPT, "ssh", f"bash -c {shlex.quote(_READER)}"]
        self._reader = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)

    def api(self, method: str, path: str, body: Manifest | None = None, *, allow: int = 0) -> Manifest:
        """Call the apiserver. Every error status but `allow` fails."""
        reply = self._http.request(method, self._server + path, json=body, timeout=60)
        assert reply.ok or reply.status_code == allow, f"{method} {path}: {reply.text}"
        return reply.json()

    def pod(self, name: str) -> Manifest:
        found = self.api("GET", f"{PODS}/{name}")
        found["metadata"].pop("managedFields", None)
        return found

    def delete(self, name: str = "") -> None:
        """Take a pod, or all, from the apiserver at once, without waiting for kubelet."""
        self.api("DELETE", f"{PODS}/{name}".rstrip("/") + "?gracePeriodSeconds=0", allow=404)

    def _read(self) -> list[Any]:
        print(file=self._reader.stdin, flush=True)
        return [json.loads(self._reader.stdout.readline()) for _ in range(4)]

    def kubelet_runs(self) -> bool:
        return self._read()[-1]

    def last_words(self, lines: int = 30) -> str:
        return self.node.sh(f"tail -n {lines} {_FOLDER}/log")

    def checkpoints(self) -> dict[str, Any]:
        """kubelet's three checkpoints, without the plugin's replies. A missing one is None."""
        cpu, memory, devices, _ = self._read()
        if devices:
            for entry in devices["Data"]["PodDeviceEntries"] or []:
                del entry["AllocResp"]
        return {"cpu": cpu, "memory": memory, "devices": devices}

    def machine(self) -> dict[str, Any]:
        """The CPUs and NUMA nodes, as sysfs has them."""
        files = dict(line.split(":", 1) for line in self.node.sh(_SYSFS).splitlines())
        nodes = sorted(int(n) for n in re.findall(r"node/node(\d+)/cpulist", " ".join(files)))
        cpus = [
            {
                "cpu": cpu,
                "core": int(files[f"cpu/cpu{cpu}/topology/core_id"]),
                "socket": int(files[f"cpu/cpu{cpu}/topology/physical_package_id"]),
                "numa": node,
                "l3": int(files[f"cpu/cpu{cpu}/cache/index3/id"]),
            }
            for node in nodes
            for cpu in sorted(parse_cpus(files[f"node/node{node}/cpulist"]))
        ]
        pages = "hugepages/hugepages-2048kB/nr_hugepages"
        numa = [
            {
                "id": node,
                "memory": int(files[f"node/node{node}/meminfo"].split()[-2]) * 1024,
                "hugepages": {"hugepages-2Mi": int(files[f"node/node{node}/{pages}"]) * HUGE_PAGE},
                "distances": [int(distance) for distance in files[f"node/node{node}/distance"].split()],
            }
            for node in nodes
        ]
        return {"cpus": cpus, "numa": numa}

    def wipe(self, huge_pages: list[int]) -> None:
        """Stop kubelet, and leave no pod, Event, Node or checkpoint. Set each NUMA node's huge pages."""
        steps = [_STOP, f"rm -f {CPU_STATE} {MEMORY_STATE} {DEVICE_STATE}"]
        for node, count in enumerate(huge_pages):
            steps.append(
                f"echo {count} >/sys/devices/system/node/node{node}/hugepages/hugepages-2048kB/nr_hugepages"
            )
        self.node.sh(" && ".join(steps))
        self.delete()
        self.api("DELETE", EVENTS)
        self.api("DELETE", NODE, allow=404)

    def stop(self) -> None:
        self.node.sh(_STOP)

    def launch(self, config: str, drop_in: str = "", remove: Sequence[str] = ()) -> None:
        """Run a stopped kubelet with this configuration, after removing these files."""
        steps = [f"mkdir -p {_FOLDER}/conf.d", f"cd {_FOLDER}", "cat >config.yaml"]
        steps.append(shlex.join(["rm", "-f", "conf.d/10.conf", *remove]))
        if drop_in:
            steps.append(f"printf %s {shlex.quote(drop_in)} >conf.d/10.conf")
        self.node.sh(" && ".join([*steps, _START]), config)

    def start(self, config: Manifest, offer: Offer) -> Manifest:
        """Start a wiped kubelet, and return the Node's status once it is ready and has these devices."""
        self.plugin.send(offer)
        self.launch(yaml.safe_dump(config))

        def ready() -> Manifest:
            if not self.kubelet_runs():
                raise RuntimeError(f"kubelet has exited:\n{self.last_words()}")
            status = self.api("GET", NODE, allow=404)["status"]
            assert status != "Failure", "kubelet has not registered"
            assert any(c["type"] == "Ready" and c["status"] == "True" for c in status["conditions"])
            for resource, devices in offer.items():
                assert status["allocatable"].get(resource) == str(sum(d.healthy for d in devices))
            return status

        return until("kubelet to be ready", ready, timeout=120)

    def restore(self) -> None:
        """Leave the node as `lab up none` does."""
        self.plugin.stop()
        self.wipe([0] * len(self.machine()["numa"]))
        self.node.lab("swap")
        self.node.lab("kubelet", "none")

    def close(self) -> None:
        self._reader.communicate()
        self._http.close()
