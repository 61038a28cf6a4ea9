"""`corewarden fit`. The simulator's own CPU manager gives the expected CPUs."""

import json
from dataclasses import replace

import pytest

from corewarden.cli import main
from corewarden.demo.sim.manifest import app, guaranteed, init
from corewarden.dumps.snapshot import for_admission, take
from corewarden.formats.codec import encode
from corewarden.model.pods import Taint
from corewarden.model.policy import TopologyPolicy
from tests.agent.harness import LEAKER
from tests.fleet.apiserver import answering
from tests.fleet.conftest import Ran
from tests.fleet.objects import agent, node


def workload(*members, replicas=1, kind="Deployment", **spec):
    template = {"spec": guaranteed("api", *members).spec() | spec}
    meta = {"name": "api", "namespace": "prod"}
    return {
        "apiVersion": "apps/v1",
        "kind": kind,
        "metadata": meta,
        "spec": {"replicas": replicas, "template": template},
    }


def changed(snapshot, name, **fields):
    return replace(snapshot, node=name, state=replace(snapshot.state, **fields))


def under(snapshot, name, policy):
    return changed(
        snapshot, name, kubelet_policy=replace(snapshot.state.kubelet_policy, topology_policy=policy)
    )


@pytest.fixture
def simulated(make_node):
    return make_node("static")


@pytest.fixture
def snap(simulated, audit):
    rig = audit(simulated)
    return lambda: take(rig.outlast_grace(), "sim")


@pytest.fixture
def fit(tmp_path, capfd):
    def run(manifest, *snapshots, output="json"):
        (tmp_path / "m.json").write_text(json.dumps(manifest))
        flags = []
        for number, each in enumerate(snapshots):
            (tmp_path / f"{number}.json").write_bytes(each if isinstance(each, bytes) else encode(each))
            flags.append(f"--snapshot={tmp_path}/{number}.json")
        capfd.readouterr()
        return Ran(main(["fit", "-o", output, *flags, str(tmp_path / "m.json")]), *capfd.readouterr())

    return run


def answers(ran):
    return ran.workloads["api"]["nodes"]


def test_it_names_the_cpus_that_kubelet_then_gives(simulated, snap, fit):
    simulated.run(guaranteed("db", app("app", 1)))
    members = init("warm", 2), app("app", 2), app("log", 0.5)
    ran = fit(workload(*members), snap())
    [answer] = answers(ran)
    given = simulated.kubelet.cpu.entries[simulated.run(guaranteed("api", *members)).uid]
    assert (ran.code, answer["admitted"], answer["replicas"]) == (0, True, 2)
    assert {each["container"]: each["cpus"] for each in answer["containers"]} == {
        "warm": str(given["warm"]),
        "app": str(given["app"]),
        "log": "",
    }


def test_a_refusal_has_kubelet_s_reason_the_cause_and_the_cure(simulated, snap, fit):
    simulated.run(replace(LEAKER, deployment="db"))
    ran = fit(workload(app("app", 3)), snap())
    [answer] = answers(ran)
    assert (ran.code, answer["admitted"], answer["replicas"]) == (1, False, 0)
    assert (answer["cause"], answer["resources"]) == ("leak", ["cpu"])
    assert answer["reason"] == simulated.run(guaranteed("api", app("app", 3))).reason
    assert "default/db" in answer["summary"] and "3999m" in answer["command"]


def test_the_text_leads_with_the_cluster_s_answer(simulated, snap, fit):
    empty = snap()
    simulated.run(guaranteed("a", app("app", 2)))
    simulated.run(guaranteed("b", app("app", 2)))
    split = [under(snap(), f"n{n}", TopologyPolicy.SINGLE_NUMA_NODE) for n in range(3)]
    ran = fit(workload(app("app", 3), replicas=8), empty, *split, output="text")
    assert ran.code == 1
    assert ran.words.startswith(
        "Deployment prod/api: 2 of 8 replicas fit; 3 nodes have the CPUs but not on one NUMA node."
    )
    assert "To do: Move pod default/" in ran.words and "not the scheduler" in ran.words


@pytest.mark.parametrize(("replicas", "code"), [(1, 0), (2, 2)])
def test_a_node_that_cannot_be_judged_matters_only_if_it_is_needed(snap, fit, replicas, code):
    empty = snap()
    ran = fit(workload(app("app", 5), replicas=replicas), empty, under(empty, "unseen", None))
    assert (ran.code, [each["admitted"] for each in answers(ran)]) == (code, [True, None])
    assert "topologyManagerPolicy" in answers(ran)[1]["summary"]


GOLD = {"matchExpressions": [{"key": "tier", "operator": "In", "values": ["gold"]}]}
AFFINITY = {"nodeAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [GOLD]}}}


@pytest.mark.parametrize(
    ("spec", "causes"),
    [
        ({}, ["taint", ""]),
        ({"tolerations": [{"key": "gold", "operator": "Exists"}]}, ["", ""]),
        ({"nodeSelector": {"tier": "gold"}, "tolerations": [{"operator": "Exists"}]}, ["", "node_selector"]),
        ({"affinity": AFFINITY}, ["taint", "node_affinity"]),
    ],
)
def test_selectors_affinity_and_taints_are_honoured(snap, fit, spec, causes):
    plain = snap()
    info = replace(plain.state.node, labels={"tier": "gold"}, taints=(Taint("gold", "", "NoSchedule"),))
    ran = fit(workload(app("app", 1), **spec), changed(plain, "gold", node=info), plain)
    assert [each["cause"] for each in answers(ran)] == causes
    assert ran.code == (0 if "" in causes else 1)


def test_a_daemon_set_must_fit_on_every_node(simulated, snap, fit):
    empty = snap()
    simulated.run(guaranteed("big", app("app", 6)))
    daemon = workload(app("app", 2), kind="DaemonSet")
    assert fit(daemon, empty).code == 0
    assert fit(daemon, empty, replace(snap(), node="full")).code == 1


def test_a_device_that_the_node_lacks_is_no_fit(snap, fit):
    manifest = workload(app("app", 1))
    manifest["spec"]["template"]["spec"]["containers"][0]["resources"]["limits"]["example.com/gpu"] = "1"
    [answer] = answers(fit(manifest, snap()))
    assert (answer["admitted"], answer["resources"]) == (False, ["example.com/gpu"])


def test_in_manage_mode_the_cpus_are_not_promised(make_node, manage, fit):
    snapshot = take(manage(make_node("none")).outlast_grace(), "sim")
    [answer] = answers(fit(workload(app("app", 3)), snapshot))
    assert (answer["admitted"], answer["replicas"], answer["containers"][0]["cpus"]) == (True, 2, None)


def test_a_cut_snapshot_and_a_file_without_pods_are_errors(snap, fit):
    ran = fit(workload(app("app", 1)), encode(snap())[:500])
    assert (ran.code, ran.out) == (2, "") and "cut short" in ran.err
    ran = fit({"apiVersion": "v1", "kind": "Service", "metadata": {"name": "s"}}, snap())
    assert (ran.code, ran.out) == (2, "") and "no pod or workload" in ran.err


def test_it_asks_the_agents(api, snap, fit):
    api.add(node("n1"), node("n2"), agent("n1"))
    api.ports["agent-n1", 9770] = answering(snapshot=(200, encode(for_admission(snap())).decode()))
    ran = fit(workload(app("app", 2), replicas=3))
    assert (ran.code, [each["admitted"] for each in answers(ran)]) == (0, [True, None])
    assert "no agent runs on it" in answers(ran)[1]["summary"]


def test_what_was_not_judged_does_not_fit(snap, fit):
    ran = fit(workload(app("app", 1), replicas="8"), snap())
    assert ran.code == 2 and "whole number" in ran.err
    assert fit(workload(app("app", 1), kind="DaemonSet", nodeSelector={"no": "such"}), snap()).code == 2


def test_its_patch_keeps_within_a_limit_range(snap, fit):
    limits = {"limits": [{"type": "Container", "min": {"cpu": "1"}}]}
    limit_range = {
        "apiVersion": "v1",
        "kind": "LimitRange",
        "metadata": {"name": "l", "namespace": "prod"},
        "spec": limits,
    }
    items = [limit_range, workload(init("warm", 1), app("app", 4))]
    [answer] = answers(
        fit(
            {"apiVersion": "v1", "kind": "List", "items": items},
            under(snap(), "n", TopologyPolicy.SINGLE_NUMA_NODE),
        )
    )
    assert answer["cause"] == "own_init" and '"cpu":"1001m"' in answer["command"]
