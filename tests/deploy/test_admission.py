"""Which policies the chart makes. tests/e2e/test_admission.py shows what they do."""

import json

import pytest
import yaml

from tests.deploy.chart import OPERATOR, TEMPLATE, Json, render
from tests.deploy.tools import attempt, run

GROUP = "admissionregistration.k8s.io"


def serving(*versions: str) -> list[str]:
    return [f"--api-versions={GROUP}/{version}/MutatingAdmissionPolicy" for version in versions]


def policies(*flags: str, **admission: object) -> list[Json]:
    values = json.dumps({"daemonSet": False, "admission": admission})
    return [each for each in yaml.safe_load_all(run("helm", *TEMPLATE, *flags, stdin=values)) if each]


def test_no_policy_is_made_by_default():
    assert not [kind for kind in render(*serving("v1")) if "Admission" in kind]


@pytest.mark.parametrize("action", ["warn", "deny", "fix"])
def test_without_the_daemon_set_there_are_only_policies_and_their_bindings(action):
    made = policies(*serving("v1"), *OPERATOR, initLeak=action)
    defined = {(f"{e['kind']}Binding", e["metadata"]["name"]) for e in made if "policyName" not in e["spec"]}
    assert defined and defined == {
        (e["kind"], e["spec"]["policyName"]) for e in made if "policyName" in e["spec"]
    }
    assert {each["spec"].get("failurePolicy", "Ignore") for each in made} == {"Ignore"}


@pytest.mark.parametrize("served", [["v1", "v1beta1"], ["v1beta1", "v1alpha1"], ["v1alpha1"]], ids=str)
def test_fix_uses_the_newest_api_that_is_served(served):
    made = policies(*serving(*served), initLeak="fix")
    assert {e["apiVersion"] for e in made if e["kind"].startswith("Mutating")} == {f"{GROUP}/{served[0]}"}


def test_selector_is_added_to_the_exclusions_which_can_be_emptied():
    def selectors(**admission: object) -> list[Json]:
        made = policies(initLeak="deny", **admission)
        return [
            e["spec"]["matchConstraints"]["namespaceSelector"] for e in made if "Binding" not in e["kind"]
        ]

    own = {"key": "pinned", "operator": "Exists"}
    excluded = {"key": "kubernetes.io/metadata.name", "operator": "NotIn", "values": ["123", "no"]}
    both = selectors(excludeNamespaces=["123", "no"], namespaceSelector={"matchExpressions": [own]})
    assert both == [{"matchExpressions": [own, excluded]}] * 2
    assert selectors(excludeNamespaces=[]) == [{}] * 2


@pytest.mark.parametrize(
    ("values", "named"),
    [
        ({"admission": {"initLeak": "fix"}}, "Or use admission.initLeak=warn"),
        ({"admission": {"initLeak": "block"}}, "initLeak"),
        ({"admission": {"namespaceSelector": {"team": "shop"}}}, "namespaceSelector"),
        ({"daemonSet": False, "mode": "manage"}, "needs the DaemonSet"),
    ],
)
def test_bad_value_is_refused_by_name(values, named):
    done = attempt("helm", *TEMPLATE, stdin=json.dumps(values))
    assert done.returncode != 0 and named in done.stderr
