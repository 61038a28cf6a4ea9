"""When fences go up and come down, on a fake clock, with the simulated apiserver and the real model."""

import time
from contextlib import closing
from dataclasses import replace

import pytest

from corewarden.enforce.fence.fencer import FIRST_HOLD, IDLE, MAX_FENCES, POLL, RENEW, Fencer
from corewarden.enforce.fence.pods import FencePods
from corewarden.explain.phrases import utc
from corewarden.formats.podjson import parse_pod
from corewarden.kube.api import Api
from corewarden.model.cpuset import CpuSet
from corewarden.model.fences import FenceState
from corewarden.model.pods import Controller
from corewarden.model.state import DevicePool, DeviceState
from tests.admission.nodes import GPU, app, node, running
from tests.admission.nodes import container as model_container
from tests.fleet.objects import container

EMPTY_NODE = node("single-numa-node")
FRAGMENTED = running(running(EMPTY_NODE, app(2)), app(2))  # One CPU and two are free.
GROUPS = {"ReplicaSet": "apps", "StatefulSet": "apps", "DaemonSet": "apps", "Job": "batch"}
REVISIONS = {
    "ReplicaSet": "pod-template-hash",
    "StatefulSet": "controller-revision-hash",
    "Job": "batch.kubernetes.io/controller-uid",
}


class World:
    def __init__(self, sim, api, **settings):
        self.sim, self.cluster, self.api, self.now = sim, sim.cluster, api, 0.0
        self.settings = sim.settings(fence_image="image", fence_namespace="fences", **settings)
        self.node, self.made = FRAGMENTED, 0
        self.restart()

    def restart(self):
        pods = FencePods(self.api, self.settings, lambda: "node-uid")
        self.fencer = Fencer(self.api, pods, self.settings, lambda: self.now, lambda *_: None)

    def workload(self, kind="ReplicaSet", name="api", cpus=3, labels=None, **spec):
        """Stores a controller, and returns its pod without a name or a status."""
        if labels is None:
            labels = {"app": name, REVISIONS.get(kind, "other"): f"{name}-1"}
        template = {"metadata": {"labels": labels}, "spec": {"containers": [container("app", cpus)], **spec}}
        path = f"/apis/{GROUPS[kind]}/v1/namespaces/prod/{kind.lower()}s/{name}"
        self.controller = self.cluster.objects[path] = {
            "metadata": {"uid": name},
            "spec": {"template": template},
            "status": {"updateRevision": f"{name}-1"},
        }
        owner = {
            "apiVersion": f"{GROUPS[kind]}/v1",
            "kind": kind,
            "name": name,
            "uid": name,
            "controller": True,
        }
        metadata = {"namespace": "prod", "labels": labels, "ownerReferences": [owner]}
        return {"metadata": metadata, "spec": dict(template["spec"])}

    def store(self, template, status, **spec):
        self.made += 1
        metadata = template["metadata"] | {"name": f"pod-{self.made}", "uid": f"uid-{self.made}"}
        raw = {
            "metadata": metadata,
            "spec": template["spec"] | spec,
            "status": status | {"qosClass": "Guaranteed"},
        }
        self.cluster.put_pod(raw)
        return raw

    def rejection(self, template, on="sim", ago=2 * IDLE):
        status = {"phase": "Failed", "reason": "TopologyAffinityError", "startTime": utc(time.time() - ago)}
        return parse_pod(self.store(template, status, nodeName=on))

    def reject(self, template):
        self.fencer.step(self.node, [self.rejection(template)])

    def wait(self, template):
        return self.store(template, {"phase": "Pending"})

    def run(self, seconds, step=POLL):
        """The number of fence pods after each step."""
        counts = []
        for _ in range(int(seconds / step)):
            self.now += step
            self.fencer.step(self.node, [])
            counts.append(len(self.pods))
        return counts

    @property
    def pods(self):
        return self.cluster.select("fences")

    @property
    def terms(self):
        lists = (pod["spec"]["affinity"]["podAntiAffinity"].values() for pod in self.pods)
        return [term for [[term]] in lists]


@pytest.fixture
def make_world(make_node):
    sim = make_node("static")
    with closing(Api(sim.api.kubeconfig)) as api:
        yield lambda **settings: World(sim, api, **settings)


@pytest.fixture
def world(make_world):
    return make_world()


@pytest.mark.parametrize("kind", REVISIONS)
def test_the_first_rejection_fences_that_revision_in_its_namespace(world, kind):
    template = world.workload(kind)
    for _ in range(3):
        world.reject(template)
    assert world.terms == [
        {
            "topologyKey": "kubernetes.io/hostname",
            "namespaces": ["prod"],
            "labelSelector": {"matchLabels": {REVISIONS[kind]: "api-1"}},
        }
    ]
    [fence] = world.pods
    assert fence["spec"]["nodeName"] == "sim" and fence["spec"]["activeDeadlineSeconds"] <= 900
    assert fence["metadata"]["ownerReferences"][0]["controller"], "kubectl drain would object"


def test_a_bare_replica_set_is_told_from_a_deployment_with_its_labels(world):
    world.reject(world.workload(labels={"app": "api"}))
    [term] = world.terms
    assert term["labelSelector"]["matchLabels"] == {"app": "api"}
    assert {"key": "pod-template-hash", "operator": "DoesNotExist"} in term["labelSelector"][
        "matchExpressions"
    ]


def test_what_a_fence_cannot_help_is_left_alone(world):
    bare = world.workload(name="bare")
    del bare["metadata"]["ownerReferences"]
    gone = world.workload(name="gone")
    world.cluster.objects.clear()
    for template in bare, gone, world.workload("DaemonSet"), world.workload(nodeName="sim"):
        world.reject(template)
    world.reject(world.workload(name="fits", cpus=2))
    assert not world.pods


@pytest.mark.parametrize("asked", [False, True])
def test_a_pod_that_an_empty_node_refuses_is_fenced_only_on_request(make_world, asked):
    world = make_world(fence_too_large=asked)
    world.reject(world.workload(cpus=5))
    assert len(world.pods) == asked


def test_a_label_that_would_change_the_selector_makes_no_fence(world):
    world.reject(world.workload(labels={"pod-template-hash": "a,app!=x"}))
    assert not world.pods and [each.state for each in world.fencer.fences] == [FenceState.FAILED]


def test_it_stands_without_a_break_while_a_pod_waits_and_goes_when_that_fits(world):
    template = world.workload()
    world.reject(template)
    world.wait(template)
    [first] = world.pods
    assert min(world.run(2 * RENEW + 3 * POLL)) == 1
    assert first not in world.pods and world.sim.api.requests["create pods"] == 3
    world.node = EMPTY_NODE
    assert world.run(1, 1) == [0]


def test_it_goes_once_no_pod_has_waited_or_been_rejected_on_any_node(world):
    template = world.workload()
    world.reject(template)
    elsewhere = world.rejection(template, on="other", ago=0)
    assert min(world.run(2 * IDLE)) >= 1
    world.cluster.delete_pod(elsewhere.uid)
    assert world.run(IDLE + POLL)[-1] == 0


def test_a_stateful_sets_fence_goes_when_its_template_changes(world):
    template = world.workload("StatefulSet")
    world.reject(template)
    world.wait(template)
    assert world.run(POLL) == [1]
    world.controller["status"]["updateRevision"] = "api-2"
    assert world.run(POLL) == [0]
    world.reject(template)
    assert not world.pods, "the old revision's last pod must not bring it back"


def test_a_fence_that_was_lifted_in_vain_stands_longer_each_time(world):
    template = world.workload()
    world.wait(template)
    stood = []
    for _ in range(4):
        world.node = FRAGMENTED
        world.reject(template)
        world.node = EMPTY_NODE
        stood.append(world.run(5 * FIRST_HOLD, 5).count(1))
    assert stood[0] == 0 and stood == sorted(set(stood))


def test_a_fence_that_kubelet_refuses_is_reported_and_starts_no_loop(world):
    template = world.workload()
    for _ in range(120):
        world.now += 1
        world.reject(template)
        for pod in world.pods:
            world.cluster.put_pod(pod | {"status": {"phase": "Failed", "message": "Node is out of pods"}})
    assert world.sim.api.requests["create pods"] <= 6
    [fence] = world.fencer.fences
    assert fence.state is FenceState.FAILED and "out of pods" in fence.problem


def test_a_missing_right_is_reported(world):
    world.sim.api.forbidden.add("create pods")
    world.reject(world.workload())
    [fence] = world.fencer.fences
    assert fence.state is FenceState.FAILED and "cannot create pods" in fence.problem


def test_the_fences_on_a_node_are_bounded(world):
    for number in range(MAX_FENCES + 2):
        world.reject(world.workload(name=f"api{number}"))
    assert len(world.pods) == MAX_FENCES
    assert sum(each.state is FenceState.FAILED for each in world.fencer.fences) == 2


def test_a_restarted_agent_keeps_only_the_fences_behind_which_a_pod_waits(world):
    needed = world.workload(name="needed")
    world.reject(needed)
    world.wait(needed)
    world.reject(world.workload(name="idle"))
    world.restart()
    assert min(world.run(3 * POLL)) >= 1
    assert [term["labelSelector"]["matchLabels"] for term in world.terms] == [
        {"pod-template-hash": "needed-1"}
    ]
    world.fencer.lift_all()
    assert not world.pods


def test_a_dry_run_makes_nothing(make_world):
    world = make_world(dry_run=True)
    world.reject(world.workload())
    assert not world.pods and [each.state for each in world.fencer.fences] == [FenceState.DRY_RUN]


def test_a_pod_that_does_not_fit_beside_the_daemon_sets_is_not_fenced(world):
    daemons = [replace(app(2), controller=Controller("DaemonSet", name, name, "apps")) for name in "ab"]
    world.node = running(EMPTY_NODE, *daemons)
    world.reject(world.workload())
    assert not world.pods


def test_a_pod_that_only_this_nodes_unhealthy_devices_refuse_is_fenced(world):
    pool = DevicePool({"a": CpuSet([0]), "b": CpuSet([1])}, unhealthy={"c": CpuSet([0]), "d": CpuSet([1])})
    world.node = replace(EMPTY_NODE, devices=DeviceState({GPU: pool}))
    world.reject(world.workload(containers=[model_container("app", 1, gpu=2)]))
    assert len(world.pods) == 1


def test_kubelets_reason_stands_in_for_an_unknown_topology_policy(world):
    world.node = replace(FRAGMENTED, policy=replace(FRAGMENTED.policy, topology_policy=None))
    world.reject(world.workload())
    assert len(world.pods) == 1


def test_a_job_that_has_failed_needs_no_fence(world):
    template = world.workload("Job")
    world.controller["status"]["conditions"] = [{"type": "FailureTarget", "status": "True"}]
    world.reject(template)
    assert not world.pods


def test_a_stateful_set_that_remakes_its_old_revision_keeps_the_fence(world):
    template = world.workload("StatefulSet")
    world.controller["spec"]["updateStrategy"] = {"type": "RollingUpdate"}
    world.controller["status"] = {"currentRevision": "api-1", "updateRevision": "api-2", "currentReplicas": 9}
    world.reject(template)
    assert len(world.pods) == 1


def test_a_bare_replica_sets_corrected_pod_is_let_in(world):
    old = world.workload(labels={"app": "api"})
    corrected = world.workload(labels={"app": "api"}, cpus=2)
    world.reject(old)
    world.wait(corrected)
    assert world.run(2 * POLL) == [1, 0]


def test_a_lift_that_lets_a_replica_in_earns_no_back_off(world):
    template = world.workload()
    for _ in range(3):
        world.node = FRAGMENTED
        pod = world.rejection(template)
        newcomer = replace(app(2), namespace=pod.namespace, workload=pod.workload)
        world.fencer.step(running(running(EMPTY_NODE, app(2)), newcomer), [pod])
        assert len(world.pods) == 1
        world.node = EMPTY_NODE
        assert world.run(1, 1) == [0]


def test_a_fence_says_whether_a_pod_waits_behind_it(world):
    template = world.workload()
    world.reject(template)
    waiting = world.wait(template)
    world.run(POLL)
    assert [each.idle for each in world.fencer.fences] == [False]
    world.cluster.delete_pod(waiting["metadata"]["uid"])
    world.run(POLL)
    assert [each.idle for each in world.fencer.fences] == [True]


def test_two_agents_of_a_hand_over_leave_each_others_fences(make_world):
    old, new = make_world(fence_owner="old/1"), make_world(fence_owner="new/2")
    old.reject(old.workload())
    assert new.run(2 * POLL) == [1, 1]
