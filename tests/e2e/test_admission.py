"""The chart's policies against the init leak, on a real apiserver. No node is needed."""

import re
import shlex

import pytest

from tests.deploy.tools import ROOT
from tests.e2e.apiserver import MUTATING_POLICIES, apiserver
from tests.e2e.pods import container, leaky, pinned, pod
from tests.e2e.policies import (
    ACTIONS,
    MARK,
    TEMPLATED,
    advice,
    annotated,
    collection,
    install,
    install_each_action,
    marked,
    submit,
    workload,
)
from tests.e2e.waiting import until

pytestmark = pytest.mark.smoke
APP, WARM = container(cpu=1), container("warm", 4)
SIDECAR = container("proxy", 1) | {"restartPolicy": "Always"}
MIXED = pod("mixed", APP, init=[SIDECAR, WARM, container("small", "500m"), container("one", "1000m")])
ADVICE = {"warm": "3999m", "one": "999m"}
BURSTABLE = APP | {"resources": APP["resources"] | {"requests": {"memory": "32Mi"}}}
UNTOUCHED = {
    "no init container": pinned("p", 2),
    "sidecar": pod("p", APP, init=[SIDECAR]),
    "fraction": pod("p", APP, init=[container("warm", "3999m")]),
    "burstable": pod("p", BURSTABLE, init=[WARM]),
    "helper without limits": pod("p", APP, container("helper"), init=[WARM]),
    "best effort": pod("p", init=[container("warm")]),
    "pod-level": pod("p", APP, init=[WARM], resources={"limits": {"cpu": "4", "memory": "64Mi"}}),
    "opted out": annotated(leaky(), {"corewarden/pin-init": "true"}),
    "mirror": annotated(pod("p", APP, init=[WARM], nodeName="a"), {"kubernetes.io/config.mirror": "hash"}),
}


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    with apiserver(tmp_path_factory.mktemp("apiserver"), *MUTATING_POLICIES) as server:
        install_each_action(server)
        yield server


def assert_untouched(api, namespace, made):
    reply, plain = submit(api, namespace, made), submit(api, "default", made)
    assert reply.ok and not reply.warnings, reply
    assert reply.body["spec"] == plain.body["spec"]
    assert MARK not in reply.body["metadata"].get("annotations", {})


def test_warn_admits_the_pod_and_names_each_container_and_its_value(api):
    reply = submit(api, "warn", MIXED)
    assert reply.ok and advice(reply) == ADVICE


def test_deny_refuses_the_pod_and_admits_it_with_the_values_that_it_gave(api):
    reply = submit(api, "deny", MIXED)
    assert reply.status == 403 and advice(reply) == ADVICE
    assert_untouched(api, "deny", pod("p", APP, init=[container(*each) for each in ADVICE.items()]))


@pytest.mark.parametrize("kind", TEMPLATED)
@pytest.mark.parametrize("action", ["warn", "deny"])
def test_template_is_admitted_with_a_warning(api, action, kind):
    reply = submit(api, action, workload(kind, MIXED))
    assert reply.ok and advice(reply) == ADVICE
    assert ("will be refused" in reply.warnings[0]) == (action == "deny")


def test_edit_that_brings_the_leak_into_a_template_warns(api):
    assert not submit(api, "deny", workload("Deployment", pinned("edited", 1)), keep=True).warnings
    edit = {"spec": {"template": {"spec": {"initContainers": [WARM]}}}}
    reply = api.attempt("PATCH", f"{collection('deny', 'Deployment')}/edited", edit)
    assert reply.ok and advice(reply) == {"warm": "3999m"}


def test_deployments_own_replica_set_is_not_warned_of_again(api):
    copy = workload("ReplicaSet", MIXED)
    owner = {"apiVersion": "apps/v1", "kind": "Deployment", "name": "mixed", "uid": "1"}
    copy["metadata"]["ownerReferences"] = [owner]
    assert_untouched(api, "warn", copy)


def test_fix_lowers_request_and_limit_and_changes_nothing_else(api):
    reply, wanted = submit(api, "fix", MIXED), submit(api, "default", MIXED).body["spec"]
    for each in wanted["initContainers"]:
        if cpu := ADVICE.get(each["name"]):
            each["resources"]["requests"]["cpu"] = each["resources"]["limits"]["cpu"] = cpu
    assert reply.body["spec"] == wanted and not reply.warnings
    assert reply.body["status"]["qosClass"] == "Guaranteed"
    assert reply.body["metadata"]["annotations"] == {MARK: "warm,one"}


def test_fix_leaves_templates_alone(api):
    assert_untouched(api, "fix", workload("Deployment", MIXED))


def test_second_call_keeps_the_first_ones_work_and_other_annotations(api):
    again = pod("p", APP, init=[container("warm", "3999m"), container("injected", 2)])
    reply = submit(api, "fix", annotated(again, {MARK: "warm,injected,gone", "team": "shop"}))
    assert marked(reply) == {"warm": "3999m", "injected": "1999m"}
    assert reply.body["metadata"]["annotations"] == {MARK: "warm,injected", "team": "shop"}


def test_fix_reaches_a_pod_that_repeats_a_variable(api):
    twice = WARM | {"env": [{"name": "A", "value": "1"}, {"name": "A", "value": "2"}]}
    assert marked(submit(api, "fix", pod("p", APP, init=[twice]))) == {"warm": "3999m"}


def test_fix_reaches_a_pod_of_many_containers(api):
    inits = [container(f"step-{number}", 2) for number in range(100)]
    assert marked(submit(api, "fix", pod("p", APP, init=inits))) == {c["name"]: "1999m" for c in inits}


@pytest.mark.parametrize("case", UNTOUCHED)
@pytest.mark.parametrize("action", ACTIONS)
def test_pod_that_cannot_leak_or_is_exempt_is_untouched(api, action, case):
    assert_untouched(api, action, UNTOUCHED[case])


@pytest.mark.parametrize("action", ACTIONS)
def test_kube_system_and_unselected_namespaces_are_untouched(api, action):
    api.attempt("POST", "/api/v1/namespaces/kube-system/serviceaccounts", {"metadata": {"name": "default"}})
    api.request("PATCH", "/api/v1/namespaces/kube-system", {"metadata": {"labels": {"leaks": action}}})
    # The apiserver's cache of namespaces is in order: once it has a later one, it has that label.
    api.namespace(f"after-{action}", leaks=action)
    later = submit(api, f"after-{action}", leaky())
    assert marked(later) if action == "fix" else advice(later)
    for namespace in ("kube-system", "default"):
        reply = submit(api, namespace, leaky())
        assert not marked(reply) and not reply.warnings


@pytest.mark.parametrize("action", ACTIONS)
def test_pod_that_exists_can_still_be_changed_and_deleted(api, action):
    path = f"{collection(action, 'Pod')}/older"
    assert submit(api, action, annotated(leaky("older"), {"corewarden/pin-init": "true"}), keep=True).ok
    for label in ("first", "second"):
        reply = api.attempt("PATCH", path, {"metadata": {"annotations": None, "labels": {"edit": label}}})
        assert not marked(reply) and not reply.warnings
    assert api.attempt("DELETE", path).ok


@pytest.mark.parametrize("action", ACTIONS)
def test_pod_on_which_the_policy_cannot_be_evaluated_is_admitted(api, action):
    overflowing = pod("p", APP, init=[WARM, container("huge", "1e17")])
    reply = submit(api, action, overflowing)
    assert reply.ok and not marked(reply)


def test_limit_range_with_a_minimum_of_one_cpu_refuses_the_fixed_pod(api):
    api.namespace("floored", leaks="fix")
    floor = {"metadata": {"name": "floor"}, "spec": {"limits": [{"type": "Container", "min": {"cpu": "1"}}]}}
    api.request("POST", "/api/v1/namespaces/floored/limitranges", floor)
    one = pod("p", APP, init=[container("warm", 1)])
    until("the LimitRange", lambda: not submit(api, "floored", one).ok, 60)
    refusal = submit(api, "floored", one).body["message"]
    assert "minimum cpu usage per Container is 1, but request is 999m" in refusal
    assert marked(submit(api, "floored", leaky())) == {"warm": "3999m"}
    assert submit(api, "floored", annotated(one, {"corewarden/pin-init": "true"})).ok


def test_fix_sees_the_resources_that_a_limit_range_fills_in(api):
    api.namespace("defaulted", leaks="fix")
    limits = [{"type": "Container", "default": {"cpu": "2", "memory": "64Mi"}}]
    ranges = "/api/v1/namespaces/defaulted/limitranges"
    api.request("POST", ranges, {"metadata": {"name": "defaults"}, "spec": {"limits": limits}})
    bare = pod("p", init=[container("warm")])
    assert until("the defaults", lambda: marked(submit(api, "defaulted", bare)), 60) == {"warm": "1999m"}


def test_manuals_probe_shows_the_fix(api):
    page = (ROOT / "docs/admission.md").read_text()
    [(command, manifest)] = re.findall(r"^kubectl (create .*) <<EOF\n([^`]*)^EOF", page, re.M)
    assert api.kubectl(*shlex.split(command), "--namespace=fix", stdin=manifest).stdout == "999m"


def test_policies_came_without_an_agent(api):
    listed = api.kubectl(
        *("get", "daemonsets,serviceaccounts,clusterroles", "--all-namespaces", "--output=name"),
        "--selector=app.kubernetes.io/name=corewarden",
    )
    assert (listed.returncode, listed.stdout) == (0, "")


def test_fix_is_refused_where_the_api_is_off_and_warn_installs(tmp_path):
    with apiserver(tmp_path) as plain:
        done = install(plain, "corewarden", admission={"initLeak": "fix"})
        assert done.returncode != 0
        assert all(words in done.stderr for words in (*MUTATING_POLICIES, "admission.initLeak=warn"))
        assert install(plain, "corewarden", admission={"initLeak": "warn"}).returncode == 0
        until("the warning", lambda: advice(submit(plain, "default", leaky())), 60)


def test_fix_warns_where_the_api_is_served_and_its_feature_gate_is_off(tmp_path):
    with apiserver(tmp_path, MUTATING_POLICIES[1]) as half:
        done = install(half, "corewarden", admission={"initLeak": "fix"})
        assert done.returncode == 0, done.stderr
        [warning] = until("the warning", lambda: submit(half, "default", leaky()).warnings, 60)
        assert "The fix did not reach this pod" in warning
