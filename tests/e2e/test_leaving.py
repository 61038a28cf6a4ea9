"""Upgrades, rollbacks and uninstalls of the chart, by what the kernel shows."""

import json

import pytest

from tests.e2e.chart import NAMESPACE
from tests.e2e.node import ALL, Node, parse_cpus
from tests.e2e.pods import container, pinned, pod
from tests.e2e.test_shield import QUICK, WHOLE, host, interrupts, pause, quotas
from tests.e2e.waiting import eventually, until

STARTS = 20


def kernel(node: Node):
    """Every setting that manage mode and the shield change."""
    return {
        "pins": (node.cpus("db"), node.cpus("web")),
        "host": host(node),
        "pause": pause(node, "web"),
        "irq": interrupts(node),
        "quota": quotas(node, "db"),
    }


def await_changed(node: Node, before, *, but=()):
    @eventually
    def every_setting_has_changed():
        now = kernel(node)
        assert {part for part in before if now[part] == before[part]} == set(but)


def chain(seconds):
    """A pod that starts one exclusive container after another."""
    steps = [container(f"step-{number}", 1, f"sleep {seconds}") for number in range(STARTS)]
    return pod("chain", container(cpu=1), init=steps)


def first_cpus(node: Node):
    """The CPUs of each step's first command."""
    lines = node.sh("head -qn1 /var/log/pods/default_chain_*/step-*/0.log").splitlines()
    return [parse_cpus(line.split()[-1]) for line in lines]


def await_chain(node: Node):
    until("the chain", lambda: node.get("pod", "chain")["status"]["phase"] == "Running", 900)


def notices(node: Node):
    return node.get("events", "--field-selector=reason=StartedUnpinned")["items"]


@pytest.fixture
def before(node):
    node.use_policy("none")
    # This is one request. `--all` makes one for each Event, which takes minutes after a rejection loop.
    node.kubectl("delete", "--raw", "/api/v1/namespaces/default/events")
    node.start(pod("web"), pinned("db", 2))
    return kernel(node)


def test_each_way_of_leaving_puts_everything_back(node, release, before):
    release.install(QUICK)
    release.upgrade("mode=manage", WHOLE)
    await_changed(node, before)
    release.upgrade("shield={host}")
    await_changed(node, before, but=["irq"])
    release.roll_back(1)
    assert kernel(node) == before

    release.roll_back(2)
    await_changed(node, before)
    assert "has put back everything on 1 node" in release.uninstall()
    assert kernel(node) == before
    assert ".json" not in node.sh("ls /var/lib/corewarden")


def test_no_container_starts_unpinned_across_an_upgrade(node, release, before, figure):
    release.install("mode=manage")
    held = node.await_partition({"db": 2})
    node.create(chain(seconds=2))
    until("the first step", lambda: node.sh("ls /var/log/pods/default_chain_*", check=False))
    release.upgrade("logLevel=debug")
    during = len(first_cpus(node))
    await_chain(node)
    assert during < STARTS, "the chain must outlast the upgrade"
    assert [len(cpus) for cpus in first_cpus(node)] == [1] * STARTS
    statuses = node.get("pod", "chain")["status"]["initContainerStatuses"]
    assert not any(each["restartCount"] for each in statuses)
    assert not node.get("events", "--field-selector=reason=Failed")["items"], "two agents adjusted one"
    assert node.cpus("db") == held["db"] and not notices(node)
    figure(f"{STARTS} of {STARTS} containers started pinned, {during} of them before the old agent had gone")


def test_containers_start_pinned_while_the_shared_pool_is_saturated(node, release, before, figure):
    release.install("mode=manage")
    node.start(pinned("idle", 3))
    spin = container(run="for each in 1 2 3 4; do while :; do :; done & done; wait")
    spin["resources"] = {"requests": {"cpu": "250m"}}  # The two take all that the scheduler has left.
    node.start(pod("busy-1", spin), pod("busy-2", spin))
    node.create(chain(seconds=0))
    await_chain(node)
    node.delete("busy-1", "busy-2")
    assert [len(cpus) for cpus in first_cpus(node)] == [1] * STARTS
    figure(f"{STARTS} of {STARTS} containers started pinned beside 8 spinning processes on 2 shared CPUs")


def test_without_a_free_pod_slot_an_upgrade_and_an_uninstall_still_end(node, pod_slots, release, before):
    pod_slots(3)
    release.install("mode=manage")
    held = node.await_partition({"db": 2})
    release.upgrade("logLevel=debug")
    assert node.assert_partition({"db": 2}) == held

    # A container that restarts while the agent is dead gets an Event.
    old = node.running("db")
    node.sh(f"kill -STOP $(cat {node.running(release.pod(), 'agent').cgroup}/cgroup.procs)")
    node.kill_container("db")
    node.await_running("db", after=old)
    node.sh(f"kill -9 $(cat {node.running(release.pod(), 'agent').cgroup}/cgroup.procs)")
    assert node.started_on("db") == ALL
    [notice] = until("the Event", lambda: notices(node))
    assert notice["involvedObject"]["name"] == "db"

    assert "has put back everything on 1 node" in release.uninstall()
    assert kernel(node) == before


def test_what_a_deleted_daemon_set_leaves_is_reported_with_a_way_out(node, release, before):
    release.install("mode=manage", QUICK)
    await_changed(node, before, but=["host", "irq"])
    node.kubectl(*NAMESPACE, "delete", "daemonset", "corewarden", "--cascade=foreground")
    release.helm("upgrade", "--reset-values", f"--set={QUICK}")
    assert kernel(node)["pins"] != before["pins"]

    def stranded():
        findings = json.loads(node.sh("curl -fsS 127.0.0.1:9770/report"))["findings"]
        return [each for each in findings if each["kind"] == "stranded_cpuset"]

    [command] = {each["command"] for each in until("the findings", stranded)}
    done = node.paste(command)
    node.kubectl(*NAMESPACE, "delete", "pods", "--selector=!app.kubernetes.io/name")
    assert done.returncode == 0, done.stdout + done.stderr
    assert kernel(node) == before, done.stdout + done.stderr
    until("the findings to close", lambda: not stranded())
