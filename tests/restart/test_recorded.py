"""`preflight` agrees with every change of configuration that was recorded on a real kubelet."""

import re
from dataclasses import replace

import pytest
import yaml

from corewarden.admission import Node
from corewarden.formats.kubeletconfig import merged
from corewarden.formats.kubeletfields import decode_part
from corewarden.formats.podjson import parse_pod
from corewarden.kubelet.config import read_kubelet_config
from corewarden.restart.forecast import forecast, with_config_file
from tests.admission.replay import state_of
from tests.recorded.files import CHANGES, change_files, load

CASES = [
    pytest.param(recording, change, id=f"{path.name.removesuffix('.json.xz')}-{number}")
    for path in change_files()
    for recording in [load(path)]
    for number, change in enumerate(recording["changes"])
]


def on_disk(folder, files):
    """The configuration as the agent reads it from these files."""
    (folder / "config.yaml.d").mkdir(parents=True)
    (folder / "config.yaml").write_text(files["config"])
    if files["drop_in"]:
        (folder / "config.yaml.d/10.conf").write_text(files["drop_in"])
    return read_kubelet_config(folder)


def before_the_edit(recording, change, folder):
    running = change["running"]
    settings = merged(yaml.safe_load(running["config"]), yaml.safe_load(running["drop_in"]) or {})
    pods = {pod.uid: pod for pod in map(parse_pod, change["pods"])}
    facts = recording | {"config": settings, "allocatable": change["allocatable"]}
    state = state_of(facts, change["before"], pods, list(pods))
    config = replace(on_disk(folder, running), edited=False, accepted=True)
    reserved = Node.of(state).reserved if state.kubelet_cpu.pins else None
    return replace(state, kubelet_config=config, started_config=config, kubelet_reserved=reserved)


def judge(state, change):
    return forecast(state, [name.removesuffix("_manager_state") for name in change["removed"]])


def ended(outcome):
    return {each.pod.uid: each.verdict.reason for each in outcome.endings}


def really_ended(change):
    return {uid: each["reason"] for uid, each in change["ended"].items()}


def races_a_plugin(change):
    """True if a pod has devices. Its fate can then depend on whether the plugin registers in time."""
    return any("example.com/" in str(pod["spec"]) for pod in change["pods"])


def assert_same_pods_end(outcome, change):
    if races_a_plugin(change) and outcome.pod_doubts:
        assert "whether the device plugin registers" in outcome.pod_doubts[0]
        assert ended(outcome).items() <= really_ended(change).items()
    else:
        assert ended(outcome) == really_ended(change)


@pytest.mark.parametrize(("recording", "change"), CASES)
def test_preflight_agrees_with_kubelet(recording, change, tmp_path):
    state = before_the_edit(recording, change, tmp_path / "running")
    if change["drop_in"] or change["running"]["drop_in"]:
        state = replace(state, kubelet_config=on_disk(tmp_path / "edited", change))
    else:
        state = with_config_file(state, decode_part("new.yaml", change["config"], drop_in=False))
    outcome = judge(state, change)
    assert outcome.starts is change["started"], (outcome, change.get("error"))
    if change["started"]:
        assert_same_pods_end(outcome, change)
        assert races_a_plugin(change) or not outcome.doubts
    else:
        # kubelet names a checkpoint only if it got past its configuration.
        assert bool(outcome.refusals) == bool(
            re.search("checkpoint|defaultCpuSet|machine state", change["error"])
        )


@pytest.mark.parametrize(("recording", "change"), CASES)
def test_an_agent_that_started_after_the_edit_is_never_wrong(recording, change, tmp_path):
    state = before_the_edit(recording, change, tmp_path / "running")
    shown = replace(
        type(state.kubelet_policy)(),
        version=state.kubelet_policy.version,
        cpu_policy=state.kubelet_cpu.policy,
        memory_policy=state.kubelet_memory.policy,
    )
    edited = on_disk(tmp_path / "edited", change)
    outcome = judge(replace(state, kubelet_config=edited, started_config=None, kubelet_policy=shown), change)
    assert outcome.starts in (change["started"], None), (outcome, change.get("error"))
    if change["started"]:
        assert_same_pods_end(outcome, change)


def test_the_recordings_cover_good_and_bad_changes():
    changes = [change for path in CHANGES.glob("*.json.xz") for change in load(path)["changes"]]
    with_pods = [change for change in changes if change["pods"] and not races_a_plugin(change)]
    started = [change for change in with_pods if change["started"]]
    assert len(with_pods) >= 40
    assert len(started) >= 15
    assert sum(bool(change["ended"]) for change in started) >= 8


def test_each_pod_that_kubelet_ended_is_read_as_refused_at_the_restart():
    changes = [change for path in change_files() for change in load(path)["changes"] if change["started"]]
    seen = set()
    for change in changes:
        for pod in map(parse_pod, change["pods_after"]):
            reason = change["ended"].get(pod.uid, {}).get("reason", "")
            if not reason.startswith("OutOf"):
                assert bool(pod.rejection and pod.rejection.ran) == bool(reason), pod
                seen.add((pod.phase, bool(pod.rejection)))
    assert seen >= {("Running", False), ("Succeeded", True)}
