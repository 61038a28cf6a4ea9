from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from corewarden import settings as config
from corewarden.model.errors import InputError
from corewarden.model.policy import CpuOption

mode, repairs = config.one_of(config.Mode), config.some_of(config.Repair)


@pytest.mark.parametrize(
    ("parse", "text", "value"),
    [
        (config.duration, "0", 0),
        (config.duration, "2.5", 2.5),
        (config.duration, "500ms", 0.5),
        (config.duration, "1h1m30s", 3690),
        (config.positive_duration, "24h", 86400),
        (config.address, ":9770", ("", 9770)),
        (config.address, "127.0.0.1:0", ("127.0.0.1", 0)),
        (config.address, "[::1]:65535", ("::1", 65535)),
        (config.socket_path, "unix:///run/a.sock", Path("/run/a.sock")),
        (config.optional_socket, "/run/a.sock", Path("/run/a.sock")),
        (config.optional_socket, "off", None),
        (config.switch, "True", True),
        (config.switch, "0", False),
        (mode, "Manage", config.Mode.MANAGE),
        (repairs, "", frozenset()),
        (repairs, "drift, pod-cgroups,drift,", frozenset(config.Repair)),
    ],
)
def test_good_values(parse, text, value):
    assert parse(text) == value


@pytest.mark.parametrize(
    ("parse", "text"),
    [
        *((config.duration, text) for text in ("", ".", "1.2.3", "-1s", "10 s", "1d", "1m30", "nan", "1e3")),
        *((config.positive_duration, text) for text in ("0s", "25h")),
        *((config.address, text) for text in ("", "9770", "host:", ":65536", ":-1", ":http", "[::1]")),
        *((config.switch, text) for text in ("", "maybe")),
        *((mode, text) for text in ("", "audit,manage")),
        (repairs, "all"),
    ],
)
def test_bad_values_are_quoted_back(parse, text):
    with pytest.raises(InputError) as caught:
        parse(text)
    assert repr(text) in str(caught.value)


def test_an_unknown_option_is_answered_with_the_known_ones():
    with pytest.raises(InputError) as caught:
        config.some_of(CpuOption)("full-pcpus-only,typo")
    assert all(word in str(caught.value) for word in ("typo", *CpuOption))


@pytest.mark.parametrize(
    "parse", [config.duration, config.positive_duration, config.address, config.switch, mode, repairs]
)
@settings(derandomize=True, database=None, deadline=None, max_examples=60)
@given(text=st.text() | st.text("0123456789.:[]msh,"))
def test_any_text_parses_or_raises_input_error(parse, text):
    try:
        parse(text)
    except InputError as error:
        assert str(error).isprintable()
        assert len(str(error)) < 250
