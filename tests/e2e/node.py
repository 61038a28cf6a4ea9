"""The lab's node, as the kernel, kubelet and the apiserver tell it. Nothing here asks the agent."""

import json
import os
import re
import subprocess
import warnings
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from tests.e2e.pods import Manifest
from tests.e2e.waiting import eventually, until

SCRIPT = Path(__file__).with_name("lab")
NAME = "localhost"
BOOTS = 3
KUBELET_DIR = "/var/lib/kubelet"
CPU_STATE = f"{KUBELET_DIR}/cpu_manager_state"
MEMORY_STATE = f"{KUBELET_DIR}/memory_manager_state"
HOST_UNITS = "system.slice", "user.slice", "init.scope"

Cpus = frozenset[int]
ALL = frozenset(range(8))
RESERVED = frozenset({0})
NUMA = {0: frozenset(range(4)), 1: frozenset(range(4, 8))}

# containerd's bundles name each container ID; the cgroups of those that run give their cpusets.
_CONTAINERS = """cd /run/containerd/io.containerd.runtime.v2.task/k8s.io &&
grep -sHoE '(sandbox|container)-name":"[^"]*' */config.json; cd /sys/fs/cgroup; [ -d cpuset ] && cd cpuset
grep -rs . "$PWD"/kubepods* --include 'cpuset.*effective*'; true"""
_NAME = re.compile(r'^([0-9a-f]{64})/config\.json:(sandbox|container)-name":"(.*)$', re.M)
_CPUSET = re.compile(
    r"^(.*([0-9a-f]{64})[^/]*)/cpuset\.(?:effective_)?(cpus|mems)(?:\.effective)?:(.*)$", re.M
)


def parse_cpus(text: str) -> Cpus:
    ranges = [part.split("-") for part in text.strip().split(",") if part]
    return frozenset(cpu for ends in ranges for cpu in range(int(ends[0]), int(ends[-1]) + 1))


def cpu_list(cpus: Cpus) -> str:
    return ",".join(map(str, sorted(cpus)))


@dataclass(frozen=True)
class Running:
    id: str
    cgroup: str
    cpus: Cpus
    mems: Cpus


class Node:
    def __init__(self, suite: str = "trixie") -> None:
        self.suite = suite

    def lab(self, *args: str, stdin: str = "", check: bool = True) -> str:
        """Run the `lab` script and return its output."""
        env = os.environ | {"LAB_SUITE": self.suite}
        done = subprocess.run([SCRIPT, *args], input=stdin, capture_output=True, text=True, env=env)
        assert not (check and done.returncode), f"lab {' '.join(args)}: {done.stdout}{done.stderr}"
        return done.stdout

    def boot(self) -> None:
        """Start from a fresh disk. An emulated boot can hang before anything under test has run."""
        self.lab("build")
        for _ in range(BOOTS - 1):
            try:
                self.lab("up", "none")
                return
            except AssertionError as error:
                warnings.warn(f"booting again after: {error}", stacklevel=2)
        self.lab("up", "none")

    def is_up(self) -> bool:
        return self.lab("status", check=False).startswith(f"{self.suite} ")

    def why_down(self) -> str:
        """The end of the guest's console, if it does not answer."""
        return subprocess.run([SCRIPT, "status"], capture_output=True, text=True).stderr

    def sh(self, command: str, stdin: str = "", check: bool = True) -> str:
        return self.lab("ssh", command, stdin=stdin, check=check)

    def kubectl(self, *args: str, stdin: str = "", check: bool = True) -> str:
        return self.lab("kubectl", *args, stdin=stdin, check=check)

    def paste(self, command: str) -> subprocess.CompletedProcess[str]:
        """Run an offered command in a shell whose kubectl reaches this lab and nothing else."""
        run = Path(self.lab("bin").strip()).parents[1] / "run"
        env = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
        env |= {"PATH": f"{run}/bin:{env['PATH']}", "KUBECONFIG": f"{run}/kubeconfig", "HOME": str(run)}
        shell = ["sh", "-c", command]
        return subprocess.run(shell, stdin=subprocess.DEVNULL, capture_output=True, text=True, env=env)

    def get(self, *args: str) -> Manifest:
        return json.loads(self.kubectl("get", "-o", "json", *args))

    def use_policy(self, cpu: str, memory: str = "None") -> None:
        """Have kubelet run with these policies. It restarts only if they differ."""
        wanted = f"cpuManagerPolicy: {cpu}\nmemoryManagerPolicy: {memory}\n"
        if wanted not in self.sh(f"cat {KUBELET_DIR}/config.yaml"):
            self.lab("kubelet", cpu, memory)

    def configure(self, memory: str = "None", **settings: object) -> None:
        """Start kubelet afresh under `static`, with these fields. Without any, it is as it was."""
        self.lab("kubelet", "static", memory)
        if settings:
            self.edit_config(**settings)
            self.restart_kubelet()

    def edit_config(self, **settings: object) -> None:
        lines = "".join(f"{key}: {json.dumps(value)}\n" for key, value in settings.items())
        self.sh(f"cat >>{KUBELET_DIR}/config.yaml", stdin=lines)

    def restart_kubelet(self) -> None:
        self.sh("systemctl restart kubelet")
        until("kubelet", lambda: self.sh("curl -s 127.0.0.1:10248/healthz", check=False) == "ok")

    def pods_of(self, app: str, phase: str) -> list[Manifest]:
        found = self.get("pods", f"--selector=app={app}", f"--field-selector=status.phase={phase}")["items"]
        return [each for each in found if "deletionTimestamp" not in each["metadata"]]

    def create(self, *manifests: Manifest) -> None:
        items = {"apiVersion": "v1", "kind": "List", "items": manifests}
        self.kubectl("create", "--validate=false", "-f", "-", stdin=json.dumps(items))

    def start(self, *pods: Manifest) -> None:
        """Create pods and wait until they run."""
        self.create(*pods)
        for each in pods:
            self.await_phase(each["metadata"]["name"], "Running")

    def await_phase(self, pod: str, phase: str) -> None:
        until(f"{pod} to be {phase}", lambda: self.get("pod", pod)["status"]["phase"] == phase)

    def await_job(self, job: str) -> None:
        self.kubectl("wait", "--for", "condition=Complete", "--timeout", "180s", f"job/{job}")

    def delete(self, *pods: str) -> None:
        self.kubectl("delete", "pod", "--timeout", "180s", *pods)

    def clear(self) -> None:
        """Delete the default namespace's workloads, and wait until the node has let go of them."""
        self.sh("rm -f /etc/kubernetes/manifests/*; systemctl start containerd kubelet")
        self.kubectl(
            "delete",
            "deployments,statefulsets,daemonsets,replicasets,jobs,pods",
            "--all",
            "--timeout",
            "300s",
        )

        @eventually
        def kubelet_has_no_folder_of_a_deleted_pod():
            pods = self.get("pods", "-A")["items"]
            others = {p["metadata"]["uid"] for p in pods if p["metadata"]["namespace"] != "default"}
            assert set(self.sh(f"ls {KUBELET_DIR}/pods").split()) <= others

    def uid(self, pod: str) -> str:
        return self.get("pod", pod)["metadata"]["uid"]

    def containers(self) -> dict[tuple[str, str], Running]:
        """The containers that run now, by pod and container name."""
        text = self.sh(_CONTAINERS)
        found = _CPUSET.findall(text)
        cgroups = {id_: path for path, id_, _, _ in found}
        sets = {(id_, kind): parse_cpus(value) for _, id_, kind, value in found}
        names = {(id_, kind): name for id_, kind, name in _NAME.findall(text)}
        return {
            (names[id_, "sandbox"], name): Running(id_, cgroups[id_], sets[id_, "cpus"], sets[id_, "mems"])
            for (id_, kind), name in names.items()
            if kind == "container" and (id_, "cpus") in sets and (id_, "mems") in sets
        }

    def running(self, pod: str, container: str = "app") -> Running:
        found = self.containers()
        assert (pod, container) in found, f"{pod}/{container} does not run; these do: {sorted(found)}"
        return found[pod, container]

    def cpus(self, pod: str, container: str = "app") -> Cpus:
        return self.running(pod, container).cpus

    def await_running(self, pod: str, container: str = "app", *, after: Running | None = None) -> Running:
        """A run of the container, other than `after`, whose first command has been executed."""

        def started() -> Running:
            now = self.running(pod, container)
            assert not after or now.id != after.id
            assert self.sh(f"cat /var/log/containers/*-{now.id}.log")
            return now

        return until(f"{pod}/{container} to start", started)

    def started_on(self, pod: str, container: str = "app") -> Cpus:
        """The CPUs that the current run's first command could use."""
        run = self.await_running(pod, container)
        return parse_cpus(self.sh(f"head -1 /var/log/containers/*-{run.id}.log").split()[-1])

    def assert_partition(self, exclusive: Mapping[str, int]) -> dict[str, Cpus]:
        """These pods are each alone on so many CPUs, and every other container is on all the rest."""
        found = self.containers()
        held = {pod: run.cpus for (pod, _), run in found.items() if pod in exclusive}
        seen = {f"{pod}/{name}": cpu_list(run.cpus) for (pod, name), run in found.items()}
        taken = frozenset().union(*held.values())
        online = parse_cpus(self.sh("cat /sys/devices/system/cpu/online"))
        assert {pod: len(cpus) for pod, cpus in held.items()} == exclusive, seen
        assert len(taken) == sum(exclusive.values()) and taken.isdisjoint(RESERVED), seen
        assert all(run.cpus == online - taken for (pod, _), run in found.items() if pod not in held), seen
        return held

    def await_partition(self, exclusive: Mapping[str, int]) -> dict[str, Cpus]:
        return until(f"exclusive CPUs {exclusive}", lambda: [self.assert_partition(exclusive)])[0]

    def runtime_updates(self, container_id: str = "") -> int:
        """How many resource updates containerd has been asked for since the boot: all, or for one."""
        pattern = f"UpdateContainerResources for.*{container_id}.* with Linux"
        return int(self.sh(f"journalctl -u containerd | grep -c '{pattern}'", check=False))

    def cpu_state(self) -> Manifest:
        return json.loads(self.sh(f"cat {CPU_STATE}"))

    def assigned(self, pod: str) -> dict[str, Cpus]:
        """What kubelet's checkpoint gives each container of a pod."""
        entry = self.cpu_state().get("entries", {}).get(self.uid(pod), {})
        return {name: parse_cpus(cpus) for name, cpus in entry.items()}

    def overwrite_cpus(self, pod: str, cpus: Cpus) -> None:
        self.sh(f"echo {cpu_list(cpus)} >{self.running(pod).cgroup}/cpuset.cpus")

    def allow(self, cpus: Cpus, *units: str) -> None:
        """Confine these systemd units, or all the host's, as an administrator would. No CPUs lifts that."""
        for unit in units or HOST_UNITS:
            self.sh(f"systemctl set-property --runtime {unit} AllowedCPUs={cpu_list(cpus)}")

    def finish(self, pod: str, container: str = "app") -> None:
        """Have an idling container exit with success."""
        procs = f"{self.running(pod, container).cgroup}/cgroup.procs"
        # A container's first process ignores the signal until it has set its trap.
        names = f"for pid in $(cat {procs}); do cat /proc/$pid/comm; done"
        until("it to idle", lambda: "sleep" in self.sh(names, check=False).split())
        self.sh(f"kill $(sort -n {procs} | head -1)")

    def kill_container(self, pod: str) -> None:
        self.sh(f"kill -9 $(cat {self.running(pod).cgroup}/cgroup.procs)")

    def kill_sandbox(self, pod: str) -> None:
        """Kill the pause process: that of the pod's one cgroup that is not its app's."""
        app = self.running(pod)
        procs = f"{Path(app.cgroup).parent}/*/cgroup.procs"
        self.sh(f"kill -9 $(grep -H . {procs} | grep -v {app.id} | cut -d: -f2)")
