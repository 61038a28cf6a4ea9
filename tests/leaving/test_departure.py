"""What a stopping agent takes to be kept, from the chart's own pod templates, and what it then puts back."""

import json
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import cache

import pytest

from corewarden.agent import departure as module
from corewarden.agent.departure import Departure, Kept, kept_by
from corewarden.demo.sim.manifest import app, best_effort, guaranteed
from corewarden.model.shield import Part
from corewarden.settings import Mode
from tests.agent.harness import ALL_CPUS, wait_for
from tests.deploy.chart import render
from tests.enforce.test_shield import World
from tests.sim.host import Host

DAEMON_SET = "/apis/apps/v1/namespaces/corewarden/daemonsets/corewarden"
REVISIONS = "/apis/apps/v1/namespaces/corewarden/controllerrevisions"
ROLES = "/apis/rbac.authorization.k8s.io/v1/namespaces/corewarden/roles"
ROLE = {"metadata": {"name": "corewarden-leaving"}}
WHOLE = frozenset(Part)
OF_MANAGE_MODE = frozenset({Part.PAUSE, Part.QUOTA})


@cache
def template(mode="manage", shield="host,pause,irq,quota", **values):
    return render(mode=mode, shield=shield, **values)["DaemonSet"]["spec"]["template"]


def first_releases(**variables):
    """A pod template of 0.1.0's chart, whose agents have no Role."""
    env = [{"name": f"COREWARDEN_{name}", "value": value} for name, value in variables.items()]
    return {"spec": {"containers": [{"name": "agent", "env": env}]}}


def revision(number, pod_template, owner="corewarden"):
    metadata = {"name": f"{owner}-{number}", "ownerReferences": [{"kind": "DaemonSet", "name": owner}]}
    return {"metadata": metadata, "revision": number, "data": {"spec": {"template": pod_template}}}


class Scene:
    """An agent that keeps a node with the whole shield, in a DaemonSet that is about to change."""

    def __init__(self, world, server, stack):
        self.world, self.server = world, server
        world.node.run(best_effort("web"))
        self.db = world.node.run(guaranteed("db", app("app", 2)))
        self.before = self.truth()
        world.rig.look()
        world.rig.look()
        self.during = self.truth()
        assert all(self.during[part] != self.before[part] for part in Part)

        own = template(world.rig.settings.mode.value)
        self.first = revision(1, own)
        self.node_object = {"metadata": {"labels": {"kubernetes.io/os": "linux"}}}
        server.objects[f"/api/v1/nodes/{world.rig.settings.node_name}"] = self.node_object
        server.objects[DAEMON_SET] = {"metadata": {}, "spec": {"template": own}}
        server.list(REVISIONS, self.first, revision(9, template("audit", ""), owner="another"))
        server.list(ROLES, ROLE)
        settings = replace(
            world.rig.settings, daemon_set="corewarden/corewarden", kubeconfig=server.kubeconfig
        )
        self.departure = stack.enter_context(closing(Departure(settings)))
        wait_for(lambda: server.watched == {REVISIONS, ROLES})

    def truth(self):
        return self.world.truth() | {"pins": self.db.cpus()}

    def upgrade(self, pod_template):
        self.server.objects[DAEMON_SET] = {"metadata": {}, "spec": {"template": pod_template}}
        self.server.send(REVISIONS, "ADDED", revision(2, pod_template))
        wait_for(lambda: self.departure._watch.template() == pod_template)

    def delete_daemon_set(self):
        del self.server.objects[DAEMON_SET]
        self.server.send(REVISIONS, "DELETED", self.first)
        wait_for(lambda: self.departure._watch.template() is None)

    def delete_role(self, status):
        self.server.refusal = status
        self.server.send(ROLES, "DELETED", ROLE)
        assert self.departure._watch.await_role_deletion(60)

    def stop(self):
        kept = self.departure.ask()
        self.world.rig.stop()
        self.departure.put_back(kept)
        return self.truth()


@pytest.fixture
def last_words(tmp_path, monkeypatch):
    (file := tmp_path / "termination-log").touch()
    monkeypatch.setattr(module, "TERMINATION_LOG", file)
    return file


@pytest.fixture
def scene(make_node, audit, scripted, last_words, monkeypatch):
    for name in "ROLE_WAIT", "HOOK_WAIT", "RETRY_PAUSE":
        monkeypatch.setattr(module, name, 0.01)
    monkeypatch.setattr(module, "QUICK_ANSWER", 60)
    with ExitStack() as stack:

        def make(mode=Mode.MANAGE):
            node = make_node("none" if mode is Mode.MANAGE else "static")
            host = stack.enter_context(Host(node))
            return Scene(World(node, host, audit(node, mode=mode, shield=WHOLE)), scripted, stack)

        yield make


@pytest.mark.parametrize(
    ("values", "pins", "parts"),
    [
        ({"mode": "manage", "shield": ""}, True, OF_MANAGE_MODE),
        ({"mode": "manage", "shield": "irq"}, True, OF_MANAGE_MODE | {Part.IRQ}),
        ({"mode": "manage", "dryRun": True}, False, set()),
        ({"mode": "audit", "shield": ""}, False, set()),
        ({"mode": "audit", "shield": "host"}, False, {Part.HOST}),
        ({"mode": "release"}, False, set()),
    ],
)
def test_what_each_of_the_charts_agents_keeps(values, pins, parts):
    assert kept_by(template(**values)) == Kept(pins, frozenset(parts))


def test_a_template_that_the_chart_did_not_write_keeps_everything():
    assert kept_by({"spec": {"containers": [{"name": "mine"}]}}) == Kept(True, WHOLE)


@pytest.mark.parametrize("mode", Mode)
@pytest.mark.parametrize("status", [401, 403])
def test_an_uninstall_puts_everything_back_and_says_so(scene, last_words, mode, status):
    s = scene(mode)
    s.delete_role(status)  # In a large cluster, the revisions may be collected long after the pod.
    assert s.stop() == s.before
    assert json.loads(last_words.read_text()) == {"released": True, "error": None}
    assert not list(s.world.record.parent.glob("*.json"))


@pytest.mark.parametrize("rights", ["kept", "gone"])
def test_an_upgrade_to_audit_mode_puts_everything_back(scene, last_words, rights):
    s = scene()
    s.upgrade(template("audit", ""))
    if rights == "gone":
        s.delete_role(403)
    assert s.stop() == s.before and s.db.cpus() == ALL_CPUS
    assert last_words.read_text() == ""


@pytest.mark.parametrize("mode", Mode)
def test_a_dropped_part_alone_is_put_back(scene, mode):
    s = scene(mode)
    s.upgrade(template(mode.value, "pause,irq,quota"))
    assert s.stop() == s.during | {"host": s.before["host"]}


def test_a_dropped_part_stays_dropped_while_the_agent_waits_for_its_successor(scene):
    s = scene()
    s.world.rig.agent.narrow_shield(WHOLE - {Part.HOST})
    assert s.truth() == s.during | {"host": s.before["host"]}
    s.world.rig.run(guaranteed("next", app("app", 1)))
    assert s.truth()["host"] == s.before["host"]


def test_a_rollback_to_the_first_release_keeps_the_pins_and_the_parts_that_it_names(scene):
    s = scene()
    s.upgrade(first_releases(MODE="manage", SHIELD="irq"))
    s.delete_role(403)
    assert s.stop() == s.before | {"pins": s.during["pins"], "irq": s.during["irq"]}


def test_a_node_that_is_no_longer_selected_is_released(scene):
    s = scene()
    s.node_object["metadata"]["labels"] = {}
    assert s.stop() == s.before


@pytest.mark.parametrize("case", ["restart", "upgrade", "deleted DaemonSet", 401, 403, 500, "no apiserver"])
def test_nothing_else_moves_anything(scene, last_words, case):
    """A force-deleted pod gets 401, and an apiserver that is starting can answer with any of these."""
    s = scene()
    if case == "upgrade":
        s.upgrade(template(logLevel="debug"))
    elif case == "deleted DaemonSet":
        s.delete_daemon_set()
    elif case == "no apiserver":
        s.server.shutdown()
        s.server.socket.close()
        s.server.end_watches()
    elif case != "restart":
        s.server.refusal = case
        s.server.end_watches()
    assert s.stop() == s.during and last_words.read_text() == ""


def test_a_runtime_that_refuses_at_first_is_tried_again(scene, monkeypatch):
    s = scene()
    s.delete_role(401)
    s.world.node.runtime.updates = "refuse"
    monkeypatch.setattr(module, "RETRY_FOR", 600)
    monkeypatch.setattr(module.time, "sleep", lambda _: setattr(s.world.node.runtime, "updates", "apply"))
    assert s.stop() == s.before


def test_a_release_that_fails_says_why(scene, last_words, monkeypatch):
    s = scene()
    s.delete_role(401)
    s.world.node.runtime.updates = "refuse"
    monkeypatch.setattr(module, "RETRY_FOR", 0)
    assert s.stop()["pins"] == s.during["pins"]
    said = json.loads(last_words.read_text())
    assert said["released"] is False and "quota: the container runtime" in said["error"]


def test_a_node_that_another_agent_has_taken_over_is_left_to_it(scene):
    s = scene()
    s.delete_role(401)
    s.departure.put_back(s.departure.ask())
    assert s.truth() == s.during
