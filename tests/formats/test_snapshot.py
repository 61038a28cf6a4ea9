"""The snapshot's format: that a released one keeps opening whole, and that a bad file is named."""

import copy
import gzip
import json
import random

import pytest

from corewarden.cli import main
from corewarden.formats import snapshot
from corewarden.formats.codec import encode
from tests.formats.sample import fields_path, sample_path
from tests.formats.schema import Schema

SAMPLE = sample_path(1).read_bytes()
RELEASED = fields_path(1).read_text().splitlines()


def test_every_value_of_format_1_keeps_its_place_and_its_type():
    """A failure means that users' snapshots no longer open whole. Keep the old name, or convert them."""
    assert sorted(set(RELEASED) - set(Schema().lines)) == []


def test_a_later_field_has_a_default_and_is_declared():
    fields, released = Schema().fields, {line.split()[0] for line in RELEASED}
    later = [field for field in fields if field.parent in released and field.path not in released]
    assert [field.name for field in later if field.required] == []
    assert {field.name for field in later} == snapshot.ADDED_LATER


def leaves(value, path=()):
    if isinstance(value, dict | list) and value:
        for key, child in value.items() if isinstance(value, dict) else enumerate(value):
            yield from leaves(child, (*path, key))
    else:
        yield path, value


def unordered(value):
    """A set is written in any order, so a list's items are compared without their places."""
    return {(*(key for key in path if isinstance(key, str)), repr(leaf)) for path, leaf in leaves(value)}


def test_nothing_of_the_sample_is_lost():
    again = json.loads(encode(snapshot.decode_file(SAMPLE)))
    assert unordered(json.loads(SAMPLE)) - unordered(again) == set()


@pytest.fixture
def check(tmp_path, capfd):
    def run(content, output="json"):
        (file := tmp_path / "snapshot").write_bytes(content)
        return main(["check", f"--snapshot={file}", f"--output={output}"]), *capfd.readouterr()

    return run


def edited(change):
    change(document := json.loads(SAMPLE))
    return json.dumps(document).encode()


@pytest.mark.parametrize(
    "content",
    [
        SAMPLE,
        SAMPLE.decode().replace("\n", "\r\n").encode("utf-16"),
        json.dumps(json.loads(SAMPLE), sort_keys=True).encode("utf-8-sig"),
        edited(lambda document: document["state"].update(of_a_later_release=1)),
    ],
    ids=["as written", "saved by PowerShell", "sorted", "with a later field"],
)
def test_the_sample_gives_its_findings(check, content):
    code, out, err = check(content)
    report = json.loads(out)
    assert (code, err, report["leaked_cpus"], report["unaccounted_cpus"]) == (1, "", "4-7", 1)
    warnings = [(f["kind"], f["pod"]) for f in report["findings"] if f["severity"] == "warning"]
    assert warnings == [("init_container_leak", "db"), ("pod_rejected", "cache")]


def test_only_a_field_that_is_declared_later_may_be_absent(check, monkeypatch):
    older = edited(lambda document: document["state"].pop("devices"))
    assert "it is damaged: it lacks $.state.devices" in check(older)[2]
    monkeypatch.setattr(snapshot, "ADDED_LATER", snapshot.ADDED_LATER | {"NodeState.devices"})
    assert check(older)[0] == 1


BAD = {
    "is empty": b"\n",
    "cut short": SAMPLE[: len(SAMPLE) // 2],
    "cut short or damaged": SAMPLE + SAMPLE,
    "not a snapshot, which": b"kind: Pod",
    "no version": b'{"policyName": "static"}',
    "newer format 2": edited(lambda document: document.update(version=2)),
    "newer format 3": b'{"version": 3, "state": "of another shape"}',
    "no format 0": edited(lambda document: document.update(version=0)),
    "$.state.cpu_state.default": edited(
        lambda document: document["state"]["cpu_state"].update(default="3-1")
    ),
    "lacks $.state.cpu_state.entries": edited(lambda document: document["state"]["cpu_state"].pop("entries")),
    "do not add up": edited(lambda document: document["state"]["topology"].update(cores=[""])),
    "damaged": b'{"version": 1, "x": ' + b"[" * 100_000,
    "compressed": gzip.compress(SAMPLE),
}


@pytest.mark.parametrize("says", BAD)
def test_a_bad_snapshot_is_named(check, says):
    code, out, err = check(BAD[says])
    assert (code, out) == (2, "")
    assert err.startswith("corewarden: --snapshot ") and says in err and err.count("\n") == 1


def test_a_snapshot_is_not_mixed_with_saved_files(capfd):
    assert main(["check", f"--snapshot={sample_path(1)}", "--pods=-"]) == 2
    assert "leave out" in capfd.readouterr().err


def damaged_copies(count):
    """Each has one value replaced by another that is often of the right type."""
    chance, document = random.Random(0), json.loads(SAMPLE)
    for path, value in chance.sample(list(leaves(document)), count):
        holder = changed = copy.deepcopy(document)
        for key in path[:-1]:
            holder = holder[key]
        choices = ("", "8191", "\x1b[2J") if isinstance(value, str) else (None, -1, 10**18, {}, [], True)
        holder[path[-1]] = chance.choice(choices)
        yield json.dumps(changed).encode()


def test_no_damage_gives_a_traceback_or_reaches_the_terminal(check):
    for content in damaged_copies(100):
        code, out, err = check(content, "text")
        assert code in (0, 1, 2) and "\x1b" not in out + err
