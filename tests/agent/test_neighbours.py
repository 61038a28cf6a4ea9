"""Who has which CPUs, who else may run on them, and what that costs."""

import json
import random
import time

import pytest

from corewarden.cli.check import check
from corewarden.demo.sim.cgroups import Layout
from corewarden.demo.sim.machine import Shape
from corewarden.demo.sim.manifest import app, best_effort, guaranteed
from corewarden.model.cpuset import CpuSet
from corewarden.model.neighbours import Counters
from corewarden.model.runtime import Pin
from corewarden.sources.cpu_counters import waited
from tests.agent.harness import ALL_CPUS, LEAKER, wait_for
from tests.rules.fixtures import cpu_state
from tests.sources.scratch import put

DB = guaranteed("db", app("app", 2))


def of_kind(report, kind):
    return [finding for finding in report.audit.findings if finding.kind == kind]


def kernel_counts(cpus, seconds):
    """What the kernel shows after `seconds` of these shares on each CPU: run, waited, throttled."""
    busy = [sum(shares) for shares in cpus]
    full = sum((lost + held) * weight for (_, lost, held), weight in zip(cpus, busy, strict=True)) / sum(busy)
    ran, _, held = (sum(column) * seconds for column in zip(*cpus, strict=True))
    return Counters(ran, full * seconds, held, 0, int(seconds * 10), int(seconds * 5) if held else 0)


def live_through(rig, pod, cpus, seconds=60, each=lambda _: None):
    folder = rig.node.cgroups.folder(pod.containers["app"].id)
    for at in range(0, seconds, 5):
        now = kernel_counts(cpus, at)
        stat = f"usage_usec {now.ran * 1e6:.0f}\nthrottled_usec {now.throttled * 1e6:.0f}\n"
        put(folder / "cpu.stat", f"{stat}nr_periods {now.periods}\nnr_throttled {now.throttled_periods}\n")
        put(
            folder / "cpu.pressure",
            f"some avg10=90.00 total={at}000000\nfull total={now.stalled * 1e6:.0f}\n",
        )
        each(at)
        report = rig.look(5)
    return report


def test_the_estimate_never_exceeds_the_true_wait_and_is_exact_on_busy_cpus():
    chance, start = random.Random(1), Counters(0, 0, 0, 0, 0, 0)
    for _ in range(500):
        always_busy, cpus = chance.random() < 0.5, []
        for _ in range(chance.randint(1, 32)):
            lost, held = (chance.choice((0, chance.uniform(0, 0.4))) for _ in range(2))
            cpus.append(((1 - lost - held) * (1 if always_busy else chance.uniform(0.01, 1)), lost, held))
        truth, found = (
            10 * sum(lost for _, lost, _ in cpus),
            waited(start, kernel_counts(cpus, 10), 10, len(cpus)),
        )
        assert found == pytest.approx(truth, abs=1e-6) if always_busy else found <= truth + 1e-6


def test_one_stolen_cpu_of_many_shows_with_its_candidates(make_node, audit):
    node = make_node("static", shape=Shape(cores=12))
    rig = audit(node)
    big = rig.run(guaranteed("big", app("app", 32)))
    settings, stolen = rig.settings, min(big.cpus())
    for name, cpus in ("backup", "0-47"), ("idle", "0-47"), ("confined", "0"):
        put(settings.cgroup_root / f"system.slice/{name}.service/cpuset.cpus.effective", cpus)
    put(settings.proc_root / "irq/24/smp_affinity_list", f"{stolen}\n")
    (settings.proc_root / "irq/24/eth0-rx").mkdir()

    def others_run(at):
        for name in "backup", "confined":
            put(
                settings.cgroup_root / f"system.slice/{name}.service/cpu.stat", f"usage_usec {at * 200_000}\n"
            )
        counts = (str(at * 900 * (cpu == stolen)) for cpu in range(48))
        put(settings.sysfs_root / "kernel/irq/24/per_cpu_count", ",".join(counts))

    [finding] = of_kind(
        live_through(rig, big, [(0.8, 0.2, 0)] + [(1, 0, 0)] * 31, each=others_run), "cpu_contended"
    )
    assert (finding.pod, finding.severity, finding.cpus) == ("big", "warning", big.cpus())
    assert "losing 20% of one CPU" in finding.summary
    assert (
        "Candidates: system.slice/backup.service (0.20 CPUs in all), interrupt 24 (eth0-rx) (900/s)."
        in finding.summary
    )
    assert rig.scrape().total("container_cpu_wait_seconds_total", pod="big") == pytest.approx(
        0.2 * 55, rel=0.01
    )
    for _ in range(3):
        report = rig.look(5)
    assert not of_kind(report, "cpu_contended") and "cpu_contended" in report.audit.judged


@pytest.mark.parametrize("shown_by", ["its own waiting", "its cpuset"])
def test_a_small_thief_is_named_before_busier_daemons(make_node, audit, shown_by):
    rig = audit(make_node("static"))
    db, host = rig.run(DB), rig.settings.cgroup_root / "system.slice"
    thief = (0.2, 0.8, "0-7") if shown_by == "its own waiting" else (0.2, 0, db.cpus())
    units = {"thief": thief} | {f"daemon{n}": (0.5, 0.02, "0-7") for n in range(4)}

    def others_run(at):
        for name, (use, queued, cpus) in units.items():
            put(host / f"{name}.service/cpuset.cpus.effective", str(cpus))
            put(host / f"{name}.service/cpu.stat", f"usage_usec {at * use * 1e6:.0f}\n")
            put(host / f"{name}.service/cpu.pressure", f"some avg10=0.00 total={at * queued * 1e6:.0f}\n")

    [finding] = of_kind(live_through(rig, db, [(0.8, 0.2, 0), (1, 0, 0)], each=others_run), "cpu_contended")
    assert "Candidates: system.slice/thief.service (0.20 CPUs in all), system.slice/daemon" in finding.summary


@pytest.mark.parametrize(
    ("cpus", "kinds"),
    [
        ([(1, 0, 0)] * 2, set()),  # its own threads wait on each other, which is `some`
        ([(0.96, 0.04, 0), (0.01, 0, 0)], set()),
        ([(0.7, 0, 0.3)] * 2, {"cpu_throttled"}),
        ([(0.6, 0.1, 0.3)] * 2, {"cpu_throttled", "cpu_contended"}),
    ],
)
def test_only_time_lost_to_outsiders_is_contention(make_node, audit, cpus, kinds):
    rig = audit(make_node("static"))
    report = live_through(rig, rig.run(DB), cpus)
    assert {finding.kind for finding in report.audit.findings} == kinds
    withheld = rig.scrape().total("container_cpu_throttled_seconds_total", pod="db")
    assert withheld == pytest.approx(55 * sum(held for *_, held in cpus))


def test_its_pods_quota_is_no_contention(make_node, audit):
    rig = audit(make_node("static"))
    db = rig.run(DB)
    stat = rig.node.cgroups.folder(db.containers["app"].id).parent / "cpu.stat"
    report = live_through(
        rig, db, [(0.7, 0.3, 0)] * 2, each=lambda at: put(stat, f"throttled_usec {at * 600_000}\n")
    )
    assert not of_kind(report, "cpu_contended")


def test_one_burst_is_no_contention(make_node, audit):
    rig = audit(make_node("static"))
    pressure = rig.node.cgroups.folder(rig.run(DB).containers["app"].id) / "cpu.pressure"
    rig.look(10)
    put(pressure, "full total=9000000\n")
    assert not [finding for _ in range(8) for finding in of_kind(rig.look(10), "cpu_contended")]


@pytest.mark.parametrize("layout", [Layout(), Layout(version=1)])
def test_without_pressure_contention_cannot_be_told(make_node, audit, capsys, layout):
    node = make_node("static", layout=layout)
    folder = node.cgroups.folder(node.run(DB).containers["app"].id)
    if layout.version == 2:
        put(folder / "cpu.pressure", "some total=5\n")  # as before Linux 5.13
    rig = audit(node)
    rig.outlast_grace()
    scrape = rig.scrape()
    assert scrape.total("findings", kind="cpu_contended") is None
    assert scrape.total("container_cpu_wait_seconds_total") is None
    assert check(rig.settings, cpu_state=None, memory_state=None, pods=None, output="text") == 0
    assert "Contention cannot be told" in capsys.readouterr().out


def test_exposure_follows_each_kind_of_outsider(make_node, audit):
    rig = audit(make_node("static"))
    db = rig.run(DB)
    assert not of_kind(rig.outlast_grace(), "cpu_exposed")  # its own pause container is no outsider
    rig.run(best_effort("web"))
    host = put(rig.settings.cgroup_root / "system.slice/cpuset.cpus.effective", "0-7")
    put(rig.settings.cgroup_root / "machine.slice/cgroup.events", "populated 0\n")
    irq = put(rig.settings.proc_root / "irq/24/smp_affinity_list", f"0,{min(db.cpus())}\n")
    (irq.parent / "eth0").mkdir()
    put(rig.settings.proc_root / "irq/3/smp_affinity_list", "0-7\n")  # it has no handler
    rig.outlast_grace()
    [finding] = of_kind(rig.outlast_grace(), "cpu_exposed")
    assert (finding.severity, finding.cpus) == ("info", db.cpus())
    assert "the host's system.slice; other pods' pause containers; interrupt 24 (eth0)." in finding.summary
    assert rig.scrape().by("exposed_exclusive_cpus", "to") == {"host": 2, "pause": 2, "irq": 1}
    put(host, str(ALL_CPUS - db.cpus())), put(irq, "0\n")
    rig.outlast_grace()
    assert rig.scrape().by("exposed_exclusive_cpus", "to") == {"host": 0, "pause": 2, "irq": 0}


def test_check_names_healthy_pods_and_does_not_wait_for_what_is_usual(make_node, capsys, monkeypatch):
    node = make_node("static")
    node.run(best_effort("web"))
    db, slept, sleep = node.run(DB), [], time.sleep
    monkeypatch.setattr(
        "corewarden.agent.once.time", type("", (), {"sleep": lambda s: slept.append(s) or sleep(s)})
    )
    assert check(node.settings(grace=3600), cpu_state=None, memory_state=None, pods=None, output="json") == 0
    out = capsys.readouterr().out
    report = json.loads(out[out.index('{\n  "') :])
    named = {
        "namespace": "default",
        "pod": "db",
        "container": "app",
        "cpus": str(db.cpus()),
        "numa_nodes": [0],
    }
    assert (report["containers"], [f["kind"] for f in report["findings"]]) == ([named], ["cpu_exposed"])
    assert len(slept) == 2


def test_the_last_pass_is_served_as_json_and_as_series(make_node, spawn):
    node = make_node("static")
    db = node.run(LEAKER)
    agent = spawn("run", *node.flags(), "--grace=0", "--interval=100ms").wait_ready()
    report = wait_for(lambda: (found := json.loads(agent.get("/report")[1]))["leaked_cpus"] and found)
    assert [(c["pod"], c["container"], CpuSet.parse(c["cpus"])) for c in report["containers"]] == [
        ("db", "app", db.cpus())
    ]
    assert "init_container_leak" in {finding["kind"] for finding in report["findings"]}
    [series] = agent.scrape().series("container_exclusive_cpus")
    assert (series.labels["cpus"], series.value) == (str(db.cpus()), 1)


def test_throttling_of_the_scope_above_cruns_child_cgroup_is_no_contention(make_node, audit):
    rig = audit(make_node("static"))
    db = rig.node.run(DB)
    scope = rig.node.cgroups.folder(db.containers["app"].id)
    for name in "cpuset.cpus.effective", "cpuset.mems.effective", "cgroup.procs":
        put(scope / "container" / name, (scope / name).read_text())
    for at in range(0, 60, 5):
        used = f"usage_usec {at * 1_400_000}\n"
        put(scope / "cpu.stat", f"{used}throttled_usec {at * 600_000}\n")
        put(scope / "container/cpu.stat", f"{used}throttled_usec 0\n")
        put(scope / "container/cpu.pressure", f"full total={at * 300_000}\n")
        report = rig.look(5)
    assert "cpu_contended" in report.audit.judged and not of_kind(report, "cpu_contended")


def test_waiting_on_cpus_that_crio_shares_is_no_contention(make_node, audit):
    rig = audit(node := make_node("static", layout=Layout(runtime="cri-o"), reserved="0-1"))
    dpdk = rig.run(guaranteed("dpdk", app("app", 2), annotations={"cpu-shared.crio.io/app": "enable"}))
    node.cgroups.write(dpdk.containers["app"].id, Pin(dpdk.cpus() | CpuSet([1])), "create")
    assert not of_kind(live_through(rig, dpdk, [(1, 0, 0)] * 2 + [(0.5, 0.5, 0)]), "cpu_contended")


def test_containers_that_share_their_pods_cpus_are_no_outsiders_to_each_other(make_node, audit):
    rig = audit(node := make_node("static"))
    pod = rig.run(guaranteed("pod", app("app", 1), app("helper", 1)))
    both = pod.cpus("app") | pod.cpus("helper")
    for container in pod.containers.values():
        node.cgroups.write(container.id, Pin(both), "create")
    entries = {pod.uid: dict.fromkeys(pod.containers, str(both))}
    state = json.loads(cpu_state(str(ALL_CPUS - both), entries))
    state |= {"podEntries": {pod.uid: {"cpuSet": str(both)}}, "checksum": 0}
    (node.kubelet.root / "cpu_manager_state").write_text(json.dumps(state))
    report = live_through(rig, pod, [(0.5, 0.5, 0)] * 2)
    assert report.node_state.cpu_state.pod_entries and not of_kind(report, "cpu_contended")


@pytest.mark.parametrize(("idle", "contended"), [(70, False), (50, True)])
def test_waiting_for_an_idle_cpu_to_wake_is_no_contention(make_node, audit, idle, contended):
    rig = audit(make_node("static"))
    one = rig.run(guaranteed("one", app("app", 1)))

    def tick(at):
        put(rig.settings.proc_root / "stat", "".join(f"cpu{n} 1 2 3 {at * idle} 0 0\n" for n in ALL_CPUS))

    assert bool(of_kind(live_through(rig, one, [(0.3, 0.2, 0)], each=tick), "cpu_contended")) == contended


def test_a_wrong_irq_root_is_not_a_node_without_interrupts(make_node, manage, tmp_path):
    rig = manage(make_node(), irq_root=tmp_path / "typo")
    rig.run(DB)
    assert "Check --irq-root" in rig.outlast_grace().node_state.health["outsiders"].reason
    assert rig.scrape().by("exposed_exclusive_cpus", "to") == {}


def test_a_missing_interrupt_folder_makes_interrupts_unknown_and_nothing_else(make_node, audit, capsys):
    def series():
        rig.outlast_grace()
        lines = rig.scrape().text.splitlines()
        return {line for line in lines if line.startswith("corewarden_") and "_seconds" not in line}

    rig = audit(make_node("static"))
    rig.run(DB), rig.run(best_effort("web"))
    rig.outlast_grace(), rig.outlast_grace()
    before = series()
    rig.settings.irq.rmdir()
    assert before ^ series() == {'corewarden_exposed_exclusive_cpus{to="irq"} 0.0'}
    assert check(rig.settings, cpu_state=None, memory_state=None, pods=None, output="text") == 0
    assert "Interrupts cannot be told" in capsys.readouterr().out
