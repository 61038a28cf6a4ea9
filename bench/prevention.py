"""The pod mix three times: under kubelet's static policy, under it with the fix at admission, and managed."""

import json
from collections.abc import Iterator
from contextlib import contextmanager

from bench.mix import WAVES, run_mix
from bench.real import DEFAULTS, on_the_lab
from bench.table import Row, header
from tests.deploy.tools import CHART
from tests.e2e.agent import MANAGE, Agent
from tests.e2e.node import Node
from tests.e2e.pods import leaky
from tests.e2e.policies import MARK
from tests.e2e.waiting import until

HEADER = header("kubelet's static policy", "with admission.initLeak=fix", "manage mode")
_RELEASE = "bench"


@contextmanager
def fix_on(node: Node) -> Iterator[None]:
    def fixes() -> bool:
        return MARK in node.kubectl("create", "--dry-run=server", "-oyaml", "-f-", stdin=json.dumps(leaky()))

    try:
        node.lab("helm", "install", _RELEASE, str(CHART), "--set=admission.initLeak=fix,daemonSet=false")
        until("the fix to be in force", fixes)
        yield
    finally:
        node.lab("helm", "uninstall", _RELEASE, "--ignore-not-found")
        until("the fix to end", lambda: not fixes())


def compare(agent: Agent) -> Iterator[Row]:
    node = agent.node
    node.use_policy("static")
    static = run_mix(node)
    with fix_on(node):
        fixed = run_mix(node)
    agent.run(*MANAGE, *DEFAULTS, policy="none")
    agent.await_nri()
    outcomes = static, fixed, run_mix(node)
    table: dict[str, list[float]] = {
        f"pods rejected, of {static.pods}": [each.rejected for each in outcomes],
        "pods left unpinned": [each.unpinned for each in outcomes],
        f"idle CPUs of 8, mean of {WAVES} waves": [round(each.idle_cpus / WAVES, 1) for each in outcomes],
    }
    for what, figures in table.items():
        first, second, third = (f"{figure:g}" for figure in figures)
        yield Row(what, first, second, "0 in the last two", not any(figures[1:]), more=(third,))


def rows() -> Iterator[Row]:
    return on_the_lab(compare)
