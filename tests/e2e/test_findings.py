"""What audit mode finds in kubelet's books, what it repairs, and where it tells people."""

import json

import pytest

from corewarden.kubelet.checksums import cpu_checksum_v2
from tests.e2e.agent import GRACE
from tests.e2e.node import ALL, CPU_STATE, MEMORY_STATE, NAME, parse_cpus
from tests.e2e.pods import leaky, pinned
from tests.e2e.waiting import until

# So that kubelet's own delays, of up to 10 s, stay out of the findings.
PATIENT = ("--grace", f"{GRACE + 10}s")


def test_a_leak_reaches_events_the_node_condition_and_check(node, agent):
    def condition():
        conditions = node.get("node", NAME)["status"]["conditions"]
        return next((c for c in conditions if c["type"] == "ExclusiveCPUsLeaked"), {})

    def events():
        selector = f"involvedObject.uid={uid},source=corewarden"
        return node.get("events", "--field-selector", selector)["items"]

    agent.run(*PATIENT, policy="static")
    assert not agent.settle().findings
    until("a clean condition", lambda: condition().get("status") in (None, "False"))  # absent until a leak
    assert agent.check() == (0, {"leaked_cpus": "", "unaccounted_cpus": 0, "containers": [], "findings": []})

    node.start(leaky())
    uid, held = node.uid("leaky"), node.assigned("leaky")
    unaccounted = len(held["warm"] | held["app"]) - 4
    told = until("an Event", events)
    assert [event["reason"] for event in told] == ["InitContainerLeak"]
    until("the condition", lambda: condition().get("status") == "True")
    raised = condition()
    assert "leaky" in raised["message"]

    code, report = agent.check()
    assert parse_cpus(report["leaked_cpus"]) == held["warm"] - held["app"]
    assert report["unaccounted_cpus"] == unaccounted
    assert [(f["kind"], f["pod"]) for f in report["findings"]] == [("init_container_leak", "leaky")]
    assert code == (1 if unaccounted else 0)

    agent.stop()
    agent.start(*PATIENT)
    until("the leak to be found again", lambda: agent.scrape().findings)
    agent.settle()
    assert events() == told
    assert condition()["lastTransitionTime"] == raised["lastTransitionTime"]

    node.delete("leaky")
    until("the condition to clear", lambda: condition()["status"] == "False")


@pytest.mark.also_on("bookworm")
def test_drift_is_found_and_repaired_only_when_asked(node, agent):
    agent.run(*PATIENT, policy="static")
    node.start(pinned("db", 2))
    own = node.assigned("db")["app"]

    node.overwrite_cpus("db", ALL)
    until("the finding", lambda: agent.scrape().total("pod_findings", pod="db", kind="cpuset_drift"))
    agent.settle()
    assert node.cpus("db") == ALL

    agent.run("--repair", "drift", policy="static")
    until("the repair", lambda: node.cpus("db") == own)
    until("the finding to close", lambda: not agent.scrape().findings)
    assert agent.scrape().total("repairs_total", repair="drift", result="ok") == 1


@pytest.mark.parametrize(
    ("damage", "kubelet_says"),
    [
        pytest.param({"checksum": 1}, "checkpoint is corrupted", id="checksum"),
        pytest.param({"defaultCpuSet": "0-6"}, "current set of available CPUs", id="missing-cpu"),
    ],
)
def test_a_checkpoint_reported_as_invalid_does_stop_kubelet(node, agent, damage, kubelet_says):
    agent.run(policy="static")
    until("kubelet's books to be empty", lambda: "entries" not in node.cpu_state())
    until("a clean node", lambda: not agent.scrape().findings)
    sound = node.cpu_state()
    damaged = sound | damage
    if "checksum" not in damage:
        damaged["checksum"] = cpu_checksum_v2("static", damaged["defaultCpuSet"], {})

    node.sh(f"cat >{CPU_STATE}", stdin=json.dumps(damaged))
    try:
        until("the finding", lambda: agent.scrape().total("findings", kind="checkpoint_invalid"))
        since = node.sh("date +%s; systemctl restart kubelet").strip()
        until(
            "kubelet to refuse", lambda: node.sh(f"journalctl -u kubelet -S @{since} | grep '{kubelet_says}'")
        )
        until("kubelet to exit", lambda: int(node.sh("systemctl show -P NRestarts kubelet")))
        assert "checkpoint_invalid" in agent.next_pass().findings
    finally:
        node.sh(f"cat >{CPU_STATE}; systemctl restart kubelet", stdin=json.dumps(sound))
    until("kubelet to run", lambda: node.sh("curl -fs 127.0.0.1:10248/healthz"))
    until("the finding to close", lambda: agent.scrape().total("findings", kind="checkpoint_invalid") == 0)


def test_cpus_of_a_pod_that_ended_while_kubelet_was_down_are_stale(node, agent):
    agent.run(policy="static")
    node.start(pinned("db", 2))
    uid = node.uid("db")
    node.sh("systemctl stop kubelet")
    node.delete("--force", "db")
    assert agent.settle().total("leaked_exclusive_cpus", reason="stale_assignment") == 0, "it still runs"

    node.kill_container("db")
    held = parse_cpus(node.cpu_state()["entries"][uid]["app"])
    stale = {"pod": "db", "reason": "stale_assignment"}
    until("the leak", lambda: agent.scrape().total("pod_leaked_exclusive_cpus", **stale) == len(held))

    node.sh("systemctl start kubelet")
    until("kubelet to sweep", lambda: "entries" not in node.cpu_state())
    until("the leak to go", lambda: agent.scrape().total("leaked_exclusive_cpus") == 0)


def test_a_stale_memory_entry_is_found_under_the_static_memory_policy(node, agent):
    def entries():
        return set(json.loads(node.sh(f"cat {MEMORY_STATE}")).get("entries", {}))

    def stale():
        return agent.scrape().by("pod_findings", "pod", kind="stale_memory_assignment")

    agent.run(*PATIENT, policy="static", memory="Static")
    node.start(pinned("db", 1))
    uid = node.uid("db")
    assert entries() == {uid}
    assert not list(agent.passes(20))[-1].findings

    node.delete("db")
    (named,) = until("the finding", stale)
    assert named in ("db", uid)
    assert entries() == {uid}
    assert agent.scrape().total("kubelet_checkpoint_entries", manager="memory", state="stale") == 1

    # The memory manager sweeps at its next admission.
    node.start(pinned("next", 1))
    assert entries() == {node.uid("next")}
    until("the finding to close", lambda: not stale())
