import pytest

from corewarden.formats.podjson import parse_pod
from corewarden.model.errors import InputError
from corewarden.model.pods import ApiView, NodeInfo
from corewarden.model.runtime import Container, RuntimeView, Sandbox, State
from corewarden.pods.records import sweep, track

NODE = NodeInfo("n", "n", 8000, 7000)
HASH = "f935e23b2738433c7fb337aea52a10a1"
GRACE = 30


def member(name, cpu, **more):
    return {"name": name, "resources": {"limits": {"cpu": cpu, "memory": "1Gi"}}, **more}


def sidecar(name, cpu):
    return member(name, cpu, restartPolicy="Always")


def pod(*apps, inits=(), meta=None, status=None, **spec):
    spec |= {"containers": list(apps) or [member("app", 1)], "initContainers": list(inits)}
    return parse_pod({"metadata": {"uid": "u", "name": "p", **(meta or {})}, "spec": spec, "status": status})


@pytest.mark.parametrize(("cpu", "count"), [(2, 2), ("2", 2), ("2000m", 2), (2.0, 2), ("1500m", 0), (0.5, 0)])
def test_only_whole_cpus_are_exclusive(cpu, count):
    assert pod(member("app", cpu)).containers[0].exclusive_cpus == count


def test_nothing_is_exclusive_outside_a_guaranteed_pod_or_under_pod_level_resources():
    assert pod(member("app", 2), {"name": "loose"}).containers[0].exclusive_cpus == 0
    assert pod(member("app", 2), resources={"limits": {"cpu": "4"}}).containers[0].exclusive_cpus == 0


@pytest.mark.parametrize(
    ("spec", "need"),
    [
        (pod(member("app", 1), inits=[member("warm", 4)]), 4),
        (pod(member("app", 1), inits=[sidecar("proxy", 1), member("warm", 4)]), 5),
        (pod(member("app", 1), inits=[member("warm", 4), sidecar("proxy", 1)]), 4),
        (pod(member("app", 4), inits=[member("warm", 4), sidecar("proxy", 1)]), 5),
        (pod(member("a", "600m"), member("b", "600m")), 2),
        (pod(member("app", 2), overhead={"cpu": "100m"}), 3),
    ],
)
def test_need_is_what_the_scheduler_counts(spec, need):
    assert spec.effective_request == need


def test_a_resize_counts_only_once_kubelet_has_accepted_it():
    status = {"containerStatuses": [{"name": "app", "allocatedResources": {"cpu": "2"}}]}
    assert pod(member("app", 6), status=status).containers[0].exclusive_cpus == 2


def test_a_wrong_field_names_the_pod_and_the_field():
    with pytest.raises(InputError, match=r"pod 'p': overhead must be an object"):
        pod(overhead=[1])


def step(records, now, *pods, listed_at=0.0, runtime=None, traces=()):
    api = ApiView(NODE, {p.uid: p for p in pods}, listed_at)
    return sweep(track(records, api, runtime or RuntimeView(), traces, now, GRACE), traces)


def test_a_pod_that_only_the_node_shows_is_gone_only_after_a_later_list():
    records = step({}, 10, traces={"u"})
    assert step(records, 500, listed_at=9, traces={"u"})["u"].live
    ended = step(records, 12, listed_at=11, traces={"u"})
    assert not ended["u"].live
    assert step(ended, 13, listed_at=11) == {}


def test_a_deleted_pod_lives_until_its_containers_have_stopped():
    sandbox = Sandbox("s", "u", "", "p")
    running, exited = (
        RuntimeView((sandbox,), (Container("c", "s", "u", "app", state),))
        for state in (State.RUNNING, State.EXITED)
    )
    records = step(step({}, 1, pod(), runtime=running), 2, runtime=running)
    assert records["u"].live
    assert track(records, None, exited, (), 3, GRACE)["u"].live  # the apiserver is down
    assert not step(records, 3, runtime=exited)["u"].live


def test_a_static_pod_outlives_its_mirror_and_ends_a_grace_period_after_its_sandbox():
    notes = {"kubernetes.io/config.hash": HASH, "kubernetes.io/config.mirror": HASH}
    stopped = RuntimeView((Sandbox("s", HASH, "", "p", ready=False, static=True),))
    records = step({}, 0, pod(meta={"annotations": notes}, status={"phase": "Running"}), runtime=stopped)
    records = step(records, 100, listed_at=99, runtime=stopped)
    assert records[HASH].live
    records = step(records, 110, listed_at=99)  # the sandbox may have gone only a moment ago
    assert step(records, 110 + GRACE - 1, listed_at=99)[HASH].live
    assert step(records, 110 + GRACE, listed_at=99) == {}


def test_a_static_pod_that_waits_for_its_first_sandbox_is_live():
    waiting = pod(meta={"annotations": {"kubernetes.io/config.mirror": HASH}})
    assert step(step({}, 0, waiting), 10 * GRACE, waiting)[HASH].live


def test_init_is_not_over_in_a_new_sandbox_though_the_condition_says_so():
    spec = pod(inits=[member("warm", 4)], status={"conditions": [{"type": "Initialized", "status": "True"}]})
    old, new = Sandbox("s0", "u", "", "p", ready=False), Sandbox("s1", "u", "", "p", attempt=1)
    past = tuple(Container(name, "s0", "u", name, State.EXITED) for name in ("warm", "app"))
    assert step({}, 1, spec, runtime=RuntimeView((old,), past))["u"].init_finished
    assert not step({}, 1, spec, runtime=RuntimeView((old, new), past))["u"].init_finished


@pytest.mark.parametrize(
    "written",
    [
        "2026-03-01T22:30:00Z",
        "2026-03-02T04:00:00+05:30",
        "2026-03-01T14:30:00-08:00",
        "2026-03-01T22:30:00.000000Z",
        "2026-03-01 22:30:00+00:00",
        "2026-03-01T22:30:00",
    ],
)
def test_a_time_is_the_same_instant_however_it_is_written(written):
    read = pod(meta={"creationTimestamp": written, "deletionTimestamp": written})
    assert read.created == read.deletion_deadline == "2026-03-01T22:30:00Z"
    assert read.changed_at == 1772404200


@pytest.mark.parametrize("written", [None, "", "0001-01-01T00:00:00Z", "yesterday", 7])
def test_a_time_that_names_no_instant_is_unknown(written):
    read = pod(meta={"creationTimestamp": written})
    assert (read.created, read.changed_at) == ("", 0)
