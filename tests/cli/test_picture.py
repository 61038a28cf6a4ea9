"""The README's picture is the real command's output. UPDATE_GOLDEN=1 draws it again."""

import os
import re
from html import escape
from pathlib import Path

from corewarden.cli import main
from corewarden.demo.sim.machine import Shape
from corewarden.demo.sim.manifest import app, best_effort, guaranteed, init

PICTURE = Path(__file__).parents[2] / "docs/cpu-map.svg"
COLOURS = {
    "34": "#6cb6ff",
    "2": "#768390",
    "32": "#57ab5a",
    "1;31": "#f47067",
    "1;33": "#daaa3f",
    "36": "#39c5cf",
}


def svg(screen):
    lines = escape(screen, quote=False).splitlines()
    rows = "\n".join(
        f'<text x="16" y="{26 + 18 * n}" xml:space="preserve">{t}</text>' for n, t in enumerate(lines)
    )
    rows = re.sub(
        r"\x1b\[([0-9;]+)m(.*?)\x1b\[0m", lambda m: f'<tspan fill="{COLOURS[m[1]]}">{m[2]}</tspan>', rows
    )
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="710" height="{18 * len(lines) + 24}" fill="#cdd9e5" '
        'font-family="Menlo,Consolas,DejaVu Sans Mono,monospace" font-size="14" style="white-space:pre">\n'
        f'<rect width="100%" height="100%" rx="6" fill="#1c2128"/>\n{rows}\n</svg>\n'
    )


def test_the_picture_is_what_check_prints(make_node, capsys, monkeypatch):
    node = make_node("static", shape=Shape(cores=12), reserved="0-1")
    node.run(best_effort("web"))
    node.run(guaranteed("feed", app("app", 11), namespace="prod"))
    node.run(guaranteed("db", init("warm", 8), app("app", 1), namespace="prod"))
    monkeypatch.setenv("TERM", "xterm")
    monkeypatch.delenv("NO_COLOR", raising=False)
    monkeypatch.setattr("sys.stdout.isatty", lambda: True)
    monkeypatch.setattr("corewarden.export.logs.configure", lambda *_: None)

    assert main(["check", *node.flags(), "--mode=audit", "--grace=0"]) == 1

    drawn = svg(f"$ corewarden check\n{capsys.readouterr().out}")
    if os.environ.get("UPDATE_GOLDEN"):
        PICTURE.write_text(drawn)
    assert PICTURE.read_text() == drawn
