import json
from collections import Counter
from dataclasses import replace

import pytest
from structlog.testing import capture_logs

from corewarden.enforce.limits import LONGEST_WAIT, PER_MINUTE, Limiter
from corewarden.enforce.repairs import Repairs
from corewarden.kubelet.checkpoints import read_cpu_checkpoint
from corewarden.kubelet.checksums import cpu_checksum_v2
from corewarden.model.cpuset import CpuSet
from corewarden.model.findings import Audit, Finding, Severity
from corewarden.model.ledger import Ledger
from corewarden.model.nodestate import NodeState
from corewarden.model.records import PodRecord
from corewarden.model.runtime import Container, Pin
from corewarden.rules.engine import audit
from corewarden.settings import Repair, Settings
from tests.sources.scratch import Scratch, put

pytestmark = pytest.mark.usefixtures("cgroupfs_rmdir")
GONE = {"u": PodRecord("u", gone=True, live=False)}
DRIFT = Audit((Finding("cpuset_drift", Severity.WARNING, "", "", "u", "prod", "web", "app"),))


class Node(Scratch):
    """Also stands in for the cpuset writer."""

    def __init__(self, root, version=2):
        super().__init__(root, version)
        self.counts, self.writes, self.during_write, self.takes = Counter(), [], [], True
        self.configure()

    def configure(self, **changes):
        settings = Settings(kubelet_dir=self.kubelet, proc_root=self.proc, repair=frozenset(Repair))
        self.repairs = Repairs(replace(settings, **changes), self.cgroups, self, self._count)

    def _count(self, _repair, result):
        self.counts[result] += 1

    def write(self, _container, pin):
        self.writes.append(str(pin.cpus))
        if self.during_write:
            self.checkpoint(self.during_write.pop(0))
        return self.takes

    def checkpoint(self, default, policy="static", error=0):
        checksum = cpu_checksum_v2(policy, default, {}) + error
        state = {"policyName": policy, "defaultCpuSet": default, "checksum": checksum}
        put(self.kubelet / "cpu_manager_state", json.dumps(state))

    def orphaned(self, now=0):
        node_state = replace(self.node_state(GONE), now=now)
        return node_state, audit(node_state)

    def drifted(self, now=0):
        state = read_cpu_checkpoint(self.kubelet)
        pods = {"u": PodRecord("u", containers=(Container("c", "s", "u", "app"),))}
        return NodeState(
            now=now, pods=pods, cpu_state=state, kubelet_cpu=state, pins={"c": Pin(CpuSet([9]))}
        ), DRIFT


@pytest.fixture
def node(tmp_path):
    node = Node(tmp_path)
    node.checkpoint("0-7")
    return node


@pytest.mark.parametrize(("version", "least"), [(1, "2"), (2, "1")])
def test_an_orphan_is_throttled_once_and_removed_after_the_unmount(tmp_path, version, least):
    node = Node(tmp_path, version)
    weight, neighbour = node.add_cgroup("u"), node.add_cgroup("other")
    node.mount("pods/u/volumes/tmpfs")
    with capture_logs() as logs:
        for now in 0, 1000, 2000:
            node.repairs.run(*node.orphaned(now))
        assert weight.read_text().strip() == least
        node.mount()
        node.repairs.run(*node.orphaned(2001))
    assert not list(tmp_path.rglob("podu"))
    assert int(neighbour.read_text()) >= 100
    assert [line["action"] for line in logs] == ["throttle_cgroup", "remove_cgroup"]
    assert node.counts == {"ok": 2}


@pytest.mark.parametrize(
    "change",
    [
        lambda node: node.mount("pods/u/volumes/tmpfs"),
        lambda node: node.add_cgroup("u", "0\n"),
        lambda node: (node.proc / "self/mountinfo").unlink(),
    ],
)
def test_removal_looks_again_first(node, change):
    weight = node.add_cgroup("u")
    seen = node.orphaned()
    change(node)
    node.repairs.run(*seen)
    assert weight.exists()
    assert not node.counts["ok"]


def test_an_orphan_stays_within_grace_out_of_sync_or_without_the_flag(node):
    node.add_cgroup("u")
    before, (node_state, audit) = node.contents(), node.orphaned()
    node.repairs.run(node_state, Audit())
    node.repairs.run(replace(node_state, pods=None), audit)
    node.configure(repair=frozenset({Repair.DRIFT}))
    node.repairs.run(node_state, audit)
    assert node.contents() == before


def test_a_dry_run_writes_nothing_and_says_each_thing_once(node):
    node.configure(dry_run=True)
    node.add_cgroup("u")
    before = node.contents()
    with capture_logs() as logs:
        for look in node.orphaned, node.drifted:
            node.repairs.run(*look(0))
            node.repairs.run(*look(1000))
    assert (node.contents(), node.writes) == (before, [])
    assert (len(logs), node.counts) == (2, {"dry_run": 2})


def test_drift_is_written_again_at_once_if_the_checkpoint_changed_meanwhile(node):
    node.during_write = ["0-3"]
    node.repairs.run(*node.drifted())
    assert (node.writes, node.counts) == (["0-7", "0-3"], {"ok": 1})


def test_drift_is_left_to_kubelet_if_the_checkpoint_changed_since_the_audit(node):
    seen = node.drifted()
    node.checkpoint("0-3")
    node.repairs.run(*seen)
    assert node.writes == []


@pytest.mark.parametrize("bad", [{"error": 1}, {"policy": "none"}])
def test_drift_needs_a_valid_static_checkpoint_at_the_audit_and_at_the_write(node, bad):
    earlier = node.drifted()
    node.checkpoint("0-7", **bad)
    node.repairs.run(*earlier)
    node.repairs.run(*node.drifted(1000))
    assert node.writes == []


def test_drift_is_not_repaired_from_a_file_that_kubelet_would_refuse_for_its_contents(node):
    node_state, audit = node.drifted()
    overlapping = replace(node_state.kubelet_cpu, entries={"u": {"other": CpuSet([3])}})
    node.repairs.run(replace(node_state, kubelet_cpu=overlapping), audit)
    assert node.writes == []


def test_drift_is_not_repaired_from_kubelets_file_in_manage_mode(node):
    node_state, found = node.drifted()
    node.repairs.run(replace(node_state, ledger=Ledger()), found)
    assert node.writes == []


def test_a_failing_repair_backs_off_and_is_logged_once(node):
    node.takes = False
    with capture_logs() as logs:
        for now in range(100):
            node.repairs.run(*node.drifted(now))
    assert node.counts == {"failed": len([0, 10, 30, 70])}
    assert [line["event"] for line in logs] == ["repair_failed"]


def test_the_node_has_a_cap_and_a_quiet_target_starts_afresh():
    limiter = Limiter()
    assert sum(limiter.admit(target, 0) for target in range(500)) == PER_MINUTE
    assert limiter.admit(499, 60)
    assert limiter.admit(0, 2 * LONGEST_WAIT)
    assert limiter.admit(0, 2 * LONGEST_WAIT + 10)
