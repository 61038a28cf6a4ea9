"""`corewarden snapshot`, on a node and through its agent, and `check --snapshot`."""

import base64
import json

import pytest

from corewarden.cli import main
from corewarden.demo.sim.manifest import Manifest, app, best_effort, guaranteed
from corewarden.dumps.snapshot import take
from corewarden.export.jsonreport import report_json
from corewarden.formats.codec import encode
from tests.agent.harness import LEAKER, cli, wait_for
from tests.fleet.apiserver import answering, local
from tests.fleet.objects import agent, node
from tests.sim import devices

SECRET = "s3cret"


@pytest.fixture
def check(tmp_path, capfd):
    def run(content):
        (file := tmp_path / "snapshot").write_bytes(content)
        capfd.readouterr()
        code = main(["check", f"--snapshot={file}", "--output=json"])
        out, err = capfd.readouterr()
        return code, json.loads(out), err

    return run


@pytest.fixture
def replays(check):
    """Asserts that a Report's snapshot gives what the agent reported, and returns the kinds."""

    def compare(report):
        reported = json.loads(report_json(report.audit))
        assert check(encode(take(report, "sim")))[1] == reported
        return {each["kind"] for each in reported["findings"]}

    return compare


@pytest.mark.parametrize("output", ["json", "text"])
def test_check_gives_the_same_from_a_snapshot_as_on_the_node(make_node, tmp_path, output):
    simulated = make_node("static")
    simulated.run(LEAKER)
    simulated.run(guaranteed("cache", app("app", 3)))
    flags = *simulated.flags(), "--grace=0"
    taken = cli("snapshot", *flags)
    assert (taken.returncode, taken.stderr) == (0, "")
    (tmp_path / "snapshot").write_text(taken.stdout)
    live, saved = (
        cli("check", "-o", output, *flags),
        cli("check", "-o", output, f"--snapshot={tmp_path}/snapshot"),
    )
    assert (saved.returncode, saved.stdout) == (live.returncode, live.stdout)
    assert saved.returncode == 1 and "init_container_leak" in saved.stdout and "pod_rejected" in saved.stdout


def test_what_has_not_outlasted_the_grace_period_stays_unreported(make_node, audit, replays, check):
    simulated = make_node("static")
    rig = audit(simulated)
    simulated.run(LEAKER)
    early = rig.look()
    assert "init_container_leak" not in replays(early)
    code, _, err = check(encode(take(early, "sim", just_started=True)))
    assert code == 2 and "just started" in err
    assert "init_container_leak" in replays(rig.outlast_grace())


def test_what_earlier_reads_have_added_to_a_finding_is_kept(make_node, audit, replays):
    simulated = make_node("static")
    rig, pod = audit(simulated), simulated.run(guaranteed("db", app("app", 2)))
    block = {"numaAffinity": [0], "type": "memory", "size": 1 << 20}
    state = {"policyName": "Static", "machineState": {}, "entries": {pod.uid: {"app": [block]}}}
    (simulated.kubelet.root / "memory_manager_state").write_text(json.dumps(state))
    rig.look()
    simulated.remove(pod)
    rig.outlast_grace()
    rig.look(60)
    rig.run(best_effort("later"))
    assert take(report := rig.look(), "sim").history.revised
    assert "stale_memory_assignment" in replays(report)


def test_a_managed_node_is_replayed(make_node, manage, replays):
    simulated = make_node("none")
    rig = manage(simulated)
    rig.run(LEAKER)
    rig.run(guaranteed("large", app("app", 3)))
    report = rig.outlast_grace()
    replays(report)
    assert [len(each.cpus) for each in report.audit.containers] == [1, 3]


def test_a_snapshot_of_a_stalled_or_blind_agent_is_not_clean(make_node, audit, check):
    simulated = make_node("static")
    rig = audit(simulated)
    assert check(encode(take(rig.outlast_grace(), "sim")))[0] == 0
    assert check(encode(take(rig.look(), "sim", stalled="no pass has ended")))[0] == 2
    simulated.runtime.stop()
    code, _, err = check(encode(take(rig.look(), "sim")))
    assert code == 2 and "Cannot read cri" in err


def with_secrets(spec):
    for container in spec["containers"]:
        container |= {
            "image": f"user:{SECRET}@registry/app",
            "command": [SECRET],
            "args": [f"--password={SECRET}"],
            "env": [{"name": "PASSWORD", "value": SECRET}],
            "livenessProbe": {"httpGet": {"httpHeaders": [{"name": "Authorization", "value": SECRET}]}},
        }
    return spec | {"imagePullSecrets": [{"name": SECRET}]}


CONFIGS = [
    f"kind: KubeletConfiguration\nstaticPodURLHeader: {{Authorization: [{SECRET}]}}\n",
    f"kind: KubeletConfiguration\nstaticPodURLHeader: {{Authorization: [{SECRET}\n",
    f"kind: KubeletConfiguration\nstaticPodURLHeader: {{Authorization: *{SECRET}}}\n",
    f"kind: KubeletConfiguration\nstaticPodURLHeader: {{Authorization: !{SECRET} a}}\n",
    f"kind: KubeletConfiguration\nstaticPodURLHeader: {SECRET}\n",
    f"kind: Config\nusers: [{{user: {{token: {SECRET}}}}}]\n",
    SECRET,
]


def test_it_holds_no_environment_value_argument_or_secret(make_node, audit, monkeypatch):
    plain_spec = Manifest.spec
    monkeypatch.setattr(Manifest, "spec", lambda manifest: with_secrets(plain_spec(manifest)))
    simulated = make_node("static")
    plugin, root = devices.Plugin(simulated, {"a": [0]}), simulated.kubelet.root
    notes = {"kubectl.kubernetes.io/last-applied-configuration": SECRET, "cpu-shared.crio.io/app": SECRET}
    simulated.cluster.node["metadata"]["annotations"] = notes
    plugin.give(simulated.run(guaranteed("db", app("app", 2), annotations=notes, volume=True)), "a")
    simulated.run(guaranteed("etcd", app("app", 1), annotations=notes, static=True))
    (root / "kubeadm-flags.env").write_text(f'KUBELET_KUBEADM_ARGS="--manifest-url-header=a:{SECRET}"')
    assert SECRET.encode() in simulated.cluster.pods(None)[0]
    rig = audit(simulated)
    for config in CONFIGS:
        (root / "config.yaml").write_text(config)
        text = encode(take(rig.outlast_grace(), "sim")).decode()
        assert '"etcd"' in text and devices.GPU in text
        assert SECRET not in text, config
        assert base64.b64encode(devices.SECRET.encode()).decode() not in text


def test_a_name_that_is_not_utf_8_does_not_keep_a_snapshot_from_being_taken(make_node, audit, check):
    report = audit(make_node("static")).look()
    assert check(encode(take(report, "n\udcff")))[0] == 0


def test_an_agent_serves_it_and_the_node_object_is_the_present_one(api, make_node, spawn, check, capfd):
    simulated = make_node("static")
    simulated.run(LEAKER)
    process = spawn("run", *simulated.flags(), "--interval=50ms", "--grace=0").wait_ready()
    api.add(node("n1", pool="\u202enew"), node("n2"), agent("n1"))
    api.ports["agent-n1", 9770] = local(process.port)
    wait_for(lambda: json.loads(process.get("/report")[1])["leaked_cpus"])
    assert main(["snapshot", "--node=n1"]) == 0
    text = capfd.readouterr().out
    assert text.isascii() and json.loads(text)["state"]["node"]["labels"]["pool"] == "\u202enew"
    for content in text, process.get("/snapshot")[1]:
        code, report, _ = check(content.encode())
        assert (code, report["leaked_cpus"]) == (1, "4-7")


@pytest.mark.parametrize(
    ("name", "says"),
    [
        ("absent", "no node named 'absent'"),
        ("a,b=c", "not a node's name"),
        ("bare", "no agent runs on it in namespace corewarden"),
        ("old", "upgrade the agent"),
        ("new", "newer format 2"),
    ],
)
def test_a_node_that_gives_none_is_an_error(api, capfd, name, says):
    api.add(node("bare"), node("old"), agent("old"), node("new"), agent("new"))
    api.ports["agent-old", 9770] = answering()
    api.ports["agent-new", 9770] = answering(snapshot=(200, {"version": 2}))
    assert main(["snapshot", f"--node={name}"]) == 2
    out, err = capfd.readouterr()
    assert not out and says in err
