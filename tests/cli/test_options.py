"""Flags and variables, through `main`."""

import os
import socket
import subprocess
import sys
from pathlib import Path

import pytest

from corewarden import __version__
from corewarden.cli import main
from corewarden.model.policy import CpuOption
from corewarden.settings import Mode, Settings


@pytest.fixture
def given(monkeypatch):
    """`given("run --dry-run", GRACE="1s")`: the settings with which the command would start."""
    calls = []
    for name in [name for name in os.environ if name.startswith("COREWARDEN_")]:
        monkeypatch.delenv(name)
    monkeypatch.setattr("corewarden.export.logs.configure", lambda *_: None)
    for command in ("run", "check", "release"):
        monkeypatch.setattr(f"corewarden.cli.{command}.{command}", lambda got, **_: calls.append(got) or 0)

    def parse(line, **variables):
        for name, value in variables.items():
            monkeypatch.setenv(f"COREWARDEN_{name}", value)
        assert main(line.split()) == 0
        return calls.pop()

    return parse


@pytest.mark.parametrize("command", ["run", "check", "release"])
def test_no_flags_give_the_fields_defaults_and_the_host_name(given, command):
    assert given(command) == Settings(node_name=socket.gethostname().lower())


def test_saved_files_are_not_taken_for_this_hosts(given):
    assert given("check --cpu-state=a --pods -").node_name == ""


def test_check_can_tell_that_no_mode_was_given(given):
    assert (given("check").mode, given("check --mode AUDIT").mode) == (None, Mode.AUDIT)


@pytest.mark.parametrize(
    ("line", "variable", "grace"),
    [
        ("run", "5s", 5),
        ("run", "", 30),
        ("run --grace=0", "5s", 0),
        ("run --grace 1s", "nonsense", 1),
        ("run --grace=", "5s", 30),
        ("run --grace=nonsense --grace=2s", "", 2),
    ],
)
def test_the_last_flag_beats_the_variable_and_empty_means_the_default(given, line, variable, grace):
    assert given(line, GRACE=variable).grace == grace


@pytest.mark.parametrize(
    ("flags", "variable", "value"),
    [
        ("--dry-run", "", True),
        ("--dry-run --events=false", "no", True),
        ("--dry-run Off", "1", False),
        ("--dry-run=yes", "", True),
        ("--dry-run=", "true", False),
        ("", "ON", True),
        ("", "0", False),
    ],
)
def test_a_switch_stands_alone_or_takes_a_value(given, flags, variable, value):
    assert given(f"run {flags}", DRY_RUN=variable).dry_run is value


@pytest.mark.parametrize(
    ("text", "path"), [("off", None), ("unix:///a", Path("/a")), ("", Settings().nri_socket)]
)
def test_nri_can_be_turned_off(given, text, path):
    assert given(f"run --nri-socket={text}").nri_socket == path


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("run --grace=soon", ["--grace", "COREWARDEN_GRACE", "'soon' is not a duration"]),
        ("run --cpu-policy-options=full-pcpus-only,typo", ["typo", *CpuOption]),
        (
            "run --cpu-policy-options=align-by-socket --topology-policy=single-numa-node",
            ["exclude each other"],
        ),
        ("run --events=maybe", ["--events", "maybe"]),
        ("run --gra=1s", ["--gra"]),
        ("run --node-name", ["--node-name"]),
        ("run stray\x1b[2J", ["stray"]),
        ("walk", ["walk"]),
    ],
)
def test_a_mistake_is_one_line_and_exit_code_2(given, capsys, line, words):
    assert main(line.split()) == 2
    (message,) = capsys.readouterr().err.splitlines()
    assert message.isprintable() and all(word in message for word in words), message


@pytest.mark.parametrize(
    ("line", "code", "words"),
    [("--version", 0, f"corewarden {__version__}\n"), ("check -h", 0, "--cpu-state"), ("", 2, "release")],
)
def test_help_and_version(capsys, line, code, words):
    assert main(line.split()) == code
    assert words in capsys.readouterr()[bool(code)]


def test_ctrl_c_is_not_mistaken_for_findings(given, monkeypatch):
    def interrupted(*_, **__):
        raise KeyboardInterrupt

    monkeypatch.setattr("corewarden.cli.check.check", interrupted)
    assert main(["check"]) == 130


def test_the_command_line_itself_imports_no_client():
    code = (
        "import sys, corewarden.cli; print(sorted({'grpc', 'kubernetes', 'pyroute2'} & sys.modules.keys()))"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "[]\n"
