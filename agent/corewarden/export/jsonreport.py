"""Findings as the JSON that `check` and `lint` print."""

from corewarden.model.findings import Finding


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
