"""A hundred pod lifecycles: whatever the agent reports, the node's own files must bear out."""

import json
import time
from collections import Counter
from dataclasses import dataclass

from tests.e2e.agent import USUAL, USUAL_GRACE, USUAL_INTERVAL, Scrape
from tests.e2e.node import CPU_STATE, KUBELET_DIR, Cpus, parse_cpus
from tests.e2e.pods import container, job, pinned, pod
from tests.e2e.waiting import sampling, until

WAVES = 10
LAG = 30  # a scrape shows the last pass, so the evidence may be this many seconds older


@dataclass(frozen=True)
class Look:
    when: float
    scrape: Scrape
    pods: dict[str, dict]  # by UID, from the apiserver
    entries: dict[str, dict[str, Cpus]]  # kubelet's checkpoint
    folders: set[str]  # UIDs in kubelet's pods folder
    cgroups: str

    def ending(self, uid: str) -> bool:
        found = self.pods.get(uid)
        if not found or "deletionTimestamp" in found["metadata"]:
            return True
        return found["status"]["phase"] in ("Succeeded", "Failed")

    def bears_out(self, kind: str, uid: str) -> bool:
        held = self.entries.get(uid, {})
        has_cgroup = uid.replace("-", "_") in self.cgroups
        return {
            "init_container_leak": bool("app" in held and held.get("warm", frozenset()) - held["app"]),
            "stale_assignment": bool(held) and self.ending(uid),
            "orphaned_pod_cgroup": has_cgroup and uid not in self.pods,
            "stuck_teardown": self.ending(uid)
            and (has_cgroup or uid in self.folders or _deleting(self, uid)),
        }.get(kind, False)


def _deleting(look: Look, uid: str) -> bool:
    return "deletionTimestamp" in look.pods.get(uid, {}).get("metadata", {})


def look(node, agent) -> Look:
    scrape = agent.scrape()
    state, folders, cgroups = node.sh(
        f"cat {CPU_STATE}; printf '\\0'; cd {KUBELET_DIR}/pods; echo *; printf '\\0';"
        "cd /sys/fs/cgroup/kubepods.slice; echo *-pod* */*-pod*"
    ).split("\0")
    entries = {
        uid: {name: parse_cpus(cpus) for name, cpus in held.items()}
        for uid, held in json.loads(state).get("entries", {}).items()
    }
    pods = {each["metadata"]["uid"]: each for each in node.get("pods")["items"]}
    return Look(time.monotonic(), scrape, pods, entries, set(folders.split()), cgroups)


def run_wave(node, n: int) -> None:
    """Ten pods. Six end by deletion, three of them forced, and four by themselves."""
    crashing = [
        pod(f"crash-{n}", container(run="false")),
        pod(f"pinned-crash-{n}", container(cpu=1, run="false")),
    ]
    long_running = [
        pinned(f"db-{n}", 1),
        pod(f"init-{n}", container(cpu=1), init=[container("warm", 2, "true")]),
        pod(f"web-{n}", hostNetwork=False, automountServiceAccountToken=True),
        pod(f"half-{n}", container(cpu="100m"), hostNetwork=False),
    ]
    jobs = [job(f"batch-{n}", container(cpu=1, run="true")), job(f"chore-{n}", container(run="true"))]
    once = [pod(f"{ends}-{n}", container(run=ends), restartPolicy="Never") for ends in ("true", "false")]

    node.create(*crashing, *jobs, *once)
    node.start(*long_running)
    for name in (f"crash-{n}", f"pinned-crash-{n}"):
        restarts = ("get", "pod", name, "-o", "jsonpath={.status.containerStatuses[0].restartCount}")
        until("a restart", lambda restarts=restarts: int(node.kubectl(*restarts) or 0))
    node.await_job(f"batch-{n}")
    node.await_job(f"chore-{n}")
    node.await_phase(f"true-{n}", "Succeeded")
    node.await_phase(f"false-{n}", "Failed")
    node.delete("--force", f"db-{n}", f"crash-{n}", f"half-{n}")
    node.kubectl("delete", "jobs,pods", "--all", "--timeout", "180s")


def test_a_hundred_lifecycles_raise_no_false_finding(node, agent, figure):
    agent.run(*USUAL_GRACE, *USUAL_INTERVAL, policy="static")
    before = agent.scrape().by("map_entries", "map")

    with sampling(lambda: look(node, agent), every=3) as looks:
        for n in range(WAVES):
            run_wave(node, n)
        node.clear()
        until("the maps to empty", lambda: agent.scrape().by("map_entries", "map") == before)

    uids = {each["metadata"]["name"]: uid for seen in looks for uid, each in seen.pods.items()}
    assert len(uids) == 10 * WAVES
    raised = set()
    for now in looks:
        findings = {(s.labels["kind"], s.labels["pod"]) for s in now.scrape.select("pod_findings")}
        findings = {each for each in findings if each[0] not in USUAL}
        assert {kind for kind, _ in findings} == now.scrape.findings, "a finding on no pod"
        recent = [seen for seen in looks if now.when - LAG <= seen.when <= now.when]
        for kind, name in findings:
            assert any(seen.bears_out(kind, uids.get(name, name)) for seen in recent), (kind, name)
        raised |= findings
    assert not looks[-1].scrape.findings
    figure(f"{len(uids)} lifecycles, {len(looks)} looks; findings: {dict(Counter(k for k, _ in raised))}")
