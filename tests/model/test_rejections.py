import json

import pytest

from corewarden.formats.podjson import parse_pod
from corewarden.model.rejections import MAX_GROUPS, group_rejected

SHORT = "Allocate failed due to not enough cpus available to satisfy request, which is unexpected"


def failed(name="p", owner="db", reason="UnexpectedAdmissionError", message=SHORT, second=0, **status):
    controller = {"apiVersion": "apps/v1", "kind": "StatefulSet", "name": owner, "controller": True}
    raw = {
        "metadata": {"uid": name, "name": name, "namespace": "prod", "ownerReferences": [controller]},
        "spec": {"containers": [{"name": "app", "resources": {"limits": {"cpu": "3", "memory": "1Gi"}}}]},
        "status": {
            "phase": "Failed",
            "reason": reason,
            "message": message,
            "startTime": f"2026-01-05T12:{second // 60:02}:{second % 60:02}Z",
            **status,
        },
    }
    return parse_pod(json.loads(json.dumps(raw)))


@pytest.mark.parametrize(
    "pod",
    [
        failed(reason="Evicted", message="Pod was rejected: The node had condition: [DiskPressure]."),
        failed(reason="OutOfcpu"),
        failed(reason="NodeAffinity"),
        failed(message="something new", qosClass="Burstable"),
        failed(phase="Running"),
    ],
)
def test_other_failures_are_not_rejections(pod):
    assert group_rejected([pod]) == ()


def ended(meta=(), spec=(), **status):
    limits = {"cpu": "2", "memory": "1Gi"}
    containers = [{"name": "app", "resources": {"limits": limits}}]
    return parse_pod(
        {
            "metadata": {"uid": "p", **dict(meta)},
            "spec": {"restartPolicy": "Always", "containers": containers, **dict(spec)},
            "status": {"phase": "Succeeded", **status},
        }
    )


def test_a_pod_that_was_never_to_end_and_has_no_reason_was_refused_at_a_restart():
    assert ended().rejection.ran


@pytest.mark.parametrize(
    "pod",
    [
        ended(spec={"restartPolicy": "OnFailure"}),
        ended(meta={"deletionTimestamp": "2026-01-05T12:00:00Z"}),
        ended(conditions=[{"type": "DisruptionTarget", "status": "True"}]),
        ended(phase="Failed", reason="Terminated"),
        ended(qosClass="Burstable"),
    ],
    ids=["a Job", "deleted", "disrupted", "shut down", "not managed"],
)
def test_other_ends_are_not_rejections(pod):
    assert pod.rejection is None


def test_a_container_that_was_never_created_has_not_run():
    unknown = {"terminated": {"exitCode": 137, "reason": "ContainerStatusUnknown", "startedAt": None}}
    assert not failed(containerStatuses=[{"name": "app", "state": unknown}]).rejection.ran


def test_a_group_is_one_workload_and_reason_and_keeps_its_newest_pod():
    pods = [
        failed("a", second=5),
        failed("b", second=9),
        failed("c", second=1),
        failed("d", reason="SMTAlignmentError", second=20),
        failed("e", owner="web"),
    ]
    assert [(str(g.workload), g.reason, g.count, g.newest.name) for g in group_rejected(pods)] == [
        ("StatefulSet/db", "SMTAlignmentError", 1, "d"),
        ("StatefulSet/db", "UnexpectedAdmissionError", 3, "b"),
        ("StatefulSet/web", "UnexpectedAdmissionError", 1, "e"),
    ]


def test_the_oldest_workloads_beyond_the_limit_are_counted_together():
    groups = group_rejected(failed(f"p{n}", owner=f"w{n}", second=n) for n in range(MAX_GROUPS + 30))
    assert len(groups) == MAX_GROUPS + 1
    assert (groups[-1].workload, groups[-1].count, groups[-1].newest.name) == (None, 30, "p29")


def test_like_pods_share_their_parts():
    one, other = failed("a"), failed("b")
    for part in "containers", "workload", "rejection", "namespace":
        assert getattr(one, part) is getattr(other, part)


def test_a_pod_that_a_restarted_kubelet_refused_is_dated_by_its_containers():
    ended = [{"name": "app", "state": {"terminated": {"finishedAt": "2026-01-06T13:00:00+01:00"}}}]
    assert failed(containerStatuses=ended).changed_at - failed().changed_at == 86400


def test_a_running_pod_that_a_restart_found_no_room_for_is_a_rejection():
    ran = [{"name": "app", "containerID": "containerd://1", "state": {"terminated": {"exitCode": 137}}}]
    assert failed(reason="OutOfmemory", containerStatuses=ran).rejection.ran
