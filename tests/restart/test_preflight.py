"""The two findings about kubelet's next start, and `preflight`, on the simulated node."""

import json
import os
import time

import pytest

from corewarden.cli import main
from corewarden.demo.sim.manifest import app, best_effort, guaranteed
from corewarden.dumps.snapshot import take
from corewarden.formats.codec import encode

WHOLE_CORES = {"cpuManagerPolicyOptions": {"full-pcpus-only": "true"}}


def settings_of(node):
    return json.loads((node.kubelet.root / "config.yaml").read_text())


def edit(node, **fields):
    kept = {name: value for name, value in (settings_of(node) | fields).items() if value is not None}
    (node.kubelet.root / "config.yaml").write_text(json.dumps(kept))


def start_kubelet(node):
    """Dates the configuration before kubelet's start, and that start before any later edit."""
    socket = node.kubelet.root / "device-plugins/kubelet.sock"
    socket.parent.mkdir(exist_ok=True)
    socket.touch()
    for path, age in (
        (node.kubelet.root / "config.yaml", 200),
        (node.kubelet.pod_resources.socket, 100),
        (socket, 100),
    ):
        os.utime(path, (time.time() - age,) * 2)


@pytest.fixture
def running(make_node):
    def make(*pods, version="v1.34.3", **fields):
        node = make_node("static")
        node.cluster.node["status"]["nodeInfo"] = {"kubeletVersion": version}
        edit(node, **fields)
        start_kubelet(node)
        for each in pods:
            node.run(each)
        return node

    return make


def found(rig, *kinds):
    kinds = kinds or ("restart_unsafe", "kubelet_config_invalid", "checkpoint_invalid")
    return [f for f in rig.outlast_grace().audit.findings if f.kind in kinds]


@pytest.mark.parametrize(
    ("version", "cpus", "ends"), [("v1.34.3", 4, True), ("v1.34.3", 2, False), ("v1.37.0", 4, False)]
)
def test_an_unchanged_restart_that_ends_a_pod_is_info(running, audit, version, cpus, ends):
    node = running(guaranteed("ticker", app("app", cpus)), version=version, **WHOLE_CORES)
    expected = [("restart_unsafe", "info", "ticker")] if ends else []
    assert [(f.kind, f.severity, f.pod) for f in found(audit(node))] == expected


@pytest.mark.parametrize("watching", [True, False])
def test_an_edit_that_ends_a_pod_is_a_warning_until_it_is_undone(running, audit, watching):
    node = running(guaranteed("odd", app("app", 1)), best_effort("web"))
    rig = audit(node)
    assert not found(rig)
    edit(node, **WHOLE_CORES)
    if not watching:
        rig.restart()
    [finding] = found(rig)
    assert (finding.kind, finding.severity, finding.pod) == ("restart_unsafe", "warning", "odd")
    assert "SMTAlignmentError" in finding.summary
    edit(node, cpuManagerPolicyOptions=None)
    assert not found(rig)


@pytest.mark.parametrize(
    ("fields", "named"),
    [
        ({"cpuManagerPolicyOptions": {"full-pcpus-only": True}}, "full-pcpus-only is true without quotes"),
        ({"topologyManagerPolicy": "single-numa"}, "topologyManagerPolicy is 'single-numa'"),
        ({"reservedSystemCPUs": None}, "no CPU is reserved"),
        ({"kind": None}, "kind is missing"),
    ],
)
def test_a_field_that_stops_kubelet_is_named(running, audit, fields, named):
    node = running(guaranteed("odd", app("app", 1)))
    rig = audit(node)
    assert not found(rig)
    edit(node, **fields)
    [finding] = found(rig)
    assert (finding.kind, finding.severity) == ("kubelet_config_invalid", "critical")
    assert named in finding.summary and "not the rest of the file" in finding.remedy


def test_a_valid_file_that_disagrees_with_a_checkpoint_is_only_that(running, audit):
    node = running(guaranteed("odd", app("app", 1)))
    rig = audit(node)
    assert not found(rig)
    edit(node, reservedSystemCPUs="0-3", **WHOLE_CORES)
    assert [f.kind for f in found(rig)] == ["checkpoint_invalid"]


@pytest.mark.parametrize("watching", [True, False])
def test_a_reservation_that_a_flag_supplies_is_no_fault(running, audit, watching):
    node = running(reservedSystemCPUs=None)
    rig = audit(node)
    assert not found(rig)
    edit(node, maxPods=50)
    if not watching:
        rig.restart()
    assert not found(rig)


@pytest.fixture
def preflight(audit, tmp_path, capsys):
    def ask(node, *args, text=None, **fields):
        snapshot = tmp_path / "node.json"
        snapshot.write_bytes(encode(take(audit(node).outlast_grace(), "sim")))
        args = ["preflight", f"--snapshot={snapshot}", *args]
        if text is not None or fields:
            (tmp_path / "new.yaml").write_text(
                json.dumps(settings_of(node) | fields) if text is None else text
            )
            args.append(f"--kubelet-config={tmp_path / 'new.yaml'}")
        capsys.readouterr()
        code = main(args)
        printed = capsys.readouterr()
        return code, json.loads(printed.out)["nodes"][
            0
        ] if "--output=json" in args else printed.out + printed.err

    return ask


def test_a_harmless_change_passes(running, preflight):
    node = running(guaranteed("db", app("app", 2)))
    code, text = preflight(node, topologyManagerPolicy="single-numa-node")
    assert (code, text.splitlines()[0]) == (0, "kubelet would start on 1 of 1 node. It would end no pod.")
    assert preflight(node)[0] == 0


def test_the_pods_that_a_change_ends_are_moved_before_the_restart(running, preflight):
    node = running(guaranteed("odd", app("app", 1), deployment="odd"), best_effort("web"))
    code, answer = preflight(node, "--output=json", **WHOLE_CORES)
    [ending] = answer["ends"]
    assert (code, answer["starts"], ending["reason"]) == (1, True, "SMTAlignmentError")
    assert ending["pod"].startswith("odd") and ending["because_of_change"]
    order = (
        "Change what Deployment/odd",
        "cordon sim",
        "Move default/odd",
        "new configuration",
        "restart",
        "uncordon",
    )
    assert [words in step for words, step in zip(order, answer["steps"], strict=True)] == [True] * 6


def test_a_refused_checkpoint_is_removed_only_after_a_drain(running, preflight):
    node = running(guaranteed("db", app("app", 2)))
    code, answer = preflight(node, "--output=json", cpuManagerPolicy="none")
    assert (code, answer["starts"], answer["ends"]) == (1, False, [])
    assert [each["file"] for each in answer["refused_checkpoints"]] == ["cpu_manager_state"]
    assert "kubectl drain sim" in answer["steps"][0]
    assert f"rm {node.kubelet.root}/cpu_manager_state;" in answer["steps"][2]


def test_a_fault_is_corrected_and_no_checkpoint_removed(running, preflight):
    code, text = preflight(running(), reservedSystemCPUs=0)
    assert code == 1
    assert text.startswith("kubelet would not start on 1 of 1 node.")
    assert 'Write it as "0"' in text and "rm " not in text


def test_a_drop_in_on_the_node_still_wins(running, preflight):
    node = running(guaranteed("wide", app("app", 5)))
    drop_in = node.kubelet.root / "config.yaml.d/10.conf"
    drop_in.parent.mkdir()
    drop_in.write_text(json.dumps(settings_of(node) | {"topologyManagerPolicy": "none"}))
    code, answer = preflight(node, "--output=json", topologyManagerPolicy="single-numa-node")
    assert (code, answer["ends"]) == (0, [])
    assert answer["notes"][0].endswith(f"is overridden by {drop_in}.")


def test_a_configuration_out_of_sight_is_unknown(running, preflight):
    node = running(guaranteed("db", app("app", 2)))
    (node.kubelet.root / "config.yaml").unlink()
    code, answer = preflight(node, "--output=json")
    assert (code, answer["starts"], answer["steps"]) == (2, None, [])
    assert "--kubelet-config" in answer["unknown"][0]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("kind: Config\nusers: [{user: {token: s3cret}}]", "it is a kubeconfig"),
        ("kind: ConfigMap\ndata: {kubelet: s3cret}", "it is an API object"),
        ('{"kubeletconfig": {}}', "/configz"),
    ],
)
def test_another_kind_of_file_is_an_error(running, preflight, text, cause):
    code, printed = preflight(running(), text=text)
    assert code == 2 and cause in printed and "s3cret" not in printed


@pytest.mark.parametrize(
    ("fields", "refused"),
    [
        ({"featureGates": {"CPUManagerPolicyAlphaOption": True}}, True),
        ({"featureGates": {"PodLevelResourceManagers": True}}, True),
        ({"featureGates": {"PodLevelResources": True, "MemoryQoS": True}}, False),
        ({"featureGates": {"AllAlpha": True}, "cpuManagerPolicyOptions": {"align-by-socket": "true"}}, False),
        ({"enforceNodeAllocatable": ["pods", "system_reserved"]}, True),
        ({"maxPods": -1}, True),
    ],
    ids=str,
)
def test_gates_and_limits_that_kubelet_refuses(running, audit, fields, refused):
    node = running()
    rig = audit(node)
    rig.look()
    edit(node, **fields)
    assert bool(found(rig, "kubelet_config_invalid")) == refused
