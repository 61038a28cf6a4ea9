"""Manage mode with its defaults, by what the kernel shows."""

from pathlib import Path

import pytest

from tests.e2e import crun
from tests.e2e.agent import NO_NRI
from tests.e2e.devices import GPU, Device, device_plugin, with_devices
from tests.e2e.node import ALL, KUBELET_DIR, NUMA, Node, parse_cpus
from tests.e2e.pods import container, pinned, pod
from tests.e2e.waiting import eventually, until

MODE = "--mode", "manage"
CONMON = "crio-conmon-standin.scope"
POD_CPUS = ALL - {1}


def quotas(node: Node, cgroup: str):
    """Those of the pod, of the container's scope and, under crun, of the scope's child."""
    return node.sh(f"cut -d' ' -f1 {Path(cgroup).parent}/cpu.max $(find {cgroup} -name cpu.max)").split()


def helpers(node: Node, cgroup: str):
    """The CPUs of each process in this container's pod but its own."""
    processes = f"cat $(find {Path(cgroup).parent} -name cgroup.procs -not -path '{cgroup}/*')"
    shown = node.sh(f"for pid in $({processes}); do grep Cpus_allowed_list /proc/$pid/status; done")
    return {parse_cpus(line.split()[1]) for line in shown.splitlines()}


def start_conmon(node: Node, cgroup: str):
    """CRI-O cannot be had here. This scope lies where its conmon does, and is named as that is."""
    scope = f"systemd-run -q --scope --slice {Path(cgroup).parent.name} --unit {CONMON} sleep 3600"
    node.sh(f"setsid {scope} >/dev/null 2>&1 </dev/null &")


@pytest.fixture
def with_crun(node):
    with crun.installed(node):
        yield


def test_quotas_and_helpers_under_runc_and_crun_with_and_without_nri(node, agent, with_crun):
    agent.run(*MODE, policy="none")
    agent.await_nri()
    node.start(pod("web", runtimeClassName=crun.CLASSES[0]))
    web = node.running("web").cgroup
    start_conmon(node, web)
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


@pytest.fixture
def host_keeps_cpus(node, agent):
    """kubelet reserves CPU 3. Afterwards `kubepods` gets back the CPUs that the scenario took from it."""

    def reserve(cpu):
        edit = f'sed -i \'/^reservedSystemCPUs/s/".*"/"{cpu}"/\' {KUBELET_DIR}/config.yaml'
        node.sh(f"{edit}; systemctl restart kubelet")

    agent.remove()
    node.use_policy("none")
    reserve(3)
    yield
    agent.remove()
    node.allow(ALL, "kubepods.slice")
    node.allow(frozenset(), "kubepods.slice")
    reserve(0)


@pytest.fixture
def gpus_on_numa_1(node):
    with device_plugin(node, {GPU: [Device("gpu0", (1,)), Device("gpu1", (1,))]}):
        yield


def test_placement_on_a_node_in_use_and_its_release(node, agent, host_keeps_cpus, with_crun, gpus_on_numa_1):
    """It is one story, because each start of a pod or of the agent is slow under emulation."""
    older, newer = crun.CLASSES
    # NUMA node 0 is the fuller one, so each of these would go there for no other reason.
    node.start(pod("old", container(cpu=1, memory="128Mi"), runtimeClassName=older))
    # Each start of kubelet gives `kubepods` every CPU, so this waits until a pod shows that it has started.
    node.allow(POD_CPUS, "kubepods.slice")
    assert node.cpus("old") == POD_CPUS
    old = node.running("old").cgroup
    start_conmon(node, old)
    node.sh(f"echo $$ >{old}/container/cgroup.procs; taskset -c 4 head -c 32M /dev/zero >/dev/shm/old")
    agent.start(*MODE, "--memory-policy", "static")
    agent.await_nri()
    assert len(node.cpus("old")) == 1 and node.cpus("old") < NUMA[1]

    worker = with_devices(container(cpu=2), {GPU: 1})
    node.start(pod("a", worker, runtimeClassName=newer), pod("b", worker))
    born = {name: node.started_on(name) for name in "ab"}
    far, near = sorted(born, key=lambda name: min(born[name]))
    running = {name: run for (name, _), run in node.containers().items()}
    assert born[near] < NUMA[1] and running[near].mems == {1}
    assert born[far] == {0, 2}, "the only CPUs of NUMA node 0 that are neither reserved nor kept out"
    assert born == {name: running[name].cpus for name in born}

    def open_findings(kind):
        return {each["pod"]: each["summary"] for each in agent.report()["findings"] if each["kind"] == kind}

    assert until("the far pod's finding", lambda: open_findings("numa_misaligned"), 60).keys() == {far}
    assert not agent.scrape().warnings - {"numa_misaligned", "cpu_contended"}

    # Something keeps a low quota on the pod of a busy container.
    busy = running["b"].cgroup
    throttle = f"while :; do echo 1000 100000 >{Path(busy).parent}/cpu.max; sleep 0.5; done"
    node.sh(f"systemd-run -q --collect --unit throttle sh -c '{throttle}'")
    try:
        spin = f"echo 0 >{busy}/cgroup.procs; while :; do :; done"
        node.sh(f"systemd-run -q --collect --unit spin sh -c '{spin}'")
        until("the throttling", lambda: "pod's cgroup" in open_findings("cpu_throttled").get("b", ""), 60)
    finally:
        node.sh("systemctl stop throttle spin; rm /dev/shm/old")

    agent.stop()
    node.sh("systemctl daemon-reload")
    assert quotas(node, old) == quotas(node, running["a"].cgroup) == ["max"] * 3
    shared = POD_CPUS - born[near] - born[far] - running["old"].cpus
    assert helpers(node, old) == {shared, shared | running["old"].cpus}, "conmon's and the pause container's"
    code, _, errors = agent.command("release")
    assert code == 0, errors
    node.sh("systemctl daemon-reload")
    assert (quotas(node, old), quotas(node, running["a"].cgroup)) == (["100000"] * 3, ["200000"] * 3)
    assert helpers(node, old) == {POD_CPUS} == {run.cpus for run in node.containers().values()}
