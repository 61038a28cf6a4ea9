"""`corewarden cluster`: audits every node at once."""

import shlex
from dataclasses import replace
from pathlib import Path
from sys import intern
from typing import Any

from corewarden.cli.connect import LISTENER, connect, kubectl_flags
from corewarden.cli.output import exit_code, tell, wants_colour, write
from corewarden.explain.patches import with_flags
from corewarden.fleet.output import json_lines, measuring_advice, text
from corewarden.fleet.results import ClusterSource, NodeResult
from corewarden.fleet.survey import Request, survey


def cluster(*, source: str | None, kubeconfig: Path | None, context: str, output: str, **options: Any) -> int:
    request = Request(ClusterSource(source) if source else None, **options)
    warnings = []

    def warn(message: str) -> None:
        warnings.append(message)
        tell(message)

    with connect(kubeconfig, context) as api:
        results = survey(api, request, replace(LISTENER, warn=warn))
        if flags := kubectl_flags(kubeconfig, context):
            results = [_aimed(result, flags) for result in results]
        advice = measuring_advice(results, _probe_command(kubeconfig, context, request))
        if output == "json":
            for line in json_lines(results):
                write(line)
            if advice:
                tell(" ".join(advice))
        else:
            write(text(results, advice, colour=wants_colour()))
    complete = not (warnings or any(result.error or result.cpus_at_risk for result in results))
    return exit_code((finding for result in results for finding in result.findings), complete=complete)


def _aimed(result: NodeResult, flags: str) -> NodeResult:
    findings = (
        replace(
            each, command=intern(with_flags(each.command, flags)), cleanup=with_flags(each.cleanup, flags)
        )
        for each in result.findings
    )
    return replace(result, findings=tuple(findings))


def _probe_command(kubeconfig: Path | None, context: str, request: Request) -> str:
    """The command that probes the same nodes of the same cluster."""
    flags = {
        "--kubeconfig": kubeconfig,
        "--context": context,
        "--namespace": request.namespace,
        "--selector": request.selector,
    }
    words = ["corewarden", "cluster", "--from", "probe"]
    return shlex.join(words + [f"{flag}={value}" for flag, value in flags.items() if value])
