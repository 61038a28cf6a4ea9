"""A static pod whose mirror the apiserver refuses, since its namespace does not exist."""

import json

import pytest

from tests.e2e.agent import MANAGE, NO_NRI, STATE_DIR
from tests.e2e.node import ALL, NAME
from tests.e2e.pods import IDLE, leaky, pod
from tests.e2e.waiting import until

POD = f"fixed-{NAME}"


@pytest.mark.also_on("forky")
def test_a_static_pod_without_a_mirror_is_pinned(node, agent):
    manifest = leaky("fixed", init_runs=IDLE)
    namespace = manifest["metadata"]["namespace"] = f"late-{node.sh('date +%s').strip()}"
    agent.run(*MANAGE, policy="none")
    agent.await_nri()
    node.start(pod("web"))
    node.sh("cat >/etc/kubernetes/manifests/fixed.json", stdin=json.dumps(manifest))
    borrowed = node.started_on(POD, "warm")
    assert len(borrowed) == 4
    assert node.cpus("web") == ALL - borrowed
    node.finish(POD, "warm")
    own = {POD: node.started_on(POD)}
    assert node.await_partition({POD: 1}) == own
    assert not node.get("pods", "-n", namespace)["items"]
    assert node.runtime_updates(node.running(POD).id) <= 1, "only its quota is lifted through CRI"

    # From CRI alone, with no ledger and no pin to adopt.
    agent.stop()
    node.sh(f"rm {STATE_DIR}/ledger.json")
    node.overwrite_cpus(POD, ALL)
    agent.start(*MANAGE, *NO_NRI, "--memory-policy", "static")
    own = node.await_partition({POD: 1})
    until("its memory to be pinned", lambda: len(node.running(POD).mems) == 1)
    assert not agent.settle().warnings

    node.kubectl("create", "namespace", namespace)
    try:
        node.sh("systemctl restart kubelet")  # or its next try is a minute or more away
        until("the mirror", lambda: node.get("pods", "-n", namespace)["items"])
        assert not agent.settle().warnings
        assert node.assert_partition({POD: 1}) == own
    finally:
        node.sh("rm /etc/kubernetes/manifests/fixed.json")
        node.kubectl("delete", "namespace", "--wait=false", namespace)
