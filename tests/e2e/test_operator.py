"""The chart beside the Prometheus Operator's objects, on a real apiserver. No operator runs."""

import json

import pytest

from tests.deploy.tools import CHART
from tests.e2e.apiserver import ApiServer, apiserver
from tests.e2e.waiting import until

pytestmark = pytest.mark.smoke
GROUP = "monitoring.coreos.com"
KINDS = {"Prometheus": "prometheuses", "PodMonitor": "podmonitors", "PrometheusRule": "prometheusrules"}
SERVERS = f"/apis/{GROUP}/v1/namespaces/monitoring/prometheuses"


def server(selector, namespaces):
    return {
        "podMonitorSelector": selector,
        "ruleSelector": selector,
        "podMonitorNamespaceSelector": namespaces,
        "ruleNamespaceSelector": namespaces,
    }


def stack(release):
    """What kube-prometheus-stack's defaults select."""
    return server({"matchLabels": {"release": release}}, {})


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    anything = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    with apiserver(tmp_path_factory.mktemp("apiserver")) as api:
        api.namespace("monitoring")
        for kind, plural in KINDS.items():
            spec = {
                "group": GROUP,
                "scope": "Namespaced",
                "names": {"kind": kind, "plural": plural},
                "versions": [{"name": "v1", "served": True, "storage": True, "schema": anything}],
            }
            definition = {"metadata": {"name": f"{plural}.{GROUP}"}, "spec": spec}
            api.request("POST", "/apis/apiextensions.k8s.io/v1/customresourcedefinitions", definition)
        until(
            "the kinds", lambda: len(api.request("GET", f"/apis/{GROUP}/v1")["resources"]) == len(KINDS), 60
        )
        yield api


def install(api: ApiServer, servers, **values):
    api.request("DELETE", SERVERS)
    for number, spec in enumerate(servers):
        made = {"apiVersion": f"{GROUP}/v1", "kind": "Prometheus", "metadata": {"name": f"p{number}"}}
        api.request("POST", SERVERS, made | {"spec": spec})
    command = "upgrade", "--install", "corewarden", str(CHART), "-n", "corewarden", "--create-namespace"
    return api.helm(*command, "--reset-values", "--values=-", stdin=json.dumps(values))


@pytest.mark.parametrize(
    ("servers", "values", "release"),
    [
        ([stack("kps")], {}, "kps"),
        ([stack("kps"), stack("kps"), server(None, {})], {}, "kps"),
        ([stack("kps"), server({}, {})], {}, None),
        ([stack("a"), stack("b")], {"prometheus": {"labels": {"release": "b"}}}, "b"),
        ([server({"matchExpressions": [{"key": "release", "operator": "DoesNotExist"}]}, {})], {}, None),
        ([], {}, "kube-prometheus-stack"),
    ],
)
def test_objects_get_the_label_that_selects_them(api, servers, values, release):
    done = install(api, servers, **values)
    assert done.returncode == 0, done.stderr
    for plural in ("podmonitors", "prometheusrules"):
        made = api.request("GET", f"/apis/{GROUP}/v1/namespaces/corewarden/{plural}/corewarden")
        assert made["metadata"]["labels"].get("release") == release


@pytest.mark.parametrize(
    ("servers", "advice"),
    [
        ([stack("a"), stack("b")], 'set prometheus.labels to one of [{"release":'),
        ([server({}, None)], "Prometheus monitoring/p0 leaves out corewarden"),
        ([server({}, {"matchLabels": {"watched": "true"}})], "Install in a namespace that is selected"),
        ([server({"matchExpressions": [{"key": "team", "operator": "Exists"}]}, {})], "prometheus.labels"),
    ],
)
def test_install_that_would_be_ignored_fails_with_the_value_to_set(api, servers, advice):
    done = install(api, servers)
    assert done.returncode != 0 and advice in done.stderr, done.stderr
