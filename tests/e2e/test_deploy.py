"""The image and the chart on the real node, scraped by a real Prometheus with the shipped rules."""

import json
import time
from uuid import uuid4

from tests.deploy.prometheus import alertmanager, get, prometheus, query
from tests.deploy.tools import DEPLOY
from tests.e2e.chart import Release
from tests.e2e.node import ALL, NAME, Node, parse_cpus
from tests.e2e.pods import container, leaky, pinned, pod
from tests.e2e.waiting import eventually, sampling, until

AGENT = "127.0.0.1:9770"
LEAK_ALERTS = {"CorewardenCPUsLeaked", "CorewardenAdmissionAtRisk"}


def test_managed_pods_stay_put_through_an_upgrade_and_are_unpinned_by_release(node, release, figure):
    node.use_policy("none")
    release.install("mode=manage", "manage.reservedCPUs=0")
    node.start(pod("web"), pinned("db", 2))
    held = node.await_partition({"db": 2})
    assert node.started_on("db") == held["db"]

    # The agent's last resort is to write a cgroup itself, without any capability.
    assert release.overwrite_cpus("db").returncode == 0
    assert node.await_partition({"db": 2}) == held
    checked = release.exec("corewarden", "check")
    assert checked.returncode == 0, checked.stdout + checked.stderr
    figure(f"managing pod's peak memory, with a check beside the agent: {release.peak_memory()}")

    def places():
        return {key: (run.id, run.cpus) for key, run in node.containers().items() if key[0] in ("web", "db")}

    with sampling(places) as seen:
        release.upgrade("logLevel=debug")
    assert len(seen[0]) == 2 and all(each == seen[0] for each in seen)
    assert node.await_partition({"db": 2}) == held

    release.upgrade("mode=release")
    assert node.cpus("db") == node.cpus("web") == ALL
    assert "ledger.json" not in node.sh("ls /var/lib/corewarden")


def test_real_leak_fires_an_alert_that_names_the_pod_and_resolves(node, release, image, figure, tmp_path):
    node.use_policy("static")
    mounting = container() | {"volumeMounts": [{"name": "scratch", "mountPath": "/scratch"}]}
    node.start(pod("older", mounting, volumes=[{"name": "scratch", "emptyDir": {"medium": "Memory"}}]))
    release.install()

    with (
        alertmanager(tmp_path) as (manager, received),
        prometheus(tmp_path, {NAME: AGENT}, "30s", manager) as server,
    ):

        def sent(status: str) -> set[str]:
            return {alert["labels"]["alertname"] for alert in received if alert["status"] == status}

        def value(expr: str) -> float:
            return float(until(expr, lambda: query(server, expr))[0]["value"][1])

        node.start(leaky())
        held = node.assigned("leaky")
        idle = held["warm"] - held["app"]

        # All this fits in the five minutes that the alerts wait.
        assert_older_pods_volume_is_let_go(node, release, figure)
        assert_audit_pod_is_confined(node, release)
        checked = release.exec("corewarden", "check", "--output=json")
        assert checked.returncode == 1, checked.stdout + checked.stderr
        assert parse_cpus(json.loads(checked.stdout)["leaked_cpus"]) == idle
        assert query(server, "corewarden_source_up == 0") == []
        assert value('corewarden_source_up{source="netlink"}') == 1
        assert value('corewarden_findings{kind="orphaned_veth"}') == 0
        until("the agent's Event", lambda: node.get("events", "--field-selector=source=corewarden")["items"])
        node.kubectl("apply", "--dry-run=server", "-k", str(DEPLOY))

        until("the alerts", lambda: sent("firing") >= LEAK_ALERTS, 600)
        for alert in received:
            assert {"node": NAME, "namespace": "default", "pod": "leaky"}.items() <= alert["labels"].items()
        summaries = {alert["annotations"]["summary"] for alert in received}
        leak = f"Node {NAME} has {len(idle)} leaked CPU(s) (init_container), held by pod default/leaky."
        assert leak in summaries
        figure(
            f"image archive {image.stat().st_size >> 20} MiB; auditing pod: "
            f"{value('scrape_samples_scraped'):.0f} series with one leak, "
            f"{value('process_resident_memory_bytes') / 2**20:.0f} MiB resident, "
            f"{value('rate(process_cpu_seconds_total[2m])') * 1000:.0f}m CPU, "
            f"peak memory with a check beside the agent {release.peak_memory()}"
        )

        # A new agent is absent, then shows 0 for its grace period. Neither may heal the leak.
        release.upgrade("nodeCondition=true")
        until("the new agent to show the leak", lambda: 'pod="leaky"' in get(AGENT, "/metrics"))
        now = time.time()
        value(f"timestamp(corewarden:problem:seen) > {now}")
        assert sent("resolved") == set()

        @eventually
        def node_condition_is_set():
            assert any("leaky" in each["message"] for each in node.get("node", NAME)["status"]["conditions"])

        node.delete("leaky")
        deleted = time.monotonic()
        until("the alerts to resolve", lambda: sent("resolved") == LEAK_ALERTS, 300)
        figure(f"alerts resolved {time.monotonic() - deleted:.0f} s after the pod was gone")
        assert sent("firing") == LEAK_ALERTS


def test_both_repairs_work_with_the_rights_that_the_chart_gives(node, release):
    node.use_policy("static")
    release.install("repair={drift,pod-cgroups}")
    node.start(pinned("db", 2))
    own = node.assigned("db")["app"]
    node.overwrite_cpus("db", ALL)
    until("the drift to be repaired", lambda: node.cpus("db") == own)

    orphan = f"/sys/fs/cgroup/kubepods.slice/kubepods-pod{str(uuid4()).replace('-', '_')}.slice"
    # A running kubelet would clean up first.
    node.sh(f"systemctl stop kubelet && mkdir {orphan}")
    try:
        until("the orphan to be removed", lambda: not node.sh(f"ls -d {orphan}", check=False))
    finally:
        node.sh("systemctl start kubelet")


def assert_older_pods_volume_is_let_go(node: Node, release: Release, figure) -> None:
    uid = node.uid("older")
    assert f"{uid}/volumes/" in release.exec("cat", "/proc/self/mountinfo").stdout
    began = time.monotonic()
    node.delete("older")
    figure(
        f"a pod with a memory-backed volume, older than the agent, went in {time.monotonic() - began:.0f} s"
    )
    until("kubelet to remove its folder", lambda: uid not in node.sh("ls /var/lib/kubelet/pods"), 60)
    assert uid not in release.exec("cat", "/proc/self/mountinfo").stdout


def assert_audit_pod_is_confined(node: Node, release: Release) -> None:
    assert "Read-only file system" in release.overwrite_cpus("leaky").stderr
    assert "CapEff:\t0000000000000000" in release.exec("cat", "/proc/1/status").stdout
    assert release.exec("sh", "-c", "command -v pip || command -v gcc || echo none").stdout == "none\n"
