"""`stranded_cpuset`: what remains with no agent to keep it, and nothing else."""

import json
import os
import shlex
from contextlib import ExitStack

import pytest

from corewarden.demo.sim.manifest import app, best_effort, guaranteed
from corewarden.model.cpuset import CpuSet
from corewarden.model.runtime import Pin
from corewarden.model.shield import Part
from corewarden.settings import MemoryPolicy, Mode
from tests.agent.harness import ALL_CPUS, cli, files
from tests.enforce.test_shield import World
from tests.sim.host import Host


@pytest.fixture
def kept(make_node, audit):
    """A node that an agent keeps, and what it was like before."""
    with ExitStack() as stack:

        def make(mode=Mode.MANAGE, shield=Part, cpus=2, **settings):
            node = make_node("none" if mode is Mode.MANAGE else "static")
            host = stack.enter_context(Host(node))
            world = World(node, host, audit(node, mode=mode, shield=frozenset(shield), **settings))
            world.web = node.run(best_effort("web"))
            world.db = node.run(guaranteed("db", app("app", cpus)))
            world.before = world.truth()
            world.rig.look()
            world.rig.look()
            return world

        yield make


@pytest.fixture
def default_agent(audit, monkeypatch):
    """The findings of the chart's default agent, which has the state folder read-only, by subject."""

    def findings(node):
        plain, state_dir = os.access, node.settings().state_dir
        with monkeypatch.context() as patch:
            patch.setattr(os, "access", lambda path, mode: path != state_dir and plain(path, mode))
            before = files(node)
            rig = audit(node)
            report = rig.outlast_grace()
            rig.stop()
        assert files(node) == before
        assert "stranded_cpuset" in report.audit.judged
        return stranded(report)

    return findings


def stranded(report):
    return {each.subject: each for each in report.audit.findings if each.kind == "stranded_cpuset"}


def check(node, *flags):
    done = cli("check", *node.flags(), "--grace=0s", "--output=json", *flags)
    found = [each for each in json.loads(done.stdout)["findings"] if each["kind"] == "stranded_cpuset"]
    return done.returncode, found


@pytest.mark.parametrize(("mode", "left"), [(Mode.MANAGE, {"pins", "shield"}), (Mode.AUDIT, {"shield"})])
def test_it_is_reported_once_no_agent_keeps_it_and_its_command_ends_it(kept, default_agent, mode, left):
    w = kept(mode)
    assert default_agent(w.node) == {} and stranded(w.rig.outlast_grace()) == {}
    w.rig.stop()
    found = default_agent(w.node)
    assert set(found) == left and "host, pause, irq, quota" in found["shield"].summary

    program, *arguments = shlex.split(found["shield"].command)
    assert program == "corewarden" and cli(*arguments).returncode == 0
    assert (w.truth(), w.web.cpus() == ALL_CPUS) == (w.before, mode is Mode.MANAGE)
    assert default_agent(w.node) == {}


def test_check_reports_it_without_being_told_the_mode(kept):
    w = kept()
    assert check(w.node)[1] == []
    w.rig.stop()
    code, found = check(w.node)
    assert code == 1 and [each["severity"] for each in found] == ["warning", "warning"]


def test_a_neighbour_is_stranded_after_the_pinned_pod_has_gone(kept, default_agent):
    w = kept(cpus=6)
    w.rig.stop()
    w.node.remove(w.db)
    assert "1 container(s) confined: app of pod default/web" in default_agent(w.node)["pins"].summary


def test_memory_that_is_pinned_alone_counts(kept, default_agent):
    w = kept(cpus=0.5, memory_policy=MemoryPolicy.STATIC)
    w.rig.stop()
    assert w.db.cpus() == ALL_CPUS and set(default_agent(w.node)) == {"pins"}


def test_an_administrators_own_confinement_is_not(kept, default_agent):
    """The ledger and the record are still there, and the kernel shows none of their values."""
    w = kept(shield=[Part.HOST])
    w.rig.stop()
    w.node.remove(w.db)
    own = CpuSet([0, 7])
    w.node.cgroups.write(w.web.containers["app"].id, Pin(own), "outside")
    w.node.cgroups.write(w.web.containers["app"].sandbox.id, Pin(own), "outside")
    for unit in w.host.systemd.allowed:
        w.host.systemd.allow(unit, own)
    w.host.workers.write_text(f"{own.mask}\n")
    assert default_agent(w.node) == {}


def test_a_manage_mode_that_pinned_nothing_leaves_nothing(kept, default_agent):
    w = kept(cpus=0.5)
    w.rig.stop()
    assert default_agent(w.node) == {}


def test_the_files_of_an_earlier_boot_are_not(kept, default_agent):
    w = kept()
    w.rig.stop()
    w.node.reboot()
    assert default_agent(w.node) == {}


def test_an_agent_reports_the_part_that_it_neither_keeps_nor_can_put_back(kept):
    w = kept(Mode.AUDIT)
    w.restart(shield=frozenset({Part.HOST}), run_root=None, irq_root=w.node.root / "unmounted")
    [found] = stranded(w.rig.outlast_grace()).values()
    assert "the shield's irq, and" in found.summary and "mode=release" in found.remedy and not found.command


@pytest.mark.parametrize("name", ["ledger.json", "shield.json"])
def test_a_corrupt_file_that_no_agent_keeps_is_not_clean(kept, name):
    w = kept()
    w.rig.stop()
    w.record.with_name(name).write_text("{")
    done = cli("check", *w.node.flags(), "--grace=0s", "--mode=audit")
    assert done.returncode == 2 and "corrupt" in done.stderr
