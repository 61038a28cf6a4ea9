"""The manual names what exists, and all of it."""

import re
from pathlib import Path

import pytest

from corewarden.cli.options import COMMANDS

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def anchors(page):
    headings = re.findall(r"^#+ (.+)$", page.read_text(), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings}


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists(), path
        assert not anchor or anchor in anchors(target), f"{path}#{anchor}"


def test_every_flag_is_documented():
    text = "".join((ROOT / "docs" / name).read_text() for name in ("configuration.md", "check.md"))
    documented = set(re.findall(r"`--([a-z-]+)", text))
    assert {flag.name for _, flags in COMMANDS.values() for flag in flags} <= documented
