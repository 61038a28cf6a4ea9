"""The image and the chart, installed on the real node."""

import subprocess
from functools import cache
from pathlib import Path

from tests.deploy.tools import CHART
from tests.e2e.node import ALL, SCRIPT, Node, cpu_list
from tests.e2e.waiting import until

NAMESPACE = ("--namespace", "corewarden")
AGENTS = "app.kubernetes.io/name in (corewarden,corewarden-departing)"


@cache
def load(image: Path) -> None:
    with image.open("rb") as archive:
        subprocess.run([SCRIPT, "ssh", "ctr -n k8s.io images import -"], stdin=archive, check=True)


class Release:
    def __init__(self, node: Node) -> None:
        self.node = node

    def helm(self, verb: str, *flags: str) -> None:
        self.node.lab("helm", verb, "corewarden", str(CHART), *NAMESPACE, *flags)
        self.await_rollout()

    def install(self, *values: str) -> None:
        self.helm("install", "--create-namespace", *(f"--set={value}" for value in values))

    def upgrade(self, *values: str) -> None:
        before = self.pod()
        self.helm("upgrade", "--reuse-values", *(f"--set={value}" for value in values))
        assert self.pod() != before

    def pod(self) -> str:
        """The agent's pod, once its predecessor has gone."""

        def only() -> str:
            pods = self.node.get(*NAMESPACE, "pods", f"--selector={AGENTS}")["items"]
            assert len(pods) == 1
            return pods[0]["metadata"]["name"]

        return until("one agent", only, 300)

    def uninstall(self) -> str:
        """Returns what Helm and the hook have said."""
        command = [SCRIPT, "helm", "uninstall", "corewarden", *NAMESPACE]
        done = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
        assert done.returncode == 0, done.stdout
        return done.stdout

    def roll_back(self, revision: int) -> None:
        self.node.lab("helm", "rollback", "corewarden", str(revision), *NAMESPACE)
        self.await_rollout()

    def await_rollout(self) -> None:
        self.node.kubectl(*NAMESPACE, "rollout", "status", "--timeout=600s", "daemonset/corewarden")

    def exec(self, *command: str) -> subprocess.CompletedProcess[str]:
        kubectl = [SCRIPT, "kubectl", *NAMESPACE, "exec", "daemonset/corewarden", "--"]
        return subprocess.run([*kubectl, *command], capture_output=True, text=True)

    def overwrite_cpus(self, pod: str) -> subprocess.CompletedProcess[str]:
        """Write a cgroup with exactly the agent's mounts and rights."""
        file = f"/host{self.node.running(pod).cgroup}/cpuset.cpus"
        return self.exec("sh", "-c", f"echo {cpu_list(ALL)} >{file}")

    def peak_memory(self) -> str:
        cgroup = self.node.running(self.pod(), "agent").cgroup
        return f"{int(self.node.sh(f'cat {cgroup}/memory.peak')) >> 20} MiB"
