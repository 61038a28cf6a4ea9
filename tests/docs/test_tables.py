import re
from pathlib import Path

import pytest

from tests.docs.tables import BLOCK, PAGES, TABLES, filled


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_generated_tables_are_current(page):
    assert page.read_text() == filled(page.read_text()), "run `make docs`"


def test_every_table_is_on_a_page():
    assert {name for page in PAGES for name in BLOCK.findall(page.read_text())} == set(TABLES)


def test_a_stale_table_is_replaced_and_the_text_around_it_kept():
    text = filled("before\n<!-- generated: settings -->\n| `--gone` |\n<!-- end -->\nafter\n")
    assert "--gone" not in text
    assert "| `--grace` | `DURATION` | `30s` |" in text
    assert text.startswith("before\n") and text.endswith("<!-- end -->\nafter\n")


def test_every_metric_is_in_the_manual():
    tests = Path(__file__).parents[1]
    scrapes = "".join(file.read_text() for file in (tests / "export").glob("*.prom"))
    names = set(re.findall(r"^# TYPE corewarden_(\w+)", scrapes, re.MULTILINE))
    page = (tests.parent / "docs/metrics.md").read_text()
    assert "source_up" in names
    assert {name for name in names if f"`{name}`" not in page} == set()
