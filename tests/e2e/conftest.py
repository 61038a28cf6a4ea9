"""Boots each guest flavour once, and hands every scenario an empty node."""

import os
import subprocess
import warnings
from collections.abc import Callable, Iterator
from pathlib import Path

import pytest

from tests.deploy.tools import ROOT
from tests.e2e.agent import KEEP, UNIT, Agent
from tests.e2e.chart import NAMESPACE, Release, load
from tests.e2e.node import KUBELET_DIR, NAME, Node
from tests.e2e.waiting import until

SUITES = ("trixie", "forky", "bookworm")
# The main job first and the long run last; neighbours share kubelet's policy where they can.
ORDER = (
    "audit",
    "manage",
    "nri",
    "plugin",
    "neighbours",
    "placement",
    "compare",
    "findings",
    "teardown",
    "deploy",
    "shield",
    "churn",
)
FAILED = pytest.StashKey[bool]()
FIGURES = pytest.StashKey[list[str]]()


def pytest_configure(config):
    config.addinivalue_line("markers", "also_on(*suites): guest flavours to run on besides the first")
    config.stash[FIGURES] = []
    if os.environ.get("LAB_SUITE", SUITES[0]) not in SUITES:
        raise pytest.UsageError(f"LAB_SUITE must be one of: {', '.join(SUITES)}")


def pytest_generate_tests(metafunc):
    if "suite" in metafunc.fixturenames:
        others = [suite for mark in metafunc.definition.iter_markers("also_on") for suite in mark.args]
        metafunc.parametrize("suite", [SUITES[0], *others])


def _suite(item) -> str:
    return item.callspec.params.get("suite", SUITES[0]) if hasattr(item, "callspec") else SUITES[0]


def pytest_collection_modifyitems(config, items):
    def place(item):
        topic = item.path.stem.removeprefix("test_")
        return SUITES.index(_suite(item)), ORDER.index(topic) if topic in ORDER else len(ORDER)

    only = os.environ.get("LAB_SUITE") or (SUITES[0] if config.option.markexpr == "smoke" else None)
    config.hook.pytest_deselected(items=[item for item in items if only not in (None, _suite(item))])
    items[:] = sorted((item for item in items if only in (None, _suite(item))), key=place)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    if report.failed and call.when == "call" and (node := item.funcargs.get("node")):
        item.stash[FAILED] = True
        for title, text in {
            "guest": node.why_down(),
            "agent log": node.sh(f"journalctl -u {UNIT} -o cat -n 80", check=False),
            "kubelet checkpoints": node.sh("grep '' /var/lib/kubelet/*_manager_state", check=False),
            "pods": node.kubectl("get", "pods", "-A", check=False),
        }.items():
            report.sections.append((title, text))
    return report


def pytest_terminal_summary(terminalreporter, config):
    if config.stash[FIGURES]:
        terminalreporter.section("measured")
        terminalreporter.write_line("\n".join(config.stash[FIGURES]))


@pytest.fixture
def figure(request, suite) -> Callable[[str], None]:
    """Adds a line to the summary at the end of the run."""
    return lambda text: request.config.stash[FIGURES].append(f"{suite}: {text}")


@pytest.fixture(scope="session")
def boot() -> Iterator[Callable[[str], Agent]]:
    booted: dict[str, Agent] = {}

    def agent_on(suite: str) -> Agent:
        if suite in booted and (why := booted[suite].node.why_down()):
            warnings.warn(f"booting again after: {why}", stacklevel=1)
            booted.clear()
        if suite not in booted:
            booted.clear()
            agent = Agent(Node(suite))
            agent.install()
            booted[suite] = agent
        return booted[suite]

    yield agent_on
    if not KEEP:
        Node().lab("down")


@pytest.fixture
def node(request, boot, suite) -> Iterator[Node]:
    """The node, with no pod in the default namespace. Without the `agent` fixture, no agent runs on it."""
    agent = boot(suite)
    if "agent" not in request.fixturenames:
        agent.remove()
    yield agent.node
    if request.node.stash.get(FAILED, False):
        if not agent.node.is_up():
            return
        agent.remove()
    agent.node.clear()


@pytest.fixture
def agent(boot, suite, node) -> Agent:
    return boot(suite)


@pytest.fixture(scope="session")
def image() -> Path:
    subprocess.run([ROOT / ".ci/tools"], check=True)
    built = subprocess.run([ROOT / "tests/deploy/build-image"], stdout=subprocess.PIPE, text=True, check=True)
    return Path(built.stdout.strip())


@pytest.fixture
def release(image, node):
    load(image)
    yield Release(node)
    # pytest shows this only for a failure.
    print(node.kubectl(*NAMESPACE, "describe", "pods", check=False))
    print(node.kubectl(*NAMESPACE, "logs", "--all-containers", "daemonset/corewarden", check=False))
    node.lab("helm", "uninstall", "corewarden", *NAMESPACE, "--ignore-not-found")
    until("the agent's pod to go", lambda: not node.get(*NAMESPACE, "pods")["items"])
    node.sh("rm -rf /var/lib/corewarden")


@pytest.fixture
def pod_slots(node) -> Iterator[Callable[[int], None]]:
    """Sets kubelet's `maxPods` until the scenario ends."""

    def set_to(count: int) -> None:
        config = f"{KUBELET_DIR}/config.yaml"
        node.sh(f"sed -i /^maxPods/d {config}; echo maxPods: {count} >>{config}; systemctl restart kubelet")
        until("the slots", lambda: node.get("node", NAME)["status"]["allocatable"]["pods"] == str(count))

    yield set_to
    set_to(110)
