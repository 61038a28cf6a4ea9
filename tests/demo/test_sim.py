"""The simulated node behaves as a real one was seen to, so that tests on it mean something."""

import http.client
import json
import select
import tempfile
from dataclasses import replace

import grpc
import pytest

from corewarden.demo.sim.cgroups import Layout
from corewarden.demo.sim.kubelet import Fault
from corewarden.demo.sim.manifest import app, best_effort, guaranteed, init, sidecar
from corewarden.demo.sim.node import SimNode
from corewarden.formats.podjson import parse_pod
from corewarden.model.cpuset import CpuSet
from corewarden.runtime.stubs import cri_pb2 as cri

LEAKER = guaranteed("db", init("warm", 4), app("app", 1))
PODS = "/api/v1/pods?fieldSelector=spec.nodeName%3Dsim"


@pytest.fixture
def ask():
    connections = []

    def request(node, path, method="GET", body=None, kind="application/json", token=None, timeout=20):
        server = json.loads(node.api.kubeconfig.read_text())["clusters"][0]["cluster"]["server"]
        connections.append(http.client.HTTPConnection(server.removeprefix("http://"), timeout=timeout))
        headers = {"Authorization": f"Bearer {token or node.api.token}", "Content-Type": kind}
        connections[-1].request(method, path, body and json.dumps(body), headers)
        return connections[-1].getresponse()

    yield request
    for connection in connections:
        connection.close()


def call(node, method, request=b"", timeout=20):
    with grpc.insecure_channel(f"unix:{node.runtime.server.socket}") as channel:
        return channel.unary_unary(f"/runtime.v1.RuntimeService/{method}")(request, timeout=timeout)


def test_checkpoints_are_those_of_kubelet_1_34(make_node):
    assert json.loads(make_node("none").kubelet.cpu.checkpoint.read_text())["checksum"] == 1353318690
    cpu = make_node("static").kubelet.cpu
    assert cpu.checkpoint.read_text() == '{"policyName":"static","defaultCpuSet":"0-7","checksum":14413152}'
    cpu.admit("8303be30-0351-446c-aded-04c2685573d8", LEAKER)
    assert cpu.checkpoint.read_text() == (
        '{"policyName":"static","defaultCpuSet":"0,2-3","entries":'
        '{"8303be30-0351-446c-aded-04c2685573d8":{"app":"1","warm":"4-7"}},"checksum":3004573250}'
    )


def test_a_pod_that_the_scheduler_placed_is_rejected_after_a_leak(make_node):
    node = make_node("static")
    node.run(LEAKER)
    assert node.run(guaranteed("big", app("app", 4))).reason == "Unschedulable"
    assert node.run(guaranteed("cache", app("app", 3))).reason == "UnexpectedAdmissionError"


def test_without_the_init_leak_the_same_pod_is_admitted(make_node):
    node = make_node("static", faults=())
    node.run(LEAKER)
    assert node.run(guaranteed("cache", app("app", 3))).phase == "Running"


@pytest.mark.parametrize("faults", [(), (Fault.KEEPS_CONTAINER_IDS,), (Fault.KEEPS_HINTS,)])
def test_kept_ids_and_kept_hints_each_leak_their_own_map(make_node, faults):
    node = make_node(faults=faults)
    node.remove(node.run(LEAKER))
    assert bool(node.kubelet.container_map) == (Fault.KEEPS_CONTAINER_IDS in faults)
    assert bool(node.kubelet.hints) == (Fault.KEEPS_HINTS in faults)
    assert not (node.pods or node.runtime.containers or node.runtime.sandboxes or node.cluster.pods(None))


@pytest.mark.parametrize(("faults", "cpus"), [((), "1"), ((Fault.FREES_CPUS_ON_EXIT,), "0-7")])
def test_freeing_cpus_on_exit_restarts_a_container_in_the_shared_pool(make_node, faults, cpus):
    pod = make_node("static", faults=faults).run(guaranteed("db", app("app", 1)))
    pod.exit("app", 1)
    assert str(pod.settle().cpus()) == cpus


@pytest.mark.parametrize(
    ("faults", "order"),
    [
        ((), ["containers", "volume", "cgroup", "api"]),
        ((Fault.MISORDERS_TEARDOWN,), ["containers", "api", "cgroup", "volume"]),
    ],
)
def test_teardown_order(make_node, faults, order):
    node = make_node(faults=faults)
    pod = node.run(replace(LEAKER, volume=True)).delete()
    for done in range(5):
        left = {
            "containers": pod.running(),
            "volume": pod.uid in (node.machine.proc / "self/mountinfo").read_text(),
            "cgroup": node.cgroups.exists(pod.cgroup),
            "api": node.cluster.pods(None),
        }
        assert {part for part, there in left.items() if there} == set(order[done:])
        pod.step()


def test_a_new_sandbox_runs_init_again_while_the_pod_still_says_initialized(make_node):
    node = make_node()
    pod = node.run(guaranteed("db", sidecar("proxy", 1), init("warm", 4), app("app", 1)))
    pod.kill_sandbox()
    assert sorted(pod.settle(until="warm").running()) == ["proxy", "warm"]
    shown = parse_pod(json.loads(node.cluster.pods("sim")[0]))
    assert shown.initialized
    assert shown.effective_request == 5
    assert sorted(pod.settle().running()) == ["app", "proxy"]


def test_a_crash_loop_leaves_a_bounded_trail(make_node):
    node = make_node()
    pod = node.run(LEAKER)
    for _ in range(10):
        pod.kill_sandbox()
        pod.settle()
    assert len(node.runtime.containers) == 4
    assert len(node.runtime.sandboxes) <= 3


@pytest.mark.parametrize(
    ("layout", "path"),
    [
        (
            Layout(),
            "kubepods.slice/kubepods-besteffort.slice/kubepods-besteffort-pod{_}.slice/cri-containerd-{id}.scope",
        ),
        (Layout(1, "cgroupfs", "cri-o"), "cpuset/kubepods/besteffort/pod{uid}/crio-{id}"),
    ],
)
def test_writes_are_seen_in_order_whoever_makes_them(make_node, layout, path):
    node = make_node(layout=layout)
    pod = node.run(best_effort("web"))
    target = pod.containers["app"].id
    folder = node.cgroups.root / path.format(uid=pod.uid, _=pod.uid.replace("-", "_"), id=target)
    node.cgroups.take_writes()
    (folder / "cpuset.cpus").write_text("2")
    request = cri.UpdateContainerResourcesRequest(container_id=target, linux={"cpuset_cpus": "3"})
    call(node, "UpdateContainerResources", request.SerializeToString())
    (folder / "cpuset.cpus").write_text("4")
    writes = [(write.via, str(write.pin.cpus)) for write in node.cgroups.take_writes()]
    assert writes == [("cgroup", "2"), ("cri", "3"), ("cgroup", "4")]


@pytest.mark.parametrize(("version", "after"), [(1, "0-6"), (2, "0-7")])
def test_only_cgroup_v2_gives_back_a_cpu_that_was_offline(make_node, version, after):
    node = make_node(layout=Layout(version))
    pod = node.run(best_effort("web"))
    node.set_online(CpuSet.parse("0-6"))
    assert str(pod.cpus()) == "0-6"
    node.set_online(CpuSet.parse("0-7"))
    assert str(pod.cpus()) == after


def test_a_resize_counts_only_once_kubelet_has_found_room(make_node):
    node = make_node()
    pod = node.run(guaranteed("db", app("app", 2)))
    for cpus, accepted in (3, True), (9, False):
        assert pod.resize("app", cpus) is accepted
        assert parse_pod(json.loads(node.cluster.pods("sim")[0])).effective_request == 3


def test_a_reboot_takes_all_but_the_checkpoint(make_node):
    node = make_node("static")
    pod = node.run(replace(LEAKER, volume=True))
    boot_id = node.machine.proc / "sys/kernel/random/boot_id"
    before, own = boot_id.read_text(), pod.cpus()
    node.reboot()
    assert boot_id.read_text() != before
    assert not (pod.running() or node.cgroups.exists(pod.cgroup))
    assert pod.uid not in (node.machine.proc / "self/mountinfo").read_text()
    node.settle()
    assert pod.cpus() == own


def test_a_slow_apiserver_answers_late(make_node, ask):
    node = make_node()
    node.api.delay = 3600
    with pytest.raises(TimeoutError):
        ask(node, PODS, timeout=0.2)


def test_a_silenced_watch_stays_silent_while_a_new_one_works(make_node, ask):
    node = make_node()
    path = f"{PODS}&watch=true&resourceVersion=1"
    old = ask(node, path)
    node.api.silence_watches()
    node.create(LEAKER)
    assert json.loads(ask(node, path).readline())["type"] == "ADDED"
    assert not select.select([old], [], [], 0.2)[0]


def test_runtime_faults(make_node):
    node = make_node()
    node.run(LEAKER)
    assert len(cri.ListContainersResponse.FromString(call(node, "ListContainers")).containers) == 2
    node.runtime.server.hang()
    with pytest.raises(grpc.RpcError, match="DEADLINE_EXCEEDED"):
        call(node, "ListContainers", timeout=0.2)
    node.runtime.stop()
    node.runtime.start()
    node.runtime.pad(3 << 20)
    with pytest.raises(grpc.RpcError, match="RESOURCE_EXHAUSTED"):
        call(node, "ListContainers")
    node.runtime.lists_nothing = True
    assert call(node, "ListContainers") == b""


def test_a_watch_resumes_after_a_list_and_expires_after_a_compaction(make_node, ask):
    node = make_node()
    node.run(best_effort("web"))
    listed = json.load(ask(node, PODS))
    assert [pod["metadata"]["name"] for pod in listed["items"]] == ["web"]
    node.create(guaranteed("never-bound", app("app", 99)))
    node.create(LEAKER)
    since = listed["metadata"]["resourceVersion"]
    watch = ask(node, f"{PODS}&watch=1&allowWatchBookmarks=true&resourceVersion={since}")
    event = json.loads(watch.readline())
    assert (event["type"], event["object"]["metadata"]["name"]) == ("ADDED", "db")
    node.api.send_bookmarks()
    assert json.loads(watch.readline())["type"] == "BOOKMARK"
    node.cluster.compact()
    assert json.loads(watch.read())["object"]["code"] == 410


def test_a_watch_ends_at_its_timeout(make_node, ask):
    assert ask(make_node(), f"{PODS}&watch=true&resourceVersion=1&timeoutSeconds=0").read() == b""


def test_apiserver_refusals(make_node, ask):
    node = make_node()
    old = node.api.token
    node.api.rotate_token()
    assert ask(node, PODS, token=old).status == 401
    assert ask(node, "/api/v1/nodes/other").status == 404
    event = {"metadata": {"name": "one"}, "involvedObject": {"namespace": "default"}}
    assert [ask(node, "/api/v1/namespaces/default/events", "POST", event).status for _ in "12"] == [201, 409]
    node.api.forbidden.add("list pods")
    assert ask(node, PODS).status == 403
    node.api.fail_with = 429
    assert ask(node, PODS).headers["Retry-After"] == "1"


def test_only_a_strategic_merge_keeps_the_other_conditions(make_node, ask):
    node = make_node()
    patch = {"status": {"conditions": [{"type": "Mine", "status": "True"}]}}
    ask(node, "/api/v1/nodes/sim/status", "PATCH", patch, "application/strategic-merge-patch+json")
    assert node.cluster.condition("Ready")
    assert node.cluster.condition("Mine")
    ask(node, "/api/v1/nodes/sim/status", "PATCH", patch, "application/merge-patch+json")
    assert not node.cluster.condition("Ready")


def test_sockets_fit_under_a_long_tmpdir_and_nothing_is_left(tmp_path, monkeypatch):
    (long := tmp_path / ("x" * 120)).mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(long))
    with SimNode() as node:
        assert call(node, "ListPodSandbox") == b""
    assert not node.root.exists()
