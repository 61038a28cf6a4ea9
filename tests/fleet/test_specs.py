"""`--from specs`, and `check --pods` alone."""

import copy
import json

import pytest

from corewarden.cli import main
from corewarden.kube import pages
from tests.fleet.apiserver import Refusal
from tests.fleet.objects import container, leaky, node, pod, rejected

LEAK, REJECTED = "init_container_leak", "pod_rejected"
NODES = [node(f"n{number}") for number in range(8)]


def test_a_risk_is_info_and_never_given_as_measured(api, cluster):
    api.add(*NODES, leaky("cache-a", "n1"), leaky("cache-b", "n2"), pod("web", "n1"))
    ran = cluster()
    assert ran.code == 2
    row = ran.nodes["n1"]
    assert row | {"findings": []} == {
        "node": "n1",
        "from": "specs",
        "error": None,
        "leaked_cpus": None,
        "unaccounted_cpus": None,
        "containers": None,
        "findings": [],
    }
    [found] = row["findings"]
    assert (found["kind"], found["severity"], found["pod"], found["cpus"]) == (LEAK, "info", "cache-a", "")
    assert "can leak up to 4 CPUs" in found["summary"] and "3999m" in found["command"]
    assert list(ran.workloads.values()) == [
        {
            "namespace": "prod",
            "kind": "Deployment",
            "name": "cache",
            "kinds": [LEAK],
            "pods": 2,
            "leaked_cpu_count": None,
            "at_risk_cpu_count": 8,
        }
    ]
    words = cluster(output="text").words
    assert words.startswith("Leaked CPUs: not measured At risk: 2 nodes can leak up to 8 CPUs")
    assert "Nodes: 2 at risk, 6 not measured From" in words


def test_a_risk_names_the_command_that_measures_the_same_nodes(api, cluster):
    api.add(node("n1", pool="a b"), node("n2"), leaky("cache-a", "n1"), pod("web", "n2"))
    command = "corewarden cluster --from probe --context=sim '--selector=pool=a b'"
    flags = "--from=specs", "--context=sim", "--selector=pool=a b"
    as_json, as_text = cluster(*flags), cluster(*flags, output="text")
    assert (as_json.code, as_text.code) == (2, 2)
    assert command in as_json.err and f"  {command}" in as_text.out.splitlines()
    harmless = cluster("--selector=kubernetes.io/hostname=n2")
    assert (harmless.code, harmless.err) == (0, "")


@pytest.mark.parametrize(
    ("reason", "message", "severity"),
    [
        ("UnexpectedAdmissionError", "not enough cpus available to satisfy request", "warning"),
        ("SMTAlignmentError", "", "warning"),
        ("TopologyAffinityError", "", "info"),  # devices and memory cause it under any policy
    ],
)
def test_a_rejection_over_cpus_shows_that_its_node_pins(api, cluster, reason, message, severity):
    refused = (rejected(f"api-{number}", "n1", reason, message) for number in range(3))
    api.add(*NODES, *refused, leaky("cache-a", "n1"), leaky("cache-b", "n2"))
    ran = cluster("--from=specs")
    assert ran.code == 1
    assert ran.kinds("n1") == {(REJECTED, "warning"), (LEAK, severity)}
    assert ran.kinds("n2") == {(LEAK, "info")}
    assert ran.workloads["api"]["pods"] == 3
    [remedy] = [each["remedy"] for each in ran.nodes["n1"]["findings"] if each["kind"] == REJECTED]
    assert ("Deployment prod/cache" in remedy) == (severity == "warning")


def variants():
    """Each follows a plain leaking pod of the same Deployment, and differs from it in one way."""
    changes = [
        lambda p: p["metadata"].update(annotations={"corewarden/pin-init": "true"}),
        lambda p: p["metadata"].update(namespace="other"),
        lambda p: p["metadata"].pop("ownerReferences"),
        lambda p: p["metadata"].update(annotations={"kubernetes.io/config.mirror": "0" * 32}),
        lambda p: p["metadata"].update(labels={}),
        lambda p: p["spec"]["initContainers"][0].update(restartPolicy="Always"),
        lambda p: p["spec"]["initContainers"].append(container("more", 2)),
        lambda p: p["spec"].update(initContainers=[container("warm", "2000m")]),
        lambda p: p["spec"].update(initContainers=[container("warm", "1999m")]),
        lambda p: p["spec"].update(initContainers=[container("warm", 1)]),
        lambda p: p["spec"].update(resources={"limits": {"cpu": "4"}}),
        lambda p: p["spec"].update(overhead={"cpu": "1"}),
        lambda p: p["spec"].pop("nodeName") and p["status"].update(phase="Pending"),
        lambda p: p["status"].update(phase="Succeeded"),
        lambda p: p["status"].update(phase="Failed", reason="Evicted"),
        lambda p: p["status"].pop("qosClass"),
        lambda p: p["status"]["containerStatuses"][0].update(allocatedResources={"cpu": "4"}),
        lambda p: p["status"]["initContainerStatuses"][0].update(allocatedResources={"cpu": "2"}),
        lambda p: p.update(pod(p["metadata"]["name"], "n1", container("app", 2, ""), owner="cache")),
    ]
    for number, change in enumerate(changes):
        yield leaky(f"plain-{number}", "n1")
        changed = copy.deepcopy(leaky(f"changed-{number}", "n1"))
        change(changed)
        yield changed


@pytest.mark.parametrize("only", ["", "n1"])
def test_check_of_pods_alone_gives_the_same(api, cluster, tmp_path, capfd, only):
    pods = [*variants(), rejected("api-1", "n1"), leaky("cache-b", "n2")]
    api.add(*NODES, *pods)
    ran = cluster("--from=specs", f"--selector={only and f'kubernetes.io/hostname={only}'}")
    (tmp_path / "pods").write_text(json.dumps({"kind": "PodList", "items": pods}))
    code = main(["check", f"--pods={tmp_path / 'pods'}", "--output=json", f"--node-name={only}"])
    report = json.loads(capfd.readouterr().out)
    found = [each for row in ran.nodes.values() for each in row["findings"]]
    assert (code, report["leaked_cpus"]) == (ran.code, None)
    assert sorted(report["findings"], key=str) == sorted(found, key=str)
    assert {each["kind"] for each in found} == {LEAK, REJECTED, "not_exclusive"}


def test_check_of_pods_alone_says_what_it_cannot_tell(tmp_path, capfd):
    (tmp_path / "pods").write_text(json.dumps({"kind": "PodList", "items": [leaky("cache-a", "n1")]}))
    assert main(["check", f"--pods={tmp_path / 'pods'}"]) == 0
    words = " ".join(capfd.readouterr().out.split())
    assert "Leaked CPUs: unknown" in words and "Can leak: up to 4 CPUs" in words
    assert main(["check", f"--pods={tmp_path / 'pods'}", "--node-name=n2"]) == 2
    assert "no pod in --pods is on node 'n2'. It has node 'n1'" in capfd.readouterr().err


def test_a_lost_node_or_a_strange_pod_is_unknown_and_the_rest_is_reported(api, cluster):
    strange = pod("strange", "n2", init=(container("warm", "many"),))
    api.add(*NODES, node("n0", "Unknown"), strange, leaky("cache-a", "n1"))
    ran = cluster()
    errors = {name: row["error"] for name, row in ran.nodes.items() if row["error"]}
    assert (ran.code, errors.keys(), ran.kinds("n1")) == (2, {"n0", "n2"}, {(LEAK, "info")})
    assert "stopped posting" in errors["n0"] and "'many' is not a quantity" in errors["n2"]


def test_half_a_list_leaves_every_node_unknown(api, cluster, monkeypatch):
    def admit(call):
        if call.path.endswith("pods") and "continue" in call.query:
            raise Refusal(500, "etcd is down")

    monkeypatch.setattr(pages, "PAGE", 2)
    api.add(*NODES, *(leaky(f"cache-{number}", "n1") for number in range(5)))
    api.admit = admit
    ran = cluster()
    assert ran.code == 2 and all("etcd is down" in row["error"] for row in ran.nodes.values())
    assert ran.workloads["cache"]["pods"] == 2


def test_no_node_is_not_a_clean_cluster(api, cluster):
    api.add(*NODES)
    ran = cluster("-l", "pool=none")
    assert (ran.code, ran.out, ran.err) == (
        2,
        "",
        "corewarden: the cluster has no node that matches 'pool=none'\n",
    )
