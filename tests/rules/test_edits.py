import json
import os
import subprocess

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from corewarden.admission.bounds import most_held
from corewarden.demo.sim import manifest as sim
from corewarden.demo.sim.cpumanager import CpuManager
from corewarden.demo.sim.files import Files
from corewarden.demo.sim.machine import Shape
from corewarden.formats.podjson import parse_pod
from corewarden.model.cpuset import union
from corewarden.rules.engine import audit
from tests.rules.fixtures import app, cpus, init, live, only, patch_of, pod


def leak(version="apps/v1", kind="StatefulSet", name="db", annotations=None, first="warm"):
    owner = {"apiVersion": version, "kind": kind, "name": name, "controller": True}
    meta = {"ownerReferences": [owner], "annotations": annotations}
    made = pod("p", init(first), init("small", "500m"), init("one", "1"), app(), meta=meta)
    held = {"p": {first: "4-7", "one": "1", "app": "1"}}
    return only(audit(live("0,2-3", held, made)), "init_container_leak")


def test_each_pinned_init_container_loses_one_thousandth():
    patched = patch_of(leak().command)["template"]["spec"]["initContainers"]
    assert [(c["name"], c["resources"]["limits"]["cpu"]) for c in patched] == [
        ("warm", "3999m"),
        ("one", "999m"),
    ]


@pytest.mark.parametrize("owner", [("apps/v1", "ReplicaSet"), ("v1", "ReplicationController")])
def test_a_controller_without_rollouts_is_patched_and_its_pods_recreated(owner):
    found = leak(*owner)
    assert found.command.startswith(f"kubectl patch {owner[1].lower()} db ")
    assert "recreate the pod" in found.remedy


def test_a_cron_job_is_a_guess_and_its_template_lies_deeper():
    found = leak("batch/v1", "Job", "backup-29460240")
    assert "CronJob prod/backup (a guess" in found.remedy
    assert found.command.startswith("""kubectl patch cronjob backup -n prod -p '{"spec":{"jobTemplate":""")


@pytest.mark.parametrize(
    ("owner", "says"),
    [
        (("batch/v1", "Job", "once"), "create the Job anew"),
        (("apps.kruise.io/v1", "StatefulSet", "db"), "An operator makes the pod"),
        (("apps/v1", "StatefulSet", "--all"), "3999m"),
        (("apps/v1", "StatefulSet", "db; reboot"), "3999m"),
    ],
)
def test_there_is_no_command_where_it_could_not_work(owner, says):
    found = leak(*owner)
    assert says in found.remedy
    assert not found.command


@pytest.mark.parametrize(
    ("container", "annotations", "where"),
    [
        ("istio-validation", {"sidecar.istio.io/status": "damaged"}, "sidecar.istio.io/proxyCPU"),
        ("my-init", {"sidecar.istio.io/status": json.dumps({"initContainers": ["my-init"]})}, "proxyCPU"),
        ("linkerd-init", {"linkerd.io/proxy-version": "2.14"}, "proxy-cpu-limit"),
        ("vault-agent-init", {"vault.hashicorp.com/agent-inject-status": "injected"}, "agent-limits-cpu"),
        (
            "opentelemetry-auto-instrumentation-java",
            {"instrumentation.opentelemetry.io/inject-java": "true"},
            "Instrumentation object",
        ),
    ],
)
def test_an_injected_container_is_changed_in_its_injector(container, annotations, where):
    found = leak(annotations=annotations, first=container)
    assert f"injects {container}" in found.remedy and where in found.remedy
    assert not found.command
    assert leak(annotations=annotations).command, "the pod's own containers can still be patched"


@pytest.mark.parametrize("shell", ["sh", "bash"])
@pytest.mark.parametrize(
    ("failing", "verbs"),
    [
        ("nothing", ["get", "patch", "rollout", "patch"]),
        ("rollout", ["get", "patch", "rollout", "patch"]),
        ("template", ["get", "patch", "patch"]),
        ("get", ["get"]),
    ],
)
def test_the_strategy_is_put_back_whatever_fails(tmp_path, shell, failing, verbs):
    strategy = '{"type":"Recreate"}'
    kubectl = tmp_path / "kubectl"
    kubectl.write_text(
        f'#!/bin/sh\necho "$*" >>{tmp_path}/calls\n'
        f"case $* in *{failing}*) exit 1;; esac\necho '{strategy}'\n"
    )
    kubectl.chmod(0o755)
    found = leak(kind="Deployment")
    done = subprocess.run([shell, "-c", found.command], env={"PATH": f"{tmp_path}:{os.environ['PATH']}"})
    calls = (tmp_path / "calls").read_text().splitlines()
    assert [call.split()[0] for call in calls] == verbs
    assert (done.returncode == 0) == (failing == "nothing")
    assert failing == "get" or calls[-1].endswith(f"path: /spec/strategy, value: {strategy}}}]")
    assert patch_of(found.command)["strategy"]["rollingUpdate"] == {"maxSurge": 0, "maxUnavailable": 1}
    assert "at most one replica at a time" in found.remedy


def test_kubelet_never_holds_more_than_lint_predicts(tmp_path):
    files = Files(tmp_path / "scratch")
    member = st.tuples(st.sampled_from([sim.init, sim.sidecar]), st.sampled_from([0.5, 1, 2, 3, 4]))

    @settings(derandomize=True, max_examples=100, deadline=None, database=None)
    @given(st.lists(member, max_size=4), st.sampled_from([0.5, 1, 2, 4]), st.sampled_from([0.5, 1, 2]))
    def check(before, app_cpus, neighbour):
        members = [make(f"c{n}", count) for n, (make, count) in enumerate(before)]
        manifest = sim.guaranteed("p", *members, sim.app("app", app_cpus))
        kubelet = CpuManager("static", Shape(), cpus("0"), tmp_path / "state", files)
        kubelet.admit("other", sim.guaranteed("other", sim.app("app", neighbour)))
        kubelet.admit("p", manifest)
        held = union(kubelet.entries.get("p", {}).values())
        assert len(held) <= most_held(parse_pod({"metadata": {"uid": "p"}, "spec": manifest.spec()}))

    check()
