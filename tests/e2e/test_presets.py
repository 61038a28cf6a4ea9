"""Each preset on a real apiserver, which here has GKE's rule on priority classes. No node is needed."""

import json

import pytest
import yaml

from tests.deploy.tools import CHART
from tests.e2e.apiserver import apiserver
from tests.e2e.policies import install, submit
from tests.e2e.waiting import until

pytestmark = pytest.mark.smoke
DISTRIBUTIONS = yaml.safe_load((CHART / "files/distributions.yaml").read_text())


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    folder = tmp_path_factory.mktemp("apiserver")
    critical = {"scopeName": "PriorityClass", "operator": "In", "values": ["system-node-critical"]}
    version = {"apiVersion": "apiserver.config.k8s.io/v1"}
    limited = [{"resource": "pods", "matchScopes": [critical]}]
    quota = version | {"kind": "ResourceQuotaConfiguration", "limitedResources": limited}
    plugins = [{"name": "ResourceQuota", "configuration": quota}]
    config = folder / "admission.json"
    config.write_text(json.dumps(version | {"kind": "AdmissionConfiguration", "plugins": plugins}))
    with apiserver(folder, f"--admission-control-config-file={config}") as server:
        yield server


def switch_to(api, distribution: str, **values) -> None:
    done = install(api, "corewarden", distribution=distribution, **values)
    assert done.returncode == 0, done.stderr


@pytest.mark.parametrize("distribution", DISTRIBUTIONS)
def test_preset_is_accepted_and_only_openshifts_grants_the_constraint(api, distribution):
    switch_to(api, distribution)
    use = {"group": "security.openshift.io", "resource": "securitycontextconstraints", "verb": "use"}
    question = {
        "user": "system:serviceaccount:default:corewarden",
        "resourceAttributes": use | {"name": "privileged", "namespace": "default"},
    }

    def allowed() -> bool:
        reviews = "/apis/authorization.k8s.io/v1/subjectaccessreviews"
        return api.request("POST", reviews, {"spec": question})["status"]["allowed"]

    until("the rights to follow", lambda: allowed() == (distribution == "openshift"), 60)


def test_gkes_quota_lets_the_agents_pod_in(api):
    switch_to(api, "standard", priorityClassName="system-node-critical")
    template = api.request("GET", "/apis/apps/v1/namespaces/default/daemonsets/corewarden")["spec"][
        "template"
    ]
    agent = {"kind": "Pod", "metadata": {"name": "agent"}, "spec": template["spec"]}
    assert "insufficient quota to match these scopes" in submit(api, "default", agent).body["message"]
    switch_to(api, "gke", priorityClassName="system-node-critical")
    # In place of the quota controller.
    path = "/api/v1/namespaces/default/resourcequotas/corewarden"
    status = {"hard": api.request("GET", path)["spec"]["hard"], "used": {"pods": "0"}}
    api.request("PATCH", f"{path}/status", {"status": status})
    until("the pod to be admitted", lambda: submit(api, "default", agent).ok, 60)
