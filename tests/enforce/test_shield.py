"""The shield on a simulated host: what it keeps off exclusive CPUs, and that all of it can be undone."""

import contextlib
import itertools
import json
import os
import random
import shutil
from dataclasses import replace
from pathlib import Path

import pytest
from structlog.testing import capture_logs

from corewarden.agent.loop import Agent
from corewarden.cli.release import release
from corewarden.demo.sim.cgroups import Layout
from corewarden.demo.sim.manifest import app, best_effort, guaranteed
from corewarden.enforce.shield import record
from corewarden.enforce.shield.setting import KINDS
from corewarden.enforce.shield.shield import REREAD
from corewarden.linux import files as linux_files
from corewarden.linux import irqbalance, systemd
from corewarden.model.cpuset import EMPTY, CpuSet
from corewarden.model.errors import RefusedError, SourceError
from corewarden.model.runtime import Pin
from corewarden.model.shield import NO_QUOTA, Part, SavedOriginal
from corewarden.settings import Mode
from tests.agent.harness import ALL_CPUS, LEAKER, cli, files
from tests.sim.host import UNITS, Host

WHOLE = frozenset(Part)
DB = guaranteed("db", app("app", 2))
ONE = guaranteed("one", app("app", 1))


class World:
    def __init__(self, node, host, rig):
        self.node, self.host, self.rig = node, host, rig
        self.record = rig.settings.state_dir / "shield.json"

    def pause(self, pod):
        return self.node.cgroups.read(pod.containers["app"].sandbox.id).cpus

    def quotas(self, pod, name="app"):
        """The container's and the pod's."""
        tree = self.node.cgroups
        return tree.quota(f"{pod.cgroup}/{tree.layout.container(pod.containers[name].id)}"), tree.quota(
            pod.cgroup
        )

    def workers(self):
        return CpuSet.from_mask(self.host.workers.read_text())

    def truth(self):
        """Everything that the shield may change."""
        pods = [pod for pod in self.node.pods.values() if "app" in pod.running()]
        return {
            "host": [*map(self.host.cpus, UNITS), self.workers()],
            "pause": [self.pause(pod) for pod in pods],
            "irq": [self.host.affinity(number) for number in (1, 2, 3)],
            "quota": [self.quotas(pod) for pod in pods],
        }

    def release(self, **settings):
        self.rig.stop()
        return release(replace(self.rig.settings, shield=frozenset(), **settings))

    def restart(self, **settings):
        self.rig.settings = replace(self.rig.settings, **settings)
        self.rig.restart()
        return self.rig.look()

    def up(self):
        return self.rig.scrape().by("shield_up", "part")


@pytest.fixture
def world(make_node, audit):
    with contextlib.ExitStack() as stack:

        def make(mode=Mode.AUDIT, shield=WHOLE, socket="systemd/private", layout=None, nri=False, **settings):
            node = make_node("static" if mode is Mode.AUDIT else "none", layout=layout, nri=nri)
            host = stack.enter_context(Host(node, socket))
            return World(node, host, audit(node, mode=mode, shield=frozenset(shield), **settings))

        yield make


def events(logs, name):
    return [line for line in logs if line["event"] == name]


@pytest.mark.parametrize("mode", Mode)
def test_it_follows_the_exclusive_set_and_gives_cpus_back(world, mode):
    w = world(mode)
    web = w.rig.run(best_effort("web"))
    before = w.truth()
    one, db = w.rig.run(ONE), w.rig.run(DB)
    rest = ALL_CPUS - one.cpus() - db.cpus()
    assert len(rest) == 5 and 1 in one.cpus()
    assert w.truth() == {
        "host": [rest] * 4,
        "pause": [rest, rest | one.cpus(), rest | db.cpus()],
        "irq": [rest, rest & w.node.machine.shape.node(0), CpuSet([1])],
        "quota": [(NO_QUOTA, NO_QUOTA)] * 3,
    }
    assert w.rig.scrape().by("exposed_exclusive_cpus", "to") == {"host": 0, "pause": 0, "irq": 1}
    assert w.up() == dict.fromkeys(Part, 1)
    w.rig.follow(one.delete())
    w.rig.look()
    assert w.host.cpus("system.slice") == w.pause(web) == ALL_CPUS - db.cpus()
    assert w.host.affinity(2) == CpuSet([1])
    w.rig.follow(db.delete())
    w.rig.look()
    assert w.truth() == before and json.loads(w.record.read_text())["held"] == {}
    assert set(w.host.systemd.allowed.values()) == {EMPTY}


def test_it_is_off_unless_asked_for_and_then_names_the_parts_that_would_help(world):
    w = world(shield=())
    w.rig.run(best_effort("web")), w.rig.run(DB)
    [finding] = w.rig.outlast_grace().audit.findings
    assert "--shield host,pause,irq keeps them off" in finding.remedy
    assert w.host.cpus("system.slice") == ALL_CPUS and not w.rig.settings.state_dir.exists()


def test_leaked_cpus_are_left_to_the_host(world):
    w = world()
    db = w.rig.run(LEAKER)
    assert w.host.cpus("system.slice") == ALL_CPUS - db.cpus()


@pytest.mark.parametrize("mode", Mode)
def test_a_settled_node_and_a_restart_cost_no_writes(world, mode):
    w = world(mode)
    daemon = w.host.start_irqbalance()
    w.rig.run(best_effort("web")), w.rig.run(ONE)
    daemon.scan()
    w.rig.outlast_grace()
    before, calls = files(w.node), w.host.systemd.calls
    for _ in range(3):
        w.rig.look(REREAD)
    w.restart()
    assert (files(w.node), w.host.systemd.calls) == (before, calls)


@pytest.mark.parametrize("mode", Mode)
def test_a_dry_run_says_each_write_once_and_makes_none(world, mode):
    w = world(mode, dry_run=True)
    w.node.run(best_effort("web")), w.node.run(DB)
    before = files(w.node)
    with capture_logs() as logs:
        w.rig.look(), w.rig.look(REREAD)
    said = [line["what"] for line in events(logs, "shield_write")]
    assert len(said) == len(set(said)) and {*UNITS, "interrupt 1"} < set(said)
    assert files(w.node) == before and not w.host.systemd.calls


def test_it_only_narrows_what_the_administrator_set_before_or_since(world):
    w = world()
    w.host.systemd.allow("system.slice", CpuSet.parse("0-3"))
    w.host.systemd.allow("user.slice", CpuSet([1]))
    one = w.rig.run(ONE)
    assert one.cpus() == w.host.cpus("user.slice") and w.host.cpus("system.slice") == CpuSet.parse("0,2-3")
    w.host.systemd.allow("init.scope", CpuSet.parse("0-1"))
    w.rig.look(REREAD)
    assert w.host.cpus("init.scope") == CpuSet([0])
    w.rig.run(DB)
    assert w.release() == 0
    assert [str(w.host.cpus(unit)) for unit in UNITS] == ["0-3", "1", "0-1"]
    assert [str(w.host.systemd.allowed[unit]) for unit in UNITS] == ["0-3", "1", "0-1"]


def test_no_ancestor_of_a_pod_is_confined(world):
    w = world()
    pods = "kubelet.slice/kubelet-kubepods.slice", "odd.slice/containerd.service/kubepods-pod1.slice:cri:1"
    for path in "kubelet.slice", "kubelet.slice/kubelet.service", "odd.slice", "odd.slice/containerd.service":
        w.host.add_unit(path)
    for path in pods:
        w.host.add_unit(path)
    w.rig.run(DB)
    assert w.host.systemd.allowed.keys() == {*UNITS, "kubelet.service"}


def test_the_reserved_cpus_stay_even_if_the_checkpoint_assigns_them(world):
    w = world(reserved_cpus=CpuSet.parse("0-1"))
    one = w.rig.run(ONE)
    assert one.cpus() == CpuSet([1]) and w.host.cpus("system.slice") == ALL_CPUS


@pytest.mark.parametrize("lost", ["checkpoint", "runtime", "apiserver"])
def test_nothing_is_given_back_on_missing_information(world, lost):
    w = world()
    w.rig.run(best_effort("web")), w.rig.run(DB)
    before = w.truth()
    if lost == "checkpoint":
        w.node.kubelet.cpu.checkpoint.write_text("{")
    else:
        (w.node.runtime if lost == "runtime" else w.node.api).stop()
    w.rig.stop()
    w.rig.agent = Agent(w.rig.settings, clock=lambda: w.rig.now)  # a new one, that has seen nothing yet
    w.rig.outlast_grace(wait=False)
    assert w.truth() == before


def test_a_cpu_that_was_offline_is_given_back_too(world):
    w = world(Mode.MANAGE)
    w.node.set_online(ALL_CPUS - CpuSet([7]))
    web, db = w.rig.run(best_effort("web")), w.rig.run(DB)
    w.node.set_online(ALL_CPUS)
    w.rig.look()
    assert w.host.cpus("system.slice") == w.pause(web) == ALL_CPUS - db.cpus()
    assert w.release() == 0 and w.host.cpus("system.slice") == w.pause(web) == ALL_CPUS


@pytest.mark.parametrize("layout", [Layout(), Layout(2, "cgroupfs"), Layout(1, "cgroupfs")], ids=str)
def test_a_quota_is_lifted_only_while_its_container_is_pinned(world, layout):
    w = world(shield=[Part.QUOTA], layout=layout)
    pod = w.rig.run(guaranteed("db", app("app", 2), app("helper", 0.5)))
    assert w.quotas(pod) == (NO_QUOTA, NO_QUOTA) and w.quotas(pod, "helper")[0] == 50_000
    pod.exit(code=1)
    w.rig.follow(pod)
    assert w.quotas(pod) == (NO_QUOTA, NO_QUOTA)
    w.node.cgroups.write(pod.containers["app"].id, Pin(ALL_CPUS), "cgroup")
    w.rig.look()
    assert w.quotas(pod) == (200_000, 250_000)


def test_a_pod_keeps_its_quota_while_a_container_has_no_other_bound(world):
    w = world(shield=[Part.QUOTA])
    pod = w.rig.run(guaranteed("db", app("app", 2), app("helper", 0.5)))
    w.node.cgroups.set_quota(pod.containers["helper"].id, NO_QUOTA)
    w.rig.look(REREAD)
    assert w.quotas(pod) == (NO_QUOTA, 250_000)


def test_a_resize_is_no_conflict_and_its_quota_is_the_one_given_back(world):
    w = world(Mode.MANAGE, shield=[Part.QUOTA])
    db = w.rig.run(DB)
    for quota in 300_000, 400_000, 100_000, 500_000:
        w.node.cgroups.set_quota(db.containers["app"].id, quota)
        report = w.rig.look(REREAD)
        assert w.quotas(db)[0] == NO_QUOTA and not report.node_state.shield.contested
    assert w.release() == 0 and w.quotas(db) == (500_000, 200_000)


def test_irqbalance_keeps_its_own_bans_through_a_restart_of_either(world):
    w = world(shield=[Part.IRQ])
    own = CpuSet.parse("3,7")
    daemon = w.host.start_irqbalance(own)
    one = w.rig.run(ONE)
    assert daemon.told == own | one.cpus() and w.host.affinity(2) == CpuSet.parse("0,2")
    w.restart()  # before the daemon shows the ban
    daemon.scan()
    db = w.rig.run(DB)
    w.restart()  # while it shows an older one of ours
    w.rig.follow(one.delete())
    w.rig.look()
    assert daemon.told == own | db.cpus()
    daemon.stop()
    daemon = w.host.start_irqbalance(CpuSet([6]))
    w.rig.look(REREAD)
    assert daemon.told == CpuSet([6]) | db.cpus()
    assert w.release() == 0 and daemon.told == CpuSet([6])


def test_an_interrupt_that_the_kernel_refuses_to_move_is_reported_and_not_retried(world, monkeypatch):
    w, tries, plain = world(shield=[Part.IRQ]), [], os.open

    def refusing(path, flags, *rest, **options):
        if path == w.host.affinity_file(2) and flags & os.O_WRONLY:
            tries.append(path)
            raise OSError(5, "Input/output error")
        return plain(path, flags, *rest, **options)

    monkeypatch.setattr(os, "open", refusing)
    w.rig.run(ONE), w.rig.run(DB)
    [finding] = w.rig.outlast_grace().audit.findings
    assert "interrupt 2 (device2) (and 1 more)" in finding.summary and "Only the kernel" in finding.remedy
    assert len(tries) == 1 and w.up() == {"irq": 1}


def test_a_competing_writer_gets_a_back_off_and_a_finding_which_ends_with_it(world):
    w = world()
    db = w.rig.run(DB)
    calls = w.host.systemd.calls
    for _ in range(20):
        w.host.systemd.allow("system.slice", ALL_CPUS)
        w.rig.look(10)
    [finding] = w.rig.warnings
    assert finding.kind == "competing_writer" and "system.slice" in finding.summary
    assert w.host.systemd.calls - calls <= 5
    for _ in range(20):
        w.rig.look(30)
    assert w.host.cpus("system.slice") == ALL_CPUS - db.cpus() and not w.rig.warnings


@pytest.mark.parametrize("lack", ["systemd", "cgroup v2", "irq mount", "answer"])
def test_a_part_that_cannot_work_says_so_once_and_stops_nothing_else(world, lack, monkeypatch):
    w = world(Mode.MANAGE, layout=Layout(1 if lack == "cgroup v2" else 2, "cgroupfs"))
    if lack == "systemd":
        w.host.systemd.stop()
    elif lack == "irq mount":
        shutil.rmtree(w.rig.settings.irq)
    elif lack == "answer":
        monkeypatch.setattr(systemd, "TIMEOUT", 0.05)
        w.host.systemd.awake.clear()
    with capture_logs() as logs:
        web, db = w.rig.run(best_effort("web")), w.rig.run(DB)
        w.rig.follow(db.delete())
        db = w.rig.run(DB)
        w.rig.outlast_grace()
    down = "irq" if lack == "irq mount" else "host"
    assert [line["part"] for line in events(logs, "shield_down")] == [down]
    assert w.up() == dict.fromkeys(Part, 1) | {down: 0} and not w.rig.warnings
    assert w.pause(web) == w.workers() == ALL_CPUS - db.cpus() and w.quotas(db) == (NO_QUOTA, NO_QUOTA)


def test_a_busy_systemd_is_not_taken_for_a_hung_one(world):
    w = world(Mode.MANAGE)
    w.host.systemd.lag = 0.05
    db = w.rig.run(DB)
    assert w.host.cpus("system.slice") == ALL_CPUS - db.cpus()
    assert w.quotas(db) == (NO_QUOTA, NO_QUOTA)
    systemd.Systemd(w.rig.settings.run).ping()  # It raises if there is no answer.


def test_the_system_bus_serves_where_there_is_no_private_socket(world):
    w = world(socket="dbus/system_bus_socket")
    db = w.rig.run(DB)
    assert w.host.cpus("system.slice") == ALL_CPUS - db.cpus()


def test_nothing_changes_that_is_not_on_disk_first(world, monkeypatch):
    w = world()
    w.rig.run(best_effort("web"))
    db = w.node.run(DB)
    before = w.truth()

    def full(path, text):
        raise OSError(28, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(record, "replace_file", full)
        w.rig.outlast_grace()
    assert w.truth() == before and w.up() == dict.fromkeys(Part, 0)
    w.rig.look(REREAD)
    assert w.host.cpus("system.slice") == ALL_CPUS - db.cpus() and w.up() == dict.fromkeys(Part, 1)


class Killed(BaseException):
    pass


@contextlib.contextmanager
def killed_after(steps, monkeypatch):
    """Ends what runs inside once it has made this many writes, to the record or to the node."""
    count = itertools.count(1)

    def dying(write):
        def call(*args):
            write(*args)
            if next(count) >= steps:
                raise Killed

        return call

    with monkeypatch.context() as patch, contextlib.suppress(Killed):
        patch.setattr(record, "replace_file", dying(linux_files.replace_file))
        for kind in KINDS.values():
            patch.setattr(kind, "write", dying(kind.write))
        yield


@pytest.mark.parametrize("mode", Mode)
def test_release_restores_what_was_found_after_a_kill_at_any_step(world, mode, monkeypatch):
    w, chance = world(mode, shield=()), random.Random(1)
    monkeypatch.setattr(KINDS["irqbalance"], "await_shown", lambda _: None)
    daemon = w.host.start_irqbalance(CpuSet([7]))
    w.host.systemd.allow("user.slice", CpuSet.parse("0-5"))
    w.rig.run(best_effort("web")), w.rig.run(ONE)
    if mode is Mode.MANAGE:  # It has begun to shield by itself.
        assert w.release() == 0
    for steps in range(1, 16):
        before = w.truth()
        w.rig.settings = replace(w.rig.settings, shield=WHOLE)
        w.rig.restart()
        with killed_after(steps, monkeypatch):
            w.rig.look()
        db = w.node.run(DB)
        w.rig.restart()
        with killed_after(chance.randint(1, 16), monkeypatch):
            w.rig.look()
        w.node.remove(db)
        with killed_after(chance.randint(1, 16), monkeypatch):
            w.release()
        assert release(w.rig.settings) == 0
        assert (w.truth(), daemon.told) == (before, CpuSet([7])) and not w.record.exists()
        daemon.scan()


def test_release_under_static_undoes_the_shield_alone_once_the_agent_has_gone(world):
    w = world()
    w.node.run(best_effort("web"))
    db = w.node.run(DB)
    before, own = w.truth(), db.cpus()
    w.rig.look()
    with pytest.raises(RefusedError, match="Stop it first"):
        release(w.rig.settings)
    w.rig.stop()
    shielded = w.truth()
    assert cli("release", *w.node.flags(), "--dry-run").returncode == 0 and w.truth() == shielded != before
    result = cli("release", *w.node.flags())
    assert result.returncode == 0, result.stderr
    assert (w.truth(), db.cpus()) == (before, own) and not w.record.exists()


def test_release_does_not_unpin_a_container_whose_quota_it_could_not_put_back(world):
    w = world(Mode.MANAGE)
    db = w.rig.run(DB)
    w.node.runtime.updates = "refuse"
    with pytest.raises(SourceError, match="quota: the container runtime"):
        w.release()
    assert len(db.cpus()) == 2 and w.host.cpus("system.slice") == ALL_CPUS
    w.node.runtime.updates = "apply"
    assert w.release() == 0 and (db.cpus(), w.quotas(db)) == (ALL_CPUS, (200_000, 200_000))


@pytest.mark.parametrize("kept", [(), (Part.HOST,)])
def test_a_part_taken_out_is_undone_or_reported_until_it_can_be(world, kept):
    w = world()
    w.node.run(best_effort("web")), w.node.run(ONE)
    before = w.truth()
    w.rig.look()
    shielded = w.truth()
    with capture_logs() as logs:
        w.restart(shield=frozenset(kept), irq_root=w.node.root / "unmounted")
        w.rig.look(REREAD)
    assert [line["part"] for line in events(logs, "shield_not_undone")] == ["irq"]
    assert w.up() == dict.fromkeys(kept, 1) | {"irq": 0}
    assert w.truth() == before | {part: shielded[part] for part in (*kept, "irq")}
    w.restart(irq_root=None)
    assert w.truth() == before | {part: shielded[part] for part in kept}
    assert w.up() == dict.fromkeys(kept, 1) and w.record.exists() == bool(kept)


def test_a_reboot_drops_the_record(world):
    w = world()
    w.rig.run(DB)
    w.rig.stop()
    w.node.reboot()
    w.host.systemd.allow("system.slice", kept := w.host.cpus("system.slice"))  # now the administrator's
    assert w.release() == 0 and not w.record.exists() and w.host.cpus("system.slice") == kept


@pytest.mark.parametrize(
    ("text", "why"),
    [
        ('{"version": 2}', "of format 2"),
        ("", "corrupt"),
        ("[]", "corrupt"),
        ("[" * 100_000, "corrupt"),
        ('{"version": 1, "boot_id": "", "held": {"what/": {"found": "0", "ours": []}}}', "corrupt"),
        ('{"version": 1, "boot_id": "", "held": {"irq/1": {"found": "", "ours": []}}}', "corrupt"),
        ('{"version": 1, "boot_id": "", "held": {"quota/a/b": {"found": 1e999, "ours": []}}}', "corrupt"),
    ],
    ids=range(7),
)
def test_a_record_that_cannot_be_read_is_left_alone_and_so_is_the_node(world, text, why):
    w = world()
    w.rig.run(DB)
    w.rig.stop()
    w.record.write_text(text)
    w.node.run(ONE)
    before = w.truth()
    w.restart()
    assert w.truth() == before and w.up() == dict.fromkeys(Part, 0)
    with pytest.raises(SourceError, match=why):
        w.release()
    assert w.record.read_text() == text


def test_a_record_that_someone_removes_is_written_again(world):
    w = world()
    w.rig.run(DB)
    text = w.record.read_text()
    shutil.rmtree(w.record.parent)
    w.rig.look(REREAD)
    assert w.record.read_text() == text
    with pytest.raises(RefusedError):
        release(w.rig.settings)


def test_a_record_of_format_1_opens_whole(tmp_path):
    sample = Path(__file__).with_name("shield-v1.json")
    shutil.copy(sample, tmp_path / "shield.json")
    boot = "0f0e6f3c-5b1e-4a57-9d52-7c1f1b7a4e10"
    held = record.Record(tmp_path).load(boot)
    assert {key.partition("/")[0] for key in held} == KINDS.keys()
    assert held["irq/2"] == SavedOriginal(CpuSet([1]), (CpuSet([0, 3]),))
    assert held["quota/e3e70682-c209-4cac-a29f-6fbed82c07cd/9b27"] == SavedOriginal(
        200_000, (200_000, NO_QUOTA)
    )


def test_an_nri_reply_does_not_wait_for_systemd(world, monkeypatch):
    w, born = world(Mode.MANAGE, nri=True), []
    w.rig.run(best_effort("web"))
    w.node.nri.wait_for_plugin()
    w.node.run(ONE)
    plain = systemd.Systemd.ping

    def slow(self):  # the pass is held here, as by a systemd that is slow to answer
        if not born:
            born.append(w.node.run(DB).containers["app"].started_on)
        plain(self)

    monkeypatch.setattr(systemd.Systemd, "ping", slow)
    w.rig.look()
    assert len(born[0]) == 2


def test_an_irqbalance_that_answers_nonsense_does_not_keep_interrupts_on_exclusive_cpus(world, monkeypatch):
    w = world(shield=[Part.IRQ])
    w.host.start_irqbalance()
    monkeypatch.setattr(irqbalance, "_ask", lambda *_: "\x1b[2J")
    one = w.rig.run(ONE)
    assert w.host.affinity(1) == ALL_CPUS - one.cpus() and w.up() == {"irq": 0}


@pytest.mark.parametrize("found", ["0-2", "0-7"])
def test_a_unit_that_stops_has_its_own_cpus_for_its_next_start(world, found):
    w = world()
    w.host.add_unit("batch.slice")
    w.host.systemd.allow("batch.slice", CpuSet.parse(found))
    w.rig.run(ONE)
    shutil.rmtree(w.node.cgroups.root / "batch.slice")
    w.rig.look(REREAD)
    assert str(w.host.systemd.allowed["batch.slice"]) == found.replace("0-7", "") and w.up()["host"] == 1
    assert "batch" not in w.record.read_text()


def test_a_scope_that_has_ended_is_no_fault(world):
    w = world()
    w.host.add_unit("job.scope")
    w.rig.run(ONE)
    shutil.rmtree(w.node.cgroups.root / "job.scope")
    assert w.release() == 0


@pytest.mark.parametrize("call", ["access", "statvfs", "open"])
@pytest.mark.parametrize("what", ["pause", "irq"])
def test_what_ends_between_two_system_calls_is_no_fault(world, monkeypatch, what, call):
    w = world()
    sandbox = w.rig.run(best_effort("passing")).containers["app"].sandbox.id
    folder = w.node.cgroups.folder(sandbox) if what == "pause" else w.rig.settings.irq / "1"
    real, name = getattr(os, call), "cpuset.cpus" if what == "pause" else "smp_affinity_list"

    def ending_first(path, *args, **options):
        if path in (folder / name, str(folder / name)) and folder.exists():
            folder.rename(w.node.cgroups.root.parent / "ended")
        return real(path, *args, **options)

    monkeypatch.setattr(os, call, ending_first)
    with capture_logs() as logs:
        w.rig.run(DB)
    assert not folder.exists() and "shield_down" not in {each["event"] for each in logs}


def test_a_write_that_never_takes_is_a_fault_and_no_conflict(world, monkeypatch):
    w = world()
    monkeypatch.setattr(w.host.systemd, "allow", lambda *_: None)
    w.rig.run(ONE)
    for _ in range(20):
        w.rig.look(10)
    assert w.up()["host"] == 0 and not w.rig.warnings and w.host.systemd.calls <= 6 * len(UNITS)


def test_reloads_resizes_and_irqbalances_own_moves_are_no_conflict(world):
    w = world()
    w.host.systemd.allow("system.slice", own := CpuSet.parse("0-3"))
    one = w.rig.run(ONE)
    for _ in range(5):
        w.host.systemd.allow("system.slice", own)
        w.node.cgroups.set_quota(one.containers["app"].id, 100_000)
        assert not w.rig.look(60).node_state.shield.contested
        assert (w.host.cpus("system.slice"), w.quotas(one)[0]) == (own - one.cpus(), NO_QUOTA)
    for _ in range(4):
        w.host.affinity_file(1).write_text(str(w.node.run(ONE).cpus()))
        assert not w.rig.look(1).node_state.shield.contested


def test_an_interrupt_whose_cpu_has_gone_offline_is_given_every_other(world):
    w = world(Mode.MANAGE)
    w.rig.run(ONE)
    w.rig.stop()
    w.node.set_online(ALL_CPUS - CpuSet([1]))
    assert w.release() == 0 and w.host.affinity(2) == ALL_CPUS


def test_containers_that_share_a_pod_level_set_keep_their_quotas(world):
    w = world(shield=[Part.QUOTA])
    db = w.node.run(DB)
    entries, whole = {db.uid: {"app": str(db.cpus())}}, {db.uid: {"cpuSet": str(db.cpus())}}
    state = {"policyName": "static", "defaultCpuSet": str(ALL_CPUS - db.cpus()), "entries": entries}
    w.node.kubelet.cpu.checkpoint.write_text(json.dumps(state | {"podEntries": whole, "checksum": 0}))
    state = w.rig.look().node_state.cpu_state
    assert state.pod_entries and not state.defects and w.quotas(db) == (200_000, 200_000)


def test_a_record_whose_lock_has_passed_to_another_is_not_written(tmp_path):
    one, other = record.Record(tmp_path / "state"), record.Record(tmp_path / "state")
    with contextlib.closing(one), contextlib.closing(other):
        one.lock()
        shutil.rmtree(tmp_path / "state")
        other.save("boot", {"irq/1": SavedOriginal(ALL_CPUS, ())})
        with pytest.raises(RefusedError, match="another agent holds"):
            one.save("boot", {})
        assert list(other.load("boot")) == ["irq/1"]


def test_a_record_that_cannot_be_seen_is_not_taken_for_none(tmp_path):
    (loop := tmp_path / "loop").symlink_to("loop")
    with pytest.raises(SourceError, match="Too many levels"):
        record.Record(loop).load("boot")
