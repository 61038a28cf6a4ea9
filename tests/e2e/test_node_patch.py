"""The policy that confines the agents' Node patch, on a real apiserver, with an agent's own token."""

import json

import pytest

from corewarden.export.condition import TYPE, ConditionWriter, Verdict
from corewarden.kube.api import Api
from tests.e2e.apiserver import ApiServer, apiserver
from tests.e2e.pods import pod
from tests.e2e.policies import install, submit
from tests.e2e.waiting import until

pytestmark = pytest.mark.smoke
READY = {"type": "Ready", "status": "True"}
OURS = {"status": {"conditions": [{"type": TYPE, "status": "True"}]}}


def token(api: ApiServer, **spec: object) -> str:
    path = "/api/v1/namespaces/default/serviceaccounts/corewarden/token"
    return api.request("POST", path, {"spec": spec})["status"]["token"]


def patch(api: ApiServer, bearer: str, node: str, body: object):
    headers = {"Authorization": f"Bearer {bearer}"}
    return api.attempt("PATCH", f"/api/v1/nodes/{node}/status?dryRun=All", body, headers)


@pytest.fixture(scope="module")
def cluster(tmp_path_factory):
    """The apiserver, and the token that kubelet would give the agent on the node `own`."""
    with apiserver(tmp_path_factory.mktemp("apiserver")) as api:
        for name in ("own", "other"):
            status = {
                "capacity": {"cpu": "8"},
                "conditions": [{"type": "PIDPressure", "status": "False"}, READY],
            }
            node = {"metadata": {"name": name, "labels": {"pool": "a"}}, "status": status}
            api.request("POST", "/api/v1/nodes", node)
        assert install(api, "corewarden", nodeCondition=True).returncode == 0
        assert submit(
            api, "default", pod("agent", nodeName="own", serviceAccountName="corewarden"), keep=True
        ).ok
        bound = token(api, boundObjectRef={"apiVersion": "v1", "kind": "Pod", "name": "agent"})

        def confined() -> bool:
            refusal = patch(api, bound, "other", OURS).body.get("message", "")
            return patch(api, bound, "own", OURS).ok and "only the Node to which" in refusal

        until("the right and its policy", confined, 60)
        yield api, bound


def test_agent_sets_and_clears_its_condition(cluster, tmp_path):
    api, bound = cluster
    kubeconfig = json.loads(api.kubeconfig.read_text())
    kubeconfig["users"][0]["user"]["token"] = bound
    (tmp_path / "kubeconfig").write_text(json.dumps(kubeconfig))
    writer = ConditionWriter(Api(tmp_path / "kubeconfig"), "own")
    for status in ("True", "False"):
        assert writer.write(Verdict(status, "Reason", "A message."), "uid")
        conditions = api.request("GET", "/api/v1/nodes/own")["status"]["conditions"]
        assert {c["type"]: c["status"] for c in conditions} == {
            TYPE: status,
            "Ready": "True",
            "PIDPressure": "False",
        }


def test_another_node_and_a_token_without_a_node_are_refused(cluster):
    api, bound = cluster
    for reply in (patch(api, bound, "other", OURS), patch(api, token(api), "own", OURS)):
        assert reply.status == 403 and "only the Node to which" in reply.body["message"]


@pytest.mark.parametrize(
    "body",
    [
        {"status": {"conditions": [READY | {"status": "False"}]}},
        {"status": {"conditions": [{"type": "Ready", "$patch": "delete"}]}},
        {"status": {"conditions": [{"type": "Another", "status": "True"}]}},
        {"status": {"conditions": None}},
        {"status": {"capacity": {"cpu": "64"}}},
        {"status": {"addresses": [{"type": "Hostname", "address": "own"}]}},
        {"metadata": {"labels": {"pool": "b"}}},
        {"metadata": {"labels": None}},
        {"metadata": {"annotations": {"new": "one"}}},
    ],
    ids=json.dumps,
)
def test_any_other_change_is_refused_to_the_agent_alone(cluster, body):
    api, bound = cluster
    reply = patch(api, bound, "own", body)
    assert reply.status == 403 and "nothing of a Node but" in reply.body["message"]
    assert patch(api, api.token, "own", body).ok
