"""Others on an exclusive CPU, by the real kernel's counters."""

import shlex

from tests.e2e.agent import GRACE, MANAGE
from tests.e2e.node import ALL, cpu_list
from tests.e2e.pods import container, pinned, pod
from tests.e2e.waiting import until

# More threads than CPUs, so that they wait on each other.
SPIN = "for i in 1 2 3; do while :; do :; done & done; trap exit TERM; wait"
SLOW = "sibling_busy", "threads_piled", "memory_remote"
# System call 238 is set_mempolicy. This binds to NUMA node 1, and touches 40 MiB there.
FAR_MEMORY = """import ctypes, time
ctypes.CDLL(None).syscall(238, 2, ctypes.byref(ctypes.c_ulong(2)), 64)
held = b"x" * (40 << 20)
time.sleep(3600)"""


def test_a_host_process_on_an_exclusive_cpu_is_seen_and_named(node, agent, figure):
    agent.run(*MANAGE, policy="none")
    node.start(pod("web"), pod("busy", container(cpu=1, run=SPIN)))
    cpus = node.await_partition({"busy": 1})["busy"]

    def exposed():
        return agent.scrape().by("exposed_exclusive_cpus", "to")

    def naming_the_thief():
        said = " ".join(f["summary"] for f in agent.report()["findings"] if f["kind"] == "cpu_contended")
        assert "Candidates: system.slice/thief.service" in said, said
        return said

    # Manage mode moves the pause containers by default.
    until("the exposure", lambda: exposed() == {"host": 1, "pause": 0, "irq": 1})
    until("the finding", lambda: agent.scrape().total("findings", kind="cpu_exposed"))
    assert agent.scrape().total("findings", kind="cpu_contended") == 0
    before = agent.scrape().total("container_cpu_wait_seconds_total", pod="busy")
    node.sh(f"systemd-run -q --collect --unit thief taskset -c {cpu_list(cpus)} sh -c 'while :; do :; done'")
    try:
        figure(until("the thief to be named first", naming_the_thief))
        assert agent.scrape().total("container_cpu_wait_seconds_total", pod="busy") > before
        node.allow(ALL - cpus)
        node.sh(f"echo {sum(1 << cpu for cpu in ALL - cpus):x} >/sys/devices/virtual/workqueue/cpumask")
        until("the contention to end", lambda: agent.scrape().total("findings", kind="cpu_contended") == 0)
        until("the host to be off it", lambda: exposed()["host"] == 0)
        quota = f"$(find /sys/fs/cgroup -name '*{node.running('busy').id}*')/cpu.max"

        def throttled():
            node.sh(f"echo 50000 100000 >{quota}")  # It is set anew each time, since manage mode lifts it.
            return agent.scrape().total("findings", kind="cpu_throttled")

        until("the throttling", throttled)
        assert agent.scrape().total("findings", kind="cpu_contended") == 0
        node.sh(f"echo max >{quota}")
        until("the throttling to end", lambda: agent.scrape().total("findings", kind="cpu_throttled") == 0)
    finally:
        node.sh("systemctl stop thief; echo ff >/sys/devices/virtual/workqueue/cpumask", check=False)
        node.allow(ALL)
        node.allow(frozenset())
    node.clear()
    until("the exposure to end", lambda: agent.scrape().total("findings", kind="cpu_exposed") == 0)


def test_a_busy_sibling_piled_threads_and_remote_memory_are_raised_and_cleared(node, agent, figure):
    agent.run(policy="static")
    node.start(pinned("one", 1))
    node.start(pinned("two", 2))
    one, two = node.running("one"), node.running("two")
    assert (one.cpus, two.cpus) == ({1}, {2, 3})

    def run(unit, cgroup, cpus, command):
        script = f"echo 0 >{cgroup}/cgroup.procs; exec taskset -c {cpus} {command}" if cgroup else command
        node.sh(f"systemd-run -q --collect --unit slow-{unit} sh -c {shlex.quote(script)}")

    def slow():
        return {(f["kind"], f["pod"]): f["summary"] for f in agent.report()["findings"] if f["kind"] in SLOW}

    def raised_and_cleared(kind, name):
        figure(until(kind, lambda: slow().get((kind, name)), 60 + GRACE))
        assert agent.scrape().total("pod_findings", kind=kind, pod=name) == 1
        kill_all()
        until(f"{kind} to clear", lambda: (kind, name) not in slow(), 60)

    def kill_all():
        node.sh("systemctl stop 'slow-*'; pkill -f '^(yes|python3 -c import ctypes)'", check=False)

    try:
        # A container that is merely busy has more threads than CPUs, and lets the kernel place them.
        for number in range(3):
            run(number, two.cgroup, "2-3", "yes >/dev/null")
        agent.settle(), agent.settle()
        assert not {kind for kind, name in slow() if name == "two"}
        assert agent.scrape().total("container_cpu_usage_seconds_total", pod="two") > 1
        kill_all()

        run("sibling", "", "", "taskset -c 0 yes >/dev/null")
        raised_and_cleared("sibling_busy", "one")
        for number in range(2):
            run(f"piled-{number}", two.cgroup, "2", "yes >/dev/null")
        raised_and_cleared("threads_piled", "two")
        run("far", two.cgroup, "2-3", f"python3 -c {shlex.quote(FAR_MEMORY)}")
        raised_and_cleared("memory_remote", "two")
    finally:
        kill_all()
