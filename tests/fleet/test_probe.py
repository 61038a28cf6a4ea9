"""`--from probe`. Its script runs in a real shell, on a folder that stands for kubelet's root."""

import json
import shutil
import signal
import subprocess
import threading

import pytest

from corewarden.fleet import probepod
from tests.agent.harness import INTERRUPTIBLE, environment, wait_for
from tests.fleet.apiserver import Refusal, set_state
from tests.fleet.objects import agent, container, leaky, node, rejected
from tests.fleet.objects import pod as plain_pod

CACHE = leaky("cache-a", "n1")
UID = CACHE["metadata"]["uid"]
LEAKING = {"policyName": "static", "defaultCpuSet": "0,2-3", "entries": {UID: {"app": "1", "warm": "4-7"}}}
EMPTY = {"policyName": "static", "defaultCpuSet": "0-7"}
NONE = {"policyName": "none", "defaultCpuSet": ""}


def checkpoint(api, state, name="n1"):
    api.add(node(name))
    (api.root(name) / "cpu_manager_state").write_text(state if isinstance(state, str) else json.dumps(state))
    if not (memory := api.root(name) / "memory_manager_state").exists():
        memory.write_text('{"policyName":"None","machineState":{},"checksum":4236770233}')


@pytest.fixture
def probe(api, cluster):
    def run(*flags, **options):
        ran = cluster("--from=probe", *flags, **options)
        assert not api.probes
        return ran

    return run


def test_a_leak_is_measured_with_its_workload(api, probe):
    checkpoint(api, LEAKING)
    checkpoint(api, NONE, "n2")
    api.add(CACHE)
    ran = probe()
    rows = [(r["from"], r["error"], r["leaked_cpus"], r["unaccounted_cpus"]) for r in ran.nodes.values()]
    assert (ran.code, rows) == (1, [("probe", None, "4-7", 1), ("probe", None, "", 0)])
    assert ran.workloads["cache"]["leaked_cpu_count"] == 4
    assert [each["cpus"] for each in ran.nodes["n1"]["containers"]] == ["1"]


def test_the_pod_asks_for_as_little_as_it_can(api, probe):
    checkpoint(api, EMPTY)
    api.configure(namespace="mine")
    assert probe("--image=tiny", "--kubelet-dir=/data/root", "--timeout=10m").code == 0
    [pod] = api.created
    spec = pod["spec"]
    assert pod["metadata"]["namespace"] == "mine"
    assert [each["hostPath"] for each in spec["volumes"]] == [
        {"path": "/data/root/cpu_manager_state", "type": "File"},
        {"path": "/data/root/memory_manager_state", "type": "File"},
    ]
    for own in spec["initContainers"] + spec["containers"]:
        assert own["image"] == "tiny"
        assert [mount["readOnly"] for mount in own["volumeMounts"]] == [True, True]
        assert own["securityContext"]["capabilities"] == {"drop": ["ALL"]}
        assert "cpu" not in json.dumps(own["resources"])
    assert (spec["automountServiceAccountToken"], spec["activeDeadlineSeconds"]) == (False, 600)
    assert spec["tolerations"] == [{"operator": "Exists"}]


@pytest.mark.parametrize("shell", ["sh", "bash"])
def test_a_shell_is_all_that_the_image_needs(tmp_path, monkeypatch, shell):
    monkeypatch.setattr(probepod, "GAP", 0)
    text = r'{"data": "{\"a\": \"%s  *\"}"}'
    (tmp_path / "cpu_manager_state").write_text(text)
    (tmp_path / "memory_manager_state").write_text("{}")
    script = probepod.manifest("", "", "", "", "", 1)["spec"]["initContainers"][0]["command"][2]
    command = [shutil.which(shell), "-c", script.replace("/kubelet", str(tmp_path))]
    done = subprocess.run(command, env={"PATH": str(tmp_path)}, capture_output=True, text=True, check=True)
    assert [each.strip() for each in probepod.parse_log(done.stdout).values()] == [text, "{}"]
    assert not done.stderr


def test_an_entry_that_outlasts_its_pod_is_stale(api, probe):
    checkpoint(api, LEAKING)
    ran = probe()
    [found] = ran.nodes["n1"]["findings"]
    assert (ran.code, found["kind"], ran.nodes["n1"]["leaked_cpus"]) == (1, "stale_assignment", "1,4-7")
    assert "save both" not in found["remedy"] and "doubt" not in found["summary"]


def comes_while_it_starts(api):
    def kubelet(pod):
        wait_for(lambda: api.lists_of("n1"))
        api.add(CACHE)
        api.run_probe(pod)

    api.kubelet = kubelet


@pytest.mark.parametrize(
    ("first", "before", "between"),
    [
        pytest.param(LEAKING, lambda _: None, lambda api: checkpoint(api, EMPTY), id="kubelet catches up"),
        pytest.param(EMPTY, lambda _: None, lambda api: checkpoint(api, LEAKING), id="only the second read"),
        pytest.param(
            LEAKING, lambda api: api.add(CACHE), lambda api: api.pods.pop("cache-a"), id="just ended"
        ),
        pytest.param(LEAKING, comes_while_it_starts, lambda api: api.pods.pop("cache-a"), id="came and went"),
        pytest.param(
            LEAKING | {"defaultCpuSet": "0-7"},
            lambda _: None,
            lambda api: checkpoint(api, EMPTY),
            id="mid-write",
        ),
    ],
)
def test_what_is_not_confirmed_is_not_reported(api, probe, first, before, between):
    checkpoint(api, first)
    before(api)
    api.between_reads = lambda: between(api)
    ran = probe()
    assert (ran.code, ran.nodes["n1"]["leaked_cpus"], ran.kinds("n1")) == (0, "", set())


def test_a_rejection_needs_no_second_look(api, probe):
    checkpoint(api, EMPTY)
    api.between_reads = lambda: api.add(rejected("api-1", "n1"))
    assert probe().kinds("n1") == {("pod_rejected", "warning")}


@pytest.mark.parametrize(
    ("mode", "namespace", "condition", "code"),
    [
        ("manage", "elsewhere", False, 2),
        (None, "elsewhere", False, 2),
        ("audit", "corewarden", True, 0),
        ("audit", "tenant", True, 2),
        ("no pod", "", True, 2),
        ("no pod", "", False, 0),
    ],
)
def test_policy_none_is_unknown_where_an_agent_may_manage(api, probe, mode, namespace, condition, code):
    checkpoint(api, NONE)
    marked = node("n1")
    marked["status"]["conditions"] += [{"type": "ExclusiveCPUsLeaked", "status": "False"}] * condition
    api.add(marked, *[agent("n1", mode, namespace=namespace)] * (mode != "no pod"))
    ran = probe()
    assert (ran.code, ran.nodes["n1"]["leaked_cpus"]) == (code, None if code else "")
    assert ("--from agents" in (ran.nodes["n1"]["error"] or "")) == bool(code)


@pytest.mark.parametrize(
    "sign",
    [
        {"env": [{"name": "COREWARDEN_MODE", "value": "manage"}]},
        {"image": "team/corewarden:1", "args": ["run", "--mode=manage"]},
        {"command": ["corewarden", "run", "--mode", "manage"]},
    ],
)
def test_a_managing_agent_is_noticed_without_the_chart_s_label(api, probe, sign):
    checkpoint(api, NONE)
    api.add(plain_pod("own", "n1", container("it", "20m") | sign))
    assert "--from agents" in probe().nodes["n1"]["error"]


def test_a_pod_that_an_earlier_try_made_is_removed(api, probe):
    def admit(call):
        if call.method == "DELETE" and tries:
            deleted.append(call.path)
        if call.method == "POST":
            tries.append(call)
            raise Refusal(409) if tries[1:] else Refusal(504, retry_after=1)

    tries, deleted = [], []
    api.add(node("n1"))
    api.admit = admit
    assert (probe().code, len(tries), len(deleted)) == (2, 2, 1)


def test_a_missing_file_is_named_even_without_the_right_to_list_events(api, probe):
    def admit(call):
        if call.path.endswith("events"):
            raise Refusal(403)

    checkpoint(api, EMPTY)
    (api.root("n1") / "memory_manager_state").unlink()
    ran = probe()
    assert (ran.code, ran.nodes["n1"]["leaked_cpus"]) == (2, None)
    assert "there is no /var/lib/kubelet/memory_manager_state. " in ran.nodes["n1"]["error"]
    api.admit = admit
    assert "/var/lib/kubelet/memory_manager_state" in probe("--timeout=1s").nodes["n1"]["error"]


def test_a_checkpoint_that_cannot_be_read_is_never_clean(api, probe):
    checkpoint(api, '{"policyName": "sta')
    checkpoint(api, {"policyName": "future"}, "n2")
    checkpoint(api, EMPTY, "n3")
    (api.root("n3") / "memory_manager_state").unlink()
    (api.root("n3") / "memory_manager_state").mkdir()
    api.add(node("n4"), node("n5", "Unknown"), node("n6", **{"kubernetes.io/os": "windows"}))
    ran = probe()
    reasons = (
        "cut short",
        "neither none nor static",
        "may not read memory",
        "--kubelet-dir",
        "posting",
        "Linux",
    )
    for reason, row in zip(reasons, ran.nodes.values(), strict=True):
        assert reason in row["error"] and row["leaked_cpus"] is None
    assert (ran.code, ran.kinds("n1"), len(api.created)) == (1, {("checkpoint_invalid", "critical")}, 4)


KUBELETS = {
    "did not start in": lambda _: None,
    "--kubelet-dir": lambda pod: set_state(pod, waiting={"reason": "PodInitializing"}),
    "another --image": lambda pod: set_state(pod, waiting={"reason": "ImagePullBackOff"}),
    "a shell": lambda pod: set_state(pod, terminated={"exitCode": 128, "reason": "StartError"}),
    "OutOfpods": lambda pod: pod.update(status={"phase": "Failed", "reason": "OutOfpods"}),
}


@pytest.mark.parametrize("reason", KUBELETS)
def test_a_probe_that_fails_says_why_and_is_removed(api, probe, reason):
    api.add(node("n1"))
    api.kubelet = KUBELETS[reason]
    ran = probe("--timeout=1s" if reason in list(KUBELETS)[:2] else "--timeout=5m")
    assert ran.code == 2 and reason in ran.nodes["n1"]["error"] and api.created


def refuse(api, method, refusal, when=lambda: True):
    def admit(call):
        if call.method == method and when():
            raise refusal

    api.add(node("n1"), node("n2"))
    api.admit = admit


def test_a_refusal_by_pod_security_says_what_to_do(api, probe):
    refuse(api, "POST", Refusal(403, 'pods "x" is forbidden: violates PodSecurity "baseline:latest"'))
    ran = probe(output="text")
    assert ran.code == 2 and ran.words.count("pod-security.kubernetes.io/enforce=privileged") == 1


def test_none_is_started_that_could_not_be_removed(api, probe):
    refuse(api, "DELETE", Refusal(403, "cannot delete"))
    ran = probe()
    assert (ran.code, api.created) == (2, []) and "cannot delete" in ran.nodes["n1"]["error"]


def test_a_pod_that_stays_is_told_of(api, cluster):
    refuse(api, "DELETE", Refusal(500), lambda: api.created)
    checkpoint(api, EMPTY)
    checkpoint(api, EMPTY, "n2")
    ran = cluster("--from=probe")
    run = api.created[0]["metadata"]["labels"][probepod.RUN]
    assert ran.code == 2 and f"kubectl delete pods -n default -l {probepod.RUN}={run}" in ran.err


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP], ids=lambda each: each.name)
def test_no_pod_outlives_an_interrupt_not_even_one_that_was_being_created(api, number):
    arrived, interrupted = [], threading.Event()

    def admit(call):
        if call.method == "POST" and (arrived.append(call) or len(arrived) > 2):
            interrupted.wait()

    api.add(*(node(f"n{each}") for each in range(100)))
    api.admit, api.kubelet = admit, lambda _: None
    with subprocess.Popen(
        [*INTERRUPTIBLE, "cluster", "--from=probe"],
        env=environment() | {"KUBECONFIG": str(api.kubeconfig)},
        stderr=subprocess.PIPE,
    ) as child:
        wait_for(lambda: len(arrived) > 10 and len(api.created) == 2)
        child.send_signal(number)
        wait_for(lambda: not api.probes)
        child.send_signal(number)
        assert b"still removing" in child.stderr.readline()
        interrupted.set()
        assert (child.wait(), child.stderr.read()) == (130, b"")
    assert 10 < len(api.created) < 100 and not api.probes
