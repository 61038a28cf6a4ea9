"""lint's defaults and its `kubectl patch` lines, against a real apiserver."""

import json
import shlex
from dataclasses import replace

import pytest

from corewarden.explain.predict import predict
from corewarden.formats.podjson import parse_pod
from corewarden.lint.judge import lint_files
from tests.e2e.apiserver import apiserver
from tests.e2e.pods import container, pod


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    with apiserver(tmp_path_factory.mktemp("apiserver")) as server:
        yield server


@pytest.fixture
def lint(tmp_path):
    def run(*objects):
        (tmp_path / "m.json").write_text(json.dumps(objects))
        result = lint_files([str(tmp_path)], multiple=1, skip_others=False)
        assert not result.problems
        return [each.finding for each in result.found]

    return run


def kubectl(api, *args, stdin=None):
    done = api.kubectl(*args, "-o", "json", stdin=json.dumps(stdin))
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def workload(kind, name, inits):
    spec = pod(name, container(cpu=1), init=inits)["spec"]
    template = {"metadata": {"labels": {"app": name}}, "spec": spec}
    version, body = "apps/v1", {"selector": {"matchLabels": {"app": name}}, "template": template}
    if kind == "CronJob":
        spec["restartPolicy"] = "Never"
        version, body = "batch/v1", {"schedule": "@daily", "jobTemplate": {"spec": {"template": template}}}
    return {"apiVersion": version, "kind": kind, "metadata": {"name": name}, "spec": body}


@pytest.mark.parametrize("kind", ["Deployment", "StatefulSet", "DaemonSet", "CronJob"])
def test_the_pasted_commands_cure_it_and_keep_the_init_containers_in_order(api, lint, kind):
    inits = [container(name, cpu) for name, cpu in zip("edcba", ("500m", 4, "500m", 2, "500m"), strict=True)]
    inits[3]["resources"]["requests"] = {"memory": "1Mi"}
    for name, kinds in ("demoted", ["not_exclusive"]), ("leaky", ["init_container_leak"] * 2):
        found = lint(kubectl(api, "create", "-f", "-", stdin=workload(kind, name, inits)))
        assert [each.kind for each in found] == kinds
        patched = [kubectl(api, *shlex.split(each.command)[1:]) for each in found][-1]
        assert lint(patched) == []
        template = patched["spec"].get("jobTemplate", patched)["spec"]["template"]
        assert [each["name"] for each in template["spec"]["initContainers"]] == list("edcba")
        inits[3] = container("b", 2)


def test_a_patch_for_an_injected_container_is_refused(api, lint):
    kubectl(api, "create", "-f", "-", stdin=workload("Deployment", "plain", []))
    (found,) = lint(workload("Deployment", "plain", [container("injected", 2)]))
    assert "image: Required" in api.kubectl(*shlex.split(found.command)[1:]).stderr


@pytest.mark.parametrize(
    ("namespace", "limits"),
    [
        ("default-only", {"default": {"cpu": "2", "memory": "64Mi"}}),
        ("max-only", {"max": {"cpu": "3", "memory": "1Gi"}}),
        ("min-only", {"min": {"cpu": "1", "memory": "1Mi"}}),
        ("uneven", {"default": {"cpu": "2", "memory": "64Mi"}, "defaultRequest": {"cpu": "1"}}),
    ],
)
def test_a_limit_range_fills_in_what_the_apiserver_does(api, lint, namespace, limits):
    api.namespace(namespace)
    meta = {"name": "p", "namespace": namespace}
    spec = {"limits": [{"type": "Container", **limits}]}
    limit_range = {"apiVersion": "v1", "kind": "LimitRange", "metadata": meta, "spec": spec}
    manifest = pod("p", container(cpu=1), init=[container("bare"), container("set", 1)]) | {"metadata": meta}
    kubectl(api, "create", "-f", "-", stdin=limit_range)
    made = parse_pod(kubectl(api, "create", "-f", "-", stdin=manifest))
    found, expected = lint(limit_range, manifest), [finding for finding, _ in predict(made, 1)]
    if "min" in limits:
        # Only lint knows the range's minimum, so the apiserver judges its remedy.
        expected[0] = replace(expected[0], remedy=found[0].remedy)
        assert "cpu: 1001m" in found[0].remedy
        cured = [container(name, "1001m") for name in ("bare", "set")]
        manifest["spec"]["initContainers"] = cured
        admitted = kubectl(api, "create", "-f", "-", stdin=manifest | {"metadata": meta | {"name": "cured"}})
        assert admitted["status"]["qosClass"] == "Guaranteed"
    assert found == expected != []
