"""Findings as the JSON of `check`, `lint` and `/report`."""

import json
from collections.abc import Iterable

from corewarden.model.cpuset import CpuSet
from corewarden.model.findings import Audit, Finding
from corewarden.model.neighbours import Pinned


def finding_json(finding: Finding) -> dict[str, object]:
    owner = finding.workload
    return {
        "kind": finding.kind,
        "severity": finding.severity,
        "namespace": finding.namespace,
        "pod": finding.pod,
        "workload": owner and {"kind": owner.kind, "name": owner.name, "guessed": owner.guessed},
        "container": finding.container,
        "cpus": str(finding.cpus),
        "cause": finding.cause,
        "resources": list(finding.resources),
        "count": finding.count if finding.pod or owner else 0,
        "summary": finding.summary,
        "remedy": finding.full_remedy,
        "advice": finding.remedy,
        "command": finding.command,
        "cleanup": finding.cleanup,
    }


def report_json(result: Audit, **more: object) -> str:
    leaked = None if result.leaks is None else result.leaked_cpus
    unaccounted = None if result.unaccounted is None else result.unaccounted_cpus
    return json.dumps(report_fields(leaked, unaccounted, result.containers, result.findings) | more, indent=2)


def report_fields(
    leaked: CpuSet | None,
    unaccounted: int | None,
    containers: Iterable[Pinned] | None,
    findings: Iterable[Finding],
) -> dict[str, object]:
    return {
        "leaked_cpus": None if leaked is None else str(leaked),
        "unaccounted_cpus": unaccounted,
        "containers": None if containers is None else [_container(c) for c in containers],
        "findings": [finding_json(finding) for finding in findings],
    }


def _container(each: Pinned) -> dict[str, object]:
    return {
        "namespace": each.namespace,
        "pod": each.pod,
        "container": each.container,
        "cpus": str(each.cpus),
        "numa_nodes": None if each.numa_nodes is None else list(each.numa_nodes),
    }
