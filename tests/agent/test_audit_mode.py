"""Audit mode beside the simulated kubelet."""

import itertools
import json
from dataclasses import replace

import pytest

from corewarden.demo.sim.cgroups import Layout
from corewarden.demo.sim.kubelet import Fault
from corewarden.demo.sim.manifest import app, best_effort, burstable, guaranteed, init, sidecar
from corewarden.kubelet.checkpoints import read_cpu_checkpoint
from corewarden.kubelet.checksums import cpu_checksum_v2
from corewarden.model.cpuset import CpuSet
from tests.agent.harness import LEAKER, files, wait_for

ORDINARY = (
    best_effort("web", volume=True),
    burstable("api", init("migrate", 1), app("app", 0.5)),
    guaranteed("fraction", app("app", 0.5)),
    guaranteed("pinned", sidecar("proxy", 1), app("app", 1)),
    guaranteed("job", app("app", 1), restart_policy="Never"),
    guaranteed("etcd-sim", app("app", 1), namespace="kube-system", static=True),
)
CLEAN = {"stale_assignment": 0, "init_container": 0, "unowned": 0}
LAYOUTS = [
    Layout(*each) for each in itertools.product((1, 2), ("systemd", "cgroupfs"), ("containerd", "cri-o"))
]


def leaked(rig):
    return rig.scrape().by("leaked_exclusive_cpus", "reason")


def kinds(report):
    return {finding.kind for finding in report.audit.unusual}


@pytest.mark.parametrize("policy", ["none", "static"])
def test_ordinary_churn_raises_nothing_and_the_maps_return(make_node, audit, policy):
    node = make_node(policy)
    rig = audit(node)
    rig.look()
    before = rig.maps

    def follow(pod):
        while pod.step():
            assert not rig.look(1).audit.unusual
            assert leaked(rig) == CLEAN
        node.kubelet.tick()
        assert not rig.outlast_grace().audit.unusual
        return pod

    pods = [follow(node.create(manifest)) for manifest in ORDINARY]
    assert rig.maps["pods"] == len(ORDINARY)
    pods[-1].recreate_mirror()
    for pod in pods:
        pod.exit()
        follow(pod)
    for pod in pods:
        follow(pod.delete())
    assert rig.maps == before
    assert not node.cluster.events


def test_the_gauge_is_what_only_the_init_container_holds_in_kubelets_file(make_node, audit):
    node = make_node("static")
    rig = audit(node)
    pod = rig.run(LEAKER)
    assert leaked(rig) == CLEAN, "within the grace period"
    (finding,) = rig.outlast_grace().audit.unusual
    held = json.loads(node.kubelet.cpu.checkpoint.read_text())["entries"][pod.uid]
    idle = CpuSet.parse(held["warm"]) - CpuSet.parse(held["app"])
    assert (finding.kind, finding.pod, finding.cpus) == ("init_container_leak", "db", idle)
    assert leaked(rig) == CLEAN | {"init_container": len(idle)}
    assert rig.scrape().total("pod_leaked_exclusive_cpus", namespace="default", pod="db") == len(idle)
    assert rig.scrape().total("unaccounted_exclusive_cpus") == 1
    (event,) = wait_for(lambda: list(node.cluster.events.values()))
    assert event["involvedObject"]["uid"] == pod.uid

    node.remove(pod)
    rig.look()
    assert leaked(rig) == CLEAN
    assert not rig.scrape().series("pod_leaked_exclusive_cpus")


def test_a_standing_leak_is_told_to_the_apiserver_once(make_node, audit):
    node = make_node("static")
    node.run(LEAKER)
    rig = audit(node)
    rig.outlast_grace()
    wait_for(lambda: node.cluster.condition("ExclusiveCPUsLeaked") and node.cluster.events)
    for _ in range(20):
        rig.look(rig.settings.interval)
    rig.stop()
    assert node.api.requests["create events"] == node.api.requests["patch nodes/status"] == 1
    assert node.cluster.condition("Ready")


def test_an_init_container_that_is_running_has_leaked_nothing(make_node, audit):
    node = make_node("static")
    rig = audit(node)
    pod = rig.follow(node.create(LEAKER), until="warm")
    rig.outlast_grace()
    assert leaked(rig) == CLEAN
    rig.follow(pod).kill_sandbox()
    rig.follow(pod, until="warm")
    rig.outlast_grace()
    assert leaked(rig) == CLEAN


def test_a_kubelet_without_the_init_leak_is_clean(make_node, audit):
    rig = audit(make_node("static", faults=()))
    rig.run(LEAKER)
    assert not rig.outlast_grace().audit.unusual
    assert leaked(rig) == CLEAN


def test_an_entry_that_kubelet_does_not_sweep_is_stale_and_keeps_its_pods_name(make_node, audit):
    node = make_node("static")
    rig = audit(node)
    rig.run(guaranteed("cache", app("app", 2))).delete().settle()
    assert kinds(rig.outlast_grace()) == {"stale_assignment"}
    assert rig.scrape().total("pod_leaked_exclusive_cpus", pod="cache", reason="stale_assignment") == 2
    node.kubelet.tick()
    assert not rig.look().audit.unusual


def test_cpus_in_no_pool_are_unowned(make_node, audit):
    node = make_node("static")
    node.kubelet.cpu.default -= CpuSet([6, 7])
    node.kubelet.cpu.save()
    rig = audit(node)
    assert kinds(rig.outlast_grace()) == {"unowned_cpus", "checkpoint_invalid"}
    assert leaked(rig) == CLEAN | {"unowned": 2}


def test_freeing_cpus_on_exit_shows_as_an_unpinned_container(make_node, audit):
    rig = audit(make_node("static", faults=[Fault.FREES_CPUS_ON_EXIT]))
    pod = rig.run(guaranteed("cache", app("app", 2)))
    pod.exit("app", 1)
    rig.follow(pod)
    assert kinds(rig.outlast_grace()) == {"unpinned_container"}


def test_a_misordered_teardown_shows_as_an_orphaned_cgroup_with_volumes(make_node, audit):
    rig = audit(make_node(faults=[Fault.MISORDERS_TEARDOWN]))
    pod = rig.run(best_effort("web", volume=True)).delete()
    while pod.in_api:
        pod.step()
    assert "orphaned_pod_cgroup" in kinds(rig.outlast_grace())
    assert rig.scrape().total("orphaned_pod_cgroups", state="has_volumes") == 1
    rig.follow(pod)
    assert not rig.look().audit.unusual


@pytest.mark.parametrize("layout", LAYOUTS, ids=str)
def test_drift_is_found_and_left_alone(make_node, audit, layout):
    node = make_node("static", layout=layout)
    pods = [node.run(manifest) for manifest in ORDINARY]
    rig = audit(node)
    assert not rig.outlast_grace().audit.unusual
    for pod in pods:
        (node.cgroups.folder(pod.containers["app"].id) / "cpuset.cpus").write_text("0")
    findings = rig.outlast_grace().audit.unusual
    assert {(f.kind, f.pod) for f in findings} == {("cpuset_drift", m.name) for m in ORDINARY}
    assert {pod.cpus() for pod in pods} == {CpuSet([0])}


def test_audit_writes_nothing_to_the_node(make_node, audit):
    node = make_node("static", nri=True)
    node.run(replace(LEAKER, volume=True))
    before = files(node)
    assert audit(node).outlast_grace().audit.unusual
    assert files(node) == before
    assert not node.runtime.server.calls["UpdateContainerResources"]
    assert not node.nri.registrations


def test_a_stopped_runtime_is_a_source_down_and_no_false_leak(make_node, audit):
    node = make_node("static")
    rig = audit(node)
    rig.run(guaranteed("cache", app("app", 2)))
    node.runtime.stop()
    assert not rig.outlast_grace().audit.unusual
    assert rig.scrape().total("source_up", source="cri") == 0
    assert not rig.scrape().total("leaked_exclusive_cpus")
    assert rig.scrape().total("leaked_exclusive_cpus", reason="stale_assignment") is None
    node.runtime.start()
    assert not rig.outlast_grace().audit.unusual
    assert rig.scrape().total("source_up", source="cri") == 1
    assert leaked(rig) == CLEAN


def test_a_blind_agent_does_not_look_like_a_healed_leak(make_node, audit):
    node = make_node("static")
    rig = audit(node)
    rig.run(LEAKER)
    rig.outlast_grace()
    node.api.stop()
    wait_for(lambda: rig.agent.watcher.problem)
    rig.look(wait=False)
    assert rig.scrape().total("source_up", source="apiserver") == 0
    assert rig.scrape().total("leaked_exclusive_cpus", reason="init_container") is None
    node.api.start()
    rig.look()
    assert leaked(rig)["init_container"] == 4, "and it does not start its grace period again"


def test_a_rotated_token_is_read_again(make_node, audit):
    node = make_node()
    rig = audit(node)
    rig.look()
    node.api.rotate_token()
    node.api.drop_connections()
    node.run(LEAKER)
    assert rig.look().maps["pods"] == 1


def test_a_pod_deleted_during_an_expired_watch_is_noticed(make_node, audit):
    node = make_node()
    rig = audit(node)
    pod = rig.run(LEAKER)
    node.api.hold_watches()
    node.remove(pod)
    node.cluster.compact()
    node.api.hold_watches(False)
    rig.look()
    assert node.api.requests["list pods"] == 2
    assert rig.maps["pods"] == 0


def test_a_force_deleted_pod_that_still_runs_has_not_drifted(make_node, audit):
    rig = audit(make_node("static"))
    db = rig.run(guaranteed("db", app("app", 2)))
    home = db.delete(force=True).cpus()
    rig.node.kubelet.tick()
    assert db.cpus() == home
    assert "cpuset_drift" not in {f.kind for f in rig.outlast_grace().audit.unusual}


def test_an_invalid_checkpoint_stays_reported_once_kubelet_has_refused_it(make_node, audit):
    node = make_node("static")
    rig = audit(node)
    books = read_cpu_checkpoint(node.kubelet.root)
    short = str(CpuSet(list(books.default)[:-1]))
    state = {"policyName": "static", "defaultCpuSet": short, "checksum": cpu_checksum_v2("static", short, {})}
    (node.kubelet.root / "cpu_manager_state").write_text(json.dumps(state))
    (node.kubelet.root / "config.yaml").unlink()  # so only kubelet can tell the reserved CPUs
    rig.look()
    assert "checkpoint_invalid" in kinds(rig.outlast_grace())

    node.kubelet.pod_resources.stop()
    report = rig.look()
    assert report.node_state.health["pod_resources"]
    assert "checkpoint_invalid" in kinds(report)


def test_control_characters_in_a_name_stay_text_in_events_and_labels(make_node, audit):
    node = make_node("static")
    node.run(LEAKER)
    node.run(guaranteed("api", app("app", 3), deployment="a\x1b[2J\x9b\u202e\nb"))
    rig = audit(node)
    rig.outlast_grace()
    (event,) = wait_for(
        lambda: [e for e in list(node.cluster.events.values()) if e["reason"] == "PodRejected"]
    )
    escaped = r"a\x1b[2J\x9b\u202e\nb"
    assert event["message"].isprintable() and escaped in event["message"]
    assert rig.scrape().by("rejected_pods", "workload") == {f"Deployment/{escaped}": 1}
