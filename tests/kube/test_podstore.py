"""Lists and watch events, in any order that they can arrive."""

import random
import tracemalloc
from dataclasses import replace

import pytest

from corewarden.kube.podstore import Parsed, Pods, PodStore, parse
from corewarden.model.pods import Pod
from tests.sim.storm import rejected_pod


def history(chance):
    """Each event, and the pods that exist after it. An event's version is its place, from 1."""
    pods, events = {}, []
    for version in range(1, 40):
        uid = chance.choice([*pods, f"pod-{version}"])
        deleted = uid in pods and chance.random() < 0.3
        phase = chance.choice(["Running", "Failed"])
        pod = replace(Pod(uid, "default", uid, (), uid), phase=phase, grace_seconds=version)
        pods = {key: each for key, each in (pods | {uid: pod}).items() if not (deleted and key == uid)}
        events.append((version, pod, deleted, pods))
    return events


@pytest.mark.parametrize("seed", range(200))
def test_a_list_never_undoes_an_event_and_a_late_event_never_undoes_a_list(seed):
    chance, store = random.Random(seed), PodStore()
    events = history(chance)
    watched = listed = 0
    node_state = None
    while watched < len(events):
        if chance.random() < 0.7:
            version, pod, deleted, _ = events[watched]
            store.apply(version, Parsed(pod), deleted=deleted)
            watched += 1
        elif node_state is None:
            store.begin_list()
            node_state = min(len(events), max(watched, listed) + chance.randint(1, 4))
        else:
            pods = Pods()
            for uid, pod in events[node_state - 1][3].items():
                pods.put(uid, Parsed(pod))
            assert store.finish_list(node_state, pods) == max(watched, node_state)
            listed, node_state = node_state, None
        if reached := max(watched, listed):
            assert store.pods.current | store.pods.terminal == events[reached - 1][3]


@pytest.mark.parametrize("reason", ["UnexpectedAdmissionError", "OutOfcpu"])
def test_little_is_kept_of_a_pod_that_never_ran(reason):
    pods, count = Pods(), 300
    parse(rejected_pod(count, "sim", reason=reason))
    tracemalloc.start()
    for number in range(count):
        parsed = parse(rejected_pod(number, "sim", reason=reason))
        pods.put(parsed.pod.api_uid, parsed)
    kept = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert len(pods.terminal) == count
    assert len({id(pod.containers) for pod in pods.terminal.values()}) == 1
    assert kept < 1024 * count
