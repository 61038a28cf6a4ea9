import json
import shlex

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
from tests.rules.fixtures import app, cpus, init, live, only, pod


def leak(version="apps/v1", kind="StatefulSet", name="db"):
    owner = {"apiVersion": version, "kind": kind, "name": name, "controller": True}
    made = pod("p", init(), init("small", "500m"), init("one", "1"), app(), meta={"ownerReferences": [owner]})
    held = {"p": {"warm": "4-7", "one": "1", "app": "1"}}
    return only(audit(live("0,2-3", held, made)), "init_container_leak")


def test_each_pinned_init_container_loses_one_thousandth():
    patched = json.loads(shlex.split(leak().command)[-1])["spec"]["template"]["spec"]["initContainers"]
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
        (("apps.kruise.io/v1", "StatefulSet", "db"), "recreate the pod"),
        (("apps/v1", "StatefulSet", "--all"), "3999m"),
        (("apps/v1", "StatefulSet", "db; reboot"), "3999m"),
    ],
)
def test_there_is_no_command_where_it_could_not_work(owner, says):
    found = leak(*owner)
    assert says in found.remedy
    assert not found.command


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
