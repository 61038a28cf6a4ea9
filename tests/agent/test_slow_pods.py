"""Why a pinned container is slow, how much it uses, and who had which CPUs. The counters are literals."""

import pytest
from structlog.testing import capture_logs

from corewarden.demo.sim.manifest import app, guaranteed
from corewarden.settings import Mode
from tests.sources.scratch import put

KINDS = {"sibling_busy", "threads_piled", "memory_remote"}
MIB = 1 << 20


class Kernel:
    """Advances one container's counters, and those of the node's CPUs, as the kernel would."""

    def __init__(self, rig, pod):
        self.rig, self.folder = rig, rig.node.cgroups.folder(pod.containers["app"].id)
        self.ticks = {cpu: [0, 0] for cpu in range(8)}
        self.totals = {"some": 0, "full": 0, "used": 0}

    def run(self, busy, *, some=0.0, full=0.0, used=0.0, anon=(MIB, 0), seconds=90):
        put(self.folder / "memory.numa_stat", "anon N0={} N1={}\nfile N0=0 N1=9999999999\n".format(*anon))
        for _ in range(seconds // 10):
            for cpu, ticks in self.ticks.items():
                ticks[0] += round(1000 * busy.get(cpu, 0))
                ticks[1] += round(1000 * (1 - busy.get(cpu, 0)))
            for name, share in ("some", some), ("full", full), ("used", used):
                self.totals[name] += round(share * 10e6)
            rows = (f"cpu{cpu} {ran} 0 0 {idle} 0 0 0 0 0 0\n" for cpu, (ran, idle) in self.ticks.items())
            put(self.rig.settings.proc_root / "stat", "".join(rows))
            put(self.folder / "cpu.pressure", "some total={some}\nfull total={full}\n".format(**self.totals))
            put(self.folder / "cpu.stat", "usage_usec {used}\n".format(**self.totals))
            report = self.rig.look(10)
        assert report.audit.judged >= KINDS
        return {each.kind: each for each in report.audit.findings if each.kind in KINDS}


@pytest.fixture
def pinned(make_node, audit):
    def start(count):
        rig = audit(make_node("static"))
        pod = rig.run(guaranteed("db", app("app", count), deployment="db"))
        return Kernel(rig, pod), pod

    return start


def test_a_busy_sibling_is_measured_and_clears(pinned):
    kernel, pod = pinned(1)
    assert str(pod.cpus()) == "1", "its sibling is CPU 0"
    assert not kernel.run({1: 1, 0: 0.3, 2: 1}, used=1)
    [found] = kernel.run({1: 1, 0: 0.9}, used=1).values()
    assert (found.kind, found.severity, str(found.cpus)) == ("sibling_busy", "info", "1")
    assert "CPU 0, which others keep 90% busy" in found.summary
    assert "cpu: 2" in found.remedy and "full-pcpus-only" in found.remedy
    assert not kernel.run({1: 1}, used=1, seconds=20)


def test_piled_threads_are_measured_and_clear(pinned):
    kernel, pod = pinned(4)
    assert str(pod.cpus()) == "4-7"
    found = kernel.run({4: 1, 5: 0.02}, some=0.95, used=1, anon=(0, MIB))["threads_piled"]
    assert str(found.cpus) == "4" and "for 97% of the time, and leave its CPUs 5-7 98% idle" in found.summary
    assert not kernel.run(dict.fromkeys(range(4, 8), 1), used=4, seconds=20)


def test_one_crowded_cpu_shows_in_a_large_container(pinned):
    kernel, _ = pinned(7)
    found = kernel.run(dict.fromkeys(range(1, 7), 1), some=1 / 6, used=6)["threads_piled"]
    assert "for 100% of the time, and leave its CPU 7 100% idle" in found.summary


def test_no_count_of_cpus_is_advised_that_the_node_would_refuse(pinned):
    kernel, _ = pinned(7)
    assert "cpu: 6" in kernel.run({0: 1})["sibling_busy"].remedy


@pytest.mark.parametrize(
    ("busy", "pressure"),
    [
        (dict.fromkeys(range(4, 8), 1), {"some": 1}),
        (dict.fromkeys(range(4, 8), 0.4), {"some": 0.4}),
        ({4: 1}, {}),
        ({4: 1}, {"some": 0.5, "full": 0.5}),
    ],
    ids=["more threads than CPUs", "in bursts", "one thread", "an outsider"],
)
def test_a_container_that_is_merely_busy_raises_none_of_them(pinned, busy, pressure):
    kernel, _ = pinned(4)
    assert not kernel.run(busy, anon=(MIB, 900 * MIB), **pressure)


@pytest.mark.parametrize(
    ("local", "remote", "figure"), [(20, 60, "60 MiB of its 80 MiB"), (1, 31, ""), (100, 100, "")]
)
def test_remote_memory_counts_if_it_is_most_and_enough(pinned, local, remote, figure):
    kernel, _ = pinned(2)
    found = kernel.run({}, anon=(local * MIB, remote * MIB))
    assert [figure in each.summary for each in found.values()] == ([True] if figure else [])
    assert not kernel.run({}, anon=(remote * MIB, 0), seconds=60)


def test_without_the_kernels_counters_the_answer_is_unknown(pinned):
    kernel, _ = pinned(1)
    assert not kernel.rig.outlast_grace().audit.judged & KINDS


def test_use_is_exported_with_the_workload(pinned):
    kernel, _ = pinned(2)
    kernel.run({2: 0.1}, used=0.1, seconds=50)
    assert kernel.rig.scrape().by("container_cpu_usage_seconds_total", "workload") == {"Deployment/db": 5}


@pytest.mark.parametrize("mode", Mode)
def test_each_gain_and_loss_of_cpus_is_one_line_of_the_log(make_node, audit, mode):
    rig = audit(make_node("static" if mode is Mode.AUDIT else "none"), mode=mode)
    with capture_logs() as lines:
        pod = rig.run(guaranteed("db", app("app", 2)))
        rig.outlast_grace()
        rig.follow(pod.delete())
        rig.outlast_grace()
    moves = [
        (e["event"], e["pod"], e["container"], e["cpus"]) for e in lines if e["event"].startswith("cpus_")
    ]
    assert moves == [("cpus_assigned", "db", "app", "2-3"), ("cpus_released", "db", "app", "2-3")]
