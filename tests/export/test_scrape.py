"""One whole scrape for each mode, so that a changed metric shows as a diff.

To accept a change: UPDATE_GOLDEN=1 pytest tests/export/test_scrape.py
"""

import os
import re
from pathlib import Path

import pytest

from corewarden import __version__
from corewarden.demo.sim.manifest import app, best_effort, guaranteed
from tests.agent.harness import LEAKER

TIMED = re.compile(r"^(corewarden_(?:reconcile_duration_seconds_(?:bucket|sum)|last_\w+)\S*) \S+$")


def stable(text):
    """Without the process's own metrics, and with wall-clock values masked."""
    lines = (line for line in text.splitlines() if re.match(r"(# \w+ )?corewarden_", line))
    return "".join(
        TIMED.sub(r"\1 TIME", line).replace(f'"{__version__}"', '"VERSION"') + "\n" for line in lines
    )


@pytest.mark.parametrize(("mode", "policy"), [("audit", "static"), ("manage", "none")])
def test_golden_scrape(request, make_node, mode, policy):
    rig = request.getfixturevalue(mode)(make_node(policy))
    for manifest in (best_effort("web"), LEAKER, guaranteed("cache", app("app", 2))):
        pod = rig.run(manifest)
    rig.follow(pod.delete())
    rig.outlast_grace()
    golden, scraped = Path(__file__).with_name(f"{mode}.prom"), stable(rig.scrape().text)
    if os.environ.get("UPDATE_GOLDEN"):
        golden.write_text(scraped)
    assert scraped == golden.read_text()
