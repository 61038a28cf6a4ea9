"""The pods that kubelet has refused, counted by workload and reason."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import groupby
from operator import attrgetter

from corewarden.model.pods import Pod, Workload

# Every run of a Job can be a workload of its own, and each group costs a finding and a series.
MAX_GROUPS = 50
# Times are in whole seconds, and a controller makes several pods in one.
_age = attrgetter("changed_at", "name", "uid")
_kind = attrgetter("namespace", "workload", "rejection")


@dataclass(frozen=True, slots=True)
class Rejected:
    namespace: str
    workload: Workload | None  # None stands for all the older workloads beyond MAX_GROUPS, in any namespace
    reason: str
    count: int
    newest: Pod


def group_rejected(pods: Iterable[Pod]) -> tuple[Rejected, ...]:
    """The latest first. Pods that were not rejected are passed over."""
    alike: defaultdict[tuple[str, Workload | None, str], list[Pod]] = defaultdict(list)
    # A controller's pods come in runs, and comparing shared values costs far less than hashing them.
    for (namespace, workload, rejection), run in groupby(pods, _kind):
        if rejection:
            alike[namespace, workload, rejection.reason] += run
    counts = Counter({key: len(group) for key, group in alike.items()})
    newest = {key: max(group, key=_age) for key, group in alike.items()}
    latest = sorted(newest, key=lambda key: _age(newest[key]), reverse=True)
    for key in latest[MAX_GROUPS:]:
        others = "", None, key[2]
        counts[others] += counts.pop(key)
        newest.setdefault(others, newest.pop(key))
    groups = (Rejected(*key, counts[key], pod) for key, pod in newest.items())
    return tuple(sorted(groups, key=lambda group: _age(group.newest), reverse=True))
