"""What a pod leaves behind."""

import json
from pathlib import Path
from uuid import uuid4

import pytest

from tests.e2e.node import KUBELET_DIR
from tests.e2e.pods import container, pod
from tests.e2e.waiting import until


def with_tmpfs(name):
    app = container() | {"volumeMounts": [{"name": "scratch", "mountPath": "/tmp"}]}
    return pod(name, app, volumes=[{"name": "scratch", "emptyDir": {"medium": "Memory"}}])


def told(node, reason, about):
    """The message of the agent's latest Event of this kind that has `about` in it."""

    def messages():
        events = node.get("events", "--field-selector", f"reason={reason}")["items"]
        return [event["message"] for event in events if about in json.dumps(event)]

    return until(f"a {reason} Event", messages)[-1]


def test_a_stuck_teardown_names_the_mount_and_then_the_finalizer(node, agent):
    agent.run(policy="none")
    manifest = with_tmpfs("held")
    manifest["metadata"]["finalizers"] = ["example.com/hold"]
    node.start(manifest)
    uid = node.uid("held")
    volume = f"{KUBELET_DIR}/pods/{uid}/volumes/kubernetes.io~empty-dir/scratch"
    node.sh(f"systemd-run -q --collect --unit holder --working-directory {volume} sleep infinity")
    try:
        node.delete("--wait=false", "held")
        until("the finding", lambda: agent.scrape().total("pod_findings", pod="held", kind="stuck_teardown"))
        assert "phase volumes" in told(node, "StuckTeardown", f"volumes: {volume}")
        assert volume in node.sh("cat /proc/mounts")

        node.sh("systemctl stop holder")
        until("the unmount", lambda: volume not in node.sh("cat /proc/mounts"))
        assert "phase api_object" in told(node, "StuckTeardown", "example.com/hold")
    finally:
        node.sh("systemctl stop holder", check=False)
        node.kubectl("patch", "pod", "held", "-p", '{"metadata": {"finalizers": null}}')
    until("the finding to close", lambda: not agent.scrape().findings)
    timed = agent.scrape().by("pod_teardown_seconds_count", "phase")
    assert all(timed[phase] >= 1 for phase in ("containers", "volumes", "api_object")), timed


def test_a_veth_is_reported_only_when_its_sandbox_is_known_to_be_gone(node, agent):
    def veths():
        return {link["ifname"] for link in json.loads(node.sh("ip -j link show type veth"))}

    agent.run(policy="none")
    node.start(pod("web", hostNetwork=False))
    (veth,) = veths()
    namespace = node.sh("echo /run/netns/cni-*").strip()
    try:
        node.sh("ip netns add other && ip link add vethother type veth peer name eth0 netns other")
        assert agent.settle().total("findings", kind="orphaned_veth") == 0

        # Keep the namespace alive where the network plugin will not find it.
        node.sh(f"touch /run/held && mount --bind --make-private {namespace} /run/held")
        node.sh(f"umount {namespace} && rm {namespace}")
        node.delete("web")
        until("the finding", lambda: agent.scrape().total("pod_findings", pod="web", kind="orphaned_veth"))
        assert agent.scrape().total("findings", kind="orphaned_veth") == 1
        assert veth in veths()
        assert "network namespace" in told(node, "OrphanedVeth", veth)
    finally:
        node.sh("umount /run/held; ip netns delete other", check=False)
    until("the links to go", lambda: not veths())
    until("the finding to close", lambda: agent.scrape().total("findings", kind="orphaned_veth") == 0)


@pytest.mark.also_on("bookworm")
def test_an_orphan_cgroup_is_throttled_while_mounted_and_removed_after(node, agent):
    def weight():
        return int(node.sh(f"cat {weight_file}"))

    def orphans():
        return {state: n for state, n in agent.scrape().by("orphaned_pod_cgroups", "state").items() if n}

    agent.run(policy="none")
    uid = str(uuid4())
    if node.sh("test -d /sys/fs/cgroup/cpuset && echo v1", check=False):
        cgroups = [f"/sys/fs/cgroup/{each}/kubepods/pod{uid}" for each in ("cpu", "cpuset", "memory")]
        weight_file, lowest = Path(cgroups[0], "cpu.shares"), 2
    else:
        cgroups = [f"/sys/fs/cgroup/kubepods.slice/kubepods-pod{uid.replace('-', '_')}.slice"]
        weight_file, lowest = Path(cgroups[0], "cpu.weight"), 1
    paths = " ".join(cgroups)
    volume = f"{KUBELET_DIR}/pods/{uid}/volumes/kubernetes.io~empty-dir/scratch"

    # A running kubelet would clean up first.
    node.sh(f"systemctl stop kubelet && mkdir -p {paths} {volume} && mount -t tmpfs tmpfs {volume}")
    try:
        untouched = weight()
        until("the orphan", lambda: orphans() == {"has_volumes": 1})
        assert "orphaned_pod_cgroup" in agent.settle().findings
        assert weight() == untouched != lowest

        agent.run("--repair", "pod-cgroups", policy="none")
        until("the throttle", lambda: weight() == lowest)
        agent.settle()
        assert node.sh(f"ls -d {paths}").split() == cgroups
        assert volume in node.sh("cat /proc/mounts")
    finally:
        node.sh(f"umount {volume}")
    until("the removal", lambda: not node.sh(f"ls -d {paths}", check=False))
    until("the finding to close", lambda: not orphans())


def test_an_orphaned_folder_is_reported_until_the_remedy_lets_kubelet_remove_it(node, agent):
    def orphans():
        return agent.scrape().total("pod_findings", kind="orphaned_pod_folder")

    agent.run(policy="none")
    node.start(with_tmpfs("tidy"), with_tmpfs("db"))
    folder = f"{KUBELET_DIR}/pods/{node.uid('db')}"
    volume = f"{folder}/volumes/kubernetes.io~nfs/data"
    # What a pod writes into a mount point that has lost its mount.
    node.sh(f"mkdir -p {volume} && touch {volume}/table.db")
    try:
        node.delete("tidy", "db")
        until(
            "the finding", lambda: agent.scrape().total("pod_findings", pod="db", kind="orphaned_pod_folder")
        )
        assert "nothing mounted" in told(node, "OrphanedPodFolder", volume)
        assert f"rmdir() volume at path {volume}" in node.sh("journalctl -u kubelet -o cat -n 200")
        assert agent.settle().total("pod_findings", kind="orphaned_pod_folder") == 1
    finally:
        node.sh(f"mv {volume}/table.db /tmp")
    until("kubelet to remove the folder", lambda: not node.sh(f"ls -d {folder}", check=False))
    until("the finding to close", lambda: not orphans())
