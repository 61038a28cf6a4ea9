"""Others on an exclusive CPU, by the real kernel's counters."""

from tests.e2e.agent import MANAGE
from tests.e2e.node import ALL, cpu_list
from tests.e2e.pods import container, pod
from tests.e2e.waiting import until

# More threads than CPUs, so that they wait on each other.
SPIN = "for i in 1 2 3; do while :; do :; done & done; trap exit TERM; wait"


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

    until("the exposure", lambda: exposed() == {"host": 1, "pause": 1, "irq": 1})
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
        node.sh(f"echo 50000 100000 >{quota}")
        until("the throttling", lambda: agent.scrape().total("findings", kind="cpu_throttled"))
        assert agent.scrape().total("findings", kind="cpu_contended") == 0
        node.sh(f"echo max >{quota}")
        until("the throttling to end", lambda: agent.scrape().total("findings", kind="cpu_throttled") == 0)
    finally:
        node.sh("systemctl stop thief; echo ff >/sys/devices/virtual/workqueue/cpumask", check=False)
        node.allow(ALL)
        node.allow(frozenset())
    node.clear()
    until("the exposure to end", lambda: agent.scrape().total("findings", kind="cpu_exposed") == 0)
