"""Runs the model once for each combination of values that the unknowns could have.

A step that meets an unknown setting, or one of kubelet's random choices, asks its `World`. The first run
takes the first answer each time, and later runs take the others. A question whose answers all lead to the
same result is not asked, so a node of which everything is known takes one run.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Generic, NamedTuple, TypeVar

from corewarden.admission.verdict import Missing, UndecidedError
from corewarden.admission.versions import Change, behaviours
from corewarden.model.policy import CONFLICTS, CpuOption, KubeletPolicy, Scope, TopologyPolicy

T = TypeVar("T")
H = TypeVar("H", bound=Hashable)

_MAX_RUNS = 512
# `strict-cpu-reservation` changes only the shared pool, and never an admission.
_OPTIONS = [option for option in CpuOption if option is not CpuOption.STRICT_RESERVATION]
_OPTION_SETS = tuple(
    frozenset(options)
    for size in range(len(_OPTIONS) + 1)
    for options in combinations(_OPTIONS, size)
    if not any(one in options and other in options for one, other in CONFLICTS)
)


class Step(NamedTuple):
    missing: Missing
    taken: int
    options: int


class Path:
    """The answers that one run was given. It repeats a script, and then takes first answers."""

    def __init__(self, script: Sequence[int]) -> None:
        self._script = script
        self.steps: list[Step] = []

    def choose(self, missing: Missing, options: Sequence[T]) -> T:
        if len(options) == 1:
            return options[0]
        depth = len(self.steps)
        taken = self._script[depth] if depth < len(self._script) else 0
        self.steps.append(Step(missing, taken, len(options)))
        return options[taken]


class Setting(Generic[T]):
    """The values that a setting can still have in this run."""

    def __init__(self, path: Path, missing: Missing, values: Sequence[T]) -> None:
        self._path, self._missing, self.values = path, missing, values

    def decide(self, question: Callable[[T], H]) -> H:
        """The answer to a question about the setting. Only the values that give this answer remain."""
        if len(self.values) == 1:
            return question(self.values[0])
        by_answer: dict[H, list[T]] = {}
        for value in self.values:
            by_answer.setdefault(question(value), []).append(value)
        answer, self.values = self._path.choose(self._missing, list(by_answer.items()))
        return answer

    def value(self) -> T:
        self.values = [self._path.choose(self._missing, self.values)]
        return self.values[0]


class World:
    """One way in which the unknown settings and kubelet's random choices could be."""

    def __init__(self, policy: KubeletPolicy, path: Path) -> None:
        def setting(missing: Missing, known: T | None, values: Sequence[T]) -> Setting[T]:
            return Setting(path, missing, values if known is None else (known,))

        self.choose = path.choose
        self.version = Setting(path, Missing.VERSION, behaviours(policy.version))
        self.cpu_options = setting(Missing.CPU_OPTIONS, policy.cpu_options, _OPTION_SETS)
        self.topology_policy = setting(Missing.TOPOLOGY_POLICY, policy.topology_policy, _POLICIES)
        self.scope = setting(Missing.TOPOLOGY_SCOPE, policy.topology_scope, _SCOPES)
        self.prefer_closest = setting(Missing.TOPOLOGY_OPTIONS, policy.prefer_closest, _EITHER)
        self.pod_level_managers = setting(Missing.POD_LEVEL_MANAGERS, policy.pod_level_managers, _EITHER)
        self.plugins_are_back = Setting(path, Missing.PLUGIN_RETURN, _EITHER)

    def has(self, change: Change) -> bool:
        return self.version.decide(lambda behaviour: change in behaviour)

    def option(self, option: CpuOption) -> bool:
        return self.cpu_options.decide(lambda options: option in options)

    def maybe(self, missing: Missing) -> bool:
        """Returns False in one run and True in another."""
        return self.choose(missing, _EITHER)


_POLICIES, _SCOPES, _EITHER = tuple(TopologyPolicy), tuple(Scope), (False, True)


@dataclass(frozen=True, slots=True)
class Runs(Generic[T]):
    paths: list[list[Step]]
    results: list[T]

    def deciding(self, aspect: Callable[[T], Hashable]) -> set[Missing]:
        """The unknowns on which this aspect of the result depends."""
        outcomes: defaultdict[tuple[Missing, tuple[Step, ...]], defaultdict[int, set[Hashable]]]
        outcomes = defaultdict(lambda: defaultdict(set))
        for steps, result in zip(self.paths, self.results, strict=True):
            outcome = aspect(result) if steps else None
            for depth, step in enumerate(steps):
                outcomes[step.missing, tuple(steps[:depth])][step.taken].add(outcome)
        return {
            missing
            for (missing, _), by_answer in outcomes.items()
            if any(each != by_answer[0] for each in by_answer.values())
        }


def explore(policy: KubeletPolicy, run: Callable[[World], T]) -> Runs[T]:
    """Makes every run.

    If there are too many, it raises UndecidedError, which names the question with the most answers.
    """
    runs: Runs[T] = Runs([], [])
    script: list[int] = []
    while len(runs.results) < _MAX_RUNS:
        path = Path(script)
        runs.results.append(run(World(policy, path)))
        runs.paths.append(path.steps)
        unfinished = [depth for depth, step in enumerate(path.steps) if step.taken + 1 < step.options]
        if not unfinished:
            return runs
        script = [step.taken for step in path.steps[: unfinished[-1] + 1]]
        script[-1] += 1
    asked = (step for steps in runs.paths for step in steps)
    raise UndecidedError(max(asked, key=lambda step: step.options).missing)
