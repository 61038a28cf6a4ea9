"""What `check` prints, and how it exits."""

import json
import os
import re
import subprocess
import sys
from dataclasses import replace
from types import SimpleNamespace

import pytest

from corewarden.cli.check import check
from corewarden.export.terminal import cpu_map
from corewarden.model.cpuset import CpuSet
from corewarden.model.errors import InputError
from corewarden.rules.engine import audit
from corewarden.settings import Settings
from corewarden.sources.observer import READERS
from tests.rules.fixtures import app, cpu_state, cpus, init, live, machine, pod

ENTRIES = {"p": {"warm": "4-7", "app": "1"}}
STATE, LEAKER = cpu_state("0,2-3", ENTRIES), pod("p", init(), app())
POOLS = {"reserved": cpus("0"), "shared": cpus("2-3"), "exclusive": cpus("1"), "leaked": cpus("4-7")}


def test_the_map_shows_numa_nodes_cores_and_threads():
    assert cpu_map(POOLS, machine(nodes=2, cores=2, threads=2), colour=False).splitlines() == [
        "NUMA 0      0  1",
        "           RL EL",
        "NUMA 1      2  3",
        "           .L .L",
        "",
        "A column is a core: the number of its first CPU, then a letter for each thread.",
        "",
        "R reserved     1  0",
        ". shared       2  2-3",
        "E exclusive    1  1",
        "L leaked       4  4-7",
        "Shared pods run on reserved CPUs too. That is kubelet's design and no leak; the",
        "CPU policy option strict-cpu-reservation keeps them off.",
    ]


@pytest.mark.parametrize("topology", [None, machine(2, 64, 2), machine(8, 8, 4), machine(1, 256)])
def test_256_cpus_fit_a_screen_and_colour_adds_nothing(topology):
    pools = {"shared": CpuSet(range(0, 256, 2)), "leaked": CpuSet(range(1, 256, 2))}
    plain = cpu_map(pools, topology, colour=False)
    assert max(map(len, plain.splitlines())) <= 80
    assert len(plain.splitlines()) <= 55
    assert plain.partition("\n\n")[0].count("L") == 128
    assert re.sub(r"\x1b\[[0-9;]+m", "", cpu_map(pools, topology, colour=True)) == plain


def test_findings_come_by_severity(run_check):
    entries = {"p": {"warm": "4-7", "app": "4"}, "gone": {"app": "3"}}
    _, text = run_check(cpu_state("0-3", entries), LEAKER, output="text")
    assert re.findall(r"^([A-Z]+)  ([a-z_]+)", text, re.MULTILINE) == [
        ("CRITICAL", "checkpoint_invalid"),
        ("WARNING", "stale_assignment"),
        ("INFO", "init_container_leak"),
    ]


def test_names_stay_text(run_check):
    name = "\x1b[2J\r\n\u202e\x9b\ud800" + "x" * 200
    hostile = pod("p", init(), app(), meta={"name": name})
    _, text = run_check(STATE, hostile, output="text")
    assert r"\x1b[2J\r\n\u202e\x9b\ud800" in text
    assert all(line.isprintable() and len(line) <= 80 for line in text.split("\n"))
    assert run_check(STATE, hostile)[1]["findings"][0]["pod"] == name


@pytest.mark.parametrize(
    ("tty", "no_color", "coloured"), [(True, "", True), (True, "1", False), (False, "", False)]
)
def test_colour_is_for_terminals_that_want_it(run_check, monkeypatch, tty, no_color, coloured):
    monkeypatch.setattr(sys.stdout, "isatty", lambda: tty)
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.setenv("NO_COLOR", no_color)
    assert ("\x1b" in run_check(STATE, LEAKER, output="text")[1]) == coloured


def test_one_saved_file_is_not_enough():
    with pytest.raises(InputError, match="needs both"):
        check(Settings(), cpu_state="file", memory_state=None, pods=None, output="text")


@pytest.mark.parametrize(
    ("node_state", "down", "code", "leaked"),
    [
        (live("0-7", {}), "", 0, ""),
        (live("0-7", {}), "netlink", 0, ""),
        (live("0-7", {}, pins=None), "cgroups", 2, ""),
        (replace(live("0-7", {}), pods=None), "cri", 2, None),
        (live("0,2-3", ENTRIES, LEAKER, pins=None), "cgroups", 1, "4-7"),
    ],
)
def test_live_exit_codes(monkeypatch, capsys, node_state, down, code, leaked):
    health = {each.source.name: None for each in READERS.values()}
    for each in READERS.values():
        health |= each.source.health("broken") if each.source.name == down else {}
    report = SimpleNamespace(node_state=replace(node_state, health=health), audit=audit(node_state))
    monkeypatch.setattr("corewarden.agent.once.audit_once", lambda settings: report)
    assert check(Settings(), cpu_state=None, memory_state=None, pods=None, output="json") == code
    out, err = capsys.readouterr()
    assert json.loads(out)["leaked_cpus"] == leaked
    assert err == (down and f"Cannot read {down}: broken\n")


def test_an_offline_check_loads_no_client_and_survives_a_closed_pipe(tmp_path):
    (tmp_path / "cpu").write_text(STATE)
    reader, writer = os.pipe()
    os.close(reader)
    command = [sys.executable, "-X", "importtime", "-m", "corewarden", "check", "--pods", "-"]
    done = subprocess.run(
        [*command, "--cpu-state", tmp_path / "cpu"],
        input=json.dumps(LEAKER),
        text=True,
        stdout=writer,
        stderr=subprocess.PIPE,
    )
    os.close(writer)
    assert done.returncode == 1
    assert all(line.startswith("import time:") for line in done.stderr.splitlines())
    assert not re.search(r"\| +(grpc|kubernetes)$", done.stderr, re.MULTILINE)
