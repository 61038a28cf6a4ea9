"""The agent as a process: probes, signals, refusals and the way out."""

import json
import signal

import pytest

from corewarden.agent.once import audit_once
from corewarden.cli.release import release
from corewarden.demo.sim.manifest import app, best_effort, guaranteed
from corewarden.model.errors import RefusedError
from tests.agent.harness import ALL_CPUS, LEAKER, cli, files, ledger, wait_for


def test_a_dead_source_fails_readiness_and_not_health(make_node, spawn):
    node = make_node("static")
    node.runtime.stop()
    agent = spawn("run", *node.flags(), "--interval=50ms")
    wait_for(lambda: agent.scrape().total("source_up", source="cri") == 0)
    assert agent.get("/healthz")[0] == 200
    assert agent.get("/readyz")[0] == 503
    node.runtime.start()
    agent.wait_ready()
    assert "process_resident_memory_bytes" in agent.scrape().text


@pytest.mark.parametrize("stop", [signal.SIGTERM, signal.SIGINT])
def test_a_pod_change_needs_no_tick_and_a_signal_stops_it_cleanly(make_node, spawn, stop):
    node = make_node()
    agent = spawn("run", *node.flags(), "--mode=manage", "--interval=1h").wait_ready()
    web, db = node.run(best_effort("web")), node.run(LEAKER)
    wait_for(lambda: len(db.cpus()) == 1 and len(web.cpus()) == 7)
    agent.child.send_signal(stop)
    assert agent.child.wait(30) == 0
    assert len(db.cpus()) == 1, "a stop unpins nothing"
    lines = [json.loads(line) for line in agent.output.splitlines()]
    assert {line["level"] for line in lines} == {"info"}, agent.output


def test_after_kill_9_the_same_cpus_and_no_writes(make_node, spawn):
    node = make_node()
    web, db = node.run(best_effort("web")), node.run(LEAKER)
    command = "run", *node.flags(), "--mode=manage"
    first = spawn(*command)
    pause = web.containers["app"].sandbox.id
    wait_for(lambda: len(db.cpus()) == 1 and node.cgroups.read(pause).cpus == web.cpus() != ALL_CPUS)
    first.kill()
    node.cgroups.take_writes()
    spawn(*command).wait_ready()
    assert not node.cgroups.take_writes()
    assert ledger(node) == {db.uid: {"app": db.cpus()}}


def test_manage_mode_refuses_to_start_beside_the_static_policy(make_node):
    node = make_node("static")
    node.run(LEAKER)
    before = files(node)
    result = cli("run", *node.flags(), "--mode=manage", "--listen=127.0.0.1:0")
    assert result.returncode == 2
    assert all(words in result.stderr for words in ("cpuManagerPolicy", "static", "--mode audit"))
    assert "Traceback" not in result.stderr
    assert files(node) == before


def test_release_waits_for_the_agent_to_go_and_then_unpins_everything(make_node, manage):
    node = make_node()
    rig = manage(node)
    pods = rig.run(best_effort("web")), rig.run(LEAKER)
    assert cli("release", *node.flags()).returncode == 2
    assert len(pods[1].cpus()) == 1
    rig.stop()
    result = cli("release", *node.flags())
    assert result.returncode == 0, result.stderr
    assert {pod.cpus() for pod in pods} == {ALL_CPUS}
    assert {pod.containers["app"].pin.cpus for pod in pods} == {ALL_CPUS}, "the runtime must forget too"
    assert not (node.settings().state_dir / "ledger.json").exists()


@pytest.mark.parametrize("obstacle", ["static policy", "runtime down", "dry run"])
def test_a_release_that_does_not_go_through_keeps_the_pins_and_the_ledger(make_node, manage, obstacle):
    node = make_node()
    rig = manage(node)
    db = rig.run(guaranteed("db", app("app", 2)))
    rig.stop()
    if obstacle == "static policy":
        node.kubelet.set_policy("static")
        (node.settings().state_dir / "shield.json").unlink()  # With a shield to undo, it would succeed.
    elif obstacle == "runtime down":
        node.runtime.stop()
    dry = obstacle == "dry run"
    result = cli("release", *node.flags(), *["--dry-run"] * dry)
    assert result.returncode == (0 if dry else 2), result.stderr
    assert "Traceback" not in result.stderr
    assert ledger(node) == {db.uid: {"app": db.cpus()}}


def test_release_without_a_ledger_succeeds_only_if_nothing_is_confined(make_node, manage):
    node = make_node()
    db = node.run(LEAKER)
    assert release(node.settings()) == 0
    rig = manage(node)
    rig.look()
    rig.stop()
    with pytest.raises(RefusedError, match="Check --state-dir"):
        release(node.settings(state_dir=node.root / "typo"))
    assert len(db.cpus()) == 1


def test_check_waits_for_a_removed_static_pod_to_count_as_over(make_node):
    node = make_node("static")
    pod = node.run(guaranteed("etcd", app("app", 2), static=True))
    stale = node.kubelet.cpu.checkpoint.read_text()
    node.remove(pod)
    node.kubelet.cpu.checkpoint.write_text(stale)
    assert [f.kind for f in audit_once(node.settings(grace=0.6)).audit.unusual] == ["stale_assignment"]


def test_check_waits_for_a_deleted_pod_to_overstay(make_node, monkeypatch):
    monkeypatch.setattr("corewarden.pods.teardown._DEFAULT_GRACE", 0.6)
    node = make_node()
    node.run(best_effort("stuck")).delete(force=True)
    assert [f.kind for f in audit_once(node.settings(grace=0)).audit.unusual] == ["stuck_teardown"]


def test_check_on_a_live_node_names_the_leak(make_node):
    node = make_node("static")
    node.run(LEAKER)
    result = cli("check", *node.flags(), "--output=json", "--grace=0")
    report = json.loads(result.stdout)
    assert (result.returncode, report["leaked_cpus"], report["unaccounted_cpus"]) == (1, "4-7", 1)
