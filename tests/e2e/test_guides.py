"""The guides' commands, word for word, from a wheel that is installed outside the checkout."""

import json
import re
import subprocess
import sys

import pytest

from tests.deploy.tools import ROOT
from tests.docs.outputs import FILES, NODE
from tests.e2e.node import NAME
from tests.e2e.pods import IMAGE, controlled, leaky, pinned
from tests.e2e.waiting import until

BLOCK = re.compile(r"^```(sh|console)\n(.*?)^```", re.MULTILINE | re.DOTALL)
# The lab has another node name and images of its own. It has no Docker, and so builds its image otherwise.
IN_THE_LAB = {NODE: NAME, "--from probe": f"--from probe --image {IMAGE}"}


class Reader:
    """Someone who follows a guide, with a home folder of their own and the lab as their cluster."""

    def __init__(self, node, home):
        self.node, self.home = node, home
        (home / "deploy").symlink_to(ROOT / "deploy")
        for name, content in FILES.items():
            (home / name).write_text(json.dumps(content))
        subprocess.run(
            [sys.executable, "-m", "pip", "wheel", "-q", "--no-deps", "-w", home, ROOT], check=True
        )
        [self.wheel] = home.glob("*.whl")

    def run(self, commands):
        for written, used in (IN_THE_LAB | {"SOURCE": str(self.wheel)}).items():
            commands = commands.replace(written, used)
        start = f"cd {self.home}; export HOME={self.home} REGISTRY=localhost"
        done = self.node.paste(f"{start} PATH={self.home}/.venvs/corewarden/bin:$PATH; set -e; {commands}")
        assert "Traceback" not in done.stderr
        assert done.returncode == 0 or "kubectl corewarden" in commands, done.stdout + done.stderr
        return done.stdout

    def follow(self, guide, containing):
        """Runs the one block of the guide that has these words, and returns what it prints."""
        blocks = BLOCK.findall((ROOT / f"docs/guides/{guide}.md").read_text())
        commands = [
            text.splitlines()[0].removeprefix("$ ") if kind == "console" else text for kind, text in blocks
        ]
        return self.run(next(each for each in commands if containing in f"{each.strip()}\n"))


@pytest.fixture
def reader(node, release, tmp_path):
    return Reader(node, tmp_path)


def test_the_guides_can_be_followed(node, release, reader):
    node.use_policy("static")
    reader.follow("try-it", "pip install")
    assert "Side by side" in reader.follow("try-it", "corewarden demo")
    node.create(controlled("Deployment", leaky("db")))
    until("db to run", lambda: node.pods_of("db", "Running"))
    assert "can leak up to 4 CPUs" in reader.follow("try-it", "cluster\n")
    assert "leaks 4 CPUs" in reader.follow("try-it", "--from probe")

    reader.follow("install", "helm install")
    assert "agents (1)" in reader.follow("install", "corewarden cluster")
    until("the leak", lambda: "init_container_leak" in reader.follow("missing-cpus", "cluster -l"))
    assert '"cpus": "1", "event": "cpus_assigned"' in reader.follow("missing-cpus", "logs")
    assert "2 of 3 replicas fit" in reader.follow("rejected", "fit api.yaml")
    assert "would end pod default/db-" in reader.follow("change-kubelet", "--kubelet-config")
    assert "would start on 1 of 1" in reader.follow("change-kubelet", "preflight\n")
    assert "Conditions:" in reader.follow("change-kubelet", "describe node")

    reader.follow("rejected", "repair=")
    release.await_rollout()
    node.create(controlled("Deployment", pinned("api", 3)))
    said = until(
        "the cause", lambda: re.search("(?s)WARNING  pod_rej.*", reader.follow("rejected", "cluster -l"))
    )
    assert "A fence keeps" in said[0]
    for command in re.findall(r"^  (?:Run|Tidy): +(.*)", said[0], re.MULTILINE):
        reader.run(command)
    until("both to run", lambda: node.pods_of("api", "Running") and node.pods_of("db", "Running"), 400)

    [api] = node.pods_of("api", "Running")
    cpus = node.cpus(api["metadata"]["name"])
    [sibling] = {cpu ^ 1 for cpu in cpus} - cpus
    node.sh(f"systemd-run -q --collect --unit sibling taskset -c {sibling} sh -c 'while :; do :; done'")
    try:
        until("the busy sibling", lambda: "sibling_busy" in reader.follow("slow", "cluster -l"))
    finally:
        node.sh("systemctl stop sibling")
    reader.follow("slow", "shield=")
    release.await_rollout()
    reader.follow("install", "helm upgrade")
    reader.follow("install", "helm uninstall")
    assert ".json" not in node.sh("ls /var/lib/corewarden")
