"""Each mistake gets a message that names it. A running agent survives it, and recovers by itself."""

from pathlib import Path
from typing import NamedTuple

import pytest

from tests.agent.harness import LEAKER, cli, wait_for


class Mistake(NamedTuple):
    source: str
    words: str
    settings: dict
    mend: object


def replaced(path, text):
    good = path.read_text()
    path.write_text(text) if text is not None else path.unlink()
    return lambda: path.write_text(good)


def missing_socket(node):
    node.runtime.stop()
    return Mistake("cri", f"{node.runtime.server.socket}: there is no such socket", {}, node.runtime.start)


def missing_kubeconfig(node):
    return Mistake("apiserver", str(node.api.kubeconfig), {}, replaced(node.api.kubeconfig, None))


def unreadable_kubeconfig(node):
    return Mistake("apiserver", "is not valid YAML", {}, replaced(node.api.kubeconfig, "users: [{"))


def wrong_node_name(node):
    def register():
        node.cluster.node_name = "typo"

    return Mistake("apiserver", "no node named 'typo'", {"node_name": "typo"}, register)


def half_written_checkpoint(node):
    node.kubelet.cpu.tear_checkpoint()
    return Mistake("cpu_checkpoint", "cpu_manager_state", {}, node.kubelet.cpu.save)


def missing_checkpoint(node):
    node.kubelet.cpu.checkpoint.unlink()
    return Mistake("cpu_checkpoint", "cpu_manager_state", {}, node.kubelet.cpu.save)


def malformed_cpu_list_in_checkpoint(node):
    path = node.kubelet.cpu.checkpoint
    return Mistake("cpu_checkpoint", "3-2", {}, replaced(path, path.read_text().replace('"0,2-3"', '"3-2"')))


def malformed_cpu_list_in_sysfs(node):
    path = Path(node.machine.sysfs, "devices/system/cpu/online")
    return Mistake("sysfs", "is not a CPU list", {}, replaced(path, "0-x"))


MISTAKES = (
    missing_socket,
    missing_kubeconfig,
    unreadable_kubeconfig,
    wrong_node_name,
    half_written_checkpoint,
    missing_checkpoint,
    malformed_cpu_list_in_checkpoint,
    malformed_cpu_list_in_sysfs,
)


@pytest.fixture
def node(make_node):
    node = make_node("static")
    node.run(LEAKER)
    return node


@pytest.mark.parametrize("make", MISTAKES)
def test_a_running_agent_reports_the_source_down_and_recovers(node, audit, make):
    mistake = make(node)
    rig = audit(node, **mistake.settings)
    wait_for(lambda: rig.agent.watcher.version)
    assert mistake.words in rig.outlast_grace(wait=False).node_state.health[mistake.source].reason
    assert rig.scrape().total("source_up", source=mistake.source) == 0
    assert rig.scrape().total("leaked_exclusive_cpus", reason="init_container") != 0
    assert not rig.scrape().total("leaked_exclusive_cpus", reason="stale_assignment")
    mistake.mend()
    assert rig.outlast_grace().synced
    assert rig.scrape().total("source_up", source=mistake.source) == 1


@pytest.mark.parametrize(
    "make", [missing_socket, unreadable_kubeconfig, wrong_node_name, half_written_checkpoint]
)
def test_check_names_the_mistake_and_never_says_clean(node, make):
    mistake = make(node)
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in mistake.settings.items()]
    result = cli("check", *node.flags(), "--grace=0", *flags)
    # kubelet would not start on a torn checkpoint, which is a finding in itself.
    assert result.returncode in ((1, 2) if make is half_written_checkpoint else (2,))
    assert mistake.words in " ".join((result.stdout + result.stderr).split())
    assert "Traceback" not in result.stderr


def test_run_logs_each_dead_source_once_and_stays_up(node, spawn):
    mistakes = [make(node) for make in (missing_socket, unreadable_kubeconfig, half_written_checkpoint)]
    agent = spawn("run", *node.flags(), "--interval=20ms")
    wait_for(lambda: all(mistake.words in agent.output for mistake in mistakes))
    passes = agent.scrape().total("reconcile_duration_seconds_count") or 0
    wait_for(lambda: (agent.scrape().total("reconcile_duration_seconds_count") or 0) > passes + 5)
    assert agent.output.count(mistakes[0].words) == 1
    assert "Traceback" not in agent.output


@pytest.mark.parametrize(
    ("cpus", "words"),
    [
        ("0-x", "not a CPU list"),
        ("0-4000000000", "highest possible CPU"),
        ("0-7", "--reserved-cpus"),
        ("64", "64"),
    ],
)
def test_reserved_cpus_that_cannot_be_right_are_refused_at_the_start(make_node, cpus, words):
    result = cli(
        "run", *make_node().flags(), "--mode=manage", "--listen=127.0.0.1:0", f"--reserved-cpus={cpus}"
    )
    assert result.returncode == 2
    assert words in result.stderr
    assert "Traceback" not in result.stderr


def test_the_last_container_may_lose_its_cgroup_before_the_runtime_says_so(make_node, audit):
    node = make_node()
    rig = audit(node)
    node.cgroups.remove_container(rig.run(LEAKER).containers["app"].id)
    assert rig.outlast_grace().node_state.health["cgroups"] is None


def test_a_cgroup_tree_without_the_containers_is_named(make_node, audit, tmp_path):
    (tmp_path / "kubepods.slice").mkdir()
    node = make_node()
    node.run(LEAKER)
    assert "--cgroup-root" in audit(node, cgroup_root=tmp_path).look().node_state.health["cgroups"].reason
