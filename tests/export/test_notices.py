"""Events and the Node condition, against a fake apiserver."""

import threading
from dataclasses import replace

import pytest
from structlog.testing import capture_logs

from corewarden.export.condition import BLIND_SECONDS, ConditionWriter, Judge
from corewarden.export.events import EVENTS_PER_PASS, EventWriter, Notifier, Retrier
from corewarden.kube.api import ApiError
from corewarden.model.cpuset import CpuSet
from corewarden.model.findings import Audit, Finding, Leak, Reason, Severity
from corewarden.model.nodestate import NodeState
from corewarden.model.pods import Pod
from corewarden.model.records import PodRecord
from corewarden.model.report import Report
from corewarden.rules.engine import RULES
from corewarden.settings import Settings

SETTINGS = Settings(node_name="n1")
MIRROR = PodRecord("hash", "prod", "db", Pod("hash", "prod", "db", (), api_uid="mirror"), in_api=True)
FINDING = Finding("init_container_leak", Severity.WARNING, "Idle.", "Resize.", "hash", "prod", "db")
LEAK = Leak(Reason.INIT_CONTAINER, CpuSet.parse("4-7"), "hash", "prod", "db")
CLEAN, BLIND = Audit(judged=frozenset(RULES), leaks=()), Audit()
LEAKING = replace(CLEAN, findings=(FINDING,), leaks=(LEAK,))


def report(audit, now=0.0, record=MIRROR):
    return Report(NodeState(now=now, pods={record.uid: record}), audit, audit, {}, 0)


class FakeApi:
    def __init__(self):
        self.calls, self.events, self.patches, self.error = [], {}, [], None

    def request(self, method, path, *, body=None, content_type=""):
        self.calls.append((method, path))
        if self.error:
            raise self.error
        if method == "POST" and self.events.setdefault(body["metadata"]["name"], body) is not body:
            raise ApiError("exists", 409)
        if method == "PATCH":
            assert content_type == "application/strategic-merge-patch+json"
            self.patches += body["status"]["conditions"]
        return {"status": {"conditions": [{"type": "Ready"}, *self.patches[-1:]]}}


@pytest.fixture
def api():
    return FakeApi()


def finish(notifier):
    """`close` gives up after a moment, which a loaded machine can use up."""
    notifier.close()
    if notifier._thread.is_alive():
        notifier._thread.join()


def run_agent(api, *steps):
    """One life of an agent. Returns the statuses that were patched so far."""
    judge, writer = Judge(SETTINGS), ConditionWriter(api, "n1")
    for now, audit in steps:
        if verdict := judge.verdict(report(audit, now)):
            writer.write(verdict, "uid")
    return [patch["status"] for patch in api.patches]


def test_one_event_on_the_api_object_across_passes_outages_and_restarts(api):
    writer = EventWriter(api, "n1")
    for audit in LEAKING, LEAKING, BLIND, LEAKING:
        writer.write(report(audit))
    assert api.calls == [("POST", "/api/v1/namespaces/prod/events")]
    EventWriter(api, "n1").write(report(LEAKING))
    [event] = api.events.values()
    assert (event["involvedObject"]["kind"], event["involvedObject"]["uid"]) == ("Pod", "mirror")
    assert (event["type"], event["reason"], event["message"]) == (
        "Warning",
        "InitContainerLeak",
        "Idle. Resize.",
    )


def test_a_finding_that_gets_worse_gets_a_new_event(api):
    writer = EventWriter(api, "n1")
    writer.write(report(replace(LEAKING, findings=(replace(FINDING, severity=Severity.INFO),))))
    writer.write(report(LEAKING))
    assert [event["type"] for event in api.events.values()] == ["Normal", "Warning"]


def test_a_pod_that_has_left_the_apiserver_is_reported_on_the_node(api):
    long = replace(LEAKING, findings=(replace(FINDING, remedy="é" * 2000),))
    EventWriter(api, "n1").write(report(long, record=replace(MIRROR, in_api=False)))
    [event] = api.events.values()
    assert (event["involvedObject"]["kind"], event["metadata"]["namespace"]) == ("Node", "default")
    assert event["message"].startswith("Pod prod/db: Idle.")
    assert len(event["message"].encode()) <= 1024


def test_a_flood_of_findings_is_spread_over_passes(api):
    flood = report(replace(LEAKING, findings=tuple(replace(FINDING, subject=str(n)) for n in range(15))))
    writer = EventWriter(api, "n1")
    writer.write(flood)
    assert len(api.events) == EVENTS_PER_PASS
    writer.write(flood)
    assert len(api.events) == len(api.calls) == 15


def test_a_terminating_namespace_costs_only_its_own_event(api):
    api.error = ApiError("unable to create new content in namespace prod because it is being terminated", 403)
    writer = EventWriter(api, "n1")
    assert [writer.write(report(LEAKING)) for _ in range(2)] == [True, False]


def test_without_rbac_it_backs_off_says_so_once_and_recovers(api):
    api.error, now = ApiError("forbidden", 403), 0
    writer, backoff = EventWriter(api, "n1"), Retrier("events", "create on events", lambda: now)
    with capture_logs() as logs:
        for now in range(0, 1600, 10):
            api.error = api.error if now < 1000 else None
            backoff.attempt(lambda: writer.write(report(LEAKING)))
    assert len(api.calls) == len([0, 60, 180, 420, 900, 1500])
    assert len(api.events) == 1
    assert ["--events false" in line["hint"] for line in logs] == [True]


def test_a_node_that_never_leaked_gets_no_condition(api):
    assert run_agent(api, (0, CLEAN), (500, CLEAN), (510, CLEAN), (600, BLIND), (900, BLIND)) == []


def test_the_condition_follows_the_leak_with_one_write_for_each_change(api):
    steps = (0, CLEAN), (30, LEAKING), (40, LEAKING), (50, CLEAN), (60, CLEAN)
    assert run_agent(api, *steps) == ["True", "False"]
    assert api.patches[0]["message"] == "Leaked exclusive CPUs: 4-7. Held by prod/db."
    assert len(api.calls) == 4


def test_a_restart_does_not_flap_the_condition_but_clears_it_in_the_end(api):
    run_agent(api, (0, LEAKING))
    assert run_agent(api, (0, CLEAN), (29, CLEAN), (60, CLEAN), (70, LEAKING)) == ["True"]
    assert run_agent(api, (0, CLEAN), (80, CLEAN)) == ["True", "False"]


def test_only_lasting_blindness_makes_it_unknown(api):
    assert run_agent(api, (0, LEAKING), (100, BLIND), (110, BLIND), (120, CLEAN), (150, LEAKING)) == ["True"]
    assert run_agent(api, (0, BLIND), (BLIND_SECONDS, BLIND)) == ["True", "Unknown"]


def test_a_new_message_keeps_the_transition_time(api):
    run_agent(api, (0, LEAKING))
    api.patches[0]["lastTransitionTime"] = "2001-01-01T00:00:00Z"
    run_agent(api, (0, replace(LEAKING, leaks=(replace(LEAK, cpus=CpuSet([4])),))))
    assert api.patches[1]["lastTransitionTime"] == "2001-01-01T00:00:00Z"


@pytest.mark.parametrize(
    ("changes", "methods"),
    [
        ({}, ["POST", "GET", "PATCH"]),
        ({"events": False}, ["GET", "PATCH"]),
        ({"node_condition": False}, ["POST"]),
        ({"dry_run": True}, []),
    ],
)
def test_the_switches(api, changes, methods):
    notifier = Notifier(api, replace(SETTINGS, **changes), lambda: 0)
    notifier.start()
    notifier.publish(report(LEAKING))
    finish(notifier)
    assert [method for method, _ in api.calls] == methods


def test_a_hung_apiserver_holds_up_no_pass_and_builds_no_backlog(api, monkeypatch):
    entered, release, answer = threading.Event(), threading.Event(), api.request

    def hang(*args, **options):
        entered.set()
        release.wait()
        return answer(*args, **options)

    monkeypatch.setattr(api, "request", hang)
    notifier = Notifier(api, replace(SETTINGS, node_condition=False), lambda: 0)
    notifier.start()
    for number in range(100):
        notifier.publish(report(replace(LEAKING, findings=(replace(FINDING, subject=str(number)),))))
        entered.wait()
    release.set()
    finish(notifier)
    assert len(api.events) == 2


def test_control_characters_stay_text_in_the_condition(api):
    run_agent(api, (0, replace(LEAKING, leaks=(replace(LEAK, pod="a\x1b[2J\ud800"),))))
    assert api.patches[0]["message"].endswith(r"Held by prod/a\x1b[2J\ud800.")


def test_an_event_never_holds_half_a_command(api):
    for length in range(960, 1030):
        api.events.clear()
        found = replace(FINDING, pod_uid="gone", command=f"kubectl {'x' * length} end")
        EventWriter(api, "n1").write(report(replace(CLEAN, findings=(found,))))
        (event,) = api.events.values()
        assert event["message"].endswith((" end", "Resize."))
