"""The manual's tables and outputs. `make docs` fills each block after `<!-- generated: NAME -->`."""

import re
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import click

from corewarden.cli import commands
from corewarden.cli.options import SETTINGS
from corewarden.enforce.stranded import STATE_DIR
from corewarden.export.events import event_reason
from corewarden.manage.manager import LEDGER, NRI
from corewarden.model.health import Need
from corewarden.rules.engine import RULES
from corewarden.sources.observer import READERS
from tests.docs.outputs import OUTPUTS

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r"^<!-- generated: (\S+) -->\n.*?^<!-- end -->$", re.MULTILINE | re.DOTALL)


def table(head: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    lines = (head, ["---"] * len(head), *rows)
    return "".join("| " + " | ".join(cell.replace("|", r"\|") for cell in line) + " |\n" for line in lines)


def _flag(flag: click.Option) -> list[str]:
    values = flag.make_metavar(click.Context(commands))
    if flag.is_bool_flag:
        return [f"`{flag.opts[0]}`", "", "", flag.help or ""]
    if isinstance(flag.type, click.Choice) or flag.type is click.BOOL:
        words, _, several = values.removeprefix("[").partition("]")
        values = "any of " * bool(several) + ", ".join(f"`{word}`" for word in words.split("|"))
    else:
        values = f"`{values}`"
    return [
        f"`{flag.opts[0]}`",
        values,
        f"`{flag.default}`" if flag.default and isinstance(flag.default, str) else "",
        flag.help or "",
    ]


def settings() -> str:
    return table(("flag", "value", "default", "meaning"), map(_flag, SETTINGS.values()))


def command_list() -> str:
    rows = ((f"`{name}`", " ".join((each.help or "").split())) for name, each in commands.commands.items())
    return table(("command", "does"), rows)


def command_flags() -> str:
    rows = (
        [f"`{name}`", *_flag(flag)]
        for name, command in commands.commands.items()
        for flag in command.params
        if isinstance(flag, click.Option) and flag not in SETTINGS.values()
    )
    return table(("command", "flag", "value", "default", "meaning"), rows)


def rules() -> str:
    rows = (
        (
            f"[`{kind}`](#{kind})",
            ", ".join(rule.severities),
            "" if kind == "cpu_exposed" else f"`{event_reason(kind)}`",
            rule.run.__doc__,
        )
        for kind, rule in sorted(RULES.items())
    )
    return table(("kind", "severity", "Event reason", "means"), rows)


def sources() -> str:
    needs = {Need.READINESS: "`/readyz`, `check`", Need.CHECK: "`check`", Need.NOTHING: ""}
    declared = {LEDGER, NRI, STATE_DIR, *(reader.source for reader in READERS.values())}
    rows = sorted((f"`{each.name}`", needs[each.need], each.means) for each in declared)
    return table(("source", "needed by", "what it is"), rows)


TABLES: dict[str, Callable[[], str]] = {
    "commands": command_list,
    "settings": settings,
    "rules": rules,
    "sources": sources,
    "command-flags": command_flags,
    **OUTPUTS,
}


def filled(text: str) -> str:
    return BLOCK.sub(lambda block: f"<!-- generated: {block[1]} -->\n{TABLES[block[1]]()}<!-- end -->", text)


if __name__ == "__main__":
    for page in PAGES:
        page.write_text(filled(page.read_text()))
