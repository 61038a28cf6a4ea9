"""How a rule is declared. The engine runs every one that it finds in this folder."""

import inspect
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, TypeVar

from corewarden.model.findings import Finding, Severity

Test = TypeVar("Test", bound=Callable[..., Iterable[Finding]])
Sum = TypeVar("Sum", bound=Callable[..., object])


@dataclass(frozen=True, slots=True)
class Rule:
    kind: str
    run: Callable[..., Any]
    needs: tuple[str, ...]
    severities: tuple[Severity, ...] = ()
    per_cpu: bool = False
    usual: bool = False


RULES: dict[str, Rule] = {}
TOTALS: dict[str, Rule] = {}


def rule(*severities: Severity, per_cpu: bool = False, usual: bool = False) -> Callable[[Test], Test]:
    """Declare a rule. The function's name is the kind, and its docstring is the line in the manual.

    Its parameters after the first name the NodeState's fields that it needs: it is skipped while one is None.
    With `per_cpu`, each CPU is timed by itself, and is shown once it has outlasted the grace period. One that
    is `usual` on a healthy node does not keep `check` waiting for that period.
    """

    def declare(test: Test) -> Test:
        RULES[test.__name__] = Rule(test.__name__, test, _needs(test), severities, per_cpu, usual)
        return test

    return declare


def total(kind: str) -> Callable[[Sum], Sum]:
    """Declare the function that fills the Audit's field of its name. If it raises, `kind` has failed."""

    def declare(function: Sum) -> Sum:
        TOTALS[function.__name__] = Rule(kind, function, _needs(function))
        return function

    return declare


def _needs(function: Callable[..., object]) -> tuple[str, ...]:
    return tuple(inspect.signature(function).parameters)[1:]
