"""What cannot be read is never clean, and a guard that cannot tell stays shut."""

import json
from dataclasses import replace

import pytest
from structlog.testing import capture_logs

from corewarden.cli.check import check
from corewarden.cli.release import release
from corewarden.demo.sim.cgroups import Layout
from corewarden.demo.sim.manifest import app, best_effort, guaranteed
from corewarden.model.errors import SourceError
from corewarden.model.policy import CpuOption
from corewarden.rules.engine import RULES
from corewarden.settings import MemoryPolicy, Mode
from tests.agent.harness import ALL_CPUS, LEAKER, ledger

DB = guaranteed("db", app("app", 2))
NEWER = {"policyName": "Static", "machineState": {}, "futureField": {"a": 1}, "checksum": 12345}


@pytest.fixture
def checked(capsys):
    def run(node, **settings):
        capsys.readouterr()
        given = replace(node.settings(grace=0.1, **settings), mode=settings.get("mode"))
        code = check(given, cpu_state=None, memory_state=None, pods=None, output="json")
        out, run.errors = capsys.readouterr()
        return code, {f["kind"] for f in json.loads(out[out.index('{\n  "') :])["findings"]} - {"cpu_exposed"}

    return run


def a_folder(path):
    path.unlink()
    path.mkdir()


@pytest.mark.parametrize("layout", [Layout(), Layout(version=1)])
@pytest.mark.parametrize("spoil", [a_folder, lambda path: path.write_text("x-y"), lambda path: path.unlink()])
def test_an_unreadable_cpuset_is_not_clean(make_node, checked, layout, spoil):
    node = make_node("static", layout=layout)
    node.run(best_effort("web"))
    folder = node.cgroups.folder(node.run(DB).containers["app"].id)
    spoil(next(folder.glob("cpuset.*effective*cpus" if layout.version == 1 else "cpuset.cpus.effective")))
    assert checked(node) == (2, set())
    assert "Cannot read cgroups" in checked.errors


def test_one_unreadable_cpuset_does_not_stop_the_pinning_of_others(make_node, manage):
    node = make_node()
    rig = manage(node)
    web = rig.run(best_effort("web"))
    db = rig.run(DB)
    a_folder(node.cgroups.folder(db.containers["app"].id) / "cpuset.cpus.effective")
    other = rig.run(guaranteed("other", app("app", 2)))
    report = rig.look()
    assert len(other.cpus()) == 2 and web.cpus().isdisjoint(other.cpus())
    assert report.node_state.health["cgroups"] and "cpuset_drift" not in report.audit.judged


@pytest.mark.parametrize("file", ["cpu_manager_state", "memory_manager_state"])
@pytest.mark.parametrize("text", [json.dumps(NEWER), "", "{"])
def test_nothing_is_pinned_or_released_beside_a_checkpoint_that_cannot_be_parsed(
    make_node, manage, file, text
):
    node = make_node()
    rig = manage(node, memory_policy=MemoryPolicy.STATIC)
    first = rig.run(DB)
    sound = (path := node.kubelet.root / file).read_text()
    path.write_text(text)
    second = rig.run(guaranteed("second", app("app", 2)))
    assert second.cpus() == ALL_CPUS and "policy is unknown" in rig.agent.unready()
    rig.stop()
    with pytest.raises(SourceError, match=file):
        release(rig.settings)
    rig.start()
    rig.look()
    assert (len(first.cpus()), second.cpus()) == (2, ALL_CPUS)
    path.write_text(sound)
    rig.look()
    assert len(second.cpus()) == 2


def test_an_unreadable_memory_checkpoint_stops_no_agent_that_leaves_memory_alone(make_node, manage):
    node = make_node()
    (node.kubelet.root / "memory_manager_state").write_text(json.dumps(NEWER))
    assert len(manage(node).run(DB).cpus()) == 2


def test_a_configuration_that_does_not_parse_is_not_clean(make_node, checked):
    node = make_node("static")
    assert checked(node) == (0, set())
    (node.kubelet.root / "config.yaml").write_text('reservedSystemCPUs: "0\n  a: [\n')
    assert checked(node)[0] != 0
    assert "config.yaml" in checked.errors


@pytest.mark.parametrize("options", [frozenset(), frozenset({CpuOption.STRICT_RESERVATION})])
def test_a_check_with_no_mode_uses_the_ledger_of_this_boot(make_node, manage, checked, options):
    node = make_node()
    rig = manage(node, cpu_policy_options=options)
    rig.run(best_effort("dns")), rig.run(DB), rig.look()
    rig.stop()
    assert checked(node) == (1, {"stranded_cpuset"})
    node.run(best_effort("web"))
    assert checked(node) == (1, {"stranded_cpuset", "cpu_overlap", "cpuset_drift"})
    assert checked(node, mode=Mode.AUDIT) == (1, {"stranded_cpuset"})
    (rig.settings.proc_root / "sys/kernel/random/boot_id").write_text("another\n")
    assert checked(node) == (0, set())
    (rig.settings.state_dir / "ledger.json").write_text("{")
    assert checked(node) == (2, set())


def test_a_lost_ledger_moves_no_pod_that_was_deleted_by_force(make_node, manage):
    node = make_node()
    rig = manage(node)
    web, db = rig.run(best_effort("web")), rig.run(DB)
    rig.look()
    own = db.cpus()
    rig.stop()
    db.delete(force=True)
    (rig.settings.state_dir / "ledger.json").unlink()
    rig.start()
    rig.outlast_grace()
    assert (db.cpus(), web.cpus(), ledger(node)) == (own, ALL_CPUS - own, {db.uid: {"app": own}})


def test_a_rule_that_raises_blanks_only_its_own_kind(make_node, audit, checked, monkeypatch):
    node = make_node("static")
    monkeypatch.setitem(RULES, "cpuset_drift", replace(RULES["cpuset_drift"], run=lambda *_: 1 / 0))
    assert checked(node) == (2, set())
    assert "Rule cpuset_drift failed: ZeroDivisionError" in checked.errors
    with capture_logs() as logs:
        rig = audit(node)
        rig.run(LEAKER)
        rig.outlast_grace()
    scrape = rig.scrape()
    assert scrape.by("rule_up", "kind") == {kind: kind != "cpuset_drift" for kind in RULES}
    assert scrape.total("findings", kind="cpuset_drift") is None
    assert scrape.total("findings", kind="init_container_leak") == 1
    assert [line["kind"] for line in logs if line["event"] == "rule_failed"] == ["cpuset_drift"]
