import pytest

from corewarden.formats.podjson import parse_pod
from corewarden.model.pods import Workload


def owned_by(version, kind, name, **meta):
    owner = {"apiVersion": version, "kind": kind, "name": name, "controller": True}
    return parse_pod({"metadata": {"uid": "u", "name": "p", "ownerReferences": [owner], **meta}}).workload


@pytest.mark.parametrize(
    ("owner", "labels", "workload"),
    [
        (
            ("apps/v1", "ReplicaSet", "my-api-5d8f7c9b6"),
            {"pod-template-hash": "5d8f7c9b6"},
            Workload("Deployment", "my-api", "apps"),
        ),
        (
            ("apps/v1", "ReplicaSet", "api-5d8f7c9b6"),
            {"rollouts-pod-template-hash": "5d8f7c9b6"},
            Workload("Rollout", "api", "argoproj.io"),
        ),
        (("apps/v1", "ReplicaSet", "api-5d8f7c9b6"), {}, Workload("Deployment", "api", "apps", guessed=True)),
        (("apps/v1", "ReplicaSet", "api-frontend"), {}, Workload("ReplicaSet", "api-frontend", "apps")),
        (("apps/v1", "StatefulSet", "db"), {}, Workload("StatefulSet", "db", "apps")),
        (("apps.kruise.io/v1", "StatefulSet", "db"), {}, Workload("StatefulSet", "db", "apps.kruise.io")),
        (("apps/v1", "DaemonSet", "vpp"), {}, Workload("DaemonSet", "vpp", "apps")),
        (("batch/v1", "Job", "backup-29460240"), {}, Workload("CronJob", "backup", "batch", guessed=True)),
        (("batch/v1", "Job", "backup-20260105"), {}, Workload("Job", "backup-20260105", "batch")),
    ],
)
def test_the_workload_is_the_top_controller(owner, labels, workload):
    assert owned_by(*owner, labels=labels) == workload


def test_a_static_pod_is_its_own_workload_though_the_node_owns_its_mirror():
    notes = {"kubernetes.io/config.mirror": "hash"}
    assert owned_by("v1", "Node", "worker", annotations=notes) == Workload("Pod", "p")


def test_pods_without_a_controller_are_grouped_by_their_generated_name():
    pod = parse_pod({"metadata": {"uid": "u", "name": "runner-x7k2p", "generateName": "runner-"}})
    assert pod.workload == Workload("Pod", "runner-*", guessed=True)
