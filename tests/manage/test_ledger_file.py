import contextlib
import hashlib
import json
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from corewarden.enforce.ledgerfile import LedgerFile
from corewarden.formats.ledgerjson import decode, encode
from corewarden.model.cpuset import CpuSet
from corewarden.model.errors import InputError, RefusedError, SourceError
from corewarden.model.ledger import Entry, Hint, Ledger

SAMPLE = Path(__file__).with_name("ledger-v1.json")
SAMPLE_LEDGER = Ledger(
    boot_id="0b1f6c9e-52d4-4c58-9a57-6f0d3e1b7a42",
    reserved=CpuSet([0]),
    sets_mems=True,
    pods={
        "8303be30-0351-446c-aded-04c2685573d8": Entry(
            cpus={"warm": CpuSet([4, 5, 6, 7]), "app": CpuSet([4])},
            memory={"app": {0: {"memory": 0}, 1: {"memory": 268435456, "hugepages-2Mi": 4194304}}},
            hints={"warm": Hint(CpuSet([1])), "app": Hint(CpuSet([0, 1]), admissible=False)},
        )
    },
)
SEEDED = settings(derandomize=True, database=None, deadline=None, max_examples=200)
JUNK = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.text("0-9,x", max_size=12),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.text("01ax", max_size=2), inner, max_size=2)
    ),
    max_leaves=4,
)


def test_a_ledger_of_format_1_opens_whole():
    assert decode(SAMPLE.read_text()) == SAMPLE_LEDGER


def test_what_is_written_is_read_back():
    assert decode(encode(SAMPLE_LEDGER)) == SAMPLE_LEDGER


def test_no_cut_and_no_changed_character_passes_for_another_ledger():
    text = SAMPLE.read_text()
    for at in range(len(text)):
        for damaged in text[:at], text[:at] + "3" + text[at + 1 :]:
            with contextlib.suppress(InputError, RefusedError):
                assert decode(damaged) == SAMPLE_LEDGER


@SEEDED
@given(st.data(), JUNK)
def test_any_shape_under_a_right_checksum_gives_a_ledger_or_a_clear_error(data, junk):
    outer = json.loads(SAMPLE.read_text())
    holder, key = outer, "ledger"
    while isinstance(holder[key], dict) and holder[key] and data.draw(st.integers(0, 4)):
        holder = holder[key]
        key = data.draw(st.sampled_from(sorted(holder)))
    holder[key] = junk
    body = json.dumps(outer["ledger"], sort_keys=True, separators=(",", ":"))
    outer["sha256"] = hashlib.sha256(body.encode()).hexdigest()
    with contextlib.suppress(InputError):
        ledger = decode(json.dumps(outer))
        assert decode(encode(ledger)) == ledger


def test_a_ledger_that_cannot_be_reached_is_not_taken_for_none(tmp_path):
    assert LedgerFile(tmp_path).load() is None
    (tmp_path / "ledger.json").symlink_to("ledger.json")
    with pytest.raises(SourceError, match="symbolic links"):
        LedgerFile(tmp_path).load()
