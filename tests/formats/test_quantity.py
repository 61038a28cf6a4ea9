import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from corewarden.formats.quantity import parse_bytes, parse_millis
from corewarden.model.errors import InputError

seeded = settings(derandomize=True, database=None, deadline=None)


@pytest.mark.parametrize(
    ("value", "millis"),
    [
        *((two, 2000) for two in (2, 2.0, "2", "+2", "2.", "2000m", "0.002k", "2e0", "20E-1", "2000000u")),
        (0.1, 100),
        (".5", 500),
        ("1.0001", 1001),
        ("1n", 1),
        ("0", 0),
    ],
)
def test_cpu_is_exact_and_rounds_up(value, millis):
    assert parse_millis(value) == millis


@pytest.mark.parametrize(
    ("value", "size"),
    [("256Mi", 1 << 28), ("1.5Gi", 3 << 29), ("1G", 10**9), ("1E", 10**18), ("1Ei", 1 << 60), ("1500m", 2)],
)
def test_memory_is_exact_and_rounds_up(value, size):
    assert parse_bytes(value) == size


@pytest.mark.parametrize(
    "value",
    [
        "",
        ".",
        "m",
        "-1",
        "1K",
        "1mi",
        "1 Gi",
        "1e",
        "1e3Mi",
        "1e999999999",
        "1/2",
        "1_0",
        None,
        True,
        [1],
        1e999,
    ],
)
def test_anything_else_is_refused(value):
    with pytest.raises(InputError, match="not a quantity"):
        parse_millis(value)


@seeded
@given(st.text() | st.text("0123456789.+-eEimkKG_") | st.floats() | st.integers() | st.binary())
def test_any_value_parses_or_raises_input_error(value):
    try:
        millis = parse_millis(value)
    except InputError as error:
        assert str(error).isprintable()
    else:
        assert parse_bytes(value) == -(-millis // 1000) >= 0


@seeded
@given(st.integers(0, 10**15))
def test_notations_agree(n):
    assert parse_millis(f"{n}m") == parse_millis(f"{n // 1000}.{n % 1000:03}") == parse_millis(f"{n}e-3") == n
