"""Manage mode with no flag but the mode, by what the kernel shows."""

from pathlib import Path

import pytest

from tests.e2e import crun
from tests.e2e.agent import NO_NRI
from tests.e2e.node import ALL, Node, parse_cpus
from tests.e2e.pods import pinned, pod
from tests.e2e.waiting import eventually

MODE = "--mode", "manage"
CONMON = "crio-conmon-standin.scope"


def quotas(node: Node, cgroup: str):
    """Those of the pod, of the container's scope and, under crun, of the scope's child."""
    return node.sh(f"cut -d' ' -f1 {Path(cgroup).parent}/cpu.max $(find {cgroup} -name cpu.max)").split()


def helpers(node: Node, cgroup: str):
    """The CPUs of each process in this container's pod but its own."""
    processes = f"cat $(find {Path(cgroup).parent} -name cgroup.procs -not -path '{cgroup}/*')"
    shown = node.sh(f"for pid in $({processes}); do grep Cpus_allowed_list /proc/$pid/status; done")
    return {parse_cpus(line.split()[1]) for line in shown.splitlines()}


@pytest.fixture
def with_crun(node):
    with crun.installed(node):
        yield


def test_quotas_and_helpers_under_runc_and_crun_with_and_without_nri(node, agent, with_crun):
    agent.run(*MODE, policy="none")
    agent.await_nri()
    node.start(pod("web", runtimeClassName=crun.CLASSES[0]))
    web = node.running("web").cgroup
    # CRI-O cannot be had here. This scope lies where its conmon does, under the name that it has.
    scope = f"systemd-run -q --scope --slice {Path(web).parent.name} --unit {CONMON} sleep 3600"
    node.sh(f"setsid {scope} >/dev/null 2>&1 </dev/null &")
    cgroups = {}

    def start(prefix):
        names = {f"{prefix}-{name}": name for name in crun.CLASSES} | {f"{prefix}-runc": None}
        node.start(*(pinned(name, 1, runtimeClassName=runtime) for name, runtime in names.items()))
        running = node.containers()
        cgroups.update({name: running[name, "app"].cgroup for name in names})

    def all_quotas_are(value):
        expected = {name: [value] * (2 if name.endswith("runc") else 3) for name in cgroups}
        assert {name: quotas(node, cgroup) for name, cgroup in cgroups.items()} == expected

    def shielded():
        held = node.assert_partition(dict.fromkeys(cgroups, 1))
        all_quotas_are("max")
        assert helpers(node, web) == {ALL.difference(*held.values())}

    start("nri")
    eventually(shielded, 60)
    agent.stop()
    agent.start(*MODE, *NO_NRI)
    start("cri")
    eventually(shielded, 60)
    assert node.sh(f"systemctl is-active {CONMON}").strip() == "active"
    scrape = agent.next_pass()
    assert scrape.by("shield_up", "part") == {"pause": 1, "quota": 1} and not scrape.warnings

    agent.stop()
    node.sh("systemctl daemon-reload")
    shielded()
    code, _, errors = agent.command("release")
    assert code == 0, errors
    node.sh("systemctl daemon-reload")
    all_quotas_are("100000")
    assert helpers(node, web) == {ALL} == {run.cpus for run in node.containers().values()}
