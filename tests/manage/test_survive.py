"""Crashes, lost ledgers, bad disks and other writers, with the truth taken from the simulated kernel."""

import errno
import itertools
import os
import shutil
import threading
from pathlib import Path

import pytest

from corewarden.demo.sim.manifest import app, best_effort, guaranteed, init
from corewarden.enforce.enforcer import CALM, FIRST_BACKOFF, STRIKES
from corewarden.linux import cgroups
from corewarden.model.cpuset import CpuSet, union
from corewarden.model.errors import RefusedError
from corewarden.runtime.cri import Cri
from corewarden.settings import MemoryPolicy
from tests.agent.harness import ALL_CPUS, LEAKER, ledger


class Killed(BaseException):
    """Nothing in the agent catches it, so it ends a pass as SIGKILL would."""


def kill_at(patch, step):
    """Count the moments just before and after each write to disk, runtime or cgroup, and die at one."""
    moments = itertools.count()

    def guard(owner, name):
        real = getattr(owner, name)

        def write(*args, **options):
            if threading.current_thread() is not threading.main_thread():  # the simulated node
                return real(*args, **options)
            if next(moments) == step:
                raise Killed
            result = real(*args, **options)
            if next(moments) == step:
                raise Killed
            return result

        patch.setattr(owner, name, write)

    for owner, name in (os, "fsync"), (Path, "replace"), (Cri, "update"), (cgroups, "write_value"):
        guard(owner, name)


def ledger_path(node):
    return node.settings().state_dir / "ledger.json"


def busy(rig):
    web = rig.run(best_effort("web"))
    return web, rig.run(guaranteed("db", app("app", 2))), rig.run(guaranteed("cache", app("app", 1)))


def overwrite(node, pod, cpus):
    (node.cgroups.folder(pod.containers["app"].id) / "cpuset.cpus").write_text(cpus)


@pytest.mark.parametrize("updates", ["apply", "refuse"])
def test_a_kill_between_any_two_writes_moves_no_owner_and_gives_no_cpu_twice(
    make_node, manage, monkeypatch, updates
):
    for step in itertools.count():
        node = make_node()
        node.runtime.updates = updates
        rig = manage(node, nri_socket=None)
        web, db, cache = busy(rig)
        node.remove(cache)
        new = [
            node.run(guaranteed("a", app("app", 2))),
            node.create(guaranteed("b", init("warm", 3), app("app", 1))).settle(until="warm"),
        ]
        home = db.cpus()
        rig.catch_up()
        node.cgroups.take_writes()
        with monkeypatch.context() as patch:
            kill_at(patch, step)
            try:
                rig.look(wait=False)
                break
            except Killed:
                pass
        placed = {pod: cpus for pod in new if (cpus := pod.cpus(pod.running()[0])) != ALL_CPUS}
        rig.restart()
        rig.look()

        owned = [pod.cpus(pod.running()[0]) for pod in (db, *new)]
        assert [len(cpus) for cpus in owned] == [2, 2, 3], step
        assert union(owned) == CpuSet(range(1, 8)) and web.cpus() == CpuSet([0]), step
        assert all(pod.cpus(pod.running()[0]) == cpus for pod, cpus in placed.items()), step
        assert db.cpus() == home
        assert db.containers["app"].id not in {write.container_id for write in node.cgroups.take_writes()}
        rig.stop()
        node.close()
    assert step >= 12  # a save and three containers


@pytest.mark.parametrize("damage", [None, "", '{"version": 1, "ledger": {"bo', "flip"])
@pytest.mark.parametrize("memory", list(MemoryPolicy))
def test_a_lost_ledger_is_rebuilt_from_the_cgroups_and_a_bad_one_is_kept(make_node, manage, damage, memory):
    node = make_node()
    rig = manage(node, memory_policy=memory)
    first = rig.run(guaranteed("first", app("app", 3)))
    busy(rig)
    node.remove(first)  # so that a fresh allocation would choose otherwise
    rig.look()
    before, path = ledger(node), ledger_path(node)
    rig.stop()
    if damage == "flip":
        damage = path.read_text().replace('"reserved": "0"', '"reserved": "1"')
    if damage is None:
        path.unlink()
    else:
        path.write_text(damage)
    node.cgroups.take_writes()

    rig.start()
    rig.look()

    assert ledger(node) == before
    assert node.cgroups.take_writes() == []
    kept = [file.read_text() for file in path.parent.glob("ledger.corrupt-*")]
    assert kept == ([] if damage is None else [damage])


def test_without_a_ledger_nothing_is_written_until_the_apiserver_answers(make_node, manage):
    node = make_node()
    rig = manage(node)
    _, db, _ = busy(rig)
    home = db.cpus()
    rig.stop()
    ledger_path(node).unlink()
    node.api.stop()
    node.cgroups.take_writes()

    rig.start()
    rig.look(wait=False)
    assert not ledger_path(node).exists()

    node.api.start()
    rig.look()
    assert ledger(node)[db.uid] == {"app": home}
    assert node.cgroups.take_writes() == []


@pytest.mark.parametrize("remove", [Path.unlink, lambda path: shutil.rmtree(path.parent)])
def test_a_ledger_removed_under_a_running_agent_is_written_again(make_node, manage, remove):
    node = make_node()
    rig = manage(node)
    busy(rig)
    before = ledger(node)
    remove(ledger_path(node))
    rig.look()
    assert ledger(node) == before


def test_a_first_start_keeps_what_is_pinned_and_settles_a_dispute(make_node, manage):
    node = make_node()
    web = node.run(best_effort("web"))
    placed, one, other, loose = (node.run(guaranteed(name, app("app", 1))) for name in "abcd")
    for pod, cpus in (placed, "6"), (one, "3"), (other, "3"):
        overwrite(node, pod, cpus)

    manage(node).look()

    assert placed.cpus() == CpuSet([6])
    assert CpuSet([3]) in (one.cpus(), other.cpus())
    owned = union(pod.cpus() for pod in (placed, one, other, loose))
    assert len(owned) == 4 and web.cpus() == ALL_CPUS - owned


@pytest.mark.parametrize("code", [errno.ENOSPC, errno.EROFS])
def test_a_bad_disk_keeps_the_current_pins_and_says_so(make_node, manage, monkeypatch, code):
    node = make_node()
    rig = manage(node)
    web, db, _ = busy(rig)
    home, before = db.cpus(), ledger(node)

    def fail(_):
        raise OSError(code, os.strerror(code))

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", fail)
        late = rig.run(guaranteed("late", app("app", 1)))
        db.exit(code=1)
        rig.follow(db)
        assert db.cpus() == home and late.cpus() == web.cpus()
        assert ledger(node) == before
        assert rig.scrape().total("source_up", source="ledger") == 0
        assert os.strerror(code) in rig.agent.unready()

    rig.look()
    assert len(late.cpus()) == 1 and late.cpus().isdisjoint(web.cpus())
    assert rig.agent.unready() is None


def test_a_newer_ledger_is_refused_untouched(make_node, manage):
    node = make_node()
    path, text = ledger_path(node), '{"version": 2, "anything": "else"}'
    path.parent.mkdir()
    path.write_text(text)
    with pytest.raises(RefusedError, match="version 2"):
        manage(node)
    assert [(file, file.read_text()) for file in path.parent.iterdir()] == [(path, text)]


def test_nothing_stale_survives_a_reboot(make_node, manage):
    node = make_node()
    rig = manage(node)
    gone, stays = rig.run(guaranteed("gone", app("app", 5))), rig.run(guaranteed("stays", app("app", 2)))
    rig.stop()
    node.reboot()
    node.remove(gone)
    stays.settle()

    rig.start()
    rig.look()

    assert ledger(node) == {stays.uid: {"app": stays.cpus()}}
    assert len(stays.cpus()) == 2


def test_a_second_agent_waits_and_then_takes_over_without_a_move(make_node, manage):
    node = make_node()
    old = manage(node)
    busy(old)
    new = manage(node)
    late = node.run(guaranteed("late", app("app", 1)))
    before = ledger(node)
    node.cgroups.take_writes()

    new.look()
    assert node.cgroups.take_writes() == [] and ledger(node) == before
    assert "another corewarden" in new.agent.unready() and new.agent.stalled() is None

    old.look()
    old.stop()
    node.cgroups.take_writes()
    new.look()
    assert node.cgroups.take_writes() == [] and new.agent.unready() is None
    assert ledger(node)[late.uid] == {"app": late.cpus()}


def test_a_writer_that_keeps_undoing_a_cpuset_gets_a_finding_and_no_fight(make_node, manage):
    node = make_node()
    rig = manage(node)
    _, db, _ = busy(rig)
    home, repairs = db.cpus(), 0
    for _ in range(50):
        overwrite(node, db, "0-7")
        rig.look(1)
        repairs += db.cpus() == home
    assert repairs == STRIKES
    assert ("competing_writer", "db") in {(f.kind, f.pod) for f in rig.warnings}

    rig.look(FIRST_BACKOFF)
    assert db.cpus() == home
    rig.look(CALM)
    assert rig.warnings == []


def test_a_stray_write_now_and_then_is_only_repaired(make_node, manage):
    node = make_node()
    rig = manage(node)
    _, db, _ = busy(rig)
    home = db.cpus()
    for _ in range(2 * STRIKES):
        overwrite(node, db, "0-7")
        rig.look()
        assert db.cpus() == home
        rig.look(CALM + 1)
        assert rig.warnings == []


def test_a_changing_shared_pool_does_not_keep_old_strikes_alive(make_node, manage):
    node = make_node()
    rig = manage(node)
    web = rig.run(best_effort("web"))
    for _ in range(STRIKES + 1):
        overwrite(node, web, "2")
        rig.look()
        for _ in range(2):
            job = node.run(guaranteed("job", app("app", 1)))
            rig.look(CALM * 0.6)
            node.remove(job)
            rig.look(CALM * 0.6)
            rig.look()
    assert rig.warnings == []


def test_a_restart_after_the_reserved_cpu_went_offline_moves_no_one(make_node, manage):
    node = make_node()
    rig = manage(node)
    pod = rig.run(guaranteed("db", app("app", 1)))
    node.set_online(CpuSet(range(1, 8)))
    rig.look()
    rig.restart()
    rig.look()
    assert pod.cpus() == CpuSet([1])


@pytest.mark.parametrize("note", ["kubernetes.io/config.hash", "kubernetes.io/config.mirror"])
def test_an_annotation_cannot_take_another_pods_cpus(make_node, manage, note):
    rig = manage(make_node())
    db = rig.run(guaranteed("db", app("app", 2)))
    home = db.cpus()
    rig.run(best_effort("copy", annotations={note: db.uid}))
    assert db.cpus() == home


def test_an_owner_waits_for_a_neighbour_that_cannot_be_moved_but_not_for_ever(make_node, manage, monkeypatch):
    node = make_node()
    rig = manage(node, nri_socket=None)
    stuck = rig.run(best_effort("web")).containers["app"].id
    update = Cri.update
    monkeypatch.setattr(Cri, "update", lambda cri, cid, pin: cid == stuck or update(cri, cid, pin))
    monkeypatch.setattr(cgroups, "write_value", lambda *_: None)
    db = node.run(LEAKER)

    rig.look()
    assert db.cpus() == ALL_CPUS

    for _ in range(STRIKES):
        rig.look()
    assert len(db.cpus()) == 1
    rig.outlast_grace()
    assert ("competing_writer", "web") in {(f.kind, f.pod) for f in rig.warnings}


def test_an_empty_list_from_the_runtime_frees_nothing(make_node, manage):
    node = make_node()
    rig = manage(node)
    _, db, _ = busy(rig)
    before = ledger(node)
    db.delete(force=True)
    node.runtime.lists_nothing = True
    rig.outlast_grace()
    assert ledger(node) == before
    assert rig.scrape().total("source_up", source="cri") == 0
