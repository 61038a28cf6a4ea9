from pathlib import Path

import click
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from corewarden.settings import Mode, OneOf, Repair, SomeOf, address, duration, period, socket

mode, repairs = OneOf(Mode), SomeOf(Repair)
REFUSALS = ValueError, click.BadParameter


@pytest.mark.parametrize(
    ("parse", "text", "value"),
    [
        (duration, "0", 0),
        (duration, "2.5", 2.5),
        (duration, "500ms", 0.5),
        (duration, "1h1m30s", 3690),
        (duration, "999999999h", 999999999 * 3600),
        (period, "24h", 86400),
        (address, ":9770", ("", 9770)),
        (address, "127.0.0.1:0", ("127.0.0.1", 0)),
        (address, "[::1]:65535", ("::1", 65535)),
        (socket, "unix:///run/a.sock", Path("/run/a.sock")),
        (mode, "Manage", Mode.MANAGE),
        (repairs, "", frozenset()),
        (repairs, "drift, Pod-Cgroups,drift,", {Repair.DRIFT, Repair.POD_CGROUPS}),
    ],
)
def test_good_values(parse, text, value):
    assert parse(text) == value


@pytest.mark.parametrize(
    ("parse", "text"),
    [
        *((duration, text) for text in ("", ".", "1.2.3", "-1s", "10 s", "1m30", "nan", "1e3", "9" * 30)),
        *((period, text) for text in ("0s", "25h")),
        *((address, text) for text in ("", "9770", "host:", ":65536", ":-1", ":http", "[::1]")),
        *((mode, text) for text in ("", "audit,manage")),
        (repairs, "all"),
    ],
)
def test_bad_values_are_quoted_back(parse, text):
    with pytest.raises(REFUSALS) as caught:
        parse(text)
    assert repr(text) in str(caught.value)


@pytest.mark.parametrize("parse", [duration, period, address, mode, repairs])
@settings(derandomize=True, database=None, deadline=None, max_examples=60)
@given(text=st.text() | st.text("0123456789.:[]msh,"))
def test_any_text_parses_or_is_refused_in_printable_words(parse, text):
    try:
        parse(text)
    except REFUSALS as error:
        assert str(error).isprintable()
