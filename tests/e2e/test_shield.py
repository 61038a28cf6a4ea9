"""The shield on the real node, by what the kernel, systemd and irqbalance show."""

import json
from pathlib import Path

import pytest

from tests.e2e.agent import MANAGE, Agent
from tests.e2e.node import ALL, HOST_UNITS, Node, parse_cpus
from tests.e2e.pods import IDLE, IMAGE, container, pinned, pod
from tests.e2e.waiting import eventually, until

WHOLE = "shield={host,pause,irq,quota}"
QUICK = "extraArgs={--interval=2s,--grace=5s}"
OWN_BAN = frozenset({7})
_BANS = """python3 -c '
import glob, socket
link = socket.socket(socket.AF_UNIX)
link.connect(*glob.glob("/run/irqbalance/*.sock"))
link.send(b"setup")
print(link.recv(999).split()[-1].decode())'"""
# Those with a handler, that the kernel lets move.
_MOVABLE = """cd /proc/irq; for n in $(find . -mindepth 2 -type d | cut -d/ -f2 | sort -u); do
find $n/smp_affinity_list -perm -200 -exec grep -H . {} +; done"""


def from_mask(text):
    return frozenset(cpu for cpu in ALL if int(text, 16) >> cpu & 1)


def host(node: Node):
    files = [f"/sys/fs/cgroup/{unit}/cpuset.cpus.effective" for unit in HOST_UNITS]
    *units, workers = node.sh(f"cat {' '.join(files)} /sys/devices/virtual/workqueue/cpumask").split()
    return [*map(parse_cpus, units), from_mask(workers)]


def pause(node: Node, name):
    app = node.running(name)
    found = node.sh(f"grep -H . {Path(app.cgroup).parent}/*/cpuset.cpus.effective | grep -v {app.id}")
    return parse_cpus(found.rpartition(":")[2])


def interrupts(node: Node):
    """But the timer, which refuses every write."""
    lines = (line.partition("/") for line in node.sh(_MOVABLE).split())
    return {number: parse_cpus(rest.partition(":")[2]) for number, _, rest in lines if number != "0"}


def quotas(node: Node, name, member="app"):
    """The container's and the pod's."""
    cgroup = node.running(name, member).cgroup
    return node.sh(f"cut -d' ' -f1 {cgroup}/cpu.max {Path(cgroup).parent}/cpu.max").split()


@pytest.fixture
def tidy(node):
    yield
    node.sh("systemctl stop irqbalance rival; rm -f /etc/default/irqbalance", check=False)
    node.sh("echo ff >/sys/devices/virtual/workqueue/cpumask")
    node.allow(ALL)
    node.allow(frozenset())


def test_beside_kubelet_the_chart_shields_and_releases(node, tidy, release):
    node.use_policy("static")
    node.sh("echo IRQBALANCE_BANNED_CPULIST=7 >/etc/default/irqbalance; systemctl start irqbalance")
    node.allow(frozenset(range(6)), "user.slice")
    node.start(pod("web"))
    found = host(node)
    release.install(WHOLE, QUICK)
    node.start(pinned("db", 2))
    own, agent = node.cpus("db"), Agent(node)

    def shielded():
        assert host(node) == [cpus - own for cpus in found]
        assert (pause(node, "web"), pause(node, "db")) == (ALL - own, ALL)
        assert from_mask(node.sh(_BANS)) == own | OWN_BAN
        assert (moved := interrupts(node)) and all(cpus.isdisjoint(own) for cpus in moved.values())

    eventually(shielded)
    assert parse_cpus(node.sh("grep Cpus_allowed_list /proc/1/status").split()[1]) == ALL - own
    until(
        "no exposure",
        lambda: agent.scrape().by("exposed_exclusive_cpus", "to").items() >= {("host", 0), ("pause", 0)},
    )
    node.sh("systemctl daemon-reload; systemctl restart irqbalance kubelet")
    assert host(node) == [cpus - own for cpus in found]
    eventually(shielded)
    scrape = agent.settle()
    assert set(scrape.by("shield_up", "part").values()) == {1} and not scrape.warnings

    release.upgrade("shield=")
    assert (host(node), pause(node, "web"), node.cpus("db")) == (found, ALL, own)
    assert from_mask(node.sh(_BANS)) == OWN_BAN
    assert node.sh(f"systemctl show -P AllowedCPUs {' '.join(HOST_UNITS)}").split() == ["0-5"]
    assert "shield.json" not in node.sh("ls /var/lib/corewarden")


def test_in_manage_mode_the_chart_lifts_quotas_while_that_is_safe(node, tidy, release):
    node.use_policy("none")
    node.start(pod("web"))
    found = interrupts(node)
    release.install("mode=manage", "manage.reservedCPUs=0", WHOLE, QUICK)
    node.start(pod("db", container(cpu=2), container("helper", "500m")))
    own = node.cpus("db")

    def lifted():
        assert quotas(node, "db") == ["max", "max"] and quotas(node, "db", "helper")[0] == "50000"

    eventually(lifted)
    until("the host to leave", lambda: host(node) == [ALL - own] * 4 and pause(node, "web") == ALL - own)
    assert all(cpus.isdisjoint(own) for cpus in interrupts(node).values()) and interrupts(node) != found
    node.sh("systemctl daemon-reload")
    lifted()
    before = node.running("db")
    node.kill_container("db")
    node.await_running("db", after=before)
    eventually(lifted)

    debug = {
        "spec": {"ephemeralContainers": [{"name": "debug", "image": IMAGE, "command": ["sh", "-c", IDLE]}]}
    }
    node.kubectl("patch", "pod", "db", "--subresource=ephemeralcontainers", "-p", json.dumps(debug))
    until("the pod's quota, which alone bounds it", lambda: quotas(node, "db") == ["max", "250000"])
    until("it to run", lambda: node.running("db", "debug"))
    node.finish("db", "debug")
    eventually(lifted)

    release.upgrade("mode=audit", "shield=")
    node.sh("systemctl daemon-reload")
    assert (quotas(node, "db"), node.cpus("db")) == (["200000", "250000"], ALL)
    assert (host(node), pause(node, "web"), interrupts(node)) == ([ALL] * 4, ALL, found)


def test_a_rival_is_reported_and_a_killed_agents_shield_is_released(node, tidy, agent):
    agent.run(*MANAGE, "--shield=host,pause,irq,quota", policy="none")
    found = interrupts(node)
    node.start(pod("web"), pinned("db", 2))
    own = node.await_partition({"db": 2})["db"]
    until("the shield", lambda: host(node) == [ALL - own] * 4 and quotas(node, "db") == ["max", "max"])
    agent.settle()
    with agent.file_writes() as writes:
        agent.settle()
    assert writes == []

    undo = "while :; do echo ff >/sys/devices/virtual/workqueue/cpumask; sleep 1; done"
    node.sh(f"systemd-run -q --collect --unit rival sh -c '{undo}'")
    until("the finding", lambda: "competing_writer" in agent.scrape().findings)
    node.sh("systemctl stop rival")
    until("it to end", lambda: "competing_writer" not in agent.scrape().findings, 400)
    assert host(node) == [ALL - own] * 4

    agent.kill()
    code, _, errors = agent.command("release")
    assert code == 0, errors
    assert (host(node), pause(node, "web"), interrupts(node)) == ([ALL] * 4, ALL, found)
    assert quotas(node, "db") == ["200000", "200000"]
