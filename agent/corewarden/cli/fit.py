"""`corewarden fit`: would kubelet admit these workloads, where, and on which CPUs?"""

from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from corewarden.cli.connect import LISTENER, connect, kubectl_flags
from corewarden.cli.output import CLEAN, FOUND, UNKNOWN, tell, write
from corewarden.fleet.eligibility import parse_constraints, unchecked_constraints
from corewarden.fleet.fit import Ask, Fitter, WorkloadFit
from corewarden.fleet.fitoutput import as_text, json_lines
from corewarden.fleet.states import AgentQuery, from_agents, from_files
from corewarden.lint.judge import objection
from corewarden.lint.read import ManifestPod, read_manifests, shown
from corewarden.model.errors import InputError, quoted

_DISAGREEING = "The namespace's LimitRanges disagree on its defaults, and any of them can win."


def fit(
    files: Sequence[str],
    *,
    snapshot: Sequence[str],
    kubeconfig: Path | None,
    context: str,
    output: str,
    **query: Any,
) -> int:
    if "-" in files and "-" in snapshot:
        raise InputError("standard input can hold the manifests or a snapshot, but not both")
    manifests = read_manifests(files)
    problems = [*manifests.problems, *manifests.opaque]
    for problem in problems:
        tell(problem)
    if not manifests.pods:
        if not problems:
            tell("the manifests hold no pod or workload")
        return UNKNOWN
    asks = [_ask(each) for each in manifests.pods]
    fitter = Fitter(asks, in_full=output == "json", kubectl_flags=kubectl_flags(kubeconfig, context))
    if snapshot:
        by_node = [fitter.judge(each) for each in from_files(snapshot)]
    else:
        with connect(kubeconfig, context) as api:
            by_node = from_agents(api, AgentQuery(**query), LISTENER, fitter.judge, fitter.wants)
    by_node.sort(key=lambda fits: fits[0].node)
    workloads = [WorkloadFit(ask, [fits[index] for fits in by_node]) for index, ask in enumerate(asks)]
    for text in json_lines(workloads) if output == "json" else [as_text(workloads)]:
        write(text)
    if any(each.fits is False for each in workloads):
        return FOUND
    return CLEAN if all(each.fits for each in workloads) and not problems else UNKNOWN


def _ask(manifest: ManifestPod) -> Ask:
    template, spec = manifest.template, manifest.outcomes[0].spec
    daemon = (template.workload.group, template.workload.kind) == ("apps", "DaemonSet")
    try:
        constraints = parse_constraints(spec, daemon=daemon)
        if template.replicas is None and not (daemon or template.custom):
            raise InputError("its number of replicas must be a whole number without quotes")
    except InputError as error:
        raise InputError(f"{shown(manifest.file)}: {quoted(str(template.workload))}: {error}") from None
    replicas = 1 if template.replicas is None else max(template.replicas, 0)
    doubt = _DISAGREEING if len(manifest.outcomes) > 1 else ""
    return Ask(
        manifest.pod,
        None if daemon else replicas,
        constraints,
        unchecked_constraints(spec),
        doubt,
        partial(objection, spec, manifest.limit_ranges),
    )
