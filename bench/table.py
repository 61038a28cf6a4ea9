"""A figure beside its baseline and its target."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Row:
    what: str
    figure: str
    baseline: str
    target: str = ""
    met: bool = True
    more: tuple[str, ...] = ()  # These are the further cells of a table with more than two columns.

    def __str__(self) -> str:
        verdict = ("met" if self.met else "**missed**") if self.target else ""
        return _line(self.what, self.figure, self.baseline, *self.more, self.target, verdict)


def _line(*cells: str) -> str:
    return f"| {' | '.join(cells)} |"


def header(*columns: str) -> str:
    names = "what", *columns, "target", ""
    return f"{_line(*names)}\n{_line(*['---'] * len(names))}"


HEADER = header("corewarden", "baseline")
_UNITS = {"MiB": 2**20, "KiB": 2**10, "ms": 1e-3, "s": 1, "% of a CPU": 1e-2}


def amount(value: float, unit: str) -> str:
    scaled = value / _UNITS[unit]
    return f"{scaled:.{0 if scaled >= 100 else 1 if scaled >= 10 else 2}f} {unit}".replace(" %", "%")


def ratio(what: str, figure: float, baseline: float, unit: str, most: float) -> Row:
    shown = f"{amount(figure, unit)} ({figure / baseline:.3g}x)"
    return Row(what, shown, amount(baseline, unit), f"at most {most:.3g}x", figure <= most * baseline)
