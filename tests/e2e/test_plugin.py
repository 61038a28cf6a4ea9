"""Manage mode beside another NRI plugin that sets cpusets."""

from tests.e2e.agent import MANAGE
from tests.e2e.node import ALL
from tests.e2e.pods import pinned, pod
from tests.e2e.waiting import until

THEIRS = frozenset({6, 7})
OTHER = """
import pathlib, time
from corewarden.model.cpuset import CpuSet
from corewarden.model.runtime import Pin
from corewarden.runtime import nri, nrisession

class Pins:
    def create(self, sandbox, *_):
        return Pin(CpuSet([6, 7])) if sandbox.name == "theirs" else None, {}
    update = stopped = changed = lambda *_: None

nrisession.NAME, nrisession.INDEX = "other", "50"
plugin = nri.NriPlugin(pathlib.Path("/var/run/nri/nri.sock"), Pins())
plugin.start()
while not plugin.connected:
    time.sleep(0.2)
pathlib.Path("/run/other.ready").touch()
time.sleep(3600)
"""


def test_a_container_that_another_plugin_pins_starts_and_is_left_alone(node, agent):
    agent.run(*MANAGE, policy="none")
    agent.await_nri()
    node.sh("rm -f /run/other.ready; cat >/run/other.py", stdin=OTHER)
    node.sh("systemd-run -q --collect --unit other-plugin python3 /run/other.py")
    try:
        until("the other plugin to connect", lambda: node.sh("ls /run/other.ready", check=False).strip())
        node.start(pod("web"), pod("theirs"), pinned("db", 2))
        assert (node.started_on("theirs"), len(node.started_on("db"))) == (THEIRS, 2)
        agent.kill()
        agent.start(*MANAGE)
        until("the other plugin to be reported", lambda: "competing_writer" in agent.scrape().findings)
        assert (node.cpus("theirs"), node.cpus("web")) == (THEIRS, ALL - node.cpus("db"))
        agent.stop()
        assert agent.command("release")[0] == 0
        assert (node.cpus("theirs"), node.cpus("web")) == (THEIRS, ALL)
    finally:
        node.sh("systemctl stop other-plugin", check=False)
