"""How the suite runs and reports, and fixtures for tests on the simulated node."""

import contextlib
import itertools
import json
import os
from collections import Counter
from pathlib import Path

import hypothesis
import pytest

from corewarden.cli.check import check
from corewarden.demo.sim.node import SimNode
from corewarden.settings import Mode, Settings
from tests.agent.harness import Process, Rig

# The node's files change thousands of times in a test, which a disk makes slow.
MEMORY = Path("/dev/shm") if os.access("/dev/shm", os.W_OK) else None

# Neither chance nor a busy machine may fail a property test. A test's own `settings` inherit these.
hypothesis.settings.register_profile(
    "steady",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[hypothesis.HealthCheck.too_slow],
)
hypothesis.settings.load_profile("steady")


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    """One more than the CPUs, since a worker often waits for a process. Past 8, starting them costs more."""
    return min(len(os.sched_getaffinity(0)) + 1, 8)


def pytest_terminal_summary(terminalreporter, config):
    """What did not run. A skip's reason names the command that enables it."""
    skips = Counter(
        report.longrepr[2].removeprefix("Skipped: ") for report in terminalreporter.stats.get("skipped", ())
    )
    lines = [f"{count} skipped: {reason}" for reason, count in skips.most_common()]
    if config.args_source is config.ArgsSource.TESTPATHS:
        lines.append("The scenarios on a real node: run `make e2e-smoke` or `make e2e`, as root")
    if lines:
        terminalreporter.section("not run")
        terminalreporter.line("\n".join(lines))


@pytest.fixture
def make_node():
    """`make_node("static", nri=True)`: a SimNode that records its cpuset writes, closed after the test."""
    with contextlib.ExitStack() as stack:
        yield lambda *args, **options: stack.enter_context(
            SimNode(*args, **{"record": True, "parent": MEMORY, **options})
        )


@pytest.fixture
def audit(make_node):
    """`audit(node, **settings)`: the real agent on a fake clock. It is closed before its node is."""
    with contextlib.ExitStack() as stack:

        def start(node, **settings):
            rig = Rig(node, **settings)
            stack.callback(rig.stop)
            return rig

        yield start


@pytest.fixture
def manage(audit):
    """The same in manage mode."""
    return lambda node, **settings: audit(node, mode=Mode.MANAGE, **settings)


@pytest.fixture
def spawn(make_node, tmp_path):
    """`spawn("run", *node.flags())`: the command as a process, killed after the test."""
    with contextlib.ExitStack() as stack:
        numbers = itertools.count()

        def start(*args):
            process = Process(tmp_path / f"process-{next(numbers)}.log", *args)
            stack.callback(process.kill)
            return process

        yield start


@pytest.fixture
def cgroupfs_rmdir(monkeypatch):
    """As on cgroupfs, a folder's control files go with it."""
    plain = Path.rmdir

    def rmdir(folder):
        for file in filter(Path.is_file, list(folder.iterdir())):
            file.unlink()
        plain(folder)

    monkeypatch.setattr(Path, "rmdir", rmdir)


@pytest.fixture
def run_check(tmp_path, capsys):
    """Saves the inputs and checks them. Gives the exit code and the output, parsed if it is JSON."""

    def save(name, content):
        text = content if isinstance(content, str | bytes) else json.dumps(content)
        (tmp_path / name).write_bytes(text.encode() if isinstance(text, str) else text)
        return str(tmp_path / name)

    def run(state, pods, *, memory=None, node="", output="json"):
        code = check(
            Settings(node_name=node),
            cpu_state=save("cpu", state),
            memory_state=memory and save("memory", memory),
            pods=save("pods", pods),
            output=output,
        )
        out = capsys.readouterr().out
        return code, json.loads(out) if output == "json" else out

    return run
