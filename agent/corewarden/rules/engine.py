"""Runs every rule whose sources are there. What is not judged is unknown, never clean."""

import importlib
import pkgutil
import traceback
from collections.abc import Callable
from contextlib import suppress
from dataclasses import fields, replace
from typing import Any

from corewarden import rules
from corewarden.model.errors import CannotTellError
from corewarden.model.findings import Audit, Finding, by_severity
from corewarden.model.nodestate import NodeState
from corewarden.rules.declare import RULES, TOTALS, Rule

__all__ = ["RULES", "audit", "audit_steady"]

for _module in pkgutil.iter_modules(rules.__path__):
    importlib.import_module(f"{rules.__name__}.{_module.name}")

_VOLATILE: dict[str, Any] = {each.name: each.default for each in fields(NodeState) if not each.compare}


def audit_steady(node_state: NodeState) -> Audit:
    """The rules that need nothing which changes on a settled node, so that a caller may keep the answer."""
    return _run(replace(node_state, **_VOLATILE), Audit(), volatile=False)


def audit(node_state: NodeState, steady: Callable[[NodeState], Audit] = audit_steady) -> Audit:
    return _run(node_state, steady(node_state), volatile=True)


def _run(node_state: NodeState, before: Audit, *, volatile: bool) -> Audit:
    """Add to `before` either the volatile rules and totals, or the steady ones."""
    findings, judged, failed = list(before.findings), set(before.judged), dict(before.failed)
    totals: dict[str, Any] = {}
    for name, rule in (*TOTALS.items(), *RULES.items()):
        is_steady = _VOLATILE.keys().isdisjoint(rule.needs)
        if is_steady == volatile:
            continue
        needs = [getattr(node_state, need) for need in rule.needs]
        if any(each is None for each in needs):
            continue
        try:
            if name in TOTALS:
                totals[name] = rule.run(node_state, *needs)
            elif (found := _judge(rule, node_state, needs)) is not None:
                findings += found
                judged.add(name)
        except Exception:  # A bug in one rule must not blind the others.
            failed[rule.kind] = traceback.format_exc()
    return replace(before, findings=by_severity(findings), judged=frozenset(judged), failed=failed, **totals)


def _judge(rule: Rule, node_state: NodeState, needs: list[object]) -> list[Finding] | None:
    """The rule's findings, or None if it found nothing and could not look everywhere."""
    found = []
    with suppress(CannotTellError):
        for each in rule.run(node_state, *needs):
            severity = each.severity if each.severity in rule.severities else rule.severities[0]
            timed = tuple(each.cpus) if rule.per_cpu and each.cpus else each.symptoms
            usual = rule.usual or each.usual
            found.append(replace(each, kind=rule.kind, severity=severity, usual=usual, symptoms=timed))
        return found
    return found or None
