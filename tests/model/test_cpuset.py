import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from corewarden.model.cpuset import EMPTY, MAX_IDS, CpuSet, union
from corewarden.model.errors import InputError

seeded = settings(derandomize=True, database=None, deadline=None)
id_sets = st.frozensets(st.integers(0, 12) | st.integers(0, MAX_IDS - 1), max_size=20)


@pytest.mark.parametrize(
    ("text", "ids", "canonical"),
    [
        ("", [], ""),
        (" \n\0", [], ""),
        ("0,4-7\n\0", [0, 4, 5, 6, 7], "0,4-7"),
        ("3, 1 ,2-2", [1, 2, 3], "1-3"),
        ("0-2,1-3", [0, 1, 2, 3], "0-3"),
        ("8191", [8191], "8191"),
    ],
)
def test_lists_parse_and_print(text, ids, canonical):
    assert list(CpuSet.parse(text)) == ids
    assert str(CpuSet.parse(text)) == canonical


@pytest.mark.parametrize(
    ("text", "why"),
    [
        ("0-4000000000", "above the highest"),
        ("8192", "above the highest"),
        ("7-4", "backwards"),
        *((text, "neither") for text in ("-1", "1-", "1,,2", "1,", "1-2-3", "0x1", "1_0", "1 2", "\u0663")),
        pytest.param("9" * 5000, "neither", id="5000 digits"),
    ],
)
def test_bad_lists_are_refused_briefly_with_the_reason(text, why):
    with pytest.raises(InputError, match=why) as caught:
        CpuSet.parse(text)
    assert len(str(caught.value)) < 250


@pytest.mark.parametrize("cpu", [-1, MAX_IDS, 4_000_000_000])
def test_impossible_ids_are_refused_and_in_no_set(cpu):
    with pytest.raises(InputError):
        CpuSet([cpu])
    assert cpu not in CpuSet.parse(f"0-{MAX_IDS - 1}")


@seeded
@given(st.text() | st.text("0123456789,- \n\0"))
def test_any_text_parses_or_raises_input_error(text):
    try:
        parsed = CpuSet.parse(text)
    except InputError as error:
        assert str(error).isprintable()
    else:
        assert CpuSet.parse(str(parsed)) == parsed


@seeded
@given(id_sets, id_sets)
def test_behaves_like_a_set(a, b):
    one, other = CpuSet(a), CpuSet(b)
    assert list(CpuSet.parse(str(one))) == sorted(a)
    assert (set(one | other), set(one & other), set(one - other)) == (a | b, a & b, a - b)
    assert (one <= other, one == other, one.isdisjoint(other)) == (a <= b, a == b, a.isdisjoint(b))
    assert (len(one), bool(one), [cpu in one for cpu in b]) == (len(a), bool(a), [cpu in a for cpu in b])
    assert {union([one, EMPTY, other])} == {CpuSet(a | b)}
