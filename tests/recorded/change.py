"""Records what the real kubelet does when its configuration changes under running pods."""

import re
import time
from pathlib import PurePath
from typing import Any

import yaml

from tests.e2e.node import NAME
from tests.e2e.pods import Manifest, pod
from tests.e2e.waiting import until
from tests.recorded.admit import offered
from tests.recorded.rig import BASE_CONFIG, EVENTS, NODE, PODS, Rig
from tests.recorded.stories import SLIPS, STORIES, Change

REFUSAL = re.compile("OutOf.+|.+(Admission|Affinity|Alignment)Error|NodeAffinity")
# kubelet admits pods in the order of their creation, and sends its Events in order too. So once it has
# refused this pod, which is the newest, it has told of every other that it refused.
LAST = pod("last", nodeName=NAME, nodeSelector={"no-such": "label"})


def _running(rig: Rig) -> list[Manifest]:
    names = [each["metadata"]["name"] for each in rig.api("GET", PODS)["items"]]
    return [each for each in map(rig.pod, names) if each["status"]["phase"] == "Running"]


def _run(rig: Rig, pods: list[Manifest]) -> None:
    """Start the pods, each in a second of its own: among pods of one second, kubelet's order is random."""
    for each in pods:
        rig.api("POST", PODS, each | {"spec": each["spec"] | {"nodeName": NAME}})
        time.sleep(1)
    names = [each["metadata"]["name"] for each in pods]
    until("the pods to start", lambda: all(rig.pod(name)["status"]["phase"] != "Pending" for name in names))


def _refused(rig: Rig) -> dict[str, dict[str, str]]:
    """kubelet's reason and message for each pod that it has refused, by UID."""
    return {
        event["involvedObject"]["uid"]: {"reason": event["reason"], "message": event["message"]}
        for event in rig.api("GET", f"{EVENTS}?fieldSelector=type=Warning")["items"]
        if REFUSAL.fullmatch(event["reason"])
    }


def _restart(rig: Rig, config: str, change: Change) -> dict[str, Any]:
    pods = _running(rig)
    rig.stop()
    record = {
        "config": config,
        "drop_in": change.drop_in,
        "removed": [PurePath(path).name for path in change.remove],
        "allocatable": rig.api("GET", NODE)["status"]["allocatable"],
        "pods": pods,
        "before": rig.checkpoints(),
    }
    last = rig.api("POST", PODS, LAST)["metadata"]["uid"]
    rig.launch(config, change.drop_in, change.remove)
    until("kubelet to admit or exit", lambda: last in _refused(rig) or not rig.kubelet_runs())
    refused = _refused(rig)
    rig.delete("last")
    if last not in refused:
        return record | {"started": False, "error": rig.last_words(1).strip()}

    def settled() -> list[Manifest]:
        now = [rig.pod(each["metadata"]["name"]) for each in pods]
        for each in now:
            assert (each["status"]["phase"] == "Running") != (each["metadata"]["uid"] in refused), each
        return now

    after = until("the refused pods to end, and the others to run on", settled) if pods else []
    ended = {uid: refused[uid] for each in pods if (uid := each["metadata"]["uid"]) in refused}
    return record | {"started": True, "ended": ended, "pods_after": after, "after": rig.checkpoints()}


def record_changes(rig: Rig, seed: int, shape: str, version: str) -> dict[str, Any]:
    """The seed picks a story. Each further round of the stories pairs them with other slips."""
    assert shape == "small", "the stories are written for the small guest"
    round_, number = divmod(seed, len(STORIES))
    story = STORIES[number]
    slips = SLIPS[(number + round_) % len(STORIES) :: len(STORIES)]

    settings = BASE_CONFIG | story.settings
    rig.wipe([0, 0])
    status = rig.start(settings, story.devices)
    running = {"config": yaml.safe_dump(settings), "drop_in": ""}
    changes = []

    def attempt(change: Change) -> Manifest:
        nonlocal running
        edited = {name: value for name, value in (settings | change.settings).items() if value is not None}
        record = _restart(rig, yaml.safe_dump(edited) + change.appended, change) | {"running": running}
        changes.append(record)
        if record["started"]:
            running = {"config": record["config"], "drop_in": change.drop_in}
        return edited

    for change in story.changes:
        if not rig.kubelet_runs():
            attempt(Change())
        _run(rig, list(change.pods))
        while slips:
            attempt(slips[0])
            slips = slips[1:]
        settings = attempt(change)

    # With kubelet running, so that it ends their containers.
    if not rig.kubelet_runs():
        attempt(Change())
    rig.api("DELETE", PODS)
    until("the pods to go", lambda: not rig.api("GET", PODS)["items"])
    return {
        "seed": seed,
        "shape": shape,
        "kubelet": status["nodeInfo"]["kubeletVersion"],
        "machine": rig.machine(),
        "capacity": status["capacity"],
        "devices": offered(story.devices),
        "changes": changes,
    }
