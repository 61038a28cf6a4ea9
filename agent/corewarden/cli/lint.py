"""`corewarden lint`: the findings that manifests would give, without a cluster."""

import json
import sys
from collections.abc import Collection, Sequence

from corewarden.cli.output import exit_code, wants_colour, write
from corewarden.export.jsonreport import finding_json
from corewarden.export.terminal import findings_text, labelled, printable, tally
from corewarden.lint.judge import Linted, Located, lint_files
from corewarden.lint.read import shown
from corewarden.model.policy import CpuOption


def lint(
    files: Sequence[str],
    *,
    output: str,
    cpu_policy_options: Collection[CpuOption],
    threads_per_core: int,
    skip_other_files: bool,
) -> int:
    multiple = threads_per_core if CpuOption.FULL_PCPUS_ONLY in cpu_policy_options else 1
    result = lint_files(files, multiple=multiple, skip_others=skip_other_files)
    for problem in (*result.problems, *result.opaque):
        print(f"corewarden: {printable(problem)}", file=sys.stderr)
    if result.templates or not result.problems:
        write(_json(result) if output == "json" else _text(result))
    return exit_code((each.finding for each in result.found), complete=not result.problems)


def _json(result: Linted) -> str:
    findings = [
        finding_json(each.finding) | {"file": each.file, "line": each.line, "source": each.source}
        for each in result.found
    ]
    return json.dumps({"findings": findings, "errors": result.problems}, indent=2)


def _text(result: Linted) -> str:
    colour = wants_colour()
    blocks = [f"{_where(each)}\n{findings_text([each.finding], colour=colour)}" for each in result.found]
    found = tally((each.finding for each in result.found), complete=not result.problems)
    totals = {"Pod templates": result.templates, "Findings": found}
    if result.patches:
        totals["Patches skipped"] = f"{result.patches} (lint the output of `kustomize build`)"
    return "\n\n".join([*blocks, labelled(totals)])


def _where(found: Located) -> str:
    source = f" rendered from {found.source}" if found.source else ""
    return printable(f"{shown(found.file)}:{found.line}:{source}")
