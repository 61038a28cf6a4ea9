"""What an agent's own token may do to pods, on a real apiserver with the chart's policies."""

import copy
import json

import pytest

from corewarden.enforce.fence.manifest import fence_pod
from corewarden.enforce.fence.workloads import Selector, Target
from corewarden.settings import Settings
from tests.deploy.chart import environment
from tests.e2e.apiserver import apiserver
from tests.e2e.pods import pod
from tests.e2e.policies import install, submit
from tests.e2e.test_node_patch import token
from tests.e2e.waiting import until

pytestmark = pytest.mark.smoke
PODS = "/api/v1/namespaces/default/pods"
DEPARTING = {"metadata": {"labels": {"app.kubernetes.io/name": "corewarden-departing"}}}


class Cluster:
    def __init__(self, api):
        self.api = api
        for name in "own", "other":
            api.request("POST", "/api/v1/nodes", {"metadata": {"name": name}})
        done = install(api, "corewarden", mode="manage", repair=["rejections"])
        assert done.returncode == 0, done.stderr
        own = pod(
            "agent", nodeName="own", serviceAccountName="corewarden", terminationGracePeriodSeconds=3600
        )
        own["metadata"]["labels"] = {"app.kubernetes.io/name": "corewarden"}
        uid = until("the agent's pod", lambda: api.request("POST", PODS, own))["metadata"]["uid"]
        bound = token(api, boundObjectRef={"apiVersion": "v1", "kind": "Pod", "name": "agent"})
        self.headers = {"Authorization": f"Bearer {bound}"}
        made = api.request("GET", "/apis/apps/v1/namespaces/default/daemonsets/corewarden")
        given = environment(made["spec"]["template"]["spec"]["containers"][0])
        settings = Settings(
            node_name="own",
            fence_image=given["COREWARDEN_FENCE_IMAGE"],
            fence_namespace="default",
            fence_priority_class=given["COREWARDEN_FENCE_PRIORITY_CLASS"],
            fence_owner=f"agent/{uid}",
        )
        self.fence = fence_pod(settings, "", "key", Target("prod", Selector((("app", "api"),), ("hash",))))

    def as_agent(self, method, path, body=None):
        return self.api.attempt(method, f"{path}?dryRun=All", body, self.headers)

    def refuses(self, method, path, body=None):
        reply = self.as_agent(method, path, body)
        return reply.status == 403 and "ValidatingAdmissionPolicy" in reply.body["message"]


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    with apiserver(tmp_path_factory.mktemp("apiserver"), "--allow-privileged") as api:
        made = Cluster(api)
        until("the fence's policy", lambda: made.refuses("POST", PODS, pod("any", nodeName="own")), 60)
        until("the hand-over's policy", lambda: made.refuses("PATCH", f"{PODS}/agent/status", DEPARTING), 60)
        yield made


def test_it_may_create_a_fence_which_passes_the_restricted_level(cluster):
    reply = cluster.as_agent("POST", PODS, cluster.fence)
    assert reply.ok, reply.body["message"]
    assert reply.body["status"]["qosClass"] == "BestEffort" and "volumes" not in reply.body["spec"]
    assert reply.body["spec"]["preemptionPolicy"] == "Never"
    cluster.api.namespace("strict", **{"pod-security.kubernetes.io/enforce": "restricted"})
    moved = cluster.fence | {"metadata": {"name": "fence"}}
    assert submit(cluster.api, "strict", moved).ok and not submit(cluster.api, "strict", pod("any")).ok
    assert cluster.as_agent("POST", "/api/v1/namespaces/strict/pods", moved).status == 403


TERM = "spec/affinity/podAntiAffinity/requiredDuringSchedulingIgnoredDuringExecution/0"
CHANGES = [
    ("spec/nodeName", "other"),
    ("spec/nodeName", ""),
    ("spec/hostPID", True),
    ("spec/hostNetwork", True),
    ("spec/volumes", [{"name": "root", "hostPath": {"path": "/"}}]),
    ("spec/automountServiceAccountToken", True),
    ("spec/serviceAccountName", "corewarden"),
    ("spec/priorityClassName", "system-node-critical"),
    ("spec/activeDeadlineSeconds", 86400),
    ("spec/restartPolicy", "Always"),
    ("spec/initContainers", [{"name": "first", "image": "any"}]),
    ("spec/securityContext", {"runAsUser": 0}),
    ("spec/containers/0/image", "another"),
    ("spec/containers/0/command", ["sh"]),
    ("spec/containers/0/args", ["1"]),
    ("spec/containers/0/securityContext", {"privileged": True}),
    ("spec/containers/0/securityContext/capabilities/add", ["SYS_ADMIN"]),
    ("spec/containers/0/envFrom", [{"secretRef": {"name": "any"}}]),
    ("spec/containers/0/lifecycle", {"postStart": {"exec": {"command": ["sh"]}}}),
    ("spec/containers/0/resources", {"requests": {"cpu": "1"}}),
    (f"{TERM}/topologyKey", "topology.kubernetes.io/zone"),
    (f"{TERM}/labelSelector", {}),
    (f"{TERM}/namespaceSelector", {}),
    ("metadata/name", "another"),
    ("metadata/labels/app", "web"),
    ("metadata/annotations/other", "text"),
    ("metadata/finalizers", ["example.com/stay"]),
    ("metadata/ownerReferences", []),
]


@pytest.mark.parametrize(("path", "value"), CHANGES, ids=json.dumps)
def test_any_other_pod_is_refused_to_the_agent_alone(cluster, path, value):
    changed = parent = copy.deepcopy(cluster.fence)
    *steps, last = path.split("/")
    for step in steps:
        parent = parent[int(step) if step.isdecimal() else step]
    parent[last] = value
    assert cluster.refuses("POST", PODS, changed)
    assert submit(cluster.api, "default", changed).ok


def test_it_may_delete_only_its_own_nodes_fences(cluster):
    for name, node in ("corewarden-fence-own", "own"), ("corewarden-fence-other", "other"):
        fence = copy.deepcopy(cluster.fence)
        fence["metadata"]["name"], fence["spec"]["nodeName"] = name, node
        cluster.api.request("POST", PODS, fence)
    cluster.api.request("POST", PODS, pod("neighbour", nodeName="own"))
    assert cluster.as_agent("DELETE", f"{PODS}/corewarden-fence-own").ok
    assert cluster.refuses("DELETE", f"{PODS}/corewarden-fence-other")
    assert cluster.refuses("DELETE", f"{PODS}/neighbour")
    assert cluster.as_agent("DELETE", PODS).status == 403


def test_it_may_only_mark_its_own_deleted_pod_as_departing(cluster):
    other = pod("other-agent", nodeName="other", terminationGracePeriodSeconds=3600)
    cluster.api.request("POST", PODS, other)
    for name in "agent", "other-agent":
        cluster.api.request("DELETE", f"{PODS}/{name}")
    reply = cluster.as_agent("PATCH", f"{PODS}/agent/status", DEPARTING)
    assert reply.ok, reply.body["message"]
    assert cluster.refuses("PATCH", f"{PODS}/other-agent/status", DEPARTING)
    assert cluster.refuses("PATCH", f"{PODS}/agent/status", DEPARTING | {"status": {"podIP": "192.0.2.1"}})
    labelled = {"metadata": {"labels": DEPARTING["metadata"]["labels"] | {"app": "web"}}}
    assert cluster.refuses("PATCH", f"{PODS}/agent/status", labelled)
