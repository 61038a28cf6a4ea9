"""Whatever the parsers are given, the outcome is a result that can be audited, or one of our own errors."""

import copy
import json
from contextlib import suppress

import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from corewarden.dumps.checkpoint import find_checkpoint
from corewarden.dumps.dump import dump_snapshot
from corewarden.dumps.poddump import read_pods
from corewarden.dumps.text import decode
from corewarden.export.terminal import findings_text
from corewarden.kubelet.checkpoints import parse_cpu_state, parse_memory_state
from corewarden.model.errors import CorewardenError
from corewarden.rules.engine import audit
from tests.dumps.test_saved import DUMP, STATE
from tests.kubelet.test_checkpoints import CPU_FILES, MEMORY

seeded = settings(derandomize=True, database=None, deadline=None, max_examples=200)
values = st.recursive(
    st.sampled_from([None, True, -1, 0, 1 << 70, 0.5, "", "0-7", "0-4000000000", "Static", "\ud800"])
    | st.text(max_size=4),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(["0", "items", "cpu", "data"]), inner)
    ),
    max_leaves=4,
)


def slots(value):
    keys = value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    for key in keys:
        yield value, key
        yield from slots(value[key])


@st.composite
def spoiled(draw, *samples, dump=json.dumps):
    """A good file with one value replaced, and sometimes a few of its bytes too."""
    sample = copy.deepcopy(draw(st.sampled_from(samples)))
    places = list(slots(sample))
    holder, key = places[draw(st.integers(0, len(places) - 1))]
    holder[key] = draw(values)
    data = dump(sample).encode()
    if draw(st.integers(0, 3)) == 3:
        at = draw(st.integers(0, len(data)))
        data = data[:at] + draw(st.binary(max_size=4)) + data[at + draw(st.integers(0, 9)) :]
    return data


def judge(pods, cpu, memory=None):
    text = findings_text(audit(dump_snapshot(pods, cpu, memory, "")).findings, colour=False)
    assert all(line.isprintable() and len(line) <= 80 for line in text.split("\n"))


def parse_pods(data):
    return list(read_pods(decode([data]), ""))


def document(data, flag):
    return find_checkpoint("".join(decode([data])), flag)[1]


PODS, BOOKS = parse_pods(json.dumps(DUMP).encode()), parse_cpu_state(STATE)


@seeded
@given(spoiled(*CPU_FILES, {"data": STATE, "dataChecksum": 1}))
def test_cpu_checkpoint(data):
    with suppress(CorewardenError):
        judge(PODS, parse_cpu_state(document(data, "--cpu-state")))


@seeded
@given(
    spoiled(MEMORY, MEMORY | {"policyName": "Static", "podEntries": {"q": {"memoryBlocks": [{"size": 1}]}}})
)
def test_memory_checkpoint(data):
    with suppress(CorewardenError):
        judge(PODS, BOOKS, parse_memory_state(document(data, "--memory-state")))


@seeded
@given(
    spoiled(DUMP)
    | spoiled(DUMP, dump=yaml.safe_dump)
    | st.binary()
    | st.text("-:[]{}&*<?! \nax").map(str.encode)
)
def test_pod_dump(data):
    with suppress(CorewardenError):
        judge(parse_pods(data), BOOKS)
