"""Findings as the JSON of `check`, `lint` and `/report`."""

import json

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
        "summary": finding.summary,
        "remedy": finding.full_remedy,
        "command": finding.command,
    }


def report_json(result: Audit) -> str:
    document = {
        "leaked_cpus": None if result.leaks is None else str(result.leaked_cpus),
        "unaccounted_cpus": None if result.unaccounted is None else result.unaccounted_cpus,
        "containers": None if result.containers is None else [_container(c) for c in result.containers],
        "findings": [finding_json(finding) for finding in result.findings],
    }
    return json.dumps(document, indent=2)


def _container(each: Pinned) -> dict[str, object]:
    return {
        "namespace": each.namespace,
        "pod": each.pod,
        "container": each.container,
        "cpus": str(each.cpus),
        "numa_nodes": None if each.numa_nodes is None else list(each.numa_nodes),
    }
