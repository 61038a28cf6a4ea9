"""Manage mode's ledger in place of kubelet's CPU checkpoint."""

import json

import pytest

from corewarden.cli import main
from corewarden.formats.ledgerjson import encode
from corewarden.model.errors import InputError
from corewarden.model.ledger import Entry, Ledger
from tests.rules.fixtures import app, cpus, pod, pod_list

PODS = pod_list(pod("p", app()), pod("q", app(), namespace="other"))


def ledger(reserved="0", **held):
    return encode(
        Ledger("boot", cpus(reserved), {uid: Entry({"app": cpus(own)}) for uid, own in held.items()})
    )


def test_a_sound_ledger_is_clean_though_it_lists_no_shared_pool(run_check):
    for text in (ledger(p="1", q="2"), json.dumps(json.loads(ledger(p="1", q="2")), indent=2)):
        code, out = run_check(text, PODS)
        assert (code, out["leaked_cpus"], out["findings"]) == (0, "", [])


@pytest.mark.parametrize(
    ("held", "kind"),
    [
        ({"p": "1", "q": "1"}, "cpu_overlap"),
        ({"p": "1", "q": "2", "gone": "3"}, "stale_assignment"),
        ({"p": "1"}, "unpinned_container"),
    ],
)
def test_a_ledger_is_judged_against_the_pods(run_check, held, kind):
    code, out = run_check(ledger(**held), PODS)
    assert (code, [f["kind"] for f in out["findings"]]) == (1, [kind])


@pytest.mark.parametrize(
    ("state", "pods", "message"),
    [
        (ledger(p="1").replace('"app": "1"', '"app": "2"'), PODS, "ledger is corrupt: its checksum"),
        (ledger(p="1")[:50], PODS, "cut short"),
        (ledger().replace('"version": 1', '"version": 2'), PODS, "version 2"),
        (ledger(), ledger(), "ledger, which belongs to --cpu-state"),
    ],
)
def test_a_bad_ledger_is_named(run_check, state, pods, message):
    with pytest.raises(InputError, match=message):
        run_check(state, pods)


@pytest.mark.parametrize(("policy", "said"), [("none", True), ("static", False)])
def test_a_checkpoint_of_policy_none_is_said_to_show_nothing_of_manage_mode(tmp_path, capsys, policy, said):
    (tmp_path / "cpu").write_text(json.dumps({"policyName": policy, "defaultCpuSet": "", "checksum": 0}))
    (tmp_path / "pods").write_text(json.dumps(PODS))
    main(["check", "--cpu-state", str(tmp_path / "cpu"), "--pods", str(tmp_path / "pods")])
    assert ("shows nothing of manage mode" in "".join(capsys.readouterr())) is said
