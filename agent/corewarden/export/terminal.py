"""The CPU map and the findings as text, in 80 columns. Colour only repeats what the letters say."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from textwrap import TextWrapper

from corewarden.model.cpuset import CpuSet, union
from corewarden.model.findings import Audit, Finding, Severity
from corewarden.model.neighbours import Pinned
from corewarden.model.topology import Topology

WIDTH = 80
_POOLS = {"reserved": ("R", "34"), "shared": (".", "2"), "exclusive": ("E", "32"), "leaked": ("L", "1;31")}
_SEVERITIES = {Severity.CRITICAL: "1;31", Severity.WARNING: "1;33", Severity.INFO: "36"}
_MARGIN = 10
_RESERVED_NOTE = (
    "Shared pods run on reserved CPUs too. That is kubelet's design and no leak; the CPU policy option "
    "strict-cpu-reservation keeps them off."
)


def printable(text: str) -> str:
    """Escape control, bidirectional and other invisible characters, which could rewrite the screen."""
    if text.isprintable():
        return text
    return "".join(c if c.isprintable() else c.encode("unicode_escape").decode() for c in text)


def paragraph(text: str, first: str = "", rest: str | None = None, lines: int | None = None) -> str:
    """The text wrapped to the terminal's width, in at most `lines` lines. `first` and `rest` are indents."""
    rest, text = " " * len(first) if rest is None else rest, text[: lines and lines * WIDTH + 1]
    wrap = TextWrapper(WIDTH, first, rest, break_on_hyphens=False, max_lines=lines, placeholder=" ...")
    return wrap.fill(printable(text))


def cpu_map(pools: Mapping[str, CpuSet], topology: Topology | None, *, colour: bool) -> str:
    """A column for each core, headed by its first CPU, with a letter for each thread. Then a legend."""
    letters = {cpu: _paint(*_POOLS[pool], colour) for pool, cpus in pools.items() for cpu in cpus}
    if topology:
        groups = {
            f"NUMA {node}": [core for core in topology.cores if core <= cpus]
            for node, cpus in sorted(topology.numa_nodes.items())
        }
    else:
        groups = {"CPU": [CpuSet([cpu]) for cpu in union(pools.values())]}
    cores = [core for each in groups.values() for core in each]
    cell = 1 + max((max(len(core), len(str(min(core))), 2) for core in cores), default=2)
    lines = [line for title, each in groups.items() for line in _rows(title, each, letters, cell)]
    if any(len(core) > 1 for core in cores):
        lines += ["", "A column is a core: the number of its first CPU, then a letter for each thread."]
    lines += ["", *_legend(pools, colour)]
    if pools.get("reserved"):
        lines.append(paragraph(_RESERVED_NOTE))
    return "\n".join(lines)


def _rows(title: str, cores: Sequence[CpuSet], letters: Mapping[int, str], cell: int) -> Iterator[str]:
    fit = max(1, (WIDTH - _MARGIN) // cell)
    step = 1 << fit.bit_length() - 1  # A power of two makes the rows begin on round numbers.
    for start in range(0, len(cores), step):
        row = cores[start : start + step]
        yield ("" if start else title).ljust(_MARGIN) + "".join(str(min(core)).rjust(cell) for core in row)
        yield " " * _MARGIN + "".join(
            " " * (cell - len(core)) + "".join(letters.get(cpu, "?") for cpu in core) for core in row
        )


def _legend(pools: Mapping[str, CpuSet], colour: bool) -> Iterator[str]:
    for pool, (letter, style) in _POOLS.items():
        if cpus := pools.get(pool):
            label = f" {pool:<10}{len(cpus):>4}  "
            # Spaces let a long list break after a comma.
            text = paragraph(str(cpus).replace(",", ", "), letter + label).replace(", ", ",")
            yield _paint(letter, style, colour) + text[1:]


def owners_text(containers: Iterable[Pinned]) -> str:
    lines = []
    for each in containers:
        where = "" if each.numa_nodes is None else f", NUMA {each.numa_nodes}"
        name = f"{each.namespace}/{each.pod} {each.container}".strip("/ ")
        lines.append(paragraph(f"{name}: {str(each.cpus).replace(',', ', ')}{where}", "E ", "    "))
    return "\n".join(lines)


def findings_text(findings: Iterable[Finding], *, colour: bool) -> str:
    blocks = []
    for finding in findings:
        label = finding.severity.upper()
        where = "/".join(filter(None, (finding.namespace, finding.pod)))
        if (owner := finding.workload) and owner.kind != "Pod":
            guess = " (a guess)" if owner.guessed else ""
            where = "  ".join(filter(None, (where, f"{owner}{guess}")))
        head = paragraph(f"{finding.kind}  {where}", f"{label}  ", "  ").removeprefix(label)
        lines = [paragraph(finding.summary, "  "), paragraph(finding.remedy, "  To do: ")]
        if finding.command:
            lines.append(f"  Run:   {printable(finding.command)}")  # It stays on one line, to be pasted.
        if finding.cleanup:
            lines.append(f"  Tidy:  {printable(finding.cleanup)}")
        blocks.append("\n".join((_paint(label, _SEVERITIES[finding.severity], colour) + head, *lines)))
    return "\n\n".join(blocks)


def tally(findings: Iterable[Finding], *, complete: bool) -> str:
    counts = Counter(finding.severity for finding in findings)
    found = ", ".join(f"{counts[severity]} {severity}" for severity in _SEVERITIES if counts[severity])
    return found or ("none" if complete else "none in what could be read")


def totals(audit: Audit, *, complete: bool) -> str:
    leaked = audit.leaked_cpus
    rows = {
        "Leaked CPUs": "unknown" if audit.leaks is None else f"{len(leaked)} ({leaked})" if leaked else "0",
        "Unaccounted CPUs": "unknown" if audit.unaccounted is None else str(audit.unaccounted_cpus),
        "Findings": tally(audit.findings, complete=complete),
    }
    return labelled(rows)


def labelled(rows: Mapping[str, object]) -> str:
    """Totals, each on a line of its own after its name."""
    return "\n".join(paragraph(str(value), f"{name + ':':<18}") for name, value in rows.items())


def _paint(text: str, style: str, colour: bool) -> str:
    return f"\x1b[{style}m{text}\x1b[0m" if colour else text
