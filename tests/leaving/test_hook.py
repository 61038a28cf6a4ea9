"""The uninstall's hook: what it says of each node, and what the chart gives it."""

import json

import pytest
import yaml

from corewarden.cli import main
from tests.deploy.chart import TEMPLATE, is_hook
from tests.deploy.tools import run

PODS = "/api/v1/namespaces/corewarden/pods"
MARKER = "/api/v1/namespaces/corewarden/configmaps/corewarden-uninstall"
LONG_AGO = {"deletionTimestamp": "2020-01-01T00:00:00Z", "deletionGracePeriodSeconds": 60}


def rendered(**values):
    return [each for each in yaml.safe_load_all(run("helm", *TEMPLATE, stdin=json.dumps(values))) if each]


def hooks(objects):
    return {each["kind"]: each for each in objects if is_hook(each)}


def agent(node, state=None, **metadata):
    status = {"containerStatuses": [{"name": "agent", "state": state}]} if state else {}
    metadata |= {"uid": f"on-{node}", "resourceVersion": "9"}
    return {"metadata": metadata, "spec": {"nodeName": node}, "status": status}


def ended(message):
    return {"terminated": {"message": message}}


@pytest.fixture(scope="module")
def job():
    return hooks(rendered(mode="manage"))["Job"]["spec"]


@pytest.fixture
def hook(scripted, job, capsys):
    scripted.objects[MARKER] = {"metadata": {"resourceVersion": "5"}}
    scripted.list(PODS)

    def play(*flags):
        arguments = job["template"]["spec"]["containers"][0]["args"]
        assert main([*arguments, f"--kubeconfig={scripted.kubeconfig}", *flags]) == 0
        return capsys.readouterr().out

    return play


def test_every_node_without_a_word_of_release_is_named(scripted, hook):
    unplaced = agent("full")
    term = {"matchFields": [{"key": "metadata.name", "operator": "In", "values": ["full"]}]}
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [term]}}
    unplaced["spec"] = {"affinity": {"nodeAffinity": required}}
    scripted.list(PODS, agent("down", {"running": {}}, **LONG_AGO))
    for pod in (
        agent("good", ended('{"released": true, "error": null}')),
        agent("failed", ended('{"released": false, "error": "the runtime \\u001b[2J refuses"}')),
        agent("crashing", ended("Traceback (most recent call last):")),
        unplaced,
    ):
        scripted.send(PODS, "DELETED", pod)
    lines = hook().splitlines()
    assert lines[0] == "corewarden has put back everything on 1 node(s)."
    named = dict(line.removeprefix("Missed node ").split(": ", 1) for line in lines[1:-1])
    assert set(named) == {"crashing", "down", "failed", "full"}
    assert "may be down" in named["down"] and "refuses" in named["failed"] and "\x1b" not in named["failed"]

    assert [query["resourceVersion"] for _, _, query, _ in scripted.requests if "watch" in query] == ["5"]
    assert ("DELETE", MARKER) in [request[:2] for request in scripted.requests]
    [event] = [json.loads(body) for method, _, _, body in scripted.requests if method == "POST"]
    assert event["message"].endswith("crashing, down, failed, full.")


def test_a_clean_uninstall_says_one_line(scripted, hook):
    scripted.list(PODS, agent("a", {"running": {}}))
    scripted.send(PODS, "DELETED", agent("a", ended('{"released": true}')))
    assert hook() == "corewarden has put back everything on 1 node(s).\n"
    assert "POST" not in [method for method, *_ in scripted.requests]


def test_it_waits_no_longer_than_its_limit(scripted, hook):
    scripted.list(PODS, agent("slow", {"running": {}}))
    assert "Missed node slow: its agent has not been told to stop yet" in hook("--timeout=100ms")


@pytest.mark.parametrize("lost", ["marker", "history"])
def test_it_claims_nothing_of_the_pods_that_it_could_not_see(scripted, hook, lost):
    if lost == "marker":
        del scripted.objects[MARKER]
    else:
        scripted.send(PODS, "ERROR", {"code": 410, "message": "too old resource version"})
    assert "others may be missed" in hook()


def test_applied_by_kubectl_beside_the_daemon_set_it_does_nothing(scripted, hook):
    scripted.objects["/apis/apps/v1/namespaces/corewarden/daemonsets/corewarden"] = {"metadata": {}}
    assert "no uninstall" in hook()
    assert len(scripted.requests) == 1


@pytest.mark.parametrize("values", [{}, {"mode": "release"}, {"mode": "manage", "dryRun": True}], ids=str)
def test_an_install_that_changes_no_node_has_no_hook_and_no_role_for_leaving(values):
    objects = rendered(**values)
    assert not hooks(objects)
    assert "corewarden-leaving" not in [each["metadata"]["name"] for each in objects]


def test_the_hooks_pod_fits_a_full_node_preempts_nothing_and_avoids_one_that_is_down():
    unreachable = {"key": "node.kubernetes.io/unreachable", "operator": "Exists"}
    dedicated = {"key": "dedicated", "operator": "Exists"}
    found = hooks(rendered(shield=["host"], tolerations=[{"operator": "Exists"}, unreachable, dedicated]))
    spec = found["Job"]["spec"]["template"]["spec"]
    assert spec["priorityClassName"] == found["PriorityClass"]["metadata"]["name"]
    assert found["PriorityClass"]["preemptionPolicy"] == "Never"
    assert "volumes" not in spec and "resources" not in spec["containers"][0]
    assert dedicated in spec["tolerations"] and unreachable not in spec["tolerations"]
    assert all(each.get("key") for each in spec["tolerations"])
    assert found["Job"]["spec"]["activeDeadlineSeconds"] < 300
