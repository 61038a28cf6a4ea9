"""kubelet stops, loops or only restarts, beside the real agent."""

import json
import os
import socket
import time

import grpc
import pytest

from corewarden.agent.once import audit_once
from corewarden.demo.sim.manifest import app, guaranteed
from corewarden.demo.sim.rpc import RpcFailure
from corewarden.settings import Mode
from tests.agent.harness import cli, wait_for

MODES = [("static", Mode.AUDIT), ("none", Mode.AUDIT), ("none", Mode.MANAGE)]


def down(report):
    return [f"{f.summary} {f.remedy}" for f in report.audit.unusual if f.kind == "kubelet_down"]


def set_ready(node, status):
    node.cluster.condition("Ready")["status"] = status


def die(node):
    """kubelet leaves its socket behind."""
    node.kubelet.pod_resources.stop()
    with socket.socket(socket.AF_UNIX) as dead:
        dead.bind(str(node.kubelet.pod_resources.socket))
    set_ready(node, "Unknown")


def configure(node, **fields):
    path = node.kubelet.root / "config.yaml"
    path.write_text(json.dumps(json.loads(path.read_text()) | fields))


def accept_checkpoints(node, ago=0.0):
    path = node.kubelet.root / "device-plugins/kubelet.sock"
    path.parent.mkdir(exist_ok=True)
    path.touch()
    os.utime(path, (time.time() - ago,) * 2)


@pytest.mark.parametrize(("policy", "mode"), MODES)
def test_a_stopped_kubelet_is_reported_after_the_grace_period_until_it_is_back(
    make_node, audit, policy, mode
):
    node = make_node(policy)
    rig = audit(node, mode=mode)
    accept_checkpoints(node, ago=-3600)
    assert not down(rig.outlast_grace())
    die(node)
    assert not down(rig.look())
    (text,) = down(rig.outlast_grace())
    assert "no cause" in text and "rm " not in text
    assert rig.scrape().total("findings", kind="kubelet_down", severity="critical") == 1
    node.kubelet.pod_resources.start()
    assert not down(rig.look())


@pytest.mark.parametrize(("policy", "mode"), MODES)
def test_a_dead_socket_on_a_ready_node_is_unknown(make_node, audit, policy, mode):
    node = make_node(policy)
    rig = audit(node, mode=mode)
    node.kubelet.pod_resources.stop()
    report = rig.outlast_grace()
    assert report.node_state.health["pod_resources"] and not rig.warnings
    assert "kubelet_down" not in report.audit.judged


def test_a_node_cut_off_from_the_apiserver_has_a_running_kubelet(make_node, audit):
    node = make_node()
    set_ready(node, "Unknown")
    assert not down(audit(node).outlast_grace())


def test_a_dead_apiserver_cannot_vouch_for_kubelet(make_node, audit):
    node = make_node()
    node.api.kubeconfig.unlink()
    rig = audit(node)
    node.kubelet.pod_resources.stop()
    assert down(rig.outlast_grace(wait=False))


def test_a_hung_kubelet_is_down(make_node, audit, monkeypatch):
    monkeypatch.setattr("corewarden.kubelet.podresources.TIMEOUT", 0.05)
    node = make_node()
    node.kubelet.pod_resources.hang()
    set_ready(node, "Unknown")
    assert down(audit(node).outlast_grace())


def test_a_kubelet_that_rejects_the_call_runs(make_node, audit, monkeypatch):
    def limited(_request):
        raise RpcFailure(grpc.StatusCode.RESOURCE_EXHAUSTED, "rejected by rate limit")

    node = make_node()
    monkeypatch.setitem(node.kubelet.pod_resources._methods, "GetAllocatableResources", limited)
    set_ready(node, "False")
    report = audit(node).outlast_grace()
    assert not down(report) and not report.node_state.health["pod_resources"]


def test_a_socket_that_cannot_be_opened_proves_nothing(make_node, audit):
    node = make_node()
    die(node)
    path = node.kubelet.pod_resources.socket
    path.unlink()
    path.symlink_to(path)
    report = audit(node).outlast_grace()
    assert not down(report) and report.node_state.health["pod_resources"]


def test_a_kubelet_without_the_socket_leaves_the_node_clean(make_node):
    node = make_node()
    node.kubelet.pod_resources.stop()
    node.kubelet.pod_resources.socket.parent.rmdir()
    assert cli("check", *node.flags(), "--grace=0").returncode == 0


@pytest.mark.parametrize("moved_root", [False, True])
def test_a_kubelet_that_answers_for_a_moment_in_each_round_is_still_down(
    make_node, audit, monkeypatch, moved_root
):
    monkeypatch.setattr("corewarden.sources.kubelet.LONGEST_START", 3600)
    node = make_node()
    server = node.kubelet.pod_resources
    os.utime(server.socket, (1000, 1000))
    if not moved_root:
        accept_checkpoints(node, ago=600)
    rig = audit(node)
    rig.look()
    for turn in range(5):
        server.stop()
        server.start()
        os.utime(server.socket, (time.time() - 60 + turn,) * 2)
        rig.look(1)
        server.stop()
        rig.look(10)
    server.start()
    report = rig.look()
    assert "keeps restarting" in down(report)[0]
    accept_checkpoints(node)
    assert not down(rig.look())


def test_check_waits_for_a_restart(make_node, monkeypatch):
    node = make_node("static")
    node.kubelet.pod_resources.stop()
    pauses = []

    def restart_at_the_third(seconds):
        pauses.append(seconds)
        if len(pauses) == 3:
            node.kubelet.pod_resources.start()

    monkeypatch.setattr("corewarden.agent.once.time", type("Time", (), {"sleep": restart_at_the_third}))
    report = audit_once(node.settings(grace=600))
    assert not report.audit.unusual and not report.node_state.health["pod_resources"]


@pytest.mark.parametrize(
    ("fields", "cause", "way_out"),
    [
        (
            {"cpuManagerPolicy": "none"},
            "It refuses cpu_manager_state: it is of policy static",
            "back to static",
        ),
        ({"cpuManagerPolicy": None}, "probably refuses cpu_manager_state", "back to static"),
        (
            {"memoryManagerPolicy": "Static", "reservedMemory": [{"limits": {"memory": "100Mi"}}]},
            "refuses memory_manager_state",
            "memoryManagerPolicy back to None",
        ),
        (
            {"reservedSystemCPUs": "0-3"},
            "refuses cpu_manager_state: its default set lacks CPUs 2-3",
            "earlier CPU reservation",
        ),
        (
            {"reservedSystemCPUs": None, "kubeReserved": {"cpu": "3500m"}},
            "probably refuses cpu_manager_state: its default set lacks CPUs 2-3",
            "earlier CPU reservation",
        ),
        ({"reservedSystemCPUs": "0,64"}, "reservedSystemCPUs has CPU 64, not online", "out of 0-7"),
        ({"reservedSystemCPUs": "zero"}, "config.yaml: reservedSystemCPUs is 'zero'", "Write it as in"),
        (
            {"memoryManagerPolicy": "Static", "kubeReserved": {"memory": "700Mi"}},
            "reservedMemory adds up to 0",
            "Make reservedMemory add up to 800Mi, then `systemctl restart kubelet`.",
        ),
    ],
)
def test_the_files_give_the_cause_and_the_way_out(make_node, audit, fields, cause, way_out):
    node = make_node("static")
    node.run(guaranteed("db", app("app", 2)))
    die(node)
    configure(node, **fields)
    (text,) = down(audit(node).outlast_grace())
    assert cause in text and way_out in text
    named = [name for name in ("cpu_manager_state", "memory_manager_state") if name in cause]
    assert ("rm " in text) == bool(named)
    assert [f"rm {node.kubelet.root / name};" in text for name in named] == [True] * len(named)


def test_settings_that_kubelet_has_started_with_are_no_cause(make_node, audit):
    node = make_node("static")
    configure(node, cpuManagerPolicy=None)
    accept_checkpoints(node, ago=-1)
    die(node)
    assert "no cause" in down(audit(node).outlast_grace())[0]


def test_a_cpu_that_the_checkpoint_lacks_is_named_though_kubelet_cannot_say_what_it_reserves(
    make_node, audit
):
    node = make_node("static")
    node.kubelet.cpu.checkpoint.write_text('{"policyName":"static","defaultCpuSet":"0-6","checksum":0}')
    accept_checkpoints(node, ago=-1)
    die(node)
    assert "leaves out online CPU 7" in down(audit(node).outlast_grace())[0]


def test_a_refused_checkpoint_needs_no_word_from_the_apiserver(make_node, audit):
    node = make_node("static")
    node.kubelet.cpu.tear_checkpoint()
    node.kubelet.pod_resources.stop()
    (text,) = down(audit(node).outlast_grace())
    assert "cannot be parsed" in text and "To reset, cordon" in text


def test_a_managed_node_is_warned_against_two_pinners(make_node, manage):
    node = make_node()
    rig = manage(node)
    wait_for(lambda: rig.look().node_state.ledger)
    configure(node, cpuManagerPolicy="static")
    die(node)
    (text,) = down(rig.outlast_grace())
    assert "back to none" in text and "audit mode" in text


def test_a_configuration_outside_kubelets_root_is_heeded(make_node):
    node = make_node()
    configure(node, cpuManagerPolicy="static")
    config = (node.kubelet.root / "config.yaml").rename(node.root / "config.json")
    result = cli("check", *node.flags(), "--grace=0", "--output=json", f"--kubelet-config={config}")
    (found,) = (f for f in json.loads(result.stdout)["findings"] if f["severity"] != "info")
    assert (result.returncode, found["kind"]) == (1, "checkpoint_invalid")
    assert f"{config} now says static" in found["summary"]
