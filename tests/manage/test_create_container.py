"""The real agent on the simulated node. A pass runs only where a test asks for one."""

import threading
from contextlib import ExitStack, contextmanager

import pytest

from corewarden.agent.loop import Agent
from corewarden.demo.sim.manifest import app, burstable, guaranteed, init
from corewarden.demo.sim.runtime import UNSET
from corewarden.enforce.ledgerfile import LedgerFile
from corewarden.model.cpuset import CpuSet
from corewarden.settings import Mode
from tests.runtime.wire import WAIT, until

ONLINE = CpuSet.parse("0-7")
DB = guaranteed("db", app("app", 2))
WEB = burstable("web", app("app", 0.5))
WARM = guaranteed("warm", init("load", 4), app("app", 1))


@pytest.fixture
def budget(monkeypatch):
    """Sets how long a reply may wait. It starts long, so that a busy test machine causes no fallback."""

    def change(seconds):
        monkeypatch.setattr("corewarden.manage.nrihandler.BUDGET", seconds)

    change(WAIT / 2)
    return change


@pytest.fixture
def node(make_node, budget):
    made = make_node(nri=True)
    made.nri.timeout = WAIT
    return made


@contextmanager
def managing(node):
    with Agent(node.settings(mode=Mode.MANAGE, reserved_cpus=CpuSet([0]), interval=3600)) as agent:
        agent.run_pass()
        node.nri.wait_for_plugin()
        yield agent


@pytest.fixture
def agent(node):
    with managing(node) as made:
        yield made


@pytest.fixture
def web(node, agent):
    pod = node.run(WEB)
    agent.run_pass()
    return pod


@contextmanager
def looping(agent):
    thread = threading.Thread(target=agent.run_forever)
    thread.start()
    try:
        yield
    finally:
        agent.stop()
        thread.join()


@contextmanager
def stalled_disk(monkeypatch):
    """Gives an event that is set once a save is waiting."""
    reached, release, save = threading.Event(), threading.Event(), LedgerFile.save

    def slow(self, ledger):
        reached.set()
        release.wait(WAIT)
        save(self, ledger)

    monkeypatch.setattr(LedgerFile, "save", slow)
    try:
        yield reached
    finally:
        release.set()


def started_on(pod, name="app"):
    return pod.containers[name].started_on


def counted(agent, name, **labels):
    samples = (sample for family in agent.metrics.registry.collect() for sample in family.samples)
    return sum(
        s.value for s in samples if s.name == f"corewarden_{name}" and labels.items() <= s.labels.items()
    )


def moves(node):
    """The running containers whose cpuset was written since the last call, in order, and through what."""
    return [(write.container_id, write.via) for write in node.cgroups.take_writes() if write.via != "create"]


def passes_until(agent, condition):
    until(lambda: agent.run_pass() and condition())


def apart(owner, count, neighbour):
    return len(owner.cpus()) == count and neighbour.cpus() == ONLINE - owner.cpus()


def test_one_reply_shrinks_the_neighbour_and_pins_the_new_container(node, agent, web):
    node.cgroups.take_writes()
    db = node.run(DB)
    assert started_on(db) == db.cpus()
    assert apart(db, 2, web)
    assert moves(node) == [(web.containers["app"].id, "nri")]
    agent.run_pass()
    assert moves(node) == [(web.containers["app"].sandbox.id, "cgroup")]
    assert counted(agent, "nri_fallbacks_total") == 0


@pytest.mark.parametrize("manifest", [DB, WEB], ids=["exclusive", "shared"])
def test_a_cgroup_that_runc_is_still_setting_up_is_left_alone_until_the_start(node, agent, manifest):
    node.run(guaranteed("cache", app("app", 1)))
    pod = node.create(manifest)
    pod.step()
    created = pod._create(manifest.member("app"))
    node.cgroups.add_container(pod.cgroup, created.id, UNSET, 1)
    agent.run_pass()
    assert node.runtime.cpuset_updates == 0
    node.cgroups.remove_container(created.id)
    wanted, created.pin = created.pin, UNSET  # a runtime that lost the reply
    node.runtime.start_container(created)
    agent.run_pass()
    assert node.cgroups.read(created.id).cpus == wanted.cpus != ONLINE


def test_a_pass_does_not_repeat_a_reply_that_the_runtime_is_applying(node, agent, web, monkeypatch):
    create = node.nri.create

    def overtaken(*args, **options):
        reply = create(*args, **options)
        agent.run_pass()
        return reply

    monkeypatch.setattr(node.nri, "create", overtaken)
    assert apart(node.run(DB), 2, web)
    agent.run_pass()
    assert node.runtime.cpuset_updates == 0


def test_pods_born_between_two_passes_never_meet(node, agent):
    early, one, late, two = (node.run(manifest) for manifest in (WEB, DB, WEB, DB))
    assert started_on(late) == ONLINE - started_on(one)
    assert len(started_on(one) | started_on(two)) == 4
    assert early.cpus() == late.cpus() == ONLINE - one.cpus() - two.cpus()


def test_restarted_container_starts_on_its_old_cpus(node, agent, web):
    db = node.run(DB)
    before = db.cpus()
    db.exit(code=1)
    agent.run_pass()
    assert started_on(db.settle()) == before


@pytest.mark.parametrize(("deleted", "still_held"), [(True, 0), (False, 2)])
def test_exit_frees_only_an_ending_pod_and_before_cri_lists_it(
    node, agent, web, monkeypatch, deleted, still_held
):
    db = node.run(DB)
    if deleted:
        db.delete()
        agent.watcher.wait_until(lambda: agent.watcher.view().pods[db.uid].deleting, WAIT)
    agent.run_pass()
    assert apart(db, 2, web)
    notify, shared = node.nri.notify, []

    def notify_then_pass(*event):
        notify(*event)
        agent.run_pass()
        shared.append(web.cpus())

    monkeypatch.setattr(node.nri, "notify", notify_then_pass)
    db.exit(code=1)
    assert len(ONLINE - shared[0]) == still_held


def test_init_container_borrows_again_before_it_runs_again(node, agent, web):
    warm = node.run(WARM)
    own = warm.cpus()
    assert len(started_on(warm, "load")) == 4
    passes_until(agent, lambda: apart(warm, 1, web))

    warm.kill_sandbox()
    warm.settle(until="load")
    assert len(started_on(warm, "load")) == 4
    assert web.cpus() == ONLINE - started_on(warm, "load")

    assert started_on(warm.settle()) == own
    passes_until(agent, lambda: apart(warm, 1, web))


def test_creation_waits_for_a_spec_that_is_late(node, agent, web, monkeypatch):
    wait_until = agent.watcher.wait_until

    def release_then_wait(condition, timeout):
        node.api.hold_watches(False)
        return wait_until(condition, timeout)

    monkeypatch.setattr(agent.watcher, "wait_until", release_then_wait)
    node.api.hold_watches(True)
    assert len(started_on(node.run(DB))) == 2


def test_without_its_spec_a_container_starts_shared_is_counted_and_is_pinned_later(
    node, agent, web, budget, monkeypatch
):
    first = node.run(DB)
    budget(0.01)
    monkeypatch.setattr("corewarden.runtime.nrievents._run", lambda _: None)  # a request that tells nothing
    node.api.hold_watches(True)
    db, other = node.run(DB), node.run(WEB)
    assert started_on(db) == started_on(other) == ONLINE - first.cpus()
    assert (
        counted(agent, "nri_fallbacks_total") == counted(agent, "nri_fallbacks_total", reason="no_spec") == 1
    )

    node.api.hold_watches(False)
    passes_until(agent, lambda: len(db.cpus()) == 2)
    assert web.cpus() == other.cpus() == ONLINE - first.cpus() - db.cpus()


def test_slow_ledger_gives_out_nothing_new_and_the_container_is_pinned_later(
    node, agent, web, budget, monkeypatch
):
    old = node.run(DB)
    own = old.cpus()
    budget(0.01)
    with stalled_disk(monkeypatch):
        db = node.create(DB)
        until(lambda: db.uid in agent.watcher.view().pods)
        assert started_on(db.settle()) == ONLINE - own
        old.exit(code=1)
        assert started_on(old.settle()) == own
    assert (
        counted(agent, "nri_fallbacks_total") == counted(agent, "nri_fallbacks_total", reason="ledger") == 1
    )
    passes_until(agent, lambda: len(db.cpus()) == 2)
    assert web.cpus() == ONLINE - own - db.cpus()


@pytest.mark.parametrize("force", [False, True], ids=["graceful", "forced"])
def test_cpus_return_without_waiting_for_the_tick(node, agent, web, force):
    db = node.run(DB)
    with looping(agent):
        db.delete(force=force).step()
        until(lambda: web.cpus() == ONLINE)


def test_what_was_born_while_the_runtime_socket_was_away_is_pinned_on_resynchronising(node, agent, web):
    node.nri.stop()
    missed = node.run(DB)
    assert started_on(missed) == ONLINE
    passes_until(agent, lambda: agent.report.node_state.health["nri"])
    assert apart(missed, 2, web)

    node.nri.start()
    node.nri.wait_for_plugin()
    after = node.run(DB)
    assert len(started_on(after) - missed.cpus()) == 2
    assert agent.run_pass().node_state.health["nri"] is None


def test_restarted_agent_moves_no_one_and_pins_at_creation_again(node):
    with managing(node):
        web, db = node.run(WEB), node.run(DB)
    own, missed = db.cpus(), node.run(WEB)
    assert started_on(missed) == ONLINE
    with managing(node):
        after = node.run(DB)
        assert db.cpus() == own
        assert len(started_on(after) - own) == 2
        assert web.cpus() == missed.cpus() == ONLINE - own - after.cpus()


def test_creations_beside_a_running_loop_neither_deadlock_nor_overlap(node, agent, web):
    single = guaranteed("one", app("app", 1))
    with looping(agent):
        for _ in range(4):
            pods = [node.run(single) for _ in range(5)]
            taken = CpuSet(cpu for pod in pods for cpu in started_on(pod))
            assert len(taken) == 5
            assert web.cpus().isdisjoint(taken)
            node.remove(*pods)
            until(lambda: web.cpus() == ONLINE)
    assert (node.nri.dropped, counted(agent, "nri_fallbacks_total")) == (0, 0)


def test_pass_during_a_creation_does_not_write_to_the_unstarted(node, agent, web, monkeypatch):
    """The runtime does not know the container yet, so the write could only fail."""
    wait_until = agent.watcher.wait_until

    def pass_then_wait(condition, timeout):
        agent.run_pass()
        node.api.hold_watches(False)
        return wait_until(condition, timeout)

    monkeypatch.setattr(agent.watcher, "wait_until", pass_then_wait)
    node.api.hold_watches(True)
    assert len(started_on(node.run(DB))) == 2
    assert counted(agent, "cpuset_writes_total", result="failed") == 0


def test_rerun_waits_for_a_save_that_is_taking_its_cpus_back(node, agent, web, budget, monkeypatch):
    warm = node.run(WARM)
    passing = threading.Thread(target=agent.run_pass)
    with ExitStack() as stack:
        stack.callback(passing.join)
        saving = stack.enter_context(stalled_disk(monkeypatch))
        passing.start()
        assert saving.wait(WAIT)
        budget(0.01)
        warm.kill_sandbox()
        warm.settle(until="load")
        assert counted(agent, "nri_fallbacks_total", reason="ledger") == 1
    passes_until(agent, lambda: len(warm.cpus("load")) == 4 and web.cpus() == ONLINE - warm.cpus("load"))


def test_reply_moves_the_shared_before_a_neighbour_whose_pin_is_overdue(node, agent, budget, monkeypatch):
    budget(0.01)
    node.api.hold_watches(True)
    with monkeypatch.context() as patch:
        patch.setattr("corewarden.runtime.nrievents._run", lambda _: None)
        overdue, web = node.run(DB), node.run(WEB)
    node.api.hold_watches(False)
    budget(WAIT / 2)
    node.cgroups.take_writes()
    node.run(DB)
    assert moves(node) == [(pod.containers["app"].id, "nri") for pod in (web, overdue)]


def test_creations_in_the_middle_of_a_neighbours_move_win(node, agent, web):
    started, due, update = [], [], node.runtime.update

    def update_then_creation(container, pin, via):
        update(container, pin, via)
        if due and container is web.containers["app"]:
            started.append(node.create(guaranteed(due.pop(), app("app", 1))).settle())

    node.runtime.update = update_then_creation
    for turn in range(3):
        leaver = node.run(guaranteed(f"leaver-{turn}", app("app", 2)))
        agent.run_pass()
        due.extend((f"a-{turn}", f"b-{turn}"))
        node.remove(leaver)
        passes_until(agent, lambda: started)
        due.clear()  # the second is created only if the pass writes again
        assert all(len(pod.cpus()) == 1 and pod.cpus().isdisjoint(web.cpus()) for pod in started)
        assert not agent.report.node_state.contested
        node.remove(*started)
        started.clear()
        passes_until(agent, lambda: web.cpus() == ONLINE)
