"""The model agrees with every admission that was recorded on a real kubelet."""

import json
from pathlib import Path

import pytest

from corewarden.admission import Admitted, Detail, Missing, Node, Rejected, Unknown, Verdict, admit
from corewarden.admission.kubelet import Kubelet
from corewarden.admission.worlds import explore
from corewarden.model.cpuset import EMPTY
from tests.admission.replay import Admission, admissions, with_unhealthy_devices
from tests.recorded.files import ADMISSIONS, admission_files, load

# What kubelet's message contains when it refuses a pod at each step.
WORDS = {
    Detail.ALIGNMENT: ["Topology locality"],
    Detail.PARTIAL_CORES: ["not multiple cpus per core"],
    Detail.NO_FREE_CORES: ["not enough free physical CPUs", "not multiple cpus per core"],
    Detail.CPU_SHORTAGE: ["not enough cpus available"],
    Detail.UNEVEN_DISTRIBUTION: ["accounting error"],
    Detail.MEMORY_SHORTAGE: ["[memorymanager] failed to find", "[memorymanager] failed to get"],
    Detail.MEMORY_GROUP: ["violates NUMA node allocation"],
    Detail.FRACTIONAL_MEMORY: ["failed to represent quantity"],
    Detail.DEVICE_SHORTAGE: ["requested number of devices unavailable"],
    Detail.NO_HEALTHY_DEVICES: ["no healthy devices present"],
    Detail.NODE_FULL: ["didn't have enough resource"],
}


def contradiction(verdict: Verdict, real: Admission) -> str:
    """What the verdict claims and kubelet did not do, or else nothing."""
    if isinstance(verdict, Unknown):
        return ""
    if isinstance(verdict, Rejected):
        if not real.reason or verdict.reason not in ("", real.reason):
            return "the verdict or its reason"
        return ""
    if real.reason:
        return "the verdict"
    uid, after = real.pod.uid, real.after
    assert after.cpus
    assert after.memory
    assert after.devices
    for name, placement in verdict.containers.items():
        if placement.cpus not in (None, after.cpus.entries.get(uid, {}).get(name, EMPTY)):
            return f"the CPUs of {name}"
        blocks = after.memory.entries.get(uid, {}).get(name)
        if placement.memory not in (None, blocks[0].nodes if blocks else EMPTY):
            return f"the memory of {name}"
        devices = after.devices.entries.get(uid, {}).get(name, {})
        if placement.devices.keys() != devices.keys():
            return f"the kinds of device of {name}"
        if any(ids not in (None, devices[resource]) for resource, ids in placement.devices.items()):
            return f"the devices of {name}"
    return ""


def is_what_happened(verdict: Verdict, real: Admission) -> bool:
    """Whether one run of the model took kubelet's very steps, down to its wording and its checkpoints."""
    if isinstance(verdict, Unknown) or contradiction(verdict, real):
        return False
    if isinstance(verdict, Rejected):
        return any(words in real.message for words in WORDS[verdict.detail])
    return checkpoints(verdict.node) == checkpoints(real.after)


def checkpoints(node: Node) -> object:
    assert node.cpus
    assert node.memory
    memory = node.memory
    blocks = {(uid, name): set(own) for uid, held in memory.entries.items() for name, own in held.items()}
    # kubelet frees a pod's blocks in random order, which moves bytes between the nodes of one group.
    free = {
        (group, resource): sum(memory.free[each][resource] for each in group)
        for node_id, group in memory.groups.items()
        for resource in memory.free[node_id]
    }
    return node.cpus.default, node.cpus.entries, blocks, free


def uncertain(verdict: Verdict) -> tuple[Missing, ...]:
    return verdict.missing if isinstance(verdict, Unknown) else verdict.open


def disagreement(real: Admission, offered: dict[str, object]) -> str:
    node = real.before
    verdict = admit(node, real.pod)
    if Missing.UNHEALTHY_DEVICES in uncertain(verdict) and not contradiction(verdict, real):
        node = with_unhealthy_devices(node, offered)
        verdict = admit(node, real.pod)
    if wrong := contradiction(verdict, real):
        return f"wrong in {wrong}: {verdict}"
    if set(uncertain(verdict)) - {Missing.DEVICE_CHOICE}:
        return f"uncertain, though kubelet's choice was not random: {verdict}"
    if isinstance(verdict, Admitted) and verdict.exact:
        assert all(each.cpus is not None for each in verdict.containers.values())
    runs = explore(node.policy, lambda world: Kubelet(node, world).admit(real.pod))
    if not any(is_what_happened(each, real) for each in runs.results):
        return f"right, but by other steps than kubelet's: {runs.results}"
    return ""


@pytest.mark.parametrize("path", admission_files(), ids=lambda path: path.name.removesuffix(".json.xz"))
def test_the_model_agrees_with_kubelet(path: Path) -> None:
    recording = load(path)
    problems = [
        f"{real.name} ({real.reason or 'admitted'} {real.message}): {problem}"
        for real in admissions(recording)
        if (problem := disagreement(real, recording["devices"]))
    ]
    assert recording["admissions"]
    assert not problems, "\n".join(problems)


def test_the_recordings_cover_what_the_model_claims() -> None:
    recordings = [load(path) for path in ADMISSIONS.glob("*.json.xz")]
    every = [each for recording in recordings for each in recording["admissions"]]
    assert len(every) >= 500
    assert sum(not each["admitted"] for each in every) >= len(every) / 3
    assert sum(bool(each["active"]) for each in every) >= len(every) / 2
    assert sum("example.com/" in json.dumps(each["pod"]["spec"]) for each in every) >= 100
    assert {(r["shape"], r["kubelet"][:5]) for r in recordings} >= {
        ("small", "v1.30"),
        ("small", "v1.34"),
        ("large", "v1.34"),
    }
    configs = [recording["config"] for recording in recordings]
    assert len({(c["topologyManagerPolicy"], c["topologyManagerScope"]) for c in configs}) == 4 * 2
    assert len({option for c in configs for option in c.get("cpuManagerPolicyOptions", ())}) == 6
